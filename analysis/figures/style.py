"""The look that all figures share, and their grids of panels."""

import io
import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.fonts import families

_MAX_PANELS = 12
ONE_COLUMN, TWO_COLUMNS = 3.25, 6.75
"""A column and the page of a two-column paper are this wide, in inches."""
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
GREY = "#666666"
CREATOR = "metatransfer"
METADATA: dict[str, dict[str, str | None]] = {
    "pdf": {"CreationDate": None, "Creator": CREATOR},
    "svg": {"Date": None},
    "png": {},
}
"""Each format has metadata that keep a file the same whenever it is drawn."""
_SINGLE_PANEL = 4.5
_INCHES_A_LETTER = 0.064
_ROW_TITLE: dict[str, Any] = {
    "xycoords": "axes fraction",
    "textcoords": "offset points",
    "rotation": -90,
    "verticalalignment": "center",
    "multialignment": "center",
}


def style(common_font_only: bool = False) -> AbstractContextManager[Any]:
    """Return the context in which figures are drawn and saved. It keeps `$` from being maths.

    `common_font_only` is quicker, for figures whose texts all go through `fit_fonts`.
    """
    sizes = ["font.size", "axes.titlesize", "axes.labelsize", "legend.fontsize"]
    sizes += ["xtick.labelsize", "ytick.labelsize", "legend.title_fontsize", "figure.titlesize"]
    settings: dict[Any, Any] = {
        **dict.fromkeys(sizes, 8),
        "font.family": families()[:1] if common_font_only else families(),
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlepad": 4,
        "axes.titley": 1,
        "xtick.major.size": 2.5,
        "ytick.major.size": 2.5,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "lines.linewidth": 1.2,
        "legend.frameon": False,
        "legend.borderpad": 0.1,
        "legend.borderaxespad": 0.2,
        "legend.columnspacing": 1.2,
        "legend.handletextpad": 0.5,
        "legend.labelspacing": 0.3,
        "savefig.dpi": 160,
        "savefig.bbox": None,
        "pdf.fonttype": 42,
        "ps.fonttype": 42,
        "svg.hashsalt": "metatransfer",
        "text.parse_math": False,
        "text.usetex": False,
    }
    return mpl.rc_context(settings)


class StyledFigure(Figure):
    """Keeps its fonts and its width, wherever it is saved from."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **options)


def encode_figure(figure: Figure, file_format: str, dpi: float) -> bytes:
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if file_format == "png" else {}
    figure.savefig(file, format=file_format, dpi=dpi, metadata=METADATA[file_format], **options)
    return file.getvalue()


def panels(titles: Sequence[str], size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Make independent panels of a given size, one for each title, up to `_MAX_PANELS`."""
    titles = titles[:_MAX_PANELS]
    columns = columns_for(len(titles))
    rows = math.ceil(len(titles) / columns)
    scale = 1.2 if len(titles) == 1 else 1
    figure = StyledFigure((size[0] * columns * scale, size[1] * rows * scale), layout="constrained")
    return figure, [
        figure.add_subplot(rows, columns, index, title=short(title))
        for index, title in enumerate(titles, start=1)
    ]


class Slot(NamedTuple):
    """Places a panel in a grid. Each title has a line for each setting that it names."""

    row: int
    column: int
    title: tuple[str, ...]
    row_title: tuple[str, ...]


def grid(
    slots: Collection[Slot],
    heights: Sequence[float] = (1.9,),
    is_shared: bool = True,
    figure: Figure | None = None,
) -> tuple[Figure, list[list[Axes]]]:
    """Make a page-wide grid, with a stack of panels of `heights` in each slot.

    A column's title stands above it once, and a row's at its right end. An empty `figure` is
    resized to hold the grid.
    """
    titles = {(slot.row, slot.column): slot.title for slot in slots}
    rows, columns = (1 + max(numbers) for numbers in zip(*titles, strict=True))
    width = TWO_COLUMNS if columns > 1 else _SINGLE_PANEL
    has_strips = len(heights) > 1
    scale = 1.3 if rows == 1 and (has_strips or columns == 1) else 1 if has_strips else 0.85
    scale *= 0.85 if rows > 3 else 1
    figure = figure or StyledFigure(layout="constrained")
    figure.set_size_inches(width, 0.45 + scale * rows * sum(heights))
    places = figure.add_gridspec(rows * len(heights), columns, height_ratios=[*heights] * rows)
    stacks: list[list[Axes]] = []
    for row, column, title, row_title in slots:
        beside = [other for number, other in titles if number == row]
        stack: list[Axes] = []
        for level in range(len(heights)):
            panel = figure.add_subplot(
                places[row * len(heights) + level, column],
                sharex=figure.axes[0] if is_shared and figure.axes else None,
                sharey=stacks[0][level] if is_shared and stacks else None,
            )
            is_lowest = level == len(heights) - 1 and (row + 1, column) not in titles
            is_first = column == min(beside)
            if is_shared:
                panel.tick_params(labelbottom=is_lowest, labelleft=is_first)
            panel.xaxis.label.set_visible(is_lowest)
            panel.yaxis.label.set_visible(is_first)
            stack.append(panel)
        if titles.get((row - 1, column)) != title:
            stack[0].set_title(_wrap(title, (width - 0.9) / columns))
        if row_title and column == max(beside):
            stack[0].annotate(_wrap(row_title, scale * heights[0]), (1, 0.5), (6, 0), **_ROW_TITLE)
        stacks.append(stack)
    return figure, stacks


def _wrap(lines: Sequence[str], inches: float) -> str:
    return "\n".join(short(line, int(inches / _INCHES_A_LETTER), room=5) for line in lines)


def letters_along(axis: Axis) -> int:
    """Estimate how many letters fit along an axis."""
    box = axis.axes.bbox
    length = box.width if axis is axis.axes.xaxis else box.height
    return int(length / axis.axes.figure.dpi / _INCHES_A_LETTER)


def columns_for(count: int) -> int:
    """Return in how many columns a short list of panels looks best."""
    return 2 if count == 4 else min(count, 3)


def legend_entries(axes: Sequence[Axes]) -> dict[str, Artist]:
    """Return each label's handle once, with those of a higher `zorder` first."""
    pairs = [
        pair for panel in axes for pair in zip(*panel.get_legend_handles_labels(), strict=True)
    ]
    # Error bars and bars are containers of artists, and have no `zorder` of their own.
    pairs.sort(key=lambda pair: -getattr(pair[0], "zorder", 0))
    return {label: handle for handle, label in pairs}


def legend_columns(labels: Collection[str], width: float) -> int:
    """Return the most columns in which a legend fits a width in inches."""
    lengths = [max(map(len, label.split("\n"))) for label in labels]
    for columns in range(len(lengths), 1, -1):
        widest = [max(part) for part in np.array_split(lengths, columns)]
        if sum(0.42 + _INCHES_A_LETTER * length for length in widest) <= width:
            return columns
    return 1


def shared_legend(figure: Figure, title: str | None = None) -> None:
    """Add one legend below the panels, and make the figure taller to hold it."""
    if entries := legend_entries(figure.axes):
        columns = legend_columns(entries, figure.get_figwidth())
        figure.legend(
            entries.values(), entries, title=title, loc="outside lower center", ncols=columns
        )
        lines = sum(1 + label.count("\n") for label in entries)
        figure.set_figheight(figure.get_figheight() + 0.15 * math.ceil(lines / columns))


def ramp(count: int, colour_map: str = "viridis") -> list[Any]:
    """Return this many colours, from dark to light."""
    return list(mpl.colormaps[colour_map](np.linspace(0, min(0.85, 0.3 * count), count)))
