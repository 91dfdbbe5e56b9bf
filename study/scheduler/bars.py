"""Progress bars are drawn on a terminal, or in a notebook."""

import html
import importlib
import logging
import math
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta
from typing import TypeVar

import rich.progress
from rich.console import Console

from metatransfer.outputs import printable_line

Counts = Mapping[str, tuple[int, int]]
"""Each bar's label maps to how much is done, and how much is planned."""
_REDRAW_SECONDS = 0.25
_Item = TypeVar("_Item")


def open_bars(console: Console, counts: Counts) -> "TerminalBars | NotebookBars":
    return NotebookBars(counts) if console.is_jupyter else TerminalBars(console, counts)


def hide_widget_hints() -> None:
    """Keep Ray and Optuna's tqdm, whose widgets we never show, from asking for ipywidgets."""
    logging.getLogger("ray.widgets.util").addFilter(lambda _: False)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module("tqdm.auto")


def with_bar(items: Iterable[_Item], label: str, total: int) -> Iterator[_Item]:
    """Yield `items`, and count them with a bar unless the output is a log."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield from items
        return
    with closing(open_bars(console, {label: (0, total)})) as bars:
        for done, item in enumerate(items, start=1):
            bars.update({label: (done, total)})
            yield item


class TerminalBars:
    def __init__(self, console: Console, counts: Counts) -> None:
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            console=console,
        )
        self._ids = {label: self._bars.add_task(printable_line(label)) for label in counts}
        self.update(counts)
        self._bars.start()

    def update(self, counts: Counts) -> None:
        for label, (done, planned) in counts.items():
            self._bars.update(self._ids[label], completed=done, total=planned, visible=planned > 0)

    def close(self) -> None:
        self._bars.stop()


class NotebookBars:
    """Draws bars as one output of a cell, which is replaced in place. It needs no widgets."""

    def __init__(self, counts: Counts) -> None:
        from IPython.display import DisplayHandle

        self._counts = counts
        self._started = time.monotonic()
        self._last_drawn = -math.inf
        self._output = DisplayHandle()
        self._output.display(self._content(), raw=True)

    def update(self, counts: Counts) -> None:
        self._counts = counts
        if time.monotonic() - self._last_drawn > _REDRAW_SECONDS:
            self._draw()

    def close(self) -> None:
        self._draw()

    def _draw(self) -> None:
        self._last_drawn = time.monotonic()
        self._output.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        elapsed = timedelta(seconds=round(time.monotonic() - self._started))
        lines, bars = [], []
        for label, (done, planned) in self._counts.items():
            if planned:
                line = f"{printable_line(label)}: {done:,} of {planned:,}, after {elapsed}"
                bar = f'<progress value="{done}" max="{planned}"></progress>'
                lines.append(line)
                bars.append(f"<div><label>{bar} {html.escape(line)}</label></div>")
        return {"text/plain": "\n".join(lines), "text/html": "".join(bars)}
