"""What the commands print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from analysis.discovery.found import Discovery
    from study.discover.sample import Sample
    from study.forecast import Plan
    from study.replay import Replay
    from study.reproduce import Reproduced
    from study.status import Status

_MOST_ROWS = 60


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)


def show_pairs(pairs: Mapping[str, str]) -> None:
    grid = Table.grid(padding=(0, 2))
    for row in pairs.items():
        grid.add_row(*row)
    _console().print(grid)


def show_status(status: Status) -> None:
    from analysis.cells import by_task
    from analysis.overview import overview

    for task, cells in by_task(status._cells).items():
        summary = overview(cells[:_MOST_ROWS])
        _table([task, *summary.header[1:]], summary.texts())
        if len(cells) > _MOST_ROWS:
            _say(f"Only the first {_MOST_ROWS} of {len(cells):,} cells are listed.")
        _say("\n".join(summary.notes) + "\n")
    finished = (status.runs, status.trials) == (status.planned_runs, status.planned_trials)
    state = "running" if status.running else "finished" if finished else "unfinished"
    trials = f", {status.trials:,} of {status.planned_trials:,} trials"
    _say(
        f"{status.name} is {state}: {status.runs:,} of {status.planned_runs:,} runs"
        f"{trials if status.planned_trials else ''}, in {status.folder}"
    )
    for error, count in list(status.failures.items())[:10]:
        _say(f"{count:,} failed: {error}")
    if status.failures:
        _say("The tracebacks are in its table `failures`. Running again retries them.")
    if status.report:
        _say(f"Report: {status.report}")


def show_plan(plan: Plan) -> None:
    from study.forecast import cores, in_units

    more = ["…"] if len(plan.cells) > _MOST_ROWS else []
    show_pairs(
        {
            "study": plan.name,
            "cells": "\n".join([f"{len(plan.cells):,}", *plan.cells[:_MOST_ROWS], *more]),
            "trials": f"{plan.trials:,}, with {plan.tuning_runs:,} tuning runs",
            "runs": f"{plan.runs:,}, on fresh SCMs",
            "time": f"roughly {_duration(plan.core_seconds / cores())} on {cores()} CPU cores, "
            "plus start-up and the report",
            "memory": f"up to {in_units(plan.memory)} for each worker",
            "disk": f"about {in_units(plan.disk)}",
        }
    )


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def show_replay(replay: Replay) -> None:
    _say(", ".join(f"{name} = {value}" for name, value in replay.settings.items()))
    rows = [[name, str(old), str(replay.replayed[name])] for name, old in replay.stored.items()]
    _table([replay.run_id, "stored", "replayed"], rows)
    _say(
        "The replay is identical."
        if replay.identical
        else "The replay differs. Rounding may, on another device or in another batch."
    )


def show_reproduced(found: Reproduced) -> None:
    for statement, verdict in found.verdicts.items():
        _say(f"{statement}\n    {verdict}")
    for name, error in found.failures.items():
        _say(f"{name} failed: {error}")
    for path in found.figures.values():
        _say(f"Figure: {path}")
    _say(f"Measurements and choices: {found.page}")


def show_sample(sample: Sample) -> None:
    _table(list(sample.columns.columns), sample.columns.astype(str).to_numpy().tolist())
    _say("\n".join([*sample.notes, f"The baseline is '{next(iter(sample.environments))}'."]))


def show_discovery(found: Discovery) -> None:
    from analysis.discovery.found import listings

    for table in listings(found):
        _table(table.header, table.texts(_MOST_ROWS))
    _say(f"{found.verdict}\nThis assumes no hidden confounder, and that few mechanisms change.")
    _say(f"Report: {found.report}")
