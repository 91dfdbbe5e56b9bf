"""What a kind of figure provides to the report, and what `plot` may ask of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import ARM, cell_name, varying_keys
from metatransfer.analysis.figures.layout import Line, Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.laws.frontier.folders import reported_frontiers
from metatransfer.analysis.laws.frontier.frontier import Frontier
from metatransfer.errors import InputError

OPENING, LAWS, RUNS, SEARCHES = "Opening", "Laws", "Runs", "Searches"
"""These parts of a report have figures."""
MAX_FIGURES = 8
"""One figure of a report continues in up to this many, so that a report's time has a bound."""
MAX_PLOT_LINES = 24
_Part = TypeVar("_Part", bound=Iterable[CellResults])


@dataclass(frozen=True)
class Request:
    """Holds what `plot` was asked for, with its names spelt as columns and its cells chosen."""

    cells: Sequence[CellResults]
    y: str
    x: str | None
    by: str | None
    palette: Palette

    def lines(self, cells: Sequence[CellResults], without: str | None = None) -> list[Line]:
        """Make a line for each combination of the keys that vary, but for one on the x axis."""
        keys = varying_keys(cells, without=[without]) or ([] if without == ARM else [ARM])
        lines = self.palette.lines(cells, keys, self.by)
        if len(lines) > MAX_PLOT_LINES:
            raise InputError(
                f"That is {len(lines):,} lines, and a figure has room for {MAX_PLOT_LINES}. "
                f"Choose among {', '.join(keys)} with `where`."
            )
        return lines


class ReportData:
    """Holds what a report's figures of one task are drawn from.

    Attributes:
        started: The cells that have runs.
        pictured: The cells whose first run has a result, so that a figure can show it.
        searched: The cells that have trials.
    """

    def __init__(self, task_laws: TaskLaws, palette: Palette) -> None:
        self.task_laws, self.palette = task_laws, palette
        self.cells, self.measure = task_laws.cells, task_laws.measures[0]
        self.task = self.cells[0].task
        self.started = [cell for cell in self.cells if cell.finished]
        self.pictured = [cell for cell in self.started if not cell.failed[0]]
        self.searched = [cell for cell in self.cells if len(cell.trials)]

    @cached_property
    def frontiers(self) -> list[Frontier]:
        return reported_frontiers(self.cells)


class ReportFigure(NamedTuple):
    """Holds a figure with its title and caption. `name` goes into the names of its files."""

    name: str
    title: str
    caption: str
    figure: Figure


def draw_parts(
    name: str, title: str, caption: str, parts: Sequence[_Part], draw: Callable[[_Part], Figure]
) -> Iterator[ReportFigure]:
    """Draw a figure for each part of some cells, and name any cells that have no room."""
    drawn = parts[:MAX_FIGURES]
    if len(drawn) > 1:
        caption += f" This figure has {len(drawn)} parts."
    if left_out := [cell_name(cell) for part in parts[MAX_FIGURES:] for cell in part]:
        caption += f" That is the limit, so {len(left_out):,} cells are left out: "
        caption += f"{first_few(left_out)}."
    for number, part in enumerate(drawn, start=1):
        ends = (f"-part-{number}", f", part {number}") if number > 1 else ("", "")
        yield ReportFigure(name + ends[0], title + ends[1], caption, draw(part))


class FigureKind(NamedTuple):
    """Names the functions that draw one kind of figure. `kinds/registry.py` lists every kind.

    Attributes:
        part: The part of the report that shows these figures.
        draw: Yields a task's figures of this kind, or none if the stored rows hold nothing for it.
        plot: Draws into a panel if a user's request is for this kind, and returns whether it is.
            `metatransfer.plot` offers its request to each kind, until one has drawn it.
    """

    part: str
    draw: Callable[[ReportData], Iterable[ReportFigure]]
    plot: Callable[[Request, Axes], bool] = lambda request, panel: False
