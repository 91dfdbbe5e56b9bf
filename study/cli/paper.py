"""The commands `summary` and `plot` make a paper's tables and figures."""
# ruff: noqa: B008  # Typer reads a command's options from the defaults of its parameters.

import sys
from pathlib import Path

from typer import Argument

from metatransfer.outputs import print_text
from metatransfer.study.cli.options import FOLDER, option, values_by_key


def summary(
    folders: list[str] = Argument(..., metavar="DIR", help="Results folders: paths or URIs."),
    measure: list[str] | None = option(
        "NAME,...", "One or several. May be repeated. [default: what the report leads with]"
    ),
    statistic: str = option(
        "median|mean", "With its 95% interval, or its standard deviation.", default="median"
    ),
    where: list[str] | None = option("KEY=VALUE", "Keep these cells. May be repeated."),
    text_format: str | None = option(
        "csv|markdown|latex", "[default: by the suffix of --out]", "--format"
    ),
    out: str | None = option("FILE", "Write a .csv, .md or .tex file."),
) -> None:
    """Print or write each cell's median or mean, outcomes and winning settings."""
    from metatransfer.analysis.tables.summary import Summary
    from metatransfer.paper import open_sources
    from metatransfer.study.cli import terminal

    names = [name for text in measure or () for name in text.split(",") if name.strip()]
    wanted = values_by_key("--where", "KEY=VALUE", where, str.partition)
    cell_summary = Summary(open_sources(folders), dict.fromkeys(names), statistic, wanted)
    if out:
        cell_summary.write(Path(out), text_format)
        print_text(f"Wrote {out}")
    elif text_format:
        print_text(cell_summary.text(text_format).replace("\r\n", "\n"), end="")
    else:
        terminal.show_tables(cell_summary.tables())


def plot(
    folder: str = FOLDER,
    y: str | None = Argument(None, metavar="[Y]", help="A measure, a curve or a searched setting."),
    x: str | None = Argument(
        None, metavar="[X]", help="A setting or a measure, or for a curve step, episode or samples."
    ),
    by: str | None = option(
        "SETTING", "What colours stand for, or trial for a search's curves. [default: the arm]"
    ),
    where: list[str] | None = option("KEY=VALUE", "Draw these cells. May be repeated."),
    columns: int = option("1|2", "The width: 3.25 or 6.75 inches.", default=1),
    out: str | None = option("FILE", "A .pdf, .svg or .png file. [default: Y.pdf]"),
) -> None:
    """Write one figure at the width of a paper's column."""
    from metatransfer.analysis.report.plot import default_path, request_of, write_plot
    from metatransfer.paper import open_sources

    wanted = values_by_key("--where", "KEY=VALUE", where, str.partition)
    request = request_of(open_sources(folder), y, x, by, wanted)
    path = Path(out) if out else default_path(request)
    if note := write_plot(request, columns, path):
        print_text(f"Note: {note}", file=sys.stderr)
    print_text(f"Wrote {path}")
