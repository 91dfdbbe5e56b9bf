"""The commands `summary` and `plot` make a paper's tables and figures."""
# ruff: noqa: B008  # Typer reads a command's options from the defaults of its parameters.

import sys
from pathlib import Path

from typer import Argument

from metatransfer.outputs import print_text
from metatransfer.study.cli.options import FOLDER, option, values_by_key


def summary(
    folder: str = FOLDER,
    measure: str | None = option("NAME", "What the median is of. [default: the objective]"),
    text_format: str | None = option(
        "csv|markdown|latex", "[default: by the suffix of --out]", "--format"
    ),
    out: str | None = option("FILE", "Write a .csv, .md or .tex file."),
) -> None:
    """Print or write each cell's median, outcomes and winning settings."""
    from metatransfer.analysis.tables.summary import Summary
    from metatransfer.study.cli import terminal

    cell_summary = Summary(folder, measure)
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
        None, metavar="[X]", help="A setting, or for a curve episode or samples."
    ),
    by: str | None = option("SETTING", "What colours stand for. [default: the arm]"),
    where: list[str] | None = option("KEY=VALUE", "Draw these cells. May be repeated."),
    columns: int = option("1|2", "The width: 3.25 or 6.75 inches.", default=1),
    out: str | None = option("FILE", "A .pdf, .svg or .png file. [default: Y.pdf]"),
) -> None:
    """Write one figure at the width of a paper's column."""
    from metatransfer.analysis.report.plot import default_path, request_of, write_plot

    wanted = values_by_key("--where", "KEY=VALUE", where, str.partition)
    request = request_of(folder, y, x, by, wanted)
    path = Path(out) if out else default_path(request)
    if note := write_plot(request, columns, path):
        print_text(f"Note: {note}", file=sys.stderr)
    print_text(f"Wrote {path}")
