"""Stored rows follow an arm that is renamed, and a class or an input file that has moved."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.study.planning.matching import file_settings


class Labels:
    """Holds each cell's values in the `columns` that may change while its results do not."""

    def __init__(self, cells: Sequence[CellRecord]) -> None:
        by_column: dict[str, dict[str, object]] = {"arm": {c.cell_id: c.arm for c in cells}}
        for cell in cells:
            for name, path in file_settings(cell).items():
                by_column.setdefault(name, {})[cell.cell_id] = path
        self.columns = list(by_column)
        self._labels = {
            name: (pa.array(labels.keys(), pa.string()), pa.array(labels.values(), pa.string()))
            for name, labels in by_column.items()
        }

    def apply(self, rows: pa.Table) -> pa.Table:
        """Return the rows with their cells' labels. Rows of other cells keep theirs."""
        for name, (cell_ids, labels) in self._labels.items():
            if {name, "cell_id"} <= set(rows.column_names) and pa.types.is_string(rows[name].type):
                index = pc.index_in(rows["cell_id"], cell_ids)
                column = pc.if_else(index.is_valid(), labels.take(index), rows[name])
                rows = rows.set_column(rows.column_names.index(name), name, column)
        return rows
