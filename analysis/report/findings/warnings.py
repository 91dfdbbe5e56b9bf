"""What a reader must be told of one task's cells before trusting their numbers."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from metatransfer.analysis.cells.caveats import failures, first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import MIN_SCMS
from metatransfer.analysis.cells.groups import cell_name, label_of, split, varying_keys
from metatransfer.analysis.report.findings.phrases import Finding
from metatransfer.analysis.report.findings.searches import search_warnings
from metatransfer.analysis.stats.estimates import percent
from metatransfer.schema import FlagWarning, Measure

ORACLE_NOTE = "An oracle was tuned on the truth or on a test environment, which flatters it."
_RANKING = (
    "They rank below every finished run, so a cell in which most fail has no median. A measure "
    "with no better direction is of the runs that have it."
)
_SIGNIFICANCE = 0.001
"""This level is strict because every cell is tested. Both numbers here were chosen by hand."""
_OFTEN_WRONG = 0.1


def lead_notes(cells: Sequence[CellResults]) -> list[str]:
    """Say why one task's cells lead with their measure, unless that goes without saying."""
    lead = cells[0].task.lead
    return [lead.reason] if lead else []


def task_warnings(cells: Sequence[CellResults], of_laws: Iterable[Finding]) -> Iterator[Finding]:
    """Yield all that changes how a report's answer is to be read, with the warnings `of_laws`."""
    yield from cell_warnings(cells)
    yield from _without_median(cells, cells[0].task.headline)
    if often_wrong := [cell for cell in cells if cell.headline and _is_often_wrong(cell)]:
        lead = f"Over {percent(_OFTEN_WRONG)} of the runs end wrong in some cells with a median."
        yield Finding(lead, f"They are: {first_few(map(cell_name, often_wrong))}.")
    yield from of_laws
    if any(cell.is_oracle for cell in cells):
        yield Finding(ORACLE_NOTE)
    if any(cell.stored for cell in cells) and not all(cell.has_hold for cell in cells):
        yield Finding("Sequential tests keep the threshold that they ran with.")


def cell_warnings(cells: Sequence[CellResults], of_medians: bool = True) -> Iterator[Finding]:
    """Yield the warnings that go below every table of one task's cells."""
    yield from _failure_warning(cells, _RANKING if of_medians else "")
    yield from _flag_warnings(cells)
    yield from search_warnings(cells)


def _failure_warning(cells: Sequence[CellResults], ranking: str) -> Iterator[Finding]:
    controls = [control for cell in cells for control in cell.controls.values()]
    named = [
        " in ".join(filter(None, [failures([cell]), cell.label()]))
        + (f" with “{cell.record.control}”" if cell.record.control else "")
        for cell in (*cells, *controls)
        if cell.failed.any()
    ]
    if named:
        has_controls = any(control.failed.any() for control in controls)
        as_false = " Under a control they count as false decisions." if has_controls else ""
        lead = f"Some runs gave no result: {first_few(named)}."
        yield Finding(lead, (ranking + as_false).strip())


def _flag_warnings(cells: Sequence[CellResults]) -> Iterator[Finding]:
    """Warn of each flag that some runs raise, and say which runs those are. Null is false."""
    for measure in cells[0].task.measures:
        if not (warning := measure.warning):
            continue
        counts = [_flagged_runs(cell, measure.name, warning) for cell in cells]
        flagged = [cell for cell, count in zip(cells, counts, strict=True) if count]
        if not flagged:
            continue
        started = [cell for cell in cells if cell.finished]
        if warning.above is None:
            opening = "That is so in"
            share = _share_in_words(sum(counts), sum(cell.finished for cell in cells), "run")
        else:
            opening = f"The median {measure.name} is above {warning.above:g} in"
            share = _share_in_words(len(flagged), len(started), "cell")
        keys = _deciding_keys([cell for cell in started if not cell.failed.all()], set(flagged))
        listed = first_few(filter(None, dict.fromkeys(label_of(cell, keys) for cell in flagged)))
        yield Finding(
            f"{warning.text}.", f"{opening} {share}{f', in: {listed}' if listed else ''}."
        )


def _share_in_words(count: int, total: int, noun: str) -> str:
    return f"every {noun}" if count == total else f"{count:,} of {total:,} {noun}s"


def _deciding_keys(cells: Sequence[CellResults], chosen: Collection[CellResults]) -> list[str]:
    """Return the varying keys, without those that do not help to tell the `chosen` cells apart."""
    keys = varying_keys(cells)
    for key in reversed(keys):
        others = [other for other in keys if other != key]
        groups = split(cells, others).values()
        if all(len({cell in chosen for cell in group}) == 1 for group in groups):
            keys = others
    return keys


def _flagged_runs(cell: CellResults, flag: str, warning: FlagWarning) -> int:
    """Count a cell's runs that raise a warning. Return 0 if chance explains that many.

    A number counts in all runs or in none, as its median lies above the bound or not.
    """
    if warning.above is not None:
        median = cell.estimate(flag)
        return cell.finished if median and median.value > warning.above else 0
    count = int((np.nan_to_num(cell.column(flag))[~cell.failed] == warning.value).sum())
    if count and warning.confidence:
        chance = 1 - cell.column(warning.confidence).min()
        if bdtrc(count - 1, cell.finished, chance) > _SIGNIFICANCE:
            return 0
    return count


def _without_median(cells: Sequence[CellResults], measure: Measure) -> Iterator[Finding]:
    """Name the cells that have no median, or no interval about it, and say why."""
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
            detail = f"That is so in: {first_few(map(cell_name, members))}. {ending}"
            yield Finding(f"{lead} in {len(members):,} of {len(cells):,} cells.", detail.strip())
    if measure.kind != "bool" and any(0 < cell.finished < MIN_SCMS for cell in cells):
        yield Finding(
            f"A median of fewer than {MIN_SCMS} SCMs has no 95% interval.",
            "More `replicates` would give it one.",
        )


def _is_often_wrong(cell: CellResults) -> bool:
    """Tell whether many runs of an untuned cell end wrong. A search has a warning of its own."""
    is_timed = bool(cell.task.headline.budget) and not cell.winners
    return is_timed and cell.outcomes["wrong"] > _OFTEN_WRONG * cell.finished
