"""What one task's laws and differences say in sentences, and whether means stand beside them."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

import numpy as np

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.labels import heading, measure_label, sentence, words
from metatransfer.analysis.cells.measured_axes import along, describe_followed
from metatransfer.analysis.cells.quantities import Quantity, median_of
from metatransfer.analysis.cells.series import swept_sizes
from metatransfer.analysis.cells.tuning import tuning_gap
from metatransfer.analysis.laws.fitting.contrasts import Contrast
from metatransfer.analysis.laws.fitting.export import SHARES
from metatransfer.analysis.laws.fitting.law import AT_FLOOR, ONE_SEARCH, Law
from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.laws.fitting.screening import MAX_LOST
from metatransfer.analysis.laws.fitting.statistic import summarise
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES, TaskLaws
from metatransfer.analysis.report.findings.phrases import MAX_FINDINGS, Finding, limit_findings
from metatransfer.analysis.report.findings.searches import MAX_SEARCHES
from metatransfer.analysis.stats.estimates import Estimate, format_number, rough_percent
from metatransfer.analysis.stats.statistics import MEAN, means
from metatransfer.schema import Measure

_SKEWED = 3
"""A mean is far above the median if it is this many times as large. Chosen by hand."""


def law_findings(task_laws: TaskLaws) -> Iterator[Finding]:
    """Yield the differences between groups, the objective's laws, and other laws that hold."""
    measure = task_laws.measures[0]
    contrasts = [contrast for contrast in task_laws.contrasts if contrast.level]
    yield from limit_findings([_difference(each, measure) for each in contrasts], "differences")
    yield from limit_findings(list(_best_settings(task_laws.laws)), "laws")
    laws = [law for law in task_laws.laws if law.measure == measure.name or law.verdict.form]
    laws.sort(key=lambda law: (law.measure != measure.name, law.verdict.form is None))
    yield from map(_law, laws[:MAX_FINDINGS])
    if (others := len(task_laws.laws) - len(laws[:MAX_FINDINGS])) > 0:
        yield Finding(
            f"The table of laws has {others:,} more fits.",
            "Those of other measures are listed here only where a law holds.",
        )
    if omitted := task_laws.omitted:
        yield Finding(
            f"Laws are fitted to {MAX_SERIES} groups of cells; {omitted:,} more have none."
        )
    if (sizes := task_laws.sizes) and swept_sizes(task_laws.cells):
        placed = along(task_laws.cells, sizes)
        yield Finding(
            f"Measures that are sizes have no laws here: {describe_followed(placed, *sizes)}.",
            f"They serve as axes, as in `metatransfer fit DIR --axis {sizes[0]}`.",
        )
    yield from _tuning(task_laws.cells)


def law_warnings(task_laws: TaskLaws) -> Iterator[Finding]:
    """Warn if the objective's laws are of skewed means, or measure the optimiser's floor."""
    measure = task_laws.measures[0]
    laws = [law for law in task_laws.laws if law.measure == measure.name]
    if quantity_for(measure, laws).statistic == "mean" and any(map(_is_skewed, task_laws.cells)):
        yield Finding(
            "A few runs lift some means far above their medians.",
            "The figure and the laws are of means, and the table is of medians.",
        )
    if at_floor := [law.series.label for law in laws if law.verdict.text == AT_FLOOR]:
        where = f"That is so in: {first_few(at_floor)}." if any(at_floor) else ""
        yield Finding(
            "Most medians of a line are near the floor, so they measure the optimiser.", where
        )


def quantity_for(measure: Measure, laws: Sequence[Law]) -> Quantity:
    """Choose medians, unless the laws pass through means and failed runs leave every mean."""
    mean, median = _mean_of(measure, laws), median_of(measure)
    if measure.budget or measure.kind == "bool" or not any(map(is_drawn, laws)):
        return median
    failing = (c for law in laws for c in law.series.cells if c.lost(measure.name).any())
    return median if any(median.of(cell) and not mean.of(cell) for cell in failing) else mean


def is_drawn(law: Law) -> bool:
    return len(law.fitted) > 2 and law.curve is not None


def _mean_of(measure: Measure, laws: Sequence[Law]) -> Quantity:
    """Return the quantity that is a measure's mean, as a law of anything but a time fits it."""
    scales = {cell: law.fit.scale for law in laws if law.fit for cell in law.fitted}

    def estimate(cell: CellResults) -> Estimate | None:
        values, scale = cell.ranked(measure.name), scales.get(cell, Scale())
        if not np.isfinite(values).any() or cell.lost(measure.name).mean() > MAX_LOST:
            return None
        if moments := summarise(values, cell.units, MEAN, scale):
            return scale.estimate(moments.design.estimate((moments.sums / moments.counts)[:, 0]))
        return cell.units.design.estimate(means(values, cell.units))

    return Quantity(f"mean {measure_label(measure)}", "mean", estimate, measure)


def _is_skewed(cell: CellResults) -> bool:
    if not cell.headline:
        return False
    values = cell.values(cell.task.headline.name)
    return bool(0 < _SKEWED * cell.headline.value < values[np.isfinite(values)].mean())


def _law(law: Law) -> Finding:
    axes = ", allowing for ".join(map(words, law.series.axes))
    where = f" ({law.series.label})" if law.series.label else ""
    lead = f"{heading(law.measure)} against {axes}{where}: {law.statement}"
    details = [sentence(law.verdict.reason)]
    if law.exponent and not law.verdict.form:
        details.append(law.slope_sentence)
    if law.fit and law.exponent and not law.parameters and law.fit.prediction:
        _, _, ratio = law.fit.prediction
        if not ratio.low <= 1 <= ratio.high:
            size = "In odds, the largest size" if law.fit.scale.has_odds else "The largest size"
            details.append(f"{size} measures {ratio} times what the smaller ones predict.")
    if law.series.cells[0].task.headline.budget and law.runs:
        shares = [f"{rough_percent(part)} {words(n)}" for n in SHARES if (part := law.share(n))]
        details.append(f"Runs: {', '.join(shares)}." if shares else "Every run converged.")
    details += [law.independence] if law.independence else []
    details += [caveat for caveat in law.caveats if caveat != ONE_SEARCH]
    return Finding(f"{lead}.", " ".join(details))


def _best_settings(laws: Sequence[Law]) -> Iterator[Finding]:
    """State the power law of each best setting over two axes, with both exponents' intervals."""
    joint = [law for law in laws if law.is_of_optima and len(law.series.axes) == 2 and law.formula]
    for pair in group_by(joint, lambda law: (law.measure, frozenset(law.series.cells))).values():
        law = pair[0]
        where = f" ({law.series.label})" if law.series.label else ""
        exponents = " and ".join(f"{each.exponent} in {words(each.axis)}" for each in pair)
        verdict = sentence(f"{law.verdict.text}: {law.verdict.reason}")
        yield Finding(
            f"As a power law, the {words(law.measure)}{where} is {law.formula}.",
            f"The exponents are {exponents}. {verdict}",
        )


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
    """Say how much tuning flatters the winners, and whether the laws include its noise."""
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
        yield Finding(ONE_SEARCH, "With search.repeats above 1 it is measured at each size.")
