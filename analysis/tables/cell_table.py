"""The short table of cells that follows the answer."""

import math
from collections.abc import Sequence

from metatransfer.analysis.cells.caveats import CAVEATS, caveat
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.comparisons import Bound
from metatransfer.analysis.cells.groups import ARM, value_of, varying
from metatransfer.analysis.cells.labels import setting_label, words
from metatransfer.analysis.cells.quantities import controls_of, false_decisions, median_of
from metatransfer.analysis.cells.yardstick import multiples
from metatransfer.analysis.tables.overview import EDGE_NOTE
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.schema import Measure

_MAX_ROWS = 40
_MAX_SHOWN = 3
_UNCONVERGED = ("wrong", "censored")


def cell_table(cells: Sequence[CellResults], measure: Measure) -> Table:
    """Each cell's estimate beside its errors and its tuned values. Empty columns are left out."""
    shown = cells[:_MAX_ROWS]
    columns = _keys(shown, varying(cells)) | _estimates(cells, measure) | _errors(shown)
    searches = [cell.record.search for cell in shown if cell.record.search]
    for name in dict.fromkeys(name for search in searches for name in search.space):
        columns[f"best {setting_label(name)}"] = [cell.tuned(name) or None for cell in shown]
    filled = {name: column for name, column in columns.items() if any(column) or name == "runs"}
    rows = [{name: column[row] for name, column in filled.items()} for row in range(len(shown))]
    notes = [EDGE_NOTE] if any(cell.edges for cell in shown) else []
    if len(cells) > len(shown):
        notes.append(f"These are the first {len(shown)} of {len(cells):,}. See “All cells” below.")
    return Table("cells", "Cells", rows, notes)


def _keys(cells: Sequence[CellResults], keys: Sequence[str]) -> dict[str, list[Entry]]:
    def entry(cell: CellResults, key: str) -> Entry:
        if key not in cell.record.settings and not value_of(cell, key):
            return None
        oracle = " (oracle)" if key == ARM and cell.is_oracle else ""
        return format_setting(value_of(cell, key)) + oracle

    return {setting_label(key): [entry(cell, key) for cell in cells] for key in keys}


def _estimates(cells: Sequence[CellResults], measure: Measure) -> dict[str, list[Entry]]:
    """The measure, its multiple of the yardstick, and the task's next few measures."""
    shown, quantity = cells[:_MAX_ROWS], median_of(measure)
    column: list[Entry] = []
    for cell in shown:
        budget = quantity.beyond_budget(cell)
        column.append(quantity.of(cell) or (Bound(budget, budget, math.inf) if budget else None))
    task = cells[0].task
    names = [measure.name, *[name for name in task.shown if name != measure.name][:_MAX_SHOWN]]
    columns = {quantity.label: column}
    columns[CAVEATS] = [caveat([cell], *names, with_controls=True) or None for cell in shown]
    if len({cell.record.task for cell in cells}) == 1:
        columns["× yardstick"] = list(multiples(cells)[:_MAX_ROWS])
        for other in map(task.measure, names[1:]):
            label = median_of(other).label if other.kind != "bool" else words(other.name)
            estimates = [cell.estimate(other.name) for cell in shown]
            columns[label] = [estimate.value if estimate else None for estimate in estimates]
    return columns


def _errors(cells: Sequence[CellResults]) -> dict[str, list[Entry]]:
    columns: dict[str, list[Entry]] = {"runs": [cell.finished for cell in cells]}
    columns |= {outcome: [cell.outcomes[outcome] for cell in cells] for outcome in _UNCONVERGED}
    for control in controls_of(cells):
        columns[f"false decisions, {control}"] = list(map(false_decisions(control).of, cells))
    return columns
