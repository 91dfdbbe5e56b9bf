"""The engine beside its baselines, on one core: `python -m benchmarks.engine [WORD]...`.

With words, only the rows whose names have one are run. The two sides take turns, so that a busy
machine slows them alike. An episode's time covers sampling, both models' adaptation, the update of
γ and the trace, and leaves out compilation and pretraining. A GPU, if there is one, adds a column.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

import torch

from benchmarks import baseline
from benchmarks.runs import run_inputs
from metatransfer.schema import Value
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.task import RunContext

ROUNDS, REPLICATES = 7, 8
Work = Callable[[], int]
"""Does some episodes or replicates, and says how many."""


def loop(make: Callable[[], Any], count: int) -> Work:
    baseline_model = make()
    return lambda: len([baseline_model.episode() for _ in range(count)])


def episodes(count: int, backend: Backend, **given: Value) -> Work:
    replicates = 1 if "task" in given else REPLICATES
    more = 1 if backend.device == "cpu" or "task" in given else 20
    runs, context = run_inputs(replicates, episodes=count * more, **given), RunContext(backend, {})
    task = TASKS.load(given)()
    return lambda: len(task.run(runs, context)) * count * more


def pretraining(count: int, backend: Backend, **given: Value) -> Work:
    return lambda: len(DirectionTask().prepare(run_inputs(count, **given), RunContext(backend, {})))


@dataclass(frozen=True)
class Row:
    theirs: Callable[[], Work]
    ours: Callable[..., Work]
    given: dict[str, Value] = field(default_factory=dict)


def _episodes(make: Callable[[], Any], theirs: int, ours: int, **given: Value) -> Row:
    return Row(partial(loop, make, theirs), partial(episodes, ours), given)


def _tables(size: int, **given: Value) -> Row:
    ours = 3_000_000 // (size + 60)
    return _episodes(
        partial(baseline.Tables, size), 4000 // (size + 100), ours, categories=size, **given
    )


def _pretraining(**given: Value) -> Row:
    autograd = Backend("cpu", compiled=False, workspace=2**27)
    return Row(partial(pretraining, 1, autograd, **given), partial(pretraining, 64), given)


_GRAPH: dict[str, Any] = {"variables": 25, "categories": 10, "graphs": 20}
ROWS = {
    **{f"tabular, N = {size}": _tables(size) for size in (10, 100, 1000)},
    **{f"tabular, N = {size}, rate 3": _tables(size, inner_lr=3) for size in (10, 100)},
    "tabular, N = 100, rate 30": _tables(100, inner_lr=30),
    "MLP, N = 10": _episodes(partial(baseline.MLPs, 10), 20, 2500, scm="neural"),
    "MLP, N = 100": _episodes(partial(baseline.MLPs, 100), 20, 800, scm="neural", categories=100),
    "MDN": _episodes(baseline.MDNs, 8, 1000, scm="spline"),
    "linear Gaussian, d = 100": _episodes(partial(baseline.Gaussians, 100), 8, 24, scm="gaussian"),
    "graph, 25 variables, 20 graphs": _episodes(
        partial(baseline.SampledGraphs, **_GRAPH, hidden=32, length=32, batch=8),
        1,
        500,
        task="graph",
        method="meta_transfer",
        episode_length=32,
        pretrain_steps=0,
        rehearsal=0,
        **_GRAPH,
    ),
    "pretraining MLPs, N = 10": _pretraining(scm="neural"),
    "pretraining MLPs, N = 100": _pretraining(scm="neural", categories=100),
    "pretraining MDNs": _pretraining(scm="spline"),
}


def take_turns(sides: list[Work], rounds: int) -> list[list[float]]:
    """Each round's speeds, after one that warms up."""

    def speed(work: Work) -> float:
        started = time.perf_counter()
        return work() / (time.perf_counter() - started)

    return [[speed(work) for work in sides] for _ in range(1 + rounds)][1:]


def compare(name: str, row: Row, backends: list[Backend]) -> str:
    sides = [row.theirs(), *(row.ours(backend, **row.given) for backend in backends)]
    rounds = take_turns(sides, 3 if "pretraining" in name else ROUNDS)
    rates = [figure(median(speeds)) for speeds in zip(*rounds, strict=True)]
    spread = ratio([speeds[1] / speeds[0] for speeds in rounds])
    return f"| {' | '.join([name, *rates[:2], spread, *rates[2:]])} |"


def growth() -> str:
    """How the time of a tabular sample depends on N and T."""
    lengths, lines = (20, 200, 2000), []
    for size in (10, 100, 1000):
        counts = [20_000_000 // (size + 60) // length for length in lengths]
        sides = [
            episodes(max(16, count), Backend.on("cpu"), categories=size, episode_length=length)
            for count, length in zip(counts, lengths, strict=True)
        ]
        speeds = map(median, zip(*take_turns(sides, ROUNDS), strict=True))
        times = (
            f"{1e9 / speed / length:.0f}" for speed, length in zip(speeds, lengths, strict=True)
        )
        lines.append(f"| N = {size} | {' | '.join(times)} |")
    header = " | ".join(f"T = {length}" for length in lengths)
    return "\n".join([f"\n| ns a sample | {header} |", "|---|--:|--:|--:|", *lines])


def ratio(values: list[float]) -> str:
    return f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"


def main() -> None:
    torch.set_num_threads(1)
    backends, columns = [Backend.on("cpu")], ["baseline", "engine", "ratio (range)"]
    if torch.cuda.is_available():
        backends, columns = (
            [*backends, Backend.on("cuda")],
            [*columns, torch.cuda.get_device_name()],
        )
    print(f"| a second | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in [*ROWS, "growth"]:
        if any(word in name for word in sys.argv[1:] or [""]):
            print(compare(name, ROWS[name], backends) if name in ROWS else growth(), flush=True)


if __name__ == "__main__":
    main()
