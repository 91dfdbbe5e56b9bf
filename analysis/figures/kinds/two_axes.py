"""A measure against each of two swept sizes, with a line for each size of the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory

from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.labels import heading, short, words
from metatransfer.analysis.cells.quantities import Quantity, optimum_of
from metatransfer.analysis.cells.series import Series, position
from metatransfer.analysis.figures.facets import in_parts
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, Request, draw_parts
from metatransfer.analysis.figures.kinds.scaling import Scaling, describe_marks, has_marks
from metatransfer.analysis.figures.layout import Line
from metatransfer.analysis.figures.style import TWO_COLUMNS, StyledFigure, ramp, shared_legend
from metatransfer.analysis.laws.fitting.law import BEST, Law, law_of, laws_of_optima
from metatransfer.analysis.report.findings.exponents import describe_exponent, leading_series
from metatransfer.analysis.report.findings.laws import quantity_for
from metatransfer.analysis.report.findings.phrases import abridge
from metatransfer.schema import Measure

_MAX_ROWS, _MAX_SIZES = 4, 12
_COLOUR_MAPS, _MARKERS = ("viridis", "plasma"), "osDvph<>"


@dataclass(frozen=True)
class Grids:
    """Draws a row of two panels for each of `rows`, which are series along the same two axes.

    Attributes:
        measure: A measure, or the name of a searched setting whose best values are drawn.
    """

    rows: Sequence[Series]
    measure: Measure | str

    def __iter__(self) -> Iterator[CellResults]:
        return chain.from_iterable(series.cells for series in self.rows)

    @cached_property
    def laws(self) -> list[list[Law]]:
        """Return the law of each column and row."""
        turned = [replace(series, axes=series.axes[::-1]) for series in self.rows]
        return [list(map(self._law, column)) for column in (self.rows, turned)]

    def _law(self, series: Series) -> Law:
        if isinstance(self.measure, str):
            return next(law for law in laws_of_optima(series) if law.measure == BEST + self.measure)
        return law_of(series, self.measure).with_other_axis_free()

    @cached_property
    def quantity(self) -> Quantity:
        if isinstance(self.measure, str):
            return optimum_of(self.measure)
        return quantity_for(self.measure, [each for law in self.laws[0] for each in _by_line(law)])

    def draw(self, figure: Figure | None = None) -> Figure:
        figure = figure or StyledFigure(layout="constrained")
        figure.set_size_inches(TWO_COLUMNS, 1.5 + 1.45 * len(self.rows))
        grid = figure.subplots(len(self.rows), 2, sharex="col", sharey=True, squeeze=False)
        for column, panels in enumerate(grid.T):
            self._draw_column(figure, panels, column)
        if len(self.rows) > 1:
            figure.supylabel(self.quantity.label, fontsize="medium")
            for panel, series in zip(grid[:, 0], self.rows, strict=True):
                panel.set_ylabel(short(series.label, 24))
        else:
            grid[0, 0].set_ylabel(
                f"{short(self.rows[0].label, 30)}\n{grid[0, 0].get_ylabel()}".strip()
            )
        # A blank title keeps room for the legends above the columns.
        figure.suptitle("\n" * (1 + max(len(each.texts) > 6 for each in figure.legends)) + " ")
        shared_legend(figure)
        return figure

    def _draw_column(self, figure: Figure, panels: Sequence[Axes], column: int) -> None:
        axis, other = self.laws[column][0].series.axes
        sizes = sorted({position(cell, other) for cell in self})
        # An invisible mark keeps a click on one legend from hiding lines of the other.
        labels = [format_setting(size) + "\N{ZERO WIDTH SPACE}" * column for size in sizes]
        looks = zip(labels, ramp(len(sizes), _COLOUR_MAPS[column]), cycle(_MARKERS))
        blank = (Line(label, (), colour, marker, "full", "-") for label, colour, marker in looks)
        lines = dict(zip(sizes, blank, strict=True))
        for panel, law in zip(panels, self.laws[column], strict=True):
            scaling = Scaling(self.quantity, axis, _by_line(law), nudge=1.2, with_bands=False)
            drawn = [replace(lines[x.drawn_at or 0], cells=x.series.cells) for x in scaling.laws]
            scaling.draw_lines(panel, drawn)
            scaling.scale(panel, list(self))
            value = f"exponent {abridge(law.exponent)}, " if law.exponent else ""
            panel.set_title(value + "\n".join(describe_exponent(law, with_range=False)))
            panel.label_outer()
        marks = [line for panel in panels for line in panel.lines if line.get_label() in labels]
        keys = {line.get_label(): line for line in marks}
        above = blended_transform_factory(panels[0].transAxes, figure.transFigure)
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 1), "ncols": 6}
        handles = [keys[label] for label in labels]
        figure.legend(
            handles, labels, title=words(other), bbox_transform=above, handlelength=0.6, **place
        )
        for line in marks:  # the legend below has only the kinds of marks
            line.set_label("")


def _by_line(law: Law) -> list[Law]:
    """Return a law once for each size of its second axis, with the cells of that size."""
    lines = group_by(law.series.cells, lambda cell: position(cell, law.series.axes[1]))
    return [replace(law, series=replace(law.series, cells=lines[y]), drawn_at=y) for y in lines]


def _parts(cells: Sequence[CellResults], name: str) -> list[Grids]:
    """Divide the grids along the first two axes among figures, unless their lines are too many.

    `name` is that of a measure, or of the law of a best setting.
    """
    grids = [series for series in leading_series(cells) if len(series.axes) == 2]
    rows = [series for series in grids if series.axes == grids[0].axes]
    measure: Measure | str = name.removeprefix(BEST)
    if name in cells[0].numeric_measures:
        measure = cells[0].measure(name)
        rows = rows if has_marks(list(Grids(rows, measure)), measure) else []
    else:
        rows = [s for s in rows if any(x.fit and x.measure == name for x in laws_of_optima(s))]
    members = list(Grids(rows, measure))
    if not rows or any(len({position(c, a) for c in members}) > _MAX_SIZES for a in rows[0].axes):
        return []
    return [Grids(part, measure) for part in in_parts(rows, _MAX_ROWS)]


def draw_two_axes(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the objective against both sizes, where a study crosses two."""
    return _draw_grids(data, data.measure.name)


def draw_best_settings(data: ReportData) -> Iterator[ReportFigure]:
    """Draw each best setting against both sizes, where a tuned study crosses two."""
    for name in dict.fromkeys(law.measure for law in data.task_laws.laws if law.is_of_optima):
        yield from _draw_grids(data, name)


def _draw_grids(data: ReportData, name: str) -> Iterator[ReportFigure]:
    if parts := _parts(data.cells, name):
        first, second = map(words, parts[0].rows[0].axes)
        text = describe_marks(parts[0].quantity, data.cells, with_errors=False)
        text += " Both panels of a row have the same cells. Dotted lines only join the points."
        title = f"{heading(name)} against {first} and {second}"
        yield from draw_parts(f"{name}-two-axes", title, text, parts, Grids.draw)


def plot_two_axes(request: Request, figure: Figure) -> bool:
    """Fill an empty figure, if no axis was chosen and all cells lie on a few grids of two sizes."""
    cells = [cell for cell in request.cells if request.y in cell.numeric_measures]
    cells = cells or [cell for cell in request.cells if request.y.removeprefix(BEST) in cell.space]
    parts = _parts(cells, request.y) if cells and not (request.x or request.by) else []
    if len(parts) != 1 or len(list(parts[0])) < len(cells):
        return False
    parts[0].draw(figure)
    return True
