"""A study's question, its answer in a few sentences, and what stands beside them."""

from collections.abc import Iterator, Mapping, Sequence

from metatransfer.analysis.cells.caveats import (
    ONE_SEARCH_EACH,
    caveat,
    errors,
    failures,
    false_rates,
)
from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.comparisons import (
    can_err,
    rank_cells,
    yardstick_multiples,
)
from metatransfer.analysis.cells.groups import (
    ARM,
    STUDY,
    Contests,
    cell_name,
    keys_of,
    own_label,
    varying_keys,
)
from metatransfer.analysis.cells.labels import capitalise, measure_label, words
from metatransfer.analysis.cells.quantities import median_of
from metatransfer.analysis.cells.series import Series, partition, plot_axis
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.report.findings.exponents import describe_exponent
from metatransfer.analysis.report.findings.phrases import (
    MAX_NAMED,
    Finding,
    abridge,
    limit_findings,
    quote,
)
from metatransfer.analysis.report.findings.searches import search_checks
from metatransfer.analysis.report.findings.warnings import lead_notes
from metatransfer.analysis.report.findings.winners import name_winners, rests_on_one_search
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.names import list_in_words
from metatransfer.schema import Measure

_MAX_SENTENCES = 3
_MAX_BESIDE_ANSWER = 2


def question(contests: Contests) -> str:
    """Ask what a study is about: how its measure depends on its settings, and who is best."""
    measure, names = contests.measure, contests.names
    subject = f"the number of {measure_label(measure)}" if measure.budget else words(measure.name)
    is_race = len(names) > 1 and measure.better is not None
    factors = varying_keys(
        contests.cells, without=[ARM, STUDY, *(contests.keys if is_race else ())]
    )
    clauses = []
    if factors:
        clauses.append(f"how does {subject} depend on {list_in_words(map(words, factors))}")
    if is_race:
        rivals = f"of {list_in_words(map(quote, names))}"
        rivals = rivals if len(names) == 2 else words(contests.keys[-1])
        outcome = "is better" if len(names) == 2 else "is best"
        if measure.budget:
            outcome = "needs fewer" if len(names) == 2 else "needs fewest"
        ending = f" {measure_label(measure)}" if measure.budget else f" in {subject}"
        clauses.append(f"which {rivals} {outcome}{'' if factors else ending}")
    return capitalise(", and ".join(clauses) or f"how large is {subject}") + "?"


def answer(verdicts: Verdicts, laws: Mapping[str, Sequence[Law]]) -> list[str]:
    """Say which rival wins, how large the measure is, and how it grows along the axes of `laws`."""
    contests = verdicts.contests
    if not any(cell.finished for cell in contests.cells):
        return ["No run on a fresh SCM has finished yet."]
    level = _two_lines(contests) or _span(contests.cells, contests.measure)
    growths = [_growth(along, contests.measure) for along in laws.values()]
    return list(filter(None, [name_winners(verdicts), level, *growths]))[:_MAX_SENTENCES]


def rivals_errors(verdicts: Verdicts) -> list[str]:
    """Give the errors of the first few rivals, with the winners first, if a run can end wrong."""
    contests = verdicts.contests
    if not can_err(contests.cells, contests.measure):
        return []
    rivals = group_by(contests.settings, contests.name)
    names = list(rivals)
    if len(names) > MAX_NAMED:
        order = rank_cells(list(contests.settings), contests.measure)
        first = filter(None, [verdicts.overall, *verdicts.winners.values()])
        names = list(dict.fromkeys([*first, *map(contests.name, order), *names]))
    return [errors(name, rivals[name]) for name in names[:MAX_NAMED]]


def _span(cells: Sequence[CellResults], measure: Measure) -> str:
    """Say which cells have the lowest and the highest median or share."""
    quantity = median_of(measure)
    subject = f"{measure.statistic} of {words(measure.name)}"
    estimates = quantity.by_cell(cells)
    ranked = sorted(estimates, key=lambda cell: estimates[cell].value)
    if not ranked:
        why = "fewer than half of the runs converged" if measure.budget else "no run has a value"
        if counts := failures(cells, measure.name):
            why = f"{why} ({counts})" if measure.budget else counts
        return f"No cell has a {measure.statistic}: {why}."
    ends = [
        _qualify(abridge(estimates[cell]), cell, measure, is_named=len(cells) > 1)
        for cell in ranked[:1] + ranked[1:][-1:]
    ]
    lowest, highest = estimates[ranked[0]].value, estimates[ranked[-1]].value
    budgets = [(budget, cell_name(c)) for c in cells if (budget := quantity.beyond_budget(c))]
    if budgets and max(budgets)[0] >= highest:
        budget, name = max(budgets)
        ends.append(f"over {format_number(budget)} ({name})")
    elif len(ranked) > 1 and lowest == highest:
        where = (
            "every cell" if len(ranked) == len(cells) else f"{len(ranked)} of {len(cells)} cells"
        )
        return f"The {subject} is {format_number(lowest)} in {where}."
    extent = f"is {ends[0]}" if len(ends) == 1 else f"runs from {ends[0]} to {ends[-1]}"
    return f"The {subject} {extent}."


def _qualify(number: str, cell: CellResults, measure: Measure, is_named: bool = False) -> str:
    notes = "; ".join(
        filter(None, [cell_name(cell) if is_named else "", caveat([cell], measure.name)])
    )
    return f"{number} ({notes})" if notes else number


def _two_lines(contests: Contests) -> str | None:
    """Give both ends of each line, if there are just two lines along one axis."""
    axis = plot_axis(contests.cells)
    lines = list(partition(contests.cells, (axis,))) if axis else []
    if axis is None or len(lines) != 2:
        return None
    ends = [(line.cells[0], line.cells[-1]) for line in lines]
    sizes = {tuple(format_setting(cell.record.settings[axis]) for cell in pair) for pair in ends}
    estimates = [list(filter(None, map(median_of(contests.measure).of, pair))) for pair in ends]
    if len(sizes) > 1 or min(map(len, estimates)) < 2:
        return None
    [(smallest, largest)] = sizes
    parts = [
        f"from {_qualify(abridge(first), start, contests.measure)} "
        f"to {_qualify(abridge(last), end, contests.measure)} for {_line_name(line)}"
        for line, (start, end), (first, last) in zip(lines, ends, estimates, strict=True)
    ]
    return (
        f"Between {words(axis)} = {smallest} and {largest}, the {contests.measure.statistic} goes "
        f"{', and '.join(parts)}."
    )


def _growth(laws: Sequence[Law], measure: Measure) -> str | None:
    """Say what the laws along one axis show. Two sizes make no law."""
    slopes = [(law.exponent, law) for law in laws if law.exponent and len(law.fitted) > 2]
    if not slopes:
        return None
    axis = words(slopes[0][1].axis)
    holding = [law for _, law in slopes if law.verdict.form]
    subject = "slope" if measure.budget or measure.kind == "bool" else "slope of the mean"
    if any(law.fit and law.fit.scale.has_odds for _, law in slopes):
        subject = "slope of the odds"
    if len(laws) == 1:
        [(slope, law)] = slopes
        if holding:
            return f"Against {axis}, {law.statement.replace(str(slope), abridge(slope))}."
        verdict, (extent, *further) = law.verdict.text, describe_exponent(law)
        extent = ", and ".join([extent, *(text for text in further if text != verdict)])
        verdict = f"a law is not established: {verdict}" if "law" not in verdict else verdict
        return f"The {subject} against {axis} is {abridge(slope)} {extent}, but {verdict}."
    is_many = len(slopes) > MAX_NAMED
    if is_many:
        slopes = [pick(slopes, key=lambda pair: pair[0].value) for pick in (min, max)]
    named = list_in_words(f"{abridge(slope)} for {_line_name(law.series)}" for slope, law in slopes)
    verdict = f"a law holds for {len(holding)} of the {len(laws)} lines"
    if not holding:
        verdict = "that is on average over the sizes, since no single law is established"
    elif len(holding) == 1:
        verdict = f"{holding[0].verdict.text} for {_line_name(holding[0].series)} alone"
    return f"The {subject} against {axis} is {'between ' if is_many else ''}{named}; {verdict}."


def _line_name(series: Series) -> str:
    cell, axis = series.cells[0], series.axes[0]
    return quote(own_label(cell, [key for key in keys_of([cell]) if key != axis]))


def beside_answer(verdicts: Verdicts) -> Iterator[str]:
    """Yield sentences on the leading measure, false decisions, the yardstick and constraints."""
    contests, cells = verdicts.contests, verdicts.contests.cells
    yield from lead_notes(cells)
    if rests_on_one_search(verdicts):
        yield ONE_SEARCH_EACH
    is_told = rivals_errors(verdicts) and len(contests.names) <= MAX_NAMED
    untold = [cell for cell in cells if not (is_told and cell in contests.settings)]
    by_arm = [finding.lead for finding in _controls(untold)]
    if len(by_arm) > _MAX_BESIDE_ANSWER:
        by_arm = [f"False decisions: {false_rates(untold)}."]
    yield from by_arm
    multiples = yardstick_multiples(cells)
    ratios = [(ratio, cell) for ratio, cell in zip(multiples, cells, strict=True) if ratio]
    ratios.sort(key=lambda pair: pair[0].value)
    ends = [f"{abridge(ratio)} ({cell_name(cell)})" for ratio, cell in ratios[:1] + ratios[1:][-1:]]
    if ends:
        yield f"As a multiple of the yardstick's, the median is {' to '.join(ends)}."
    yield from (finding.lead for finding in search_checks(cells, with_dropped=False))


def cell_findings(verdicts: Verdicts) -> Iterator[Finding]:
    """Yield the range of the medians, the outcomes of all runs, and the errors."""
    cells = verdicts.contests.cells
    counts = {name: sum(cell.outcomes[name] for cell in cells) for name in OUTCOMES}
    outcomes = ", ".join(f"{count:,} {words(name)}" for name, count in counts.items() if count)
    detail = f"Of {sum(counts.values()):,} runs: {outcomes}."
    yield Finding(_span(cells, cells[0].task.headline), detail)
    yield from limit_findings(list(_controls(cells)), "cells")
    yield from map(Finding, rivals_errors(verdicts))


def _controls(cells: Sequence[CellResults]) -> Iterator[Finding]:
    """Give the range of the rates of false decisions, for each arm that has controls."""
    arms: dict[str, list[CellResults]] = {}
    for cell in cells:
        if any(cell.false_decisions.values()):
            method = cell.task.method_setting
            arm = cell.label(without=[name for name in cell.record.swept if name != method])
            arms.setdefault(arm, []).append(cell)
    for arm, members in arms.items():
        yield Finding(
            f"False decisions{f' of “{arm}”' if arm else ''}: {false_rates(members)}.",
            "The winning settings were run again under each control. The table of cells has the "
            "intervals.",
        )
