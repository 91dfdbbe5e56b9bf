"""From the names of two axes to the kind of figure that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from matplotlib.axes import Axes

from metatransfer.analysis.cells.cells import SECONDS, CellResults
from metatransfer.analysis.cells.curves import has_samples, lengths_differ
from metatransfer.analysis.cells.filters import setting_names, unknown
from metatransfer.analysis.cells.groups import ARM, Line, Palette, cell_name, value_of, varying
from metatransfer.analysis.cells.quantities import (
    Quantity,
    controls_of,
    false_decisions,
    median_of,
    optimum_of,
    share_of,
)
from metatransfer.analysis.cells.series import Series, plot_axis, position
from metatransfer.analysis.figures.kinds.curves import plot_curves
from metatransfer.analysis.figures.kinds.dots import MAX_CELLS, Rows, plot_categories, plot_dots
from metatransfer.analysis.figures.kinds.incidence import plot_incidence
from metatransfer.analysis.figures.kinds.scaling import plot_scaling, quantity_for
from metatransfer.analysis.figures.kinds.surfaces import plot_surface
from metatransfer.analysis.laws.fitting.law import Law, law_of, laws_of_optima
from metatransfer.analysis.results.manifest import Range
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.errors import InputError
from metatransfer.schema import Measure

_CONVERGED, _SCORE, _SAMPLES = "converged", "score", "samples"
_MAX_LINES = 24


@dataclass(frozen=True)
class Request:
    """What `plot` was asked for, with its names spelt as columns and its cells chosen."""

    cells: Sequence[CellResults]
    y: str
    x: str | None
    by: str | None
    palette: Palette

    def draw(self, panel: Axes) -> None:
        y, x = self.y, self.x
        is_setting = x in setting_names(self.cells)
        searched = [cell for cell in self.cells if x in _space(cell)]
        with_curve = [cell for cell in self.cells if any(c.y == y for c in cell.task.curves)]
        with_measure = [cell for cell in self.cells if y in _measures(cell)]
        if searched and (y == _SCORE or any(y in _search_axes(cell) for cell in searched)):
            replace(self, cells=searched)._draw_search(panel)
        elif y == _CONVERGED and not is_setting:
            self._draw_incidence(panel)
        elif with_curve and (not with_measure or x in _time_axes(with_curve, y)):
            replace(self, cells=with_curve)._draw_curves(panel)
        elif with_measure:
            replace(self, cells=with_measure)._draw_cells(panel, _measures(with_measure[0])[y])
        elif y in (quantities := _other_quantities(self.cells)):
            self._draw_cells(panel, quantities[y])
        else:
            raise unknown("measure or curve", y, self._y_names())

    def _y_names(self) -> list[str]:
        curves = [curve.y for cell in self.cells for curve in cell.task.curves]
        measures = [name for cell in self.cells for name in _measures(cell)]
        return [*curves, *_other_quantities(self.cells), *measures]

    def _lines(self, without: str | None = None) -> list[Line]:
        keys = varying(self.cells, without=[without]) or ([] if without == ARM else [ARM])
        lines = self.palette.lines(self.cells, keys, self.by)
        if len(lines) > _MAX_LINES:
            raise InputError(
                f"That is {len(lines):,} lines, and a figure has room for {_MAX_LINES}. Choose "
                f"among {', '.join(keys)} with `where`."
            )
        return lines

    def _draw_cells(self, panel: Axes, shown: Measure | Quantity) -> None:
        """A measure, a share or a tuned value against a setting."""
        quantity = median_of(shown) if isinstance(shown, Measure) else shown
        if not any(
            quantity.of(c) or quantity.beyond_budget(c) or c.failed.any() for c in self.cells
        ):
            raise InputError(f"None of these cells has a value of {self.y} to draw.")
        x = self.x or plot_axis(self.cells)
        if x is None:
            self._draw_rows(panel, quantity)
            return
        if x not in setting_names(self.cells):
            raise unknown("setting", x, setting_names(self.cells))
        having = [cell for cell in self.cells if x == ARM or x in cell.record.settings]
        lines = replace(self, cells=having)._lines(without=x)
        if not all(type(value_of(cell, x)) in (int, float) for cell in having):
            plot_categories(panel, lines, quantity, x)
            return
        laws = [law for line in lines for law in self._laws(line, x, shown)]
        quantity = quantity_for(shown, laws) if isinstance(shown, Measure) else shown
        plot_scaling(panel, lines, quantity, x, laws)

    def _draw_rows(self, panel: Axes, quantity: Quantity) -> None:
        if len(self.cells) > MAX_CELLS:
            raise InputError(
                f"That is {len(self.cells):,} cells, and a figure has room for {MAX_CELLS}. "
                "Choose some with `where`."
            )
        overlaid = [self.by] if self.by else self.palette.overlaid(self.cells)
        lines = self.palette.lines(self.cells, overlaid, self.by)
        plot_dots(panel, lines, Rows.of(self.cells, overlaid), quantity)

    def _laws(self, line: Line, x: str, shown: Measure | Quantity) -> list[Law]:
        cells = sorted(line.cells, key=lambda cell: position(cell, x))
        if len(cells) < 2 or position(cells[0], x) <= 0:
            return []
        series = Series((x,), {}, cells)
        if isinstance(shown, Measure):
            return [law_of(series, shown)]
        return [law for law in laws_of_optima(series) if law.measure == self.y]

    def _draw_curves(self, panel: Axes) -> None:
        curve = self.cells[0].task.curve(self.y)
        axes = _time_axes(self.cells, self.y)
        if self.x and self.x not in axes:
            raise unknown(f"axis for the curve {self.y} called", self.x, axes)
        is_chosen = self.x == _SAMPLES if self.x else lengths_differ(self.cells)
        in_samples = is_chosen and has_samples(self.cells, curve)
        is_drawn = plot_curves(panel, self._lines(), curve, in_samples)
        if not is_drawn and not any(
            cell.failed.mean() > 0.5 for cell in self.cells if cell.finished
        ):
            raise InputError(f"These cells kept no rows of {self.y}. See the setting trace_every.")

    def _draw_incidence(self, panel: Axes) -> None:
        task = self.cells[0].task
        times = {measure.name: measure for measure in task.measures if measure.budget}
        for measure in list(times.values()):
            times.setdefault(measure.name.partition("_")[0], measure)
        name = self.x or task.headline.name
        if name not in times:
            raise unknown("time to converge called", name, times)
        timed = [cell for cell in self.cells if times[name].name in _measures(cell)]
        plot_incidence(panel, replace(self, cells=timed)._lines(), times[name])

    def _draw_search(self, panel: Axes) -> None:
        assert self.x is not None
        is_surface = any(self.y in _space(cell) for cell in self.cells)
        cells = [cell for cell in self.cells if not is_surface or self.y in _space(cell)]
        if len(cells) > 1:
            raise InputError(
                f"A search's surface is of one cell, and {len(cells):,} are chosen. Pick one with "
                f"`where`, such as: {cell_name(cells[0])}."
            )
        if not len(cells[0].trials):
            raise InputError("No trial of this search has finished yet.")
        plot_surface(panel, cells[0], [self.x, self.y] if is_surface else [self.x], self.palette)


def _measures(cell: CellResults) -> dict[str, Measure]:
    measures = (*cell.task.measures, SECONDS)
    return {measure.name: measure for measure in measures if measure.kind != "str"}


def _space(cell: CellResults) -> list[str]:
    return list(cell.record.search.space) if cell.record.search else []


def _search_axes(cell: CellResults) -> list[str]:
    return [*_space(cell), cell.record.search.objective] if cell.record.search else []


def _time_axes(cells: Sequence[CellResults], y: str) -> list[str]:
    curve = cells[0].task.curve(y)
    return [curve.x, _SAMPLES] if has_samples(cells, curve) else [curve.x]


def _other_quantities(cells: Sequence[CellResults]) -> dict[str, Quantity]:
    """By their columns in `summary`: shares of outcomes and of false decisions, and winners."""
    ranges = [
        name
        for cell in cells
        if cell.record.search
        for name, span in cell.record.search.space.items()
        if isinstance(span, Range)
    ]
    return {
        **{f"{outcome}_share": share_of(outcome) for outcome in OUTCOMES},
        **{f"false_share_{c.replace(' ', '_')}": false_decisions(c) for c in controls_of(cells)},
        **{f"best_{name}": optimum_of(name) for name in ranges},
    }
