"""What a task's results say, in sentences: warnings, what each speed costs, and all else."""

from collections.abc import Iterator, Sequence, Sized
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from metatransfer.analysis.cells.caveats import control_failures, first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import MIN_SCMS
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import heading, words
from metatransfer.analysis.cells.yardstick import multiples
from metatransfer.analysis.figures.kinds.scaling import quantity_for
from metatransfer.analysis.laws.fitting.contrasts import Contrast
from metatransfer.analysis.laws.fitting.export import SHARES
from metatransfer.analysis.laws.fitting.law import AT_FLOOR, ONE_SEARCH, Law
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES, TaskLaws
from metatransfer.analysis.report.findings.answer import span
from metatransfer.analysis.report.findings.phrases import rounded
from metatransfer.analysis.report.findings.searches import (
    dropped_settings,
    search_checks,
    search_findings,
)
from metatransfer.analysis.searches.importances import tuning_gap
from metatransfer.analysis.stats.estimates import format_number, percent, rough_percent
from metatransfer.analysis.tables.laws import MAX_SEARCHES
from metatransfer.analysis.tables.overview import ORACLE_NOTE, warnings
from metatransfer.analysis.tables.table import sentence
from metatransfer.schema import Measure

_MAX_LISTED = 24
"""The findings of one kind. A further one says how many more there are, and where."""
_MAX_BESIDE_ANSWER = 2
_OFTEN_WRONG = 0.1
_SKEWED = 3
"""A mean of so many times the median is far above it."""


class Finding(NamedTuple):
    """One sentence, with the smaller print that follows it."""

    lead: str
    detail: str = ""


def task_warnings(task_laws: TaskLaws) -> Iterator[Finding]:
    """What changes how the answer is to be read."""
    cells, measure = task_laws.cells, task_laws.measures[0]
    yield from (Finding(*warning) for warning in warnings(cells))
    yield from _without_median(cells, measure)
    often_wrong = [cell for cell in cells if cell.headline and _is_often_wrong(cell)]
    if often_wrong:
        lead = f"Over {percent(_OFTEN_WRONG)} of the runs end wrong in some cells with a median."
        yield Finding(lead, f"They are: {_named(often_wrong)}.")
    laws = [law for law in task_laws.laws if law.measure == measure.name]
    if quantity_for(measure, laws).statistic == "mean" and any(map(_is_skewed, cells)):
        yield Finding(
            "A few runs lift some means far above their medians.",
            "The figure and the laws are of means, and the table is of medians.",
        )
    if at_floor := [law.series.label for law in laws if law.verdict.text == AT_FLOOR]:
        where = f"That is so in: {first_few(at_floor)}." if any(at_floor) else ""
        yield Finding(
            "Most medians of a line are near the floor, so they measure the optimiser.", where
        )
    if any(cell.is_oracle for cell in cells):
        yield Finding(ORACLE_NOTE)
    if any(cell.stored for cell in cells) and not all(cell.has_hold for cell in cells):
        yield Finding("Sequential tests keep the threshold that they ran with.")


def _without_median(cells: Sequence[CellResults], measure: Measure) -> Iterator[Finding]:
    """The cells that have no median, or no interval about it, and why."""
    missing = [cell for cell in cells if cell.finished and not cell.headline]
    wrong = [cell for cell in missing if 2 * cell.outcomes["wrong"] >= cell.finished]
    others = [cell for cell in missing if 2 * cell.outcomes["wrong"] < cell.finished]
    is_censored = any(cell.outcomes["censored"] for cell in others)
    advice = "A larger budget or other settings may help." if is_censored else ""
    for members, lead, ending in (
        (wrong, "Most runs end wrong", "Such a cell has no median."),
        (others, f"There is {'also ' if wrong else ''}no {measure.statistic}", advice),
    ):
        if len(members) == len(cells):
            yield Finding(f"{lead} in {'every' if members is wrong else 'any'} cell.", ending)
        elif members:
            where = f"in {len(members):,} of {len(cells):,} cells"
            yield Finding(f"{lead} {where}.", f"That is so in: {_named(members)}. {ending}".strip())
    if measure.kind != "bool" and any(0 < cell.finished < MIN_SCMS for cell in cells):
        yield Finding(
            f"A median of fewer than {MIN_SCMS} SCMs has no 95% interval.",
            "More `replicates` would give it one.",
        )


def _is_often_wrong(cell: CellResults) -> bool:
    """A tuned cell gets the search's own warning instead."""
    is_timed = bool(cell.task.headline.budget) and not cell.winners
    return is_timed and cell.outcomes["wrong"] > _OFTEN_WRONG * cell.finished


def _is_skewed(cell: CellResults) -> bool:
    if not cell.headline:
        return False
    values = cell.values(cell.task.headline.name)
    return bool(0 < _SKEWED * cell.headline.value < values[np.isfinite(values)].mean())


def _named(cells: Sequence[CellResults]) -> str:
    return first_few(list(map(cell_name, cells)))


def beside_answer(cells: Sequence[CellResults]) -> Iterator[str]:
    """False decisions, speeds against the yardstick's, and the constraints that held."""
    by_arm = [finding.lead for finding in _controls(cells)]
    if len(by_arm) > _MAX_BESIDE_ANSWER:
        by_arm = [f"False decisions: {_false_rates(cells)}."]
    yield from by_arm
    ratios = [(ratio, cell) for ratio, cell in zip(multiples(cells), cells, strict=True) if ratio]
    ratios.sort(key=lambda pair: pair[0].value)
    ends = [f"{rounded(ratio)} ({cell_name(cell)})" for ratio, cell in ratios[:1] + ratios[1:][-1:]]
    if ends:
        yield f"As a multiple of the yardstick's, the median is {' to '.join(ends)}."
    dropped = dict(dropped_settings([(cell.record, cell.label()) for cell in cells]))
    yield from (lead for lead, _ in search_checks(cells) if lead not in dropped)


def findings(task_laws: TaskLaws) -> Iterator[Finding]:
    cells = task_laws.cells
    measure = task_laws.measures[0]
    runs = sum(cell.finished for cell in cells)
    if not runs:
        return
    counts = {name: sum(cell.outcomes[name] for cell in cells) for name in cells[0].outcomes}
    outcomes = ", ".join(f"{count:,} {words(name)}" for name, count in counts.items() if count)
    yield Finding(span(cells, measure), f"Of {runs:,} runs: {outcomes}.")
    controls = list(_controls(cells))
    yield from controls[:_MAX_LISTED]
    yield from _rest(controls, "cells")
    contrasts = [contrast for contrast in task_laws.contrasts if contrast.level]
    yield from (_difference(contrast, measure) for contrast in contrasts[:_MAX_LISTED])
    yield from _rest(contrasts, "differences")
    laws = [law for law in task_laws.laws if law.measure == measure.name or law.verdict.form]
    laws.sort(key=lambda law: (law.measure != measure.name, law.verdict.form is None))
    yield from map(_law, laws[:_MAX_LISTED])
    if (others := len(task_laws.laws) - len(laws[:_MAX_LISTED])) > 0:
        yield Finding(
            f"The table of laws has {others:,} more fits.",
            "Those of other measures are listed here only where a law holds.",
        )
    if omitted := task_laws.omitted:
        yield Finding(
            f"Laws are fitted to {MAX_SERIES} groups of cells; {omitted:,} more have none."
        )
    yield from _tuning(cells)
    yield from (Finding(*note) for note in search_findings(cells))


def _rest(things: Sized, table: str) -> Iterator[Finding]:
    """A pointer to what the findings have no room for."""
    if len(things) > _MAX_LISTED:
        yield Finding(f"The table of {table} has {len(things) - _MAX_LISTED:,} more of these.")


def _controls(cells: Sequence[CellResults]) -> Iterator[Finding]:
    """For each arm with controls, the range of its cells' rates of false decisions."""
    arms: dict[str, list[CellResults]] = {}
    for cell in cells:
        if any(cell.false_decisions.values()):
            arm = cell.label(without=[name for name in cell.record.swept if name != "method"])
            arms.setdefault(arm, []).append(cell)
    for arm, members in arms.items():
        yield Finding(
            f"False decisions{f' of “{arm}”' if arm else ''}: {_false_rates(members)}.",
            "The winning settings were run again under each control. The table of cells has the "
            "intervals.",
        )


def _false_rates(cells: Sequence[CellResults]) -> str:
    rates: dict[str, list[float]] = {}
    for cell in cells:
        for control, rate in cell.false_decisions.items():
            if rate:
                rates.setdefault(control, []).append(rate.value)
    text = ", and ".join(
        " to ".join(dict.fromkeys(map(rough_percent, (min(shares), max(shares)))))
        + f" with “{control}”"
        for control, shares in rates.items()
    )
    return f"{text} ({counts})" if (counts := control_failures(cells)) else text


def _law(law: Law) -> Finding:
    axes = ", allowing for ".join(map(words, law.series.axes))
    where = f" ({law.series.label})" if law.series.label else ""
    lead = f"{heading(law.measure)} against {axes}{where}: {law.statement}"
    details = [sentence(law.verdict.reason)]
    if law.exponent and not law.verdict.form:
        details.append(f"A line through the logarithms has slope {law.exponent}.")
    if law.fit and law.exponent and not law.parameters and law.fit.prediction:
        _, _, ratio = law.fit.prediction
        if not ratio.low <= 1 <= ratio.high:
            details.append(
                f"The largest size measures {ratio} times what the smaller ones predict."
            )
    if law.series.cells[0].task.headline.budget and law.runs:
        shares = [f"{rough_percent(part)} {words(n)}" for n in SHARES if (part := law.share(n))]
        details.append(f"Runs: {', '.join(shares)}." if shares else "Every run converged.")
    details += [caveat for caveat in law.caveats if caveat != ONE_SEARCH]
    return Finding(f"{lead}.", " ".join(details))


def _difference(contrast: Contrast, measure: Measure) -> Finding:
    group, reference = contrast.series.label, contrast.reference.label
    name = words(measure.name)
    lead = (
        f"“{group}” takes {contrast.level} times the {name} of “{reference}”."
        if measure.budget
        else f"In mean {name}, “{group}” minus “{reference}” is {contrast.level}."
    )
    detail = f"Their exponents differ by {contrast.exponent}." if contrast.exponent else ""
    return Finding(lead, detail)


def _tuning(cells: Sequence[CellResults]) -> Iterator[Finding]:
    searched = [(cell, cell.record.search) for cell in cells if cell.record.search]
    timed = [cell for cell, search in searched[:MAX_SEARCHES] if search.penalty]
    ratios = [gap.change.value for gap in map(tuning_gap, timed) if gap]
    if ratios:
        yield Finding(
            f"On fresh SCMs the winners score {format_number(geometric_mean(ratios))} times "
            "what they scored in tuning.",
            "Only the fresh runs are reported.",
        )
    if any(search.repeats == 1 for _, search in searched):
        yield Finding(ONE_SEARCH, "A study with search.repeats above 1 includes it.")
