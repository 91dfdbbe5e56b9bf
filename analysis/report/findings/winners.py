"""The sentence that says which rival wins, where, and by how much."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.comparisons import Comparison, clear_best, leaders, rank_cells
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.report.findings.phrases import abridge, quote
from metatransfer.analysis.stats.estimates import Percent
from metatransfer.names import list_in_words

_MAX_NAMED = 3
_MAX_MEASURED = 24
"""In more settings than this, the sentence only counts the wins."""


def winners_sentence(contests: Contests) -> str | None:
    settings = contests.by_setting
    if not settings or contests.measure.better is None:
        return None
    if len(settings) == 1:
        return _in_one_setting(contests, *next(iter(settings.items())))
    winners = {
        setting: contests.name(best)
        for setting, rivals in settings.items()
        if (best := clear_best(rivals, contests.measure.name))
    }
    verdict = _who_wins_where(contests, winners) if winners else _no_winner(contests)
    if len(contests.names) > 2 or len(settings) > _MAX_MEASURED:
        return f"{verdict}."
    first = next(iter(winners.values()), contests.names[1])
    subject = "it" if len(set(winners.values())) == 1 else quote(first)
    return "; ".join(filter(None, [verdict, _range_of_amounts(contests, first, subject)])) + "."


def _superior(contests: Contests) -> str:
    if len(contests.names) == 2:
        return "quicker" if contests.measure.budget else "better"
    return "the quickest" if contests.measure.budget else "the best"


def _in_one_setting(contests: Contests, setting: str, rivals: Sequence[CellResults]) -> str | None:
    """Set the leader against the next best, or against a rival that it does not clearly beat."""
    order = rank_cells(rivals, contests.measure)
    if not order:
        return None
    leader = clear_best(rivals, contests.measure.name) or order[0]
    others = [cell for cell in (*order, *rivals) if cell is not leader]
    comparisons = (Comparison(leader, other, contests.measure) for other in others)
    unbeaten = next((each for each in comparisons if not each.is_better), None)
    comparison = unbeaten or Comparison(leader, others[0], contests.measure)
    if not (chance := Percent.of(comparison.win_probability)):
        return None
    ours, theirs = (
        with_caveat(quote(contests.name(cell)), [cell], contests.measure.name)
        for cell in (leader, comparison.reference)
    )
    superior = _superior(contests) + (f" at {setting}" if setting else "")
    if unbeaten:
        nobody = "Neither" if len(rivals) == 2 else "None"
        verdict = f"{nobody} is clearly {superior}: {ours} beats {theirs}"
    else:
        following = "" if len(rivals) == 2 else "the next, "
        verdict = f"{ours} is {superior}: it beats {following}{theirs}{',' if following else ''}"
    amount = ""
    if ratio := contests.measure.budget and comparison.ratio:
        amount = f", and needs {abridge(ratio)} times as many"
    elif difference := comparison.difference:
        amount = f", and their means differ by {abridge(difference)}"
    return f"{verdict} with probability {chance}{amount}."


def _who_wins_where(contests: Contests, winners: Mapping[str, str]) -> str:
    wins = Counter(winners.values())
    names = [name for name, _ in wins.most_common(_MAX_NAMED)]
    names.sort(key=list(wins).index if contests.axis else lambda name: -wins[name])
    parts: list[str] = []
    for name in names:
        won = [setting for setting, winner in winners.items() if winner == name]
        verb = "" if parts else f" is clearly {_superior(contests)}"
        parts.append(f"{quote(name)}{verb} {_where(contests, won, in_full=not parts)}")
    if rest := len(winners) - sum(wins[name] for name in names):
        parts.append(f"others in {rest:,} settings")
    unclear = [setting for setting in contests.by_setting if setting not in winners]
    if unclear and len(contests.names) > 2:
        parts.append(f"none {_where(contests, unclear, in_full=False)}")
    return list_in_words(parts, last=", and ")


def _where(contests: Contests, won: Sequence[str], in_full: bool) -> str:
    """Name some settings as stretches of the axis if there is one, or else count them."""
    settings = contests.by_setting
    if contests.axis and len(settings) <= _MAX_MEASURED:
        stretches = [
            list(stretch) for is_won, stretch in groupby(settings, won.__contains__) if is_won
        ]
        spans = [
            " to ".join(dict.fromkeys(_place(contests, each) for each in (stretch[0], stretch[-1])))
            for stretch in stretches
        ]
        return f"at {f'{words(contests.axis)} = ' if in_full else ''}{list_in_words(spans)}"
    if len(won) == 1 and len(settings) == 2:
        return f"at {won[0]}"
    if not in_full:
        return f"in {len(won):,}"
    return f"in {'all' if len(won) == len(settings) else f'{len(won):,}'} of {_all(contests)}"


def _all(contests: Contests) -> str:
    factors = list_in_words(map(words, contests.factors))
    return f"the {len(contests.by_setting):,} settings of {factors}"


def _place(contests: Contests, setting: str) -> str:
    if not contests.axis:
        return setting
    return format_setting(contests.by_setting[setting][0].record.settings[contests.axis])


def _no_winner(contests: Contests) -> str:
    nobody = "Neither" if len(contests.names) == 2 else "None"
    verdict = f"{nobody} is clearly {_superior(contests)} in any of {_all(contests)}"
    leads = Counter(
        contests.name(cell)
        for rivals in contests.by_setting.values()
        for cell in leaders(rivals, contests.measure)
    )
    if len(contests.names) == 2 or not leads:
        return verdict
    [(name, count)] = leads.most_common(1)
    statistic = contests.measure.statistic
    return f"{verdict}; {quote(name)} has the best {statistic}, alone or in a tie, in {count:,}"


def _range_of_amounts(contests: Contests, name: str, subject: str) -> str | None:
    """Say by how much one of two rivals differs from the other, at its best and at its worst."""
    comparisons = {}
    for setting, rivals in contests.by_setting.items():
        ours, theirs = sorted(rivals, key=lambda cell: contests.name(cell) != name)
        comparisons[_place(contests, setting)] = Comparison(ours, theirs, contests.measure)
    in_ratios = contests.measure.budget or all(each.ratio for each in comparisons.values())
    amounts = [
        (amount, place)
        for place, comparison in comparisons.items()
        if (amount := comparison.ratio if in_ratios else comparison.difference)
    ]
    if not amounts:
        return None
    extremes = [pick(amounts, key=lambda pair: pair[0].value) for pick in (min, max)]
    (first, place), *others = (pair for pair in amounts if pair in extremes)
    rest = "".join(f", and {abridge(amount)} at {where}" for amount, where in others)
    if contests.measure.budget:
        return f"{subject} needs {abridge(first)} times as many at {place}{rest}"
    if in_ratios:
        return f"{subject} has {abridge(first)} times the other's median at {place}{rest}"
    return f"{subject} differs from the other by {abridge(first)} on average at {place}{rest}"
