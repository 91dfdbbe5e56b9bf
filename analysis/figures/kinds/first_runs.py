"""One run of each cell: what it chose at each step, and its learnt matrix beside the true one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import (
    keys_of,
    label_of,
    own_label,
    rival_keys,
    varying_keys,
)
from metatransfer.analysis.cells.labels import heading, short, words
from metatransfer.analysis.figures.facets import in_parts
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, draw_parts
from metatransfer.analysis.figures.layout import Layout, Line, lay_out_apart
from metatransfer.analysis.figures.points import add_caveats
from metatransfer.analysis.figures.style import COLOURS, GREY, TWO_COLUMNS, StyledFigure
from metatransfer.schema import ChoiceTable, Matrix

_VECTOR_POINTS = 2000
_MAX_ROWS, _MAX_RIVALS = 8, 6
_SIDE = 1.5
"""A matrix is this many inches wide, if its row has room."""
_MAX_SQUARES = 200
"""A side has at most this many squares. Beyond that, each shows the largest value of a block."""
_MAX_NAMES = 12
_INCHES_A_LETTER = 0.06


def draw_choices(data: ReportData) -> Iterator[ReportFigure]:
    """Show what the first run of each cell chose at each step."""
    if not ((choices := data.task.choices) and data.pictured):
        return
    tables = _first_run_tables(data.pictured, choices.table)
    tables = {cell: table.dropna(subset=choices.position) for cell, table in tables.items()}
    layouts = lay_out_apart([cell for cell in tables if len(tables[cell])], data.palette)
    text = "Each cell's first SCM. A dashed line marks where the run converged."
    draw = partial(Layout.draw, draw_panel=partial(_draw_choices, choices, tables), is_shared=False)
    yield from draw_parts("choices", choices.title, text, layouts, draw)


def _draw_choices(
    choices: ChoiceTable,
    tables: Mapping[CellResults, pd.DataFrame],
    panel: Axes,
    lines: Sequence[Line],
) -> None:
    [line] = lines
    [cell] = line.cells
    points = tables[cell][choices.step], tables[cell][choices.position].astype(float)
    is_dense = len(tables[cell]) > _VECTOR_POINTS
    panel.scatter(*points, 1 if is_dense else 4, color=line.colour, lw=0, rasterized=is_dense)
    if math.isfinite(converged := cell.column(choices.converged)[0]):
        panel.axvline(converged, color=GREY, linestyle="--", linewidth=0.8)
    add_caveats(panel, line)
    panel.set(xlabel=words(choices.step), ylabel=short(choices.label, 24), xlim=(0, None))
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def draw_learnt_matrices(data: ReportData) -> Iterator[ReportFigure]:
    """Draw each of a task's matrices as the first run of each cell learnt it, beside the truth."""
    for matrix in data.task.matrices if data.pictured else ():
        title = f"{heading(matrix.value)}s" + (" at three stages" if matrix.stage else "")
        text = (
            f"Each cell's first SCM. The square in a {words(matrix.row)}'s row and a "
            f"{words(matrix.column)}'s column is dark where an edge is believed. Orange dots mark "
            f"the squares that are wrong. Beyond {_MAX_SQUARES} variables, a square has the "
            "highest value of a block."
        )
        if failed := len(data.started) - len(data.pictured):
            text += f" In {failed:,} of {len(data.started):,} cells that run gave no result."
        rows = _rows(data.pictured, matrix)
        parts = [list(chain(*part)) for part in in_parts(rows, _MAX_ROWS)]
        yield from draw_parts(matrix.table, title, text, parts, partial(_draw_rivals, matrix))


def _rows(cells: Sequence[CellResults], matrix: Matrix) -> list[Sequence[CellResults]]:
    """Give one row to rivals whose first runs had the same SCM, unless each has several stages."""
    others = varying_keys(cells, without=[] if matrix.stage else rival_keys(cells))
    groups = group_by(cells, lambda cell: (label_of(cell, others), cell.runs["scm_id"].iloc[0]))
    return [part for group in groups.values() for part in in_parts(group, _MAX_RIVALS)]


def _draw_rivals(matrix: Matrix, cells: Sequence[CellResults]) -> Figure:
    rows = []
    for row in _rows(cells, matrix):
        keys = varying_keys(row)
        title = own_label(row[0], [key for key in keys_of(row) if key not in keys])
        rows.append((title, {own_label(cell, keys): cell for cell in row}))
    return _draw_rows(rows, matrix)


def draw_matrices(cells: Mapping[str, CellResults], matrix: Matrix) -> Figure:
    """Draw a row of panels for the first run of each labelled cell."""
    return _draw_rows([(label, {"": cell}) for label, cell in cells.items()][:_MAX_ROWS], matrix)


def _draw_rows(rows: Sequence[tuple[str, Mapping[str, CellResults]]], matrix: Matrix) -> Figure:
    """Draw rows with a title each: a panel for each named cell and stage, and one for the truth."""
    tables = _first_run_tables([cell for _, row in rows for cell in row.values()], matrix.table)
    by_row = [
        {
            ", ".join(filter(None, [with_caveat(name, [cell]), stage])) or "learnt": entries
            for name, cell in row.items()
            for stage, entries in _stages(tables[cell], matrix).items()
        }
        for _, row in rows
    ]
    variables = [_variables(list(stages.values()), matrix) for stages in by_row]
    per_row = 1 + max(map(len, by_row))
    columns = min(len(rows), max(1, 4 // per_row))
    side = min(_SIDE, TWO_COLUMNS / per_row)
    ticks = [tick for names in variables for tick in _tick_labels(names)]
    height = side + 0.65 + _INCHES_A_LETTER * max(map(len, ticks), default=0)
    size = (columns * (side * per_row + 0.75), math.ceil(len(rows) / columns) * height)
    figure = StyledFigure(size, layout="constrained")
    places = figure.subfigures(math.ceil(len(rows) / columns), columns, squeeze=False).ravel()
    for subfigure, (title, _), stages, names in zip(places, rows, by_row, variables, strict=False):
        subfigure.suptitle(short(title, int(15 * side * per_row)))
        axes = subfigure.subplots(1, per_row, squeeze=False)[0]
        for panel in axes[len(stages) : -1]:
            panel.set_axis_off()
        for panel, (stage, entries) in zip(axes, stages.items(), strict=False):
            values = _square(entries, matrix, matrix.value, names)
            truth = _square(entries, matrix, matrix.truth, names)
            image = _draw_heatmap(panel, values, short(stage, int(14 * side)))
            wrong_y, wrong_x = np.nonzero((values > 0.5) != (truth > 0.5))
            dot_area = max(2, min(16, 900 * side**2 / len(names) ** 2))
            panel.scatter(wrong_x, wrong_y, dot_area, COLOURS[4], lw=0)
            if panel is axes[0]:
                _draw_heatmap(axes[-1], truth, "truth")
                if entries[matrix.value].dtype.kind == "f":
                    subfigure.colorbar(image, ax=axes, label=words(matrix.value), shrink=0.8)
        shown = _tick_labels(names)
        axes[0].set_xticks(range(len(shown)), shown, rotation=90, fontsize=7)
        axes[0].set_yticks(range(len(shown)), shown, fontsize=7)
        axes[0].set(xlabel=words(matrix.column), ylabel=words(matrix.row))
    return figure


def first_run_rows(cell: CellResults, table: str) -> pd.DataFrame:
    return _first_run_tables([cell], table)[cell]


def _first_run_tables(cells: Sequence[CellResults], table: str) -> dict[CellResults, pd.DataFrame]:
    """Return the rows that each cell's first run has in a table, which is read once."""
    tables: dict[CellResults, pd.DataFrame] = {}
    for results, members in group_by(cells, lambda cell: cell.results).items():
        ids = [cell.runs["run_id"].iloc[0] for cell in members]
        rows = results.read(table, where=pc.field("run_id").isin(ids))
        by_run = rows.groupby("run_id").indices
        tables |= {cell: rows.iloc[by_run.get(i, [])] for cell, i in zip(members, ids, strict=True)}
    return tables


def _stages(table: pd.DataFrame, matrix: Matrix) -> dict[str, pd.DataFrame]:
    if matrix.stage is None:
        return {"": table} if len(table) else {}
    by_stage = table.groupby(matrix.stage)
    return {f"{words(matrix.stage)} {stage:,}": rows for stage, rows in by_stage}


def _variables(tables: Sequence[pd.DataFrame], matrix: Matrix) -> list[str]:
    axes = matrix.row, matrix.column
    return list(dict.fromkeys(name for table in tables for axis in axes for name in table[axis]))


def _square(rows: pd.DataFrame, matrix: Matrix, column: str, names: list[str]) -> np.ndarray:
    """Return one column as a square matrix, with 0 for a pair that the table leaves out."""
    square = np.where(np.eye(len(names)), np.nan, 0)
    y, x = (pd.Categorical(rows[axis], names).codes for axis in (matrix.row, matrix.column))
    square[y, x] = rows[column]
    return square


def _tick_labels(names: list[str]) -> list[str]:
    return [name[:12] for name in names] if len(names) <= _MAX_NAMES else []


def _draw_heatmap(panel: Axes, values: np.ndarray, title: str) -> AxesImage:
    starts = np.arange(0, len(values), math.ceil(len(values) / _MAX_SQUARES))
    squares = np.fmax.reduceat(np.fmax.reduceat(values, starts, axis=0), starts, axis=1)
    extent = -0.5, len(values) - 0.5, len(values) - 0.5, -0.5
    image = panel.imshow(squares, "Blues", vmin=0, vmax=1, interpolation="nearest", extent=extent)
    panel.set(title=title, facecolor="#dddddd", xticks=[], yticks=[])
    panel.spines[:].set_visible(True)
    return image
