"""Which cells compete: those that differ in their arm, method or policy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import Comparison
from metatransfer.analysis.cells.groups import ARM, Palette, keys_of, own_label, split, varying
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.series import plot_axis, position
from metatransfer.analysis.cells.yardstick import is_yardstick
from metatransfer.analysis.stats.estimates import Percent
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.schema import Measure

_MAX_ALL_PAIRS = 4
"""With more rivals than this, each is compared with the first alone."""
_MAX_COMPARISONS = 200


@dataclass(frozen=True)
class Contests:
    """The rivals in each setting of the other keys. A yardstick is measured against, not raced."""

    cells: Sequence[CellResults]
    measure: Measure
    palette: Palette

    @cached_property
    def by_setting(self) -> dict[str, list[CellResults]]:
        """In the order of the axis, if there is one."""
        racing = [cell for cell in self.cells if cell.finished and not is_yardstick(cell)]
        if axis := self.axis:
            racing.sort(key=lambda cell: position(cell, axis))
        groups = split(racing, self.factors)
        return {label: rivals for label, rivals in groups.items() if len(rivals) > 1}

    @cached_property
    def factors(self) -> list[str]:
        """What tells the settings apart."""
        overlaid = self.palette.overlaid(self.cells, plot_axis(self.cells))
        racing = [cell for cell in self.cells if not is_yardstick(cell)]
        return varying(racing, without=overlaid)

    @cached_property
    def axis(self) -> str | None:
        """The swept number, if nothing else tells the settings apart."""
        axis = plot_axis(self.cells)
        return axis if self.factors == [axis] else None

    @cached_property
    def keys(self) -> list[str]:
        """What tells rivals apart."""
        keys = {key for rivals in self.by_setting.values() for key in varying(rivals)}
        return [key for key in keys_of(self.cells) if key in keys] or [ARM]

    @cached_property
    def names(self) -> list[str]:
        rivals = (cell for cells in self.by_setting.values() for cell in cells)
        return list(dict.fromkeys(map(self.name, rivals)))

    def name(self, cell: CellResults) -> str:
        return own_label(cell, self.keys)

    def table(self) -> Table:
        """Each pair of rivals, on the SCMs that they share."""
        pairs = [
            (setting, cell, reference)
            for setting, rivals in self.by_setting.items()
            for reference, cell in combinations(rivals, 2)
            if len(rivals) <= _MAX_ALL_PAIRS or reference is rivals[0]
        ]
        rows = [self._row(*pair) for pair in pairs[:_MAX_COMPARISONS]]
        columns = [name for name in (rows or [{}])[0] if any(row[name] for row in rows)]
        notes = [
            "Runs with the same replicate number are paired. The chance of doing better is that on "
            "one SCM. A tie counts half, as does a pair whose order the budget hides, and a run "
            "that ends wrong loses to one that converges. The intervals are not adjusted for the "
            "number of comparisons."
        ]
        if any(cell.failed.any() for cell in self.cells):
            notes.append("A run without a result loses to any other, and leaves its cell no mean.")
        if any(len(rivals) > _MAX_ALL_PAIRS for rivals in self.by_setting.values()):
            notes.append(f"Of more than {_MAX_ALL_PAIRS} rivals, each is set against the first.")
        if len(pairs) > len(rows):
            notes.append(f"Only the first {len(rows)} of {len(pairs):,} pairs are compared.")
        kept = [{name: row[name] for name in columns} for row in rows]
        return Table("comparisons", f"Head to head in {words(self.measure.name)}", kept, notes)

    def _row(self, setting: str, cell: CellResults, reference: CellResults) -> dict[str, Entry]:
        comparison = Comparison(cell, reference, self.measure)
        verdict = (
            "better" if comparison.is_better else "worse" if comparison.is_worse else "unclear"
        )
        return {
            "where": setting,
            "this": with_caveat(self.name(cell), [cell], self.measure.name),
            "against": with_caveat(self.name(reference), [reference], self.measure.name),
            "ratio of medians": comparison.ratio,
            "difference of means": comparison.difference,
            "chance of doing better": Percent.of(comparison.win_probability),
            "verdict": verdict if self.measure.better else None,
            "pairs": comparison.pairs,
            "SCMs": "the same" if comparison.shares_scms else "different",
        }
