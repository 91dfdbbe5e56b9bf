"""Writing the report: one offline page, with its figures and table beside it."""

import base64
import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from analysis.cells import Cell, by_task, cells_of
from analysis.errors import InputError
from analysis.figures.style import style
from analysis.overview import overview
from analysis.page import exhibits, shared_settings
from analysis.results import Results

_MOST_ROWS = 500
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report(folder: str | PathLike[str], *others: str | PathLike[str]) -> Path:
    """Build the report of a results folder from its Parquet files, and return the page's path.

    With `others`, all the folders are shown side by side, in `report/comparison` of the first.
    """
    studies = [Results(Path(path)) for path in (folder, *others)]
    names = [results.manifest.name for results in studies]
    if len(set(names)) < len(names):
        names = [str(results.folder) for results in studies]
    cells = [
        cell
        for results, name in zip(studies, names, strict=True)
        for cell in cells_of(results, name if others else None)
    ]
    out = studies[0].folder / "report" / ("comparison" if others else "")
    try:
        (out / "figures").mkdir(parents=True, exist_ok=True)
        sections = [_section(task, members, out) for task, members in by_task(cells).items()]
        page = _TEMPLATES.get_template("report.html").render(
            title=" · ".join(names),
            studies=studies,
            sections=sections,
            runs=sum(len(cell.runs) for cell in cells),
            planned=sum(cell.planned_runs for cell in cells),
            trials=sum(len(cell.trials) for cell in cells),
            cells=len(cells),
            most_rows=_MOST_ROWS,
        )
        (out / "index.html").write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the report: {error}") from error
    return out / "index.html"


def _section(task: str, cells: Sequence[Cell], out: Path) -> dict[str, object]:
    figures = []
    with style():
        for exhibit in exhibits(cells):
            image = io.BytesIO()
            exhibit.figure.savefig(image, format="png")
            (out / "figures" / f"{task}-{exhibit.name}.png").write_bytes(image.getvalue())
            figures.append((exhibit, base64.b64encode(image.getvalue()).decode()))
    return {
        "task": task,
        "cells": len(cells),
        "table": overview(cells[:_MOST_ROWS]),
        "figures": figures,
        "settings": shared_settings(cells),
    }
