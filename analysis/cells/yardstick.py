"""Each cell's median time as a multiple of the yardstick's on the same problem."""

from collections.abc import Sequence

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import compare
from metatransfer.analysis.stats.estimates import Estimate


def multiples(cells: Sequence[CellResults]) -> list[Estimate | None]:
    """One for each of a task's cells. Of several yardsticks for a problem, the quickest counts."""
    yardstick = cells[0].task.yardstick
    if yardstick is None:
        return [None] * len(cells)
    problems = [tuple(map(cell.record.settings.get, yardstick.problem)) for cell in cells]
    quickest: dict[object, tuple[float, CellResults]] = {}
    for cell, problem in zip(cells, problems, strict=True):
        if is_yardstick(cell) and cell.headline:
            entry = cell.headline.value, cell
            quickest[problem] = min(quickest.get(problem, entry), entry, key=lambda pair: pair[0])
    return [
        compare(cell, quickest[problem][1]).ratio
        if problem in quickest and not is_yardstick(cell)
        else None
        for cell, problem in zip(cells, problems, strict=True)
    ]


def is_yardstick(cell: CellResults) -> bool:
    yardstick = cell.task.yardstick
    return yardstick is not None and cell.record.settings.get("method") == yardstick.method
