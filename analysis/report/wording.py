"""Sentences and tables in which the names of columns have become words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.tables.table import Table, capitalised


class Wording:
    """Rewords the settings and measures of some cells, but not the user's names or `code`.

    Where no task draws an SCM, it says "replicate" instead.
    """

    def __init__(self, cells: Sequence[CellResults]) -> None:
        manifests = {id(cell.results): cell.results.manifest for cell in cells}.values()
        columns = {name for manifest in manifests for name in manifest.tables["runs"]}
        columns |= {f"best_{name}" for name in columns} | {f"{name}_share" for name in OUTCOMES}
        own_names = {name for cell in cells for name in (cell.study, cell.record.arm) if name}
        self._words = {name: words(name) for name in columns - own_names if words(name) != name}
        self.has_scms = "scm" in columns
        if not self.has_scms:
            self._words |= {"SCM": "replicate", "SCMs": "replicates"}
        names = sorted([*own_names, *self._words], key=len, reverse=True)
        any_name = "|".join(map(re.escape, names))
        self._pattern = re.compile(rf"`[^`]*`|(?<![\w.-])(?:{any_name})(?!\w|\.\w)")

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._words.get(match[0], match[0]), text)

    def sentence(self, text: str) -> str:
        return capitalised(self.text(text))

    def figure(self, saved: Mapping[str, object]) -> dict[str, object]:
        return {**saved, "caption": self.text(str(saved["caption"]))}

    def table(self, table: Table) -> Table:
        header = {name: self.text(name) for name in table.rows[0]}
        if len(set(header.values())) < len(header):
            header = {name: name for name in header}
        rows = [
            {
                header[name]: self.text(entry) if isinstance(entry, str) else entry
                for name, entry in row.items()
            }
            for row in table.rows
        ]
        notes = list(map(self.text, table.notes))
        return replace(table, title=self.text(table.title), rows=rows, notes=notes)
