"""These functions print plain tables on the terminal."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table

from metatransfer.outputs import printable_line

_GAP, _MARGIN = 2, 1
"""A table has this many characters between two columns, and needs this many besides."""


def plain_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table. If it is too wide, wrap its header, and go on in further blocks below."""
    console = plain_console()
    header, *rows = ([*map(printable_line, row)] for row in (header, *rows))
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    if sum(widths) + _GAP * len(widths) + _MARGIN > console.width:
        pieces = [[*name.split(), *entries] for name, *entries in columns]
        widths = [max(map(cell_len, column), default=1) for column in pieces]
        widths = [min(width, console.width // 2) for width in widths]
    for block in _blocks(widths, console.width):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
        for index in block:
            side: JustifyMethod = "right" if index else "left"
            table.add_column(header[index], justify=side, overflow="fold", width=widths[index])
        for row in rows:
            table.add_row(*(row[index] for index in block))
        console.print(table)


def _blocks(widths: Sequence[int], available: int) -> list[list[int]]:
    """Return each block's column numbers. All begin with the first column, which names the rows."""
    blocks = [[0]]
    for index in range(1, len(widths)):
        needed = _MARGIN + sum(widths[column] + _GAP for column in (*blocks[-1], index))
        if needed > available and len(blocks[-1]) > 1:
            blocks.append([0])
        blocks[-1].append(index)
    return blocks
