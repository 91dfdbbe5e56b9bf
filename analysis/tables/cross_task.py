"""Tasks that share a measure, side by side, with the kind of data that each saw."""

from collections.abc import Sequence
from typing import NamedTuple

from metatransfer.analysis.cells.caveats import caveat_column
from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.tables.table import Entry, Table, sentence
from metatransfer.schema import Measure

CAVEAT = (
    "Tasks share their graphs but not their mechanisms, so a difference is not due to the kind of "
    "data alone."
)


class SharedMeasure(NamedTuple):
    """The first measure that several tasks show, their finished cells, and what each task saw."""

    measure: Measure
    cells: list[CellResults]
    data: list[str]
    table: Table


def shared_measure(cells: Sequence[CellResults]) -> SharedMeasure | None:
    """None, unless several tasks describe their data and show the same measure."""
    cells = [cell for cell in cells if cell.task.data and cell.finished]
    tasks = {name: members[0].task for name, members in by_task(cells).items()}
    if len(tasks) < 2:
        return None
    shown = [[task.headline.name, *task.shown] for task in tasks.values()]
    shown_by_all = [name for name in shown[0] if all(name in names for names in shown)]
    if not shown_by_all:
        return None
    headline, *other_measures = shown_by_all
    measured = [{measure.name for measure in task.measures} for task in tasks.values()]
    sample_counts = [name for name in set.intersection(*measured) if name.endswith("_samples")]
    other_measures += sorted(sample_counts, reverse=True)
    caveats = caveat_column(cells, headline, *other_measures)
    rows = [
        _row(c, headline, other_measures) | more for c, more in zip(cells, caveats, strict=True)
    ]
    data_notes = [sentence(f"the task {name} saw {task.data}") for name, task in tasks.items()]
    table = Table("cells", "What each saw, and found", rows, ["The entries are medians."])
    return SharedMeasure(cells[0].task.measure(headline), cells, data_notes, table)


def _row(cell: CellResults, headline: str, other_measures: Sequence[str]) -> dict[str, Entry]:
    """Only the headline measure has its interval."""
    row: dict[str, Entry] = {"cell": cell.label(), "task": cell.record.task}
    row[headline] = cell.estimate(headline)
    for name in other_measures:
        estimate = cell.estimate(name)
        row[words(name)] = estimate.value if estimate else None
    return row
