"""The parts of a report: for each task an opening that answers, and folded details."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.cells.measured_axes import as_run
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.figures.kind import (
    LAWS,
    OPENING,
    RUNS,
    SEARCHES,
    ReportData,
    ReportFigure,
)
from metatransfer.analysis.figures.kinds.dots import draw_each_cell
from metatransfer.analysis.figures.kinds.registry import KINDS
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.report.findings.answer import (
    answer,
    beside_answer,
    cell_findings,
    question,
    rivals_errors,
)
from metatransfer.analysis.report.findings.frontier import (
    compare_methods,
    frontier_finding,
    state_frontier,
)
from metatransfer.analysis.report.findings.laws import law_findings, law_warnings
from metatransfer.analysis.report.findings.phrases import MAX_NAMED, Finding
from metatransfer.analysis.report.findings.searches import search_findings
from metatransfer.analysis.report.findings.warnings import task_warnings
from metatransfer.analysis.report.pages import save_figure
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.tables.contests import differences, head_to_head
from metatransfer.analysis.tables.frontier import budgets_table, exponents_table
from metatransfer.analysis.tables.laws import law_tables
from metatransfer.analysis.tables.overview import brief_table, cross_task_table, overview
from metatransfer.analysis.tables.searches import search_tables
from metatransfer.analysis.tables.table import Table
from metatransfer.errors import InputError

PAGE = "index.html"
_ACROSS_TASKS = (
    "Tasks share their graphs but not their mechanisms, so a difference is not due to the kind of "
    "data alone."
)
_Saved = dict[str, object]
"""A page takes a figure in this form, which `save_figure` returns."""


@dataclass(frozen=True)
class Fold:
    """Holds a part of the page that is closed until a reader opens it."""

    title: str
    about: str
    tables: Sequence[Table] = ()
    figures: Sequence[_Saved] = ()
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Section:
    """Holds what a report says of one task, or across tasks.

    Attributes:
        name: The task's name, which starts the names of its files.
        errors: A sentence for each rival, which follows the first of the answer.
        notes: Sentences that stand beside the answer.
        figures: The unfolded figures, with the main one first.
    """

    name: str
    question: str
    answer: Sequence[str]
    errors: Sequence[str]
    notes: Sequence[str]
    warnings: Sequence[Finding]
    figures: Sequence[_Saved]
    table: Table
    folds: Sequence[Fold]

    @property
    def font_note(self) -> str:
        """Return the note on characters that no font has, if a figure met any."""
        drawn = [*self.figures, *(figure for fold in self.folds for figure in fold.figures)]
        return str(max((figure["font_note"] for figure in drawn), key=bool, default=""))


class Files:
    """Writes one section's figures and tables, in place of any from an earlier report."""

    def __init__(self, folder: Folder, out: str, prefix: str) -> None:
        self._folder, self._out, self._prefix = folder, out, prefix
        self._list = f"{out}/.{prefix}.json"
        """This file lists those that were written, so that none of the user's is removed."""
        self._written: list[str] = []
        self._is_unlisted = not folder.has(self._list) and folder.has(f"{out}/{PAGE}")
        """If an earlier report left no list, the files under our names count as its own."""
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
        """Write the tables that have rows, and return them."""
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


def task_section(
    name: str,
    task_laws: TaskLaws,
    verdicts: Verdicts,
    palette: Palette,
    files: Files,
    with_growth: bool,
) -> Section:
    cells, contests = list(map(as_run, task_laws.cells)), verdicts.contests
    data = ReportData(task_laws, palette)

    def figures(part: str) -> list[_Saved]:
        return files.figures(
            each for kind in KINDS if kind.part == part for each in kind.draw(data)
        )

    frontiers = data.frontiers
    findings = list(map(frontier_finding, frontiers))
    stated = [each for each in frontiers if each.surface][:MAX_NAMED]
    if any(cell.finished for cell in cells):
        clear = [c for c in task_laws.contrasts if verdicts.tell_apart(c.series, c.reference)]
        of_laws = law_findings(replace(task_laws, contrasts=clear))
        findings += [*cell_findings(verdicts), *of_laws, *search_findings(cells)]
    comparisons = files.tables(head_to_head(verdicts), differences(task_laws, verdicts))
    laws, searches = files.tables(*law_tables(task_laws)), files.tables(*search_tables(cells))
    laws += files.tables(exponents_table(frontiers), budgets_table(frontiers))
    folds = [
        Fold("Findings", "the results in sentences", findings=findings),
        Fold("Comparisons", "paired ratios, and how often one beats another", comparisons),
        Fold(LAWS, "exponents, rival forms, and other measures", laws, figures(LAWS)),
        Fold(RUNS, "how they went, and how they ended", figures=figures(RUNS)),
        Fold(SEARCHES, "what was tried, and which settings mattered", searches, figures(SEARCHES)),
        Fold("All cells", "with every column", files.tables(overview(cells))),
    ]
    return Section(
        name,
        question(contests),
        answer(verdicts, task_laws.by_axis(contests.measure.name) if with_growth else {}),
        rivals_errors(verdicts),
        [
            *(f"{state_frontier(each)} {compare_methods(each)}".strip() for each in stated),
            *beside_answer(verdicts),
        ],
        list(task_warnings(cells, law_warnings(task_laws))),
        figures(OPENING),
        brief_table(cells),
        [fold for fold in folds if fold.tables or fold.figures or fold.findings],
    )


def cross_task_section(
    verdicts: Verdicts, measures: Sequence[str], palette: Palette, files: Files
) -> Section:
    """Set tasks side by side in the measures that they share, and say what data each saw."""
    contests, cells = verdicts.contests, verdicts.contests.cells
    comparisons = files.tables(head_to_head(verdicts))
    fold = Fold("Comparisons", "paired differences, and how often one beats another", comparisons)
    seen = {cell.record.task: cell.task.data for cell in cells}
    return Section(
        "across",
        question(contests),
        answer(verdicts, {}),
        rivals_errors(verdicts),
        [sentence(f"the task {name} saw {data}") for name, data in seen.items()],
        [Finding(_ACROSS_TASKS)],
        files.figures(draw_each_cell(ReportData(TaskLaws(cells, [contests.measure]), palette))),
        files.tables(cross_task_table(cells, measures))[0],
        [fold] if comparisons else [],
    )
