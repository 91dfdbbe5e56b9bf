"""The reproduced figures share these ways of drawing curves and counting failed runs."""

import re
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.kinds.curves import plot_lines
from metatransfer.analysis.figures.layout import Line
from metatransfer.analysis.figures.points import add_key
from metatransfer.analysis.figures.style import COLOURS, panels, ramp, shared_legend
from metatransfer.schema import Curve

PANEL_SIZE = (4.0, 2.8)
PanelCells = Mapping[str, Mapping[str, CellResults]]
"""A figure's cells are kept by the title of their panel, and then by the label of their line."""


def draw_bands(
    panel: Axes, cells: Mapping[str, CellResults], curve: Curve, legend: str | None = None
) -> None:
    """Draw each labelled cell's curve as a plain line, as the papers do."""
    are_numbers = all(re.fullmatch(r"[\d.,e+-]+", label) for label in cells)
    colours = COLOURS if len(cells) <= (3 if are_numbers else len(COLOURS)) else ramp(len(cells))
    lines = [
        Line(label, [cell], colour, "", "full", "-")
        for (label, cell), colour in zip(cells.items(), colours, strict=False)
    ]
    if plot_lines(panel, lines, curve, in_samples=False) and any(cells):
        many_short_labels = len(cells) > 6 and max(map(len, cells)) < 12
        panel.legend(title=legend, ncols=2 if many_short_labels else 1)


def draw_panels(groups: PanelCells, curve_name: str, legend: str | None = None) -> Figure:
    """Draw a panel for each group, with a curve's median and quartiles in each labelled cell."""
    figure, axes = panels(list(groups), PANEL_SIZE)
    for panel, lines in zip(axes, groups.values(), strict=True):
        task = next(iter(lines.values())).task
        draw_bands(panel, lines, task.curve(curve_name), legend)
    return figure


def draw_beliefs(groups: PanelCells, legend: str | None = None) -> Figure:
    figure = draw_panels(groups, "belief", legend)
    for panel in figure.axes:
        panel.set_ylim(-0.02, 1.02)
    # Several panels get one legend, if they have the same lines and drew the same ones.
    planned_labels = {tuple(lines) for lines in groups.values()}
    drawn_labels = {tuple(panel.get_legend_handles_labels()[1]) for panel in figure.axes}
    if len(groups) > 1 and len(planned_labels) == len(drawn_labels) == 1:
        for panel in figure.axes:
            if own := panel.get_legend():
                own.remove()
        shared_legend(figure, legend)
    return figure


def count_failures(panel: Axes, groups: Mapping[str, Sequence[CellResults]]) -> None:
    """Say in the legend how many runs of each named group gave no result."""
    for name, cells in groups.items():
        if counts := failures(cells):
            add_key(panel, short(f"{counts} in {name}", 56), linestyle="")


def by_setting(setting: str, cells: list[CellResults]) -> dict[str, CellResults]:
    return {str(cell.record.settings[setting]): cell for cell in cells}
