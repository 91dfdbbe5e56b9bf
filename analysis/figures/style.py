"""The look that all figures share, and their grids of panels."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from metatransfer.analysis.cells.labels import short as short
from metatransfer.analysis.cells.labels import words as words
from metatransfer.analysis.figures.fonts import families
from metatransfer.analysis.figures.ticks import plain_log_ticks as plain_log_ticks

MAX_PANELS = 12
MAX_BARS = 40
ONE_COLUMN, TWO_COLUMNS = 3.25, 6.75
"""The widths of a column and of the page in a two-column paper, in inches."""
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
GREY = "#666666"
_SINGLE_PANEL = 4.5
_INCHES_A_LETTER = 0.064


def style(common_font_only: bool = False) -> AbstractContextManager[Any]:
    """Draw and save figures inside this. It also keeps a `$` in a user's name from being maths.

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
    """A figure that keeps its fonts and its width, wherever it is saved from."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **options)


def panels(titles: Sequence[str], size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Independent panels of a given size, one for each title, up to `MAX_PANELS`."""
    titles = titles[:MAX_PANELS]
    columns = _columns(len(titles))
    rows = math.ceil(len(titles) / columns)
    scale = 1.2 if len(titles) == 1 else 1
    figure = StyledFigure((size[0] * columns * scale, size[1] * rows * scale), layout="constrained")
    return figure, [
        figure.add_subplot(rows, columns, index, title=short(title))
        for index, title in enumerate(titles, start=1)
    ]


def grid(
    titles: Sequence[str], heights: Sequence[float] = (1.9,), columns: int | None = None
) -> tuple[Figure, list[list[Axes]]]:
    """A page-wide grid on shared axes. Each title gets a stack of panels with these heights."""
    columns = columns or _columns(len(titles))
    rows = math.ceil(len(titles) / columns)
    width = TWO_COLUMNS if columns > 1 else _SINGLE_PANEL
    has_strips = len(heights) > 1
    scale = 1.3 if rows == 1 and (has_strips or columns == 1) else 1 if has_strips else 0.85
    figure = StyledFigure((width, 0.45 + scale * rows * sum(heights)), layout="constrained")
    slots = figure.add_gridspec(rows * len(heights), columns, height_ratios=[*heights] * rows)
    letters = int((width - 0.6) / columns / _INCHES_A_LETTER)
    stacks: list[list[Axes]] = []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        stack: list[Axes] = []
        for level in range(len(heights)):
            panel = figure.add_subplot(
                slots[row * len(heights) + level, column],
                sharex=figure.axes[0] if figure.axes else None,
                sharey=stacks[0][level] if stacks else None,
            )
            is_lowest = level == len(heights) - 1 and index + columns >= len(titles)
            panel.tick_params(labelbottom=is_lowest, labelleft=column == 0)
            panel.xaxis.label.set_visible(is_lowest)
            panel.yaxis.label.set_visible(column == 0)
            stack.append(panel)
        stack[0].set_title(short(title, letters))
        stacks.append(stack)
    return figure, stacks


def letters_along(axis: Axis) -> int:
    """Roughly how many letters fit along an axis."""
    box = axis.axes.bbox
    length = box.width if axis is axis.axes.xaxis else box.height
    return int(length / axis.axes.figure.dpi / _INCHES_A_LETTER)


def _columns(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def bar_chart(names: Sequence[str], margin: float) -> tuple[Figure, Axes]:
    """An empty panel for one horizontal bar a name. `margin` is the extra height, in inches."""
    labels = [short(name, 50) for name in names]
    line_breaks = max(label.count("\n") for label in labels)
    bar_height = 0.17 + 0.12 * line_breaks
    figure = StyledFigure((TWO_COLUMNS, margin + bar_height * len(labels)), layout="constrained")
    panel = figure.add_subplot()
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    return figure, panel


def legend_entries(axes: Sequence[Axes]) -> dict[str, Artist]:
    """Each distinct label once, with the keys that were given a higher `zorder` first."""
    pairs = [
        pair for panel in axes for pair in zip(*panel.get_legend_handles_labels(), strict=True)
    ]
    # Error bars and bars are containers of artists, and have no `zorder` of their own.
    pairs.sort(key=lambda pair: -getattr(pair[0], "zorder", 0))
    return {label: handle for handle, label in pairs}


def legend_columns(labels: Collection[str], width: float) -> int:
    """The most columns in which a legend fits a width in inches."""
    lengths = [max(map(len, label.split("\n"))) for label in labels]
    for columns in range(len(lengths), 1, -1):
        widest = [max(part) for part in np.array_split(lengths, columns)]
        if sum(0.42 + _INCHES_A_LETTER * length for length in widest) <= width:
            return columns
    return 1


def shared_legend(figure: Figure, title: str | None = None) -> None:
    """One legend below the panels, for which the figure grows."""
    if entries := legend_entries(figure.axes):
        columns = legend_columns(entries, figure.get_figwidth())
        figure.legend(
            entries.values(), entries, title=title, loc="outside lower center", ncols=columns
        )
        figure.set_figheight(figure.get_figheight() + 0.15 * math.ceil(len(entries) / columns))


def colours_for(labels: Collection[str]) -> list[Any]:
    """A ramp for many numbers, and distinct colours for anything else."""
    are_numbers = all(re.fullmatch(r"[\d.,e+-]+", label) for label in labels)
    if len(labels) <= (3 if are_numbers else len(COLOURS)):
        return list(COLOURS[: len(labels)])
    return ramp(len(labels))


def ramp(count: int) -> list[Any]:
    """Colours from dark to light."""
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.85, count)))
