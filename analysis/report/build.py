"""Writing the report: one offline page, with its figures, tables and fits beside it."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from metatransfer.analysis.cells.cells import CellResults, by_task, cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.measured_axes import along_listed
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.figures.style import style
from metatransfer.analysis.laws.fitting.export import fits_json
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws, fit_task_laws, known_measures
from metatransfer.analysis.laws.frontier.columns import usual_column
from metatransfer.analysis.report.findings.phrases import Finding
from metatransfer.analysis.report.glossary import Glossary, Wording
from metatransfer.analysis.report.pages import render
from metatransfer.analysis.report.provenance import code_warnings, provenance
from metatransfer.analysis.report.sections import (
    PAGE,
    Files,
    Section,
    cross_task_section,
    not_ours,
    task_section,
)
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.tables.exponents import exponent_table
from metatransfer.analysis.tables.overview import shared_measures
from metatransfer.errors import InputError

_FITS = "fits.json"
_SIGNS = {PAGE: rb"<code>metatransfer report ", _FITS: rb'\A\[\]\Z|"together_with": '}
"""These patterns tell a file of an earlier report from a user's of the same name."""


def report(
    folder: Location,
    *others: Location,
    threshold: float | None = None,
    hold: int | None = None,
    measures: Sequence[str] = (),
) -> Path | str:
    """Build the report of a results folder from its tables, and return the page's path or URI.

    Args:
        others: Further folders. All are shown side by side, in `report/comparison` of the first.
        threshold, hold: Recompute convergence from the traces with these. No stored result changes.
        measures: The columns of `runs` to fit laws to, besides those that the task names.

    Examples:
        >>> metatransfer.report("results/demo").name
        'index.html'
    """
    by_path = {source.path(): source for source in map(Folder, (folder, *others))}
    studies = [Results(source) for source in by_path.values()]
    measures = [measures] if isinstance(measures, str) else measures
    return write_report(studies, ConvergenceRule(threshold, hold), measures)


def write_report(
    studies: Sequence[Results], rule: ConvergenceRule | None = None, measures: Sequence[str] = ()
) -> Path | str:
    """Write the report into the first study's folder, and return the page's path or URI."""
    for study in studies:
        study.parts.check_none_missing()
    rule = rule or ConvergenceRule()
    extra_measures = known_measures(measures, studies)
    tasks = [task for results in studies for task in results.manifest.tasks.values()]
    if rule.changes and not any(task.decision for task in tasks):
        raise InputError(
            "--threshold and --hold do not apply: no task here is decided by a belief."
        )
    is_comparison = len(studies) > 1
    locations = [str(results.folder) for results in studies]
    names = [results.manifest.name for results in studies]
    if len(set(names)) < len(names):
        names = locations
    cells_by_study = [
        cells_of(results, name if is_comparison else None, studies)
        for results, name in zip(studies, names, strict=True)
    ]
    cells = [cell for study_cells in cells_by_study for cell in study_cells]
    laws_by_task = {}
    for task, members in by_task(cells).items():
        size = usual_column("size", members[0].numeric_measures)
        laws_by_task[task] = fit_task_laws(along_listed(members, size), rule, extra_measures)
    options = [f"--{name}={value}" for name, value in rule.changes.items()]
    options += [f"--measure={name}" for name in extra_measures]
    folder = studies[0].folder
    out = "report/comparison" if is_comparison else "report"
    for name, sign in _SIGNS.items():
        if folder.has(f"{out}/{name}") and not re.search(sign, folder.read(f"{out}/{name}")):
            raise not_ours(folder, f"{out}/{name}")
    exponents = exponent_table([cell for laws in laws_by_task.values() for cell in laws.cells])
    # The exponents of one task along one axis fit in a sentence of its answer.
    has_table = len({row["against"] for row in exponents.rows}) * len(laws_by_task) > 1
    sections = _sections(laws_by_task, folder, out, with_growth=not has_table)
    wording = Wording(cells)
    page = render(
        "report.html",
        title=" · ".join(names),
        exponents=exponents if has_table else None,
        sections=sections,
        font_note=next(filter(None, (section.font_note for section in sections)), ""),
        study_warnings=[*_study_warnings(studies, cells, rule), *code_warnings(cells_by_study)],
        runs=sum(len(results.runs) for results in studies),
        trials=sum(len(cell.trials) for cell in cells),
        cells=len(cells),
        wording=wording,
        glossary=Glossary(wording.has_scms),
        provenance=[list(provenance(study_cells)) for study_cells in cells_by_study],
        command=shlex.join(["metatransfer", "report", *locations, *options]),
    )
    all_laws = [law for task_laws in laws_by_task.values() for law in task_laws.laws]
    folder.write(f"{out}/{_FITS}", fits_json(all_laws).encode())
    folder.write(f"{out}/{PAGE}", page.encode())
    return folder.location(f"{out}/{PAGE}")


def _sections(
    laws_by_task: Mapping[str, TaskLaws], folder: Folder, out: str, with_growth: bool
) -> list[Section]:
    cells = [cell for task_laws in laws_by_task.values() for cell in task_laws.cells]
    palette = Palette(cells)
    contests = [Contests(each.cells, each.measures[0]) for each in laws_by_task.values()]
    described = [cell for cell in cells if cell.task.data and cell.finished]
    if measures := shared_measures(described):
        contests.append(Contests(described, described[0].task.measure(measures[0])))
    judged, sections = judge(contests), []
    with style(common_font_only=True):
        if measures:
            files = Files(folder, out, "across")
            sections.append(cross_task_section(judged.pop(), measures, palette, files))
        for (task, laws), verdicts in zip(laws_by_task.items(), judged, strict=True):
            files = Files(folder, out, task)
            sections.append(task_section(task, laws, verdicts, palette, files, with_growth))
    return sections


def _study_warnings(
    studies: Sequence[Results], cells: Sequence[CellResults], rule: ConvergenceRule
) -> Iterator[Finding]:
    runs = sum(len(results.runs) for results in studies)
    planned = sum(cell.all_planned_runs for cell in cells)
    if runs < planned:
        missing = f"{planned - runs:,} of {planned:,} runs are missing"
        yield Finding(f"This study is not finished: {missing}.")
    elif tuning := sum(cell.is_tuning for cell in cells):
        yield Finding(f"This study is not finished: {tuning:,} of its cells are still being tuned.")
    for results in studies:
        if failed := len(results.failures):
            lead = f"Failed runs in {results.manifest.name}: {failed:,}."
            yield Finding(lead, "Their tracebacks are in the table `failures`.")
    if changes := " and ".join(f"{name} = {value}" for name, value in rule.changes.items()):
        yield Finding(
            f"The stored traces were decided again with {changes}.",
            "The settings are still those tuned under the rule that was run, and floors are "
            "judged under it.",
        )
