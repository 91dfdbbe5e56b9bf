"""How a result looks in a notebook: sentences, figures and tables in one piece of HTML."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.figures.fonts import fit_fonts
from metatransfer.analysis.figures.style import style
from metatransfer.analysis.report.figures import main_figure
from metatransfer.analysis.report.pages import render
from metatransfer.analysis.tables.overview import overview
from metatransfer.analysis.tables.table import Table

_MAX_ROWS = 60
_DPI, _SCREEN_DPI = 200, 110


def notebook_html(
    sentences: Sequence[str], tables: Sequence[Table], figures: Mapping[str, Figure]
) -> str:
    """`figures` are by their descriptions. The notebook's own style sheet applies."""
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
    """Each task's main figure and its table of cells."""
    tables, figures = [], {}
    for task, members in by_task(cells).items():
        tables.append(replace(overview(members, _MAX_ROWS), title=task))
        with style():
            if figure := main_figure(members):
                figures[f"The results of the task {task}"] = figure
    return notebook_html(sentences, tables, figures)


def _base64_png(figure: Figure) -> str:
    png = io.BytesIO()
    fit_fonts(figure)
    with style():
        figure.savefig(png, format="png", dpi=_DPI)
    return base64.b64encode(png.getvalue()).decode()
