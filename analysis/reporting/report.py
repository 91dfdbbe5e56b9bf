"""Writing the report: one offline page, with its figures, tables and fits beside it."""

import base64
import io
import shlex
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from analysis.cells import by_task, cells_of
from analysis.decisions import Rule
from analysis.errors import InputError
from analysis.figures.style import style
from analysis.laws.inquiry import Inquiry, inquire
from analysis.reporting.exhibits import Exhibit, headline_exhibits, other_exhibits
from analysis.reporting.findings import findings
from analysis.reporting.fits import fits_json
from analysis.reporting.listings import tables
from analysis.reporting.provenance import provenance
from analysis.results import Results

_MOST_ROWS = 200
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report(
    folder: str | PathLike[str],
    *others: str | PathLike[str],
    threshold: float | None = None,
    hold: int | None = None,
    measures: Sequence[str] = (),
) -> Path:
    """Build the report of a results folder from its Parquet files, and return the page's path.

    Args:
        others: More folders. All are shown side by side, in `report/comparison` of the first.
        threshold, hold: Decide the stored traces again under these. No stored result changes.
        measures: Columns of `runs` to fit laws to, besides those that the task names.
    """
    rule, paths = (
        Rule(threshold, hold),
        {Path(path).resolve(): Path(path) for path in (folder, *others)},
    )
    studies = [Results(path) for path in paths.values()]
    extra = _known([measures] if isinstance(measures, str) else measures, studies)
    if rule.changes and not any(
        task.decision for each in studies for task in each.manifest.tasks.values()
    ):
        raise InputError(
            "--threshold and --hold do not apply: no task here is decided by a belief."
        )
    names = [results.manifest.name for results in studies]
    if len(set(names)) < len(names):
        names = [str(results.folder) for results in studies]
    folders = [
        cells_of(each, name if studies[1:] else None)
        for each, name in zip(studies, names, strict=True)
    ]
    cells = [cell for own in folders for cell in own]
    inquiries = {task: inquire(members, rule, extra) for task, members in by_task(cells).items()}
    options = [
        f"--{name}={value}"
        for name, value in (*rule.changes.items(), *(("measure", m) for m in extra))
    ]
    out = studies[0].folder / "report" / ("comparison" if studies[1:] else "")
    try:
        page = _TEMPLATES.get_template("report.html").render(
            title=" · ".join(names),
            studies=studies,
            sections=[_section(task, inquiry, out) for task, inquiry in inquiries.items()],
            runs=sum(cell.finished for cell in cells),
            planned=sum(cell.planned_runs for cell in cells),
            trials=sum(len(cell.trials) for cell in cells),
            cells=len(cells),
            changes=rule.changes,
            most_rows=_MOST_ROWS,
            provenance=[list(provenance(own)) for own in folders],
            command=shlex.join(["metatransfer", "report", *map(str, paths.values()), *options]),
        )
        laws = [law for inquiry in inquiries.values() for law in inquiry.laws]
        (out / "fits.json").write_text(fits_json(laws), encoding="utf-8")
        (out / "index.html").write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the report: {error}") from error
    return out / "index.html"


def _known(measures: Sequence[str], studies: Sequence[Results]) -> list[str]:
    tasks = [task for results in studies for task in results.manifest.tasks.values()]
    valid = dict.fromkeys(m.name for task in tasks for m in task.measures if m.kind != "str")
    names = [name.strip().casefold().replace("-", "_") for name in measures]
    if unknown := [name for name in names if name not in valid]:
        raise InputError(
            f"--measure: there is no '{unknown[0][:60]}'. The choices are {', '.join(valid)}."
        )
    return names


def _section(task: str, inquiry: Inquiry, out: Path) -> dict[str, object]:
    for kind in ("figures", "tables"):
        (out / kind).mkdir(parents=True, exist_ok=True)
        for stale in (out / kind).glob(f"{task}-*"):
            stale.unlink()
    listings = tables(inquiry)
    for table in listings:
        stem = out / "tables" / f"{task}-{table.name}"
        stem.with_suffix(".csv").write_text(table.csv(), encoding="utf-8", newline="")
        stem.with_suffix(".tex").write_text(table.latex(), encoding="utf-8")
    with style():
        first, rest = (
            _saved(each(inquiry), out / "figures", task)
            for each in (headline_exhibits, other_exhibits)
        )
    return {
        "task": task,
        "findings": list(findings(inquiry)),
        "first": first,
        "tables": listings,
        "rest": rest,
    }


def _saved(exhibits: Iterable[Exhibit], folder: Path, task: str) -> list[dict[str, object]]:
    """Write each figure as PDF and PNG. The page gets a smaller copy, with fewer colours."""
    found: list[dict[str, object]] = []
    for exhibit in exhibits:
        stem, small = folder / f"{task}-{exhibit.name}", io.BytesIO()
        if engine := exhibit.figure.get_layout_engine():
            engine.execute(exhibit.figure)
            exhibit.figure.set_layout_engine(None)
        exhibit.figure.savefig(stem.with_suffix(".png"))
        exhibit.figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
        with Image.open(stem.with_suffix(".png")) as image:
            image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
        found.append(
            {
                "title": exhibit.title,
                "caption": exhibit.caption,
                "width": round(110 * exhibit.figure.get_figwidth()),
                "image": base64.b64encode(small.getvalue()).decode(),
            }
        )
    return found
