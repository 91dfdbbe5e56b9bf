"""How a result looks in a notebook: sentences, figures and tables in one piece of HTML."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.cells.series import all_series
from metatransfer.analysis.figures.fonts import fit_fonts
from metatransfer.analysis.figures.kind import ReportData
from metatransfer.analysis.figures.kinds.dots import draw_each_cell
from metatransfer.analysis.figures.kinds.scaling import draw_objective_laws
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.figures.style import style
from metatransfer.analysis.laws.fitting.law import law_of
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES, TaskLaws
from metatransfer.analysis.report.pages import render
from metatransfer.analysis.tables.overview import overview
from metatransfer.analysis.tables.table import Table

_MAX_ROWS = 60
_DPI, _SCREEN_DPI = 200, 110


def notebook_html(
    sentences: Sequence[str], tables: Sequence[Table], figures: Mapping[str, Figure]
) -> str:
    """Render a result in the notebook's own style. Each of `figures` is under its description."""
    images = [
        {
            "description": description,
            "width": round(_SCREEN_DPI * figure.get_figwidth()),
            "png": _base64_png(figure),
        }
        for description, figure in figures.items()
    ]
    return render(
        "notebook.html", sentences=sentences, images=images, tables=tables, max_rows=_MAX_ROWS
    )


def cells_html(sentences: Sequence[str], cells: Sequence[CellResults]) -> str:
    """Render some sentences, and then each task's main figure and its table of cells."""
    tables, figures = [], {}
    for task, members in by_task(cells).items():
        tables.append(replace(overview(members, _MAX_ROWS), title=task))
        with style():
            if figure := _main_figure(members):
                figures[f"The results of the task {task}"] = figure
    return notebook_html(sentences, tables, figures)


def _main_figure(cells: Sequence[CellResults]) -> Figure | None:
    """Draw the first figure of one task's report, fitting only the laws that it shows."""
    measure, candidates = cells[0].task.headline, list(all_series(cells))[:MAX_SERIES]
    laws = [law_of(series, measure) for series in candidates if series.axes == candidates[0].axes]
    data = ReportData(TaskLaws(cells, [measure], laws), Palette(cells))
    drawn = chain(draw_objective_laws(data), draw_each_cell(data))
    return next((each.figure for each in drawn), None)


def _base64_png(figure: Figure) -> str:
    png = io.BytesIO()
    fit_fonts(figure)
    with style():
        figure.savefig(png, format="png", dpi=_DPI)
    return base64.b64encode(png.getvalue()).decode()
