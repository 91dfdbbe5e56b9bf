"""The parts of a report: for each task an opening that answers, and folded details."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from metatransfer.analysis.cells.groups import Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.report import figures
from metatransfer.analysis.report.findings.answer import answer, question
from metatransfer.analysis.report.findings.findings import (
    Finding,
    beside_answer,
    findings,
    task_warnings,
)
from metatransfer.analysis.report.pages import ReportFigure, save_figure
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.tables import laws as tables
from metatransfer.analysis.tables.cell_table import cell_table
from metatransfer.analysis.tables.contests import Contests
from metatransfer.analysis.tables.cross_task import CAVEAT, SharedMeasure
from metatransfer.analysis.tables.overview import overview
from metatransfer.analysis.tables.searches import search_tables
from metatransfer.analysis.tables.table import Table
from metatransfer.errors import InputError

PAGE = "index.html"
_Saved = dict[str, object]
"""A figure as a page takes it."""


@dataclass(frozen=True)
class Fold:
    """A part of the page that is closed until a reader opens it."""

    title: str
    about: str
    tables: Sequence[Table] = ()
    figures: Sequence[_Saved] = ()
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Section:
    """What a report says of one task, or across tasks.

    Attributes:
        name: The task's, which starts the names of its files.
        notes: Sentences that stand beside the answer.
        figures: The main one comes first.
    """

    name: str
    question: str
    answer: Sequence[str]
    notes: Sequence[str]
    warnings: Sequence[Finding]
    figures: Sequence[_Saved]
    table: Table
    folds: Sequence[Fold]

    @property
    def font_note(self) -> str:
        """On the characters that no font has, if a figure met any."""
        drawn = [*self.figures, *(figure for fold in self.folds for figure in fold.figures)]
        return str(max((figure["font_note"] for figure in drawn), key=bool, default=""))


class Files:
    """Writes one section's figures and tables, in place of any from an earlier report."""

    def __init__(self, folder: Folder, out: str, prefix: str) -> None:
        self._folder, self._out, self._prefix = folder, out, prefix
        self._list = f"{out}/.{prefix}.json"
        """Names the files that were written, so that no file of the user's is removed."""
        self._written: list[str] = []
        self._is_unlisted = not folder.has(self._list) and folder.has(f"{out}/{PAGE}")
        """Whether an earlier report left no list, so that the files under our names are its own."""
        listed = folder.read(self._list).decode(errors="replace") if folder.has(self._list) else ""
        for kind in ("figures", "tables"):
            for name in folder.entries(f"{out}/{kind}"):
                if json.dumps(f"{kind}/{name}") in listed:
                    folder.remove(f"{out}/{kind}/{name}")

    def figures(self, drawn: Iterable[ReportFigure]) -> list[_Saved]:
        saved = []
        for figure in drawn:
            stem = f"figures/{self._prefix}-{figure.name}"
            self._claim(f"{stem}.png", f"{stem}.pdf")
            saved.append(save_figure(figure, self._folder, f"{self._out}/{stem}"))
        return saved

    def tables(self, *made: Table) -> list[Table]:
        """Returns those that have rows."""
        filled = [table for table in made if table.rows]
        for table in filled:
            stem = f"tables/{self._prefix}-{table.name}"
            self._claim(f"{stem}.csv", f"{stem}.tex")
            self._folder.write(f"{self._out}/{stem}.csv", table.csv().encode())
            self._folder.write(f"{self._out}/{stem}.tex", table.latex().encode())
        return filled

    def _claim(self, *names: str) -> None:
        """List files before they are written, so that they are known after an interruption."""
        for name in () if self._is_unlisted else set(names) - set(self._written):
            if self._folder.has(f"{self._out}/{name}"):
                raise not_ours(self._folder, f"{self._out}/{name}")
        self._written += names
        self._folder.write(self._list, json.dumps(self._written).encode())


def not_ours(folder: Folder, name: str) -> InputError:
    return InputError(
        f"{folder.location(name)} exists already, and no report wrote it. Move it, and then run "
        "`metatransfer report`."
    )


def task_section(name: str, task_laws: TaskLaws, palette: Palette, files: Files) -> Section:
    cells, measure = task_laws.cells, task_laws.measures[0]
    contests = Contests(cells, measure, palette)
    folds = [
        Fold("Findings", "the results in sentences", findings=list(findings(task_laws))),
        Fold(
            "Comparisons",
            "paired ratios, and how often one beats another",
            files.tables(contests.table(), tables.differences(task_laws)),
        ),
        Fold(
            "Laws",
            "exponents, rival forms, and other measures",
            files.tables(*tables.law_tables(task_laws)),
            files.figures(figures.law_figures(task_laws, palette)),
        ),
        Fold(
            "Runs",
            "how they went, and how they ended",
            figures=files.figures(figures.run_figures(cells, palette)),
        ),
        Fold(
            "Searches",
            "what was tried, and which settings mattered",
            files.tables(*search_tables(cells), tables.searches(cells)),
            files.figures(figures.search_figures(cells, palette)),
        ),
        Fold("All cells", "with every column", files.tables(overview(cells))),
    ]
    return Section(
        name,
        question(contests),
        answer(contests, next(iter(task_laws.by_axis(measure.name).values()), [])),
        list(beside_answer(cells)),
        list(task_warnings(task_laws)),
        files.figures(figures.headline_figures(task_laws, palette))
        + files.figures(figures.front_figures(cells, palette)),
        cell_table(cells, measure),
        [fold for fold in folds if fold.tables or fold.figures or fold.findings],
    )


def cross_task_section(shared: SharedMeasure, palette: Palette, files: Files) -> Section:
    contests = Contests(shared.cells, shared.measure, palette)
    name = shared.measure.name
    figure = figures.cells_figure(name, shared.cells, shared.measure, palette, with_errors=False)
    comparisons = files.tables(contests.table())
    fold = Fold("Comparisons", "paired differences, and how often one beats another", comparisons)
    return Section(
        "across",
        question(contests),
        answer(contests, []),
        shared.data,
        [Finding(CAVEAT)],
        files.figures([figure]),
        files.tables(shared.table)[0],
        [fold] if comparisons else [],
    )
