"""A study's question, and its answer in at most three sentences."""

from collections.abc import Sequence

from metatransfer.analysis.cells.caveats import caveat, failures
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.groups import ARM, STUDY, cell_name, keys_of, own_label, varying
from metatransfer.analysis.cells.labels import measure_label, words
from metatransfer.analysis.cells.quantities import median_of
from metatransfer.analysis.cells.series import plot_axis, plot_series
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.report.findings.phrases import listed, quoted, rounded
from metatransfer.analysis.report.findings.winners import winners_sentence
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.analysis.tables.contests import Contests
from metatransfer.analysis.tables.table import capitalised
from metatransfer.schema import Measure

_MAX_NAMED = 3


def question(contests: Contests) -> str:
    measure, names = contests.measure, contests.names
    subject = f"the number of {measure_label(measure)}" if measure.budget else words(measure.name)
    is_race = len(names) > 1 and measure.better is not None
    factors = varying(contests.cells, without=[ARM, STUDY, *(contests.keys if is_race else ())])
    clauses = []
    if factors:
        clauses.append(f"how does {subject} depend on {listed(list(map(words, factors)))}")
    if is_race:
        rivals = f"of {listed(list(map(quoted, names)))}"
        rivals = rivals if len(names) == 2 else words(contests.keys[-1])
        outcome = "is better" if len(names) == 2 else "is best"
        if measure.budget:
            outcome = "needs fewer" if len(names) == 2 else "needs fewest"
        ending = f" {measure_label(measure)}" if measure.budget else f" in {subject}"
        clauses.append(f"which {rivals} {outcome}{'' if factors else ending}")
    return capitalised(", and ".join(clauses) or f"how large is {subject}") + "?"


def answer(contests: Contests, laws: Sequence[Law]) -> list[str]:
    """Which rival wins, how large the measure is, and how it grows. `laws` are of one axis."""
    if not any(cell.finished for cell in contests.cells):
        return ["No run on a fresh SCM has finished yet."]
    level = _two_lines(contests) or span(contests.cells, contests.measure)
    return list(filter(None, [winners_sentence(contests), level, _growth(laws, contests.measure)]))


def span(cells: Sequence[CellResults], measure: Measure) -> str:
    """The lowest and the highest cell."""
    quantity = median_of(measure)
    ranked = [(estimate, cell) for cell in cells if (estimate := quantity.of(cell))]
    ranked.sort(key=lambda pair: pair[0].value)
    if not ranked:
        why = "fewer than half of the runs converged" if measure.budget else "no run has a value"
        if counts := failures(cells, measure.name):
            why = f"{why} ({counts})" if measure.budget else counts
        return f"No cell has a {measure.statistic}: {why}."
    ends = [
        _qualified(rounded(estimate), cell, measure, is_named=len(cells) > 1)
        for estimate, cell in ranked[:1] + ranked[1:][-1:]
    ]
    budgets = [(budget, cell_name(c)) for c in cells if (budget := quantity.beyond_budget(c))]
    if budgets and max(budgets)[0] >= ranked[-1][0].value:
        budget, name = max(budgets)
        ends.append(f"over {format_number(budget)} ({name})")
    elif len(ranked) > 1 and ranked[0][0].value == ranked[-1][0].value:
        where = (
            "every cell" if len(ranked) == len(cells) else f"{len(ranked)} of {len(cells)} cells"
        )
        return f"The {_subject(measure)} is {format_number(ranked[0][0].value)} in {where}."
    extent = f"is {ends[0]}" if len(ends) == 1 else f"runs from {ends[0]} to {ends[-1]}"
    return f"The {_subject(measure)} {extent}."


def _qualified(number: str, cell: CellResults, measure: Measure, is_named: bool = False) -> str:
    notes = "; ".join(
        filter(None, [cell_name(cell) if is_named else "", caveat([cell], measure.name)])
    )
    return f"{number} ({notes})" if notes else number


def _subject(measure: Measure) -> str:
    return f"{measure.statistic} of {words(measure.name)}"


def _two_lines(contests: Contests) -> str | None:
    """Both ends of each line, if there are just two along one axis."""
    axis = plot_axis(contests.cells)
    lines = list(plot_series(contests.cells, axis).values())
    if axis is None or len(lines) != 2:
        return None
    ends = [(cells[0], cells[-1]) for cells in lines]
    sizes = {tuple(format_setting(cell.record.settings[axis]) for cell in pair) for pair in ends}
    estimates = [list(filter(None, map(median_of(contests.measure).of, pair))) for pair in ends]
    if len(sizes) > 1 or min(map(len, estimates)) < 2:
        return None
    [(smallest, largest)] = sizes
    parts = [
        f"from {_qualified(rounded(first), start, contests.measure)} "
        f"to {_qualified(rounded(last), end, contests.measure)} for {_line_of(start, axis)}"
        for (start, end), (first, last) in zip(ends, estimates, strict=True)
    ]
    return (
        f"Between {words(axis)} = {smallest} and {largest}, the {contests.measure.statistic} goes "
        f"{', and '.join(parts)}."
    )


def _growth(laws: Sequence[Law], measure: Measure) -> str | None:
    """What the laws along one axis say. Two sizes make no law."""
    slopes = [(law.exponent, law) for law in laws if law.exponent and len(law.fitted) > 2]
    if not slopes:
        return None
    axis = words(slopes[0][1].axis)
    holding = [law for _, law in slopes if law.verdict.form]
    subject = "slope" if measure.budget or measure.kind == "bool" else "slope of the mean"
    if len(laws) == 1:
        [(slope, law)] = slopes
        if holding:
            return f"Against {axis}, {law.statement.replace(str(slope), rounded(slope))}."
        verdict = law.verdict.text
        verdict = f"a law is not established: {verdict}" if "law" not in verdict else verdict
        return f"The {subject} against {axis} is {rounded(slope)}, but {verdict}."
    is_many = len(slopes) > _MAX_NAMED
    if is_many:
        slopes = [pick(slopes, key=lambda pair: pair[0].value) for pick in (min, max)]
    named = listed([f"{rounded(slope)} for {_line_name(law)}" for slope, law in slopes])
    verdict = f"a law holds for {len(holding)} of the {len(laws)} lines"
    if not holding:
        verdict = "no law is established"
    elif len(holding) == 1:
        verdict = f"{holding[0].verdict.text} for {_line_name(holding[0])} alone"
    return f"The {subject} against {axis} is {'between ' if is_many else ''}{named}; {verdict}."


def _line_name(law: Law) -> str:
    return _line_of(law.series.cells[0], law.axis)


def _line_of(cell: CellResults, axis: str) -> str:
    return quoted(own_label(cell, [key for key in keys_of([cell]) if key != axis]))
