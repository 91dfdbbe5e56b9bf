"""One figure of a results folder, to go into a paper."""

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

from metatransfer.analysis.cells.cells import CellResults, cells_of, format_setting
from metatransfer.analysis.cells.groups import value_of
from metatransfer.analysis.cells.quantities import summary_quantities
from metatransfer.analysis.figures.fonts import fit_fonts, missing_note
from metatransfer.analysis.figures.kind import Request, setting_names, unknown_name
from metatransfer.analysis.figures.kinds.registry import KINDS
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
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.outputs import check_output, write_output
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import canonical_name
from metatransfer.schema import Value

_LEGEND_ROW, _DOT_ROW = 0.15, 0.085
"""A row of a legend and a row of a dot plot are this high, in inches."""
_SIZES = {1: (ONE_COLUMN, 2.3), 2: (TWO_COLUMNS, 2.9)}
_PRINT_DPI = 300


def plot(
    folder: Location,
    y: str | None = None,
    x: str | None = None,
    by: str | None = None,
    where: Mapping[str, object] | None = None,
    ax: Axes | None = None,
    *,
    columns: int = 1,
    out: str | Path | None = None,
) -> Axes:
    """Draw a measure against a setting with its law, curves over time, or a search's surface.

    Args:
        y: A measure, by default the task's objective; a curve such as `belief`; `converged`, for
            the share of runs that have; a column of `summary`; or a searched setting.
        x: A setting, by default the first swept number. For a curve, `episode` or `samples`: by
            default samples if episodes differ in length. For a surface, another searched setting.
        by: The setting that colours stand for. The default is the arm. Cells are never pooled:
            whatever else tells them apart gets dashes and markers.
        where: The cells to draw, as in `{"arm": "tuned", "categories": [10, 100]}`.
        ax: Matplotlib axes to draw into, which keep their own style.
        columns: The width of a new figure: 1 (3.25 inches) or 2 (6.75). Its text is 8 points.
        out: A `.pdf`, `.svg` or `.png` file to write too.

    Examples:
        >>> ax = metatransfer.plot("results/demo", "samples_to_converge", out="samples.pdf")
        >>> ax.get_xlabel()
        'categories'
    """
    request = request_of(folder, y, x, by, where)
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
        warnings.warn(note, stacklevel=2)
    return ax


def request_of(
    folder: Location,
    y: str | None,
    x: str | None,
    by: str | None,
    where: Mapping[str, object] | None,
) -> Request:
    """Read a folder, and check the names and the choice of cells that `plot` was given."""
    every_cell = cells_of(Results(Folder(folder)))
    cells = _select(every_cell, where or {})
    if not cells:
        raise InputError("`where` chooses no cell.")
    x, by = (_column_name(name) if name else None for name in (x, by))
    if by and by not in setting_names(every_cell):
        raise unknown_name("setting", by, setting_names(every_cell))
    y = _column_name(y) if y else cells[0].task.headline.name
    return Request(cells, y, x, by, Palette(every_cell))


def _select(cells: Sequence[CellResults], where: Mapping[str, object]) -> list[CellResults]:
    """Return the cells that have, for each key, its value or one of its list of values."""
    if not isinstance(where, Mapping):
        raise InputError('`where` maps settings to values, as in {"prior": "dense"}.')
    chosen = list(cells)
    for typed_key, wanted in where.items():
        key = _column_name(typed_key)
        if key not in setting_names(cells):
            raise unknown_name("setting", key, setting_names(cells))
        values = list(dict.fromkeys(value_of(cell, key) for cell in chosen))
        is_several = isinstance(wanted, list | tuple | set | range | np.ndarray)
        kept = [
            value
            for each in (wanted if is_several else [wanted])  # type: ignore[attr-defined]
            for value in _matches(key, each, values)
        ]
        chosen = [cell for cell in chosen if value_of(cell, key) in kept]
    return chosen


def _matches(key: str, wanted: object, values: Sequence[Value]) -> list[Value]:
    """Return the wanted value itself, or else the values that are written so in any letter case."""
    text = str(wanted).strip().casefold()
    found = [value for value in values if value == wanted]
    found = found or [value for value in values if _is_written(value, text)]
    if not found:
        raise unknown_name(f"cell with {key} =", str(wanted), map(format_setting, values))
    return found


def _is_written(value: Value, text: str) -> bool:
    if value is None:
        return text in ("null", "none", "unset")
    if isinstance(value, bool | str):
        return str(value).casefold() == text
    try:
        return float(text) == value
    except ValueError:
        return False


def _column_name(name: str) -> str:
    """Spell a name as its column does, however it was typed."""
    if not isinstance(name, str):
        raise InputError(f"Expected the name of a measure or a setting, not {name!r:.60}.")
    return canonical_name(name)


def write_plot(request: Request, columns: int, path: Path) -> str | None:
    """Write a figure without opening a window. Returns a note if a font is missing."""
    _check_path(request, path)
    return _finish(_draw_new(request, StyledFigure(_paper_size(columns))), path)


def default_path(request: Request) -> Path:
    """Name the file after what it shows, unless that would replace one that is not ours."""
    path = Path(f"{request.y}.pdf")
    with suppress(OSError):
        if f"/Creator ({CREATOR})".encode() not in path.read_bytes():
            raise InputError(
                f"{path} exists already, and is not our figure. Name a file with --out."
            )
    return path


def _check_path(request: Request, path: Path) -> None:
    _format_of(path)
    check_output(path, request.cells[0].results)


def _draw(request: Request, panel: Axes) -> None:
    if not any(kind.plot(request, panel) for kind in KINDS):
        curves = [curve.y for cell in request.cells for curve in cell.task.curves]
        measures = [name for cell in request.cells for name in cell.numeric_measures]
        choices = [*curves, *summary_quantities(request.cells), *measures]
        raise unknown_name("measure or curve", request.y, choices)


def _draw_new(request: Request, figure: Figure) -> Axes:
    """Fill an empty figure, which grows to hold a legend above its panel."""
    with style():
        figure.set_layout_engine("constrained")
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
            write_output(Path(out), encode_figure(figure, _format_of(Path(out)), _PRINT_DPI))
    return missing_note(missing) if missing else None


def _paper_size(columns: int) -> tuple[float, float]:
    """Return a figure's width and height in inches."""
    if columns not in _SIZES:
        raise InputError(f"A figure is 1 or 2 columns wide, not {columns!r:.20}.")
    return _SIZES[columns]


def _format_of(path: Path) -> str:
    suffix = path.suffix.casefold().removeprefix(".")
    if suffix not in METADATA:
        raise InputError(f"The name {path.name} must end in .pdf, .svg or .png.")
    return suffix
