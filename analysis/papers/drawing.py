"""The reproduced figures share these ways of drawing curves and counting failed runs."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.kinds.curves import draw_bands
from metatransfer.analysis.figures.points import add_key
from metatransfer.analysis.figures.style import panels, shared_legend

PANEL_SIZE = (4.0, 2.8)
PanelCells = Mapping[str, Mapping[str, CellResults]]
"""A figure's cells are kept by the title of their panel, and then by the label of their line."""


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
    _merge_legends(figure, groups, legend)
    return figure


def _merge_legends(figure: Figure, groups: PanelCells, title: str | None) -> None:
    """Give several panels one legend, if they have the same lines and drew the same ones."""
    planned_labels = {tuple(lines) for lines in groups.values()}
    drawn_labels = {tuple(panel.get_legend_handles_labels()[1]) for panel in figure.axes}
    if len(groups) > 1 and len(planned_labels) == len(drawn_labels) == 1:
        for panel in figure.axes:
            if legend := panel.get_legend():
                legend.remove()
        shared_legend(figure, title)


def count_failures(panel: Axes, groups: Mapping[str, Sequence[CellResults]]) -> None:
    """Say in the legend how many runs of each named group gave no result."""
    for name, cells in groups.items():
        if counts := failures(cells):
            add_key(panel, short(f"{counts} in {name}", 56), linestyle="")


def by_setting(setting: str, cells: list[CellResults]) -> dict[str, CellResults]:
    return {str(cell.record.settings[setting]): cell for cell in cells}
