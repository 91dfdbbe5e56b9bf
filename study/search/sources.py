"""Which smaller cells each search starts from under `search.share`, and so how long it is."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.schema import Value
from metatransfer.study.config.spec import SearchSpec
from metatransfer.study.search.record import count_trials

_MAX_SOURCES = 3
_Line = tuple[str, str]
"""A key of the cells that differ in one swept setting only, and search the same space."""


def with_sources_and_trials(
    records: Sequence[CellRecord], spec: SearchSpec, stored: Collection[str]
) -> list[CellRecord]:
    """One arm's cells, each with its sources and its trials. A `stored` one keeps its sources."""
    lines: defaultdict[_Line, dict[float, str]] = defaultdict(dict)
    for record in records:
        for axis, size in _sizes(record).items():
            lines[_line(record, axis)][size] = record.cell_id
    sources = {r.cell_id: _sources(r, lines) for r in records if r.cell_id not in stored}
    trials = {}
    for record in records:
        if search := record.search:
            _, cell_ids = sources.get(record.cell_id, (None, search.starts_from))
            trials[record.cell_id] = count_trials(search, spec, len(cell_ids))
    planned = []
    for record in records:
        if not record.search:
            planned.append(record)
            continue
        changes: dict[str, object] = {"trials": trials[record.cell_id]}
        if record.cell_id in sources:
            share_axis, cell_ids = sources[record.cell_id]
            changes["share_axis"] = share_axis
            changes["starts_from"] = {cell_id: trials[cell_id] for cell_id in cell_ids}
        search = record.search.model_copy(update=changes)
        planned.append(record.model_copy(update={"search": search}))
    return planned


def _sources(
    record: CellRecord, lines: dict[_Line, dict[float, str]]
) -> tuple[str | None, Collection[str]]:
    """The swept number along which a cell has the most smaller ones, and the nearest of those."""
    best: tuple[str | None, list[str]] = None, []
    for axis, size in _sizes(record).items():
        line = lines[_line(record, axis)]
        smaller = sorted((other for other in line if other < size), reverse=True)[:_MAX_SOURCES]
        if len(smaller) > len(best[1]):
            best = axis, [line[other] for other in smaller]
    return best


def _sizes(record: CellRecord) -> dict[str, float]:
    """The swept positive numbers of a cell that shares."""
    if not record.search or not record.search.share:
        return {}
    return {
        name: value
        for name in record.swept
        if isinstance(value := record.settings.get(name), int | float)
        and not isinstance(value, bool)
        and value > 0
    }


def _line(record: CellRecord, axis: str) -> _Line:
    assert record.search
    others: list[Value] = [record.settings.get(name) for name in record.swept if name != axis]
    return axis, repr((others, record.search.space))
