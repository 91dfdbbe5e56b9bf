"""These sentences say which rival wins, where and by how much, or why none does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from metatransfer.analysis.cells.caveats import (
    has_one_search,
    with_caveat,
)
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.comparisons import (
    Comparison,
    rank_cells,
)
from metatransfer.analysis.cells.groups import (
    Contests,
)
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.report.findings.phrases import (
    MAX_NAMED,
    abridge,
    quote,
)
from metatransfer.analysis.stats.estimates import Percent
from metatransfer.names import list_in_words

_MAX_MEASURED = 24
"""The answer gives amounts for up to this many settings. Beyond that it only counts the wins."""


def name_winners(verdicts: Verdicts) -> str | None:
    """Say which rival wins, where, and by how much."""
    contests, winners = verdicts.contests, verdicts.winners
    settings = contests.by_setting
    if not settings or contests.measure.better is None:
        return None
    if len(settings) == 1:
        verdict = _in_one_setting(verdicts, *next(iter(settings.items())))
    else:
        is_measured = winners and len(contests.names) == 2 and len(settings) <= _MAX_MEASURED
        amounts = _range_of_amounts(contests, winners) if is_measured else None
        verdict = "; ".join(filter(None, [_who_wins_where(verdicts), amounts])) + "."
    if verdict and rests_on_one_search(verdicts):
        verdict = f"As tuned, {verdict}"
    return " ".join(filter(None, [verdict, _why_no_winner(verdicts)]))


def rests_on_one_search(verdicts: Verdicts) -> bool:
    has_winner = bool(verdicts.winners or verdicts.overall)
    return has_winner and has_one_search(verdicts.contests.settings)


def _why_no_winner(verdicts: Verdicts) -> str | None:
    """Say if a rival that is ahead loses its win by its errors, or if no test could tell."""
    contests = verdicts.contests
    denied: dict[str, list[str]] = {}
    for setting, cells in contests.by_name.items():
        order = rank_cells(list(cells.values()), contests.measure)
        for name in map(contests.name, order[:1] if setting not in verdicts.winners else ()):
            if all(verdicts.is_ahead(name, rival, setting) for rival in cells if rival != name):
                denied.setdefault(name, []).append(setting)
    if denied:
        name, settings = max(denied.items(), key=lambda item: len(item[1]))
        where = f" {_where(contests, settings, in_full=True)}" if len(contests.by_name) > 1 else ""
        ahead = "decides sooner" if contests.measure.budget else "is ahead"
        return f"{quote(name)} {ahead}{where}, but clearly errs more often, so it does not win."
    if verdicts.winners or verdicts.overall:
        return None
    runs = max(min(cell.finished for cell in cells) for cells in contests.by_setting.values())
    if runs < verdicts.fewest_pairs:
        return f"That is no tie: a test needs {verdicts.fewest_pairs} replicates, and has {runs}."
    if any(cell.record.search for cell in contests.settings):
        return "That allows for the luck of the searches, which more trials or repeats lessen."
    return None


def _superior(contests: Contests) -> str:
    if len(contests.names) == 2:
        return "quicker" if contests.measure.budget else "better"
    return "the quickest" if contests.measure.budget else "the best"


def _nobody(contests: Contests) -> str:
    nobody = "Neither" if len(contests.names) == 2 else "None"
    return f"{nobody} is clearly {'better' if len(contests.names) == 2 else 'the best'}"


def _in_one_setting(verdicts: Verdicts, setting: str, rivals: Sequence[CellResults]) -> str | None:
    """Set the leader against the next best, or against a rival that it does not clearly beat."""
    contests = verdicts.contests
    order = rank_cells(rivals, contests.measure)
    if not order:
        return None
    leader = verdicts.best(rivals) or order[0]
    others = [cell for cell in (*order, *rivals) if cell is not leader]
    unbeaten = next((cell for cell in others if not verdicts.cell_beats(leader, cell)), None)
    comparison = Comparison(leader, unbeaten or others[0], contests.measure)
    if not (chance := Percent.of(comparison.win_probability)):
        return None
    ours, theirs = (
        with_caveat(quote(contests.name(cell)), [cell], contests.measure.name)
        for cell in (leader, comparison.reference)
    )
    where = f" at {setting}" if setting else ""
    if unbeaten:
        verdict = f"{_nobody(contests)}{where}: {ours} is ahead of {theirs}"
    else:
        following = "" if len(rivals) == 2 else "the next, "
        verdict = f"{ours} is {_superior(contests)}{where}: it beats {following}{theirs}"
        verdict += "," if following else ""
    amount = ""
    if ratio := contests.measure.budget and comparison.ratio:
        amount = f", and needs {abridge(ratio)} times as many"
    elif difference := comparison.difference:
        amount = f", and their means differ by {abridge(difference)}"
    return f"{verdict} with probability {chance}{amount}."


def _who_wins_where(verdicts: Verdicts) -> str:
    contests, winners = verdicts.contests, verdicts.winners
    if verdicts.overall and not winners:
        return (
            f"{quote(verdicts.overall)} is clearly {_superior(contests)} over {_all(contests)} "
            "together, though in none of them alone"
        )
    if not winners:
        return f"{_nobody(contests)} in any of {_all(contests)}"
    wins = Counter(winners.values())
    names = [name for name, _ in wins.most_common(MAX_NAMED)]
    names.sort(key=list(wins).index if contests.axis else lambda name: -wins[name])
    parts: list[str] = []
    for name in names:
        won = [setting for setting, winner in winners.items() if winner == name]
        verb = "" if parts else f" is clearly {_superior(contests)}"
        parts.append(f"{quote(name)}{verb} {_where(contests, won, in_full=not parts)}")
    if rest := len(winners) - sum(wins[name] for name in names):
        parts.append(f"others in {rest:,} settings")
    unclear = [setting for setting in contests.by_setting if setting not in winners]
    if unclear and verdicts.overall:
        parts.append("over all settings together")
    elif unclear and len(contests.names) > 2:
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


def _range_of_amounts(contests: Contests, winners: Mapping[str, str]) -> str | None:
    """Say by how much one of two rivals differs from the other, where either wins."""
    name = next(iter(winners.values()))
    subject = "it" if len(set(winners.values())) == 1 else quote(name)
    comparisons = {}
    for setting in winners:
        rivals = contests.by_setting[setting]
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
