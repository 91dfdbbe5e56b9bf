"""What a kind of figure provides to the report and to `plot`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.figures.request import Request
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws

OPENING, LAWS, RUNS, SEARCHES = "Opening", "Laws", "Runs", "Searches"
"""The parts of a report that have figures."""
Subject = TypeVar("Subject")


class FigureKind(ABC, Generic[Subject]):
    """Draws one kind of figure of one task. To add a kind, list its class in `kinds/registry.py`.

    The report calls `applies`, and then `draw` and `caption` with each subject that it names.
    `metatransfer.plot` offers its request to each kind's `plot`, until one has drawn it.

    Attributes:
        part: The part of the report that shows these figures.
        started: The cells that have runs.
        pictured: The cells whose first run has a result, so that a figure can show it.
        searched: The cells that have trials.
    """

    part: ClassVar[str]

    def __init__(self, task_laws: TaskLaws, palette: Palette) -> None:
        self.task_laws, self.palette = task_laws, palette
        self.cells, self.measure = task_laws.cells, task_laws.measures[0]
        self.task = self.cells[0].task
        self.started = [cell for cell in self.cells if cell.finished]
        self.pictured = [cell for cell in self.started if not cell.failed[0]]
        self.searched = [cell for cell in self.cells if len(cell.trials)]

    @abstractmethod
    def applies(self) -> Mapping[str, Subject]:
        """Return the subject of each figure that applies, by the name of its files."""

    @abstractmethod
    def draw(self, subject: Subject) -> Figure | None:
        """Draw a figure. Return None if the stored rows turn out to hold nothing for it."""

    @abstractmethod
    def caption(self, subject: Subject) -> tuple[str, str]:
        """Return a figure's title, and the text below it."""

    @staticmethod
    def plot(request: Request, panel: Axes) -> bool:
        """Draw into `panel` if a user's request is for this kind, and return whether it is."""
        return False
