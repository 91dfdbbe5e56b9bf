"""One figure of some runs, to go into a paper."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import value_of
from metatransfer.analysis.cells.measured_axes import UNPLACED, along
from metatransfer.analysis.cells.quantities import summary_quantities
from metatransfer.analysis.cells.reported import EPISODES, STEP, TRIAL, reported_names
from metatransfer.analysis.figures.fonts import fit_fonts, missing_note
from metatransfer.analysis.figures.kind import Request
from metatransfer.analysis.figures.kinds.dots import plot_grid
from metatransfer.analysis.figures.kinds.registry import KINDS
from metatransfer.analysis.figures.kinds.two_axes import plot_two_axes
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.figures.style import (
    CREATOR,
    METADATA,
    ONE_COLUMN,
    TWO_COLUMNS,
    StyledFigure,
    encode_figure,
    legend_columns,
    legend_entries,
    style,
)
from metatransfer.analysis.results.frames import spell
from metatransfer.analysis.results.outputs import write_output
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.tables.selection import (
    cells_of_all,
    check_outputs,
    key_names,
    measure_names,
    select_cells,
    unknown_name,
)
from metatransfer.errors import InputError, InputWarning
from metatransfer.names import list_in_words

_LEGEND_ROW, _DOT_ROW = 0.15, 0.085
"""A row of a legend and a row of a dot plot are this high, in inches."""
_SIZES = {1: (ONE_COLUMN, 2.3), 2: (TWO_COLUMNS, 2.9)}
_PRINT_DPI = 300


def plot_request(request: Request, ax: Axes | None, columns: int, out: str | Path | None) -> Axes:
    """Draw into a user's axes or into a new figure of pyplot's, and write any file."""
    size = _paper_size(columns)
    if out is not None:
        _check_path(request, Path(out))
    if ax is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, FigureClass=StyledFigure)
        try:
            ax = _draw_new(request, figure)
        except InputError:
            pyplot.close(figure)
            raise
    else:
        with mpl.rc_context({"text.parse_math": False}):
            _draw(request, ax)
            if entries := legend_entries([ax]):
                ax.legend(entries.values(), entries)
    if note := _finish(ax, out):
        warnings.warn(note, stacklevel=3)
    return ax


def request_of(
    studies: Sequence[Results],
    y: str | None = None,
    x: str | None = None,
    by: str | None = None,
    where: Mapping[str, object] | None = None,
) -> Request:
    """Check the names and the choice of cells that `plot` was given."""
    every_cell = cells_of_all(studies)
    cells, settings = select_cells(every_cell, where), key_names(every_cell)
    x, by = (spell(name, [*settings, *measure_names(cells)]) if name else None for name in (x, by))
    names = reported_names(cells)
    if by and by not in settings and not (names and by == TRIAL):
        raise unknown_name("setting", by, settings)
    y = spell(y, [*measure_names(cells), *names]) if y else cells[0].task.headline.name
    is_stored = y in names and y in _stored_names(cells) and any(cell.finished for cell in cells)
    is_surface = any(x in cell.space for cell in cells)
    if (names and by == TRIAL) or (y in names and not is_stored and not is_surface):
        x = x or STEP
        if x not in (STEP, EPISODES):
            raise unknown_name(f"axis for the curve {y} called", x, [STEP, EPISODES])
    is_curve = any(c.y == y and x in (c.x, "samples") for cell in cells for c in cell.task.curves)
    is_quantity = y in (*measure_names(cells), *summary_quantities(cells)) and not is_curve
    if x and is_quantity and x in measure_names(cells):
        placed = dict(zip(every_cell, along(every_cell, [x], kept=[by]), strict=True))
        lacking = [cell.label() for cell in cells if value_of(placed[cell], x) is None]
        if len(lacking) == len(cells):
            raise InputError(f"None of these cells has a value of {x} above 0 in every run.")
        if lacking:
            warnings.warn(UNPLACED.format(axis=x, cells=first_few(lacking)), InputWarning, 3)
        cells = [placed[cell] for cell in cells if value_of(placed[cell], x) is not None]
        every_cell = list(placed.values())
    for cell in cells:
        if y in cell.numeric_measures and (budget := cell.measure(y).budget):
            times = cell.times(y)
            if np.isnan(times.limits[times.censored]).any():
                raise InputError(f"Censored times need the columns {list_in_words(budget)}.")
    return Request(cells, y, x, by, Palette(every_cell))


def write_plot(request: Request, columns: int, path: Path) -> str | None:
    """Write a figure without opening a window. Returns a note if a font is missing."""
    _check_path(request, path)
    return _finish(_draw_new(request, StyledFigure(_paper_size(columns))), path)


def default_path(request: Request) -> Path:
    """Name the file after what it shows, unless that would replace one that is not ours."""
    path = Path(f"{request.y.replace('/', '_')}.pdf")
    with suppress(OSError):
        if f"/Creator ({CREATOR})".encode() not in path.read_bytes():
            raise InputError(
                f"{path} exists already, and is not our figure. Name a file with --out."
            )
    return path


def _check_path(request: Request, path: Path) -> None:
    if path.suffix[1:].casefold() not in METADATA:
        raise InputError(f"The name {path.name} must end in .pdf, .svg or .png.")
    check_outputs(path, request.cells)


def _draw(request: Request, panel: Axes) -> None:
    if not any(kind.plot(request, panel) for kind in KINDS):
        choices = [*reported_names(request.cells), *_stored_names(request.cells)]
        raise unknown_name("measure or curve", request.y, choices)


def _stored_names(cells: Sequence[CellResults]) -> list[str]:
    """Return the names that can be drawn without any call of `self.report`."""
    curves = [curve.y for cell in cells for curve in cell.task.curves]
    return [*curves, *summary_quantities(cells), *measure_names(cells)]


def _draw_new(request: Request, figure: Figure) -> Axes:
    """Fill an empty figure, which grows to hold a legend above its panel."""
    with style():
        figure.set_layout_engine("constrained")
        if plot_two_axes(request, figure) or plot_grid(request, figure):
            return figure.axes[0]
        panel = figure.add_subplot()
        _draw(request, panel)
        height = figure.get_figheight()
        if panel.yaxis_inverted():
            height = 0.6 + _DOT_ROW * max(10, *panel.get_ylim())
        if entries := legend_entries([panel]):
            count = legend_columns(entries, figure.get_figwidth() - 0.1)
            centre = blended_transform_factory(figure.transFigure, panel.transAxes)
            place = {"bbox_to_anchor": (0.5, 1.01), "bbox_transform": centre}
            panel.legend(entries.values(), entries, loc="lower center", ncols=count, **place)
            height += _LEGEND_ROW * math.ceil(len(entries) / count)
        figure.set_figheight(height)
    return panel


def _finish(panel: Axes, out: str | Path | None) -> str | None:
    """Choose fonts, and write the file if there is one. Returns a note if a font is missing."""
    figure = panel.figure.figure
    assert isinstance(figure, Figure)
    missing = fit_fonts(figure)
    if out is not None:
        with style():
            content = encode_figure(figure, Path(out).suffix[1:].casefold(), _PRINT_DPI)
        write_output(Path(out), content)
    return missing_note(missing) if missing else None


def _paper_size(columns: int) -> tuple[float, float]:
    """Return a figure's width and height in inches."""
    if columns not in _SIZES:
        raise InputError(f"A figure is 1 or 2 columns wide, not {columns!r:.20}.")
    return _SIZES[columns]
