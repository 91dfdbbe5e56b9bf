"""The time that stays on the host however fast a GPU is: `python -m benchmarks.host`.

Fresh runs go down the GPU's path on PyTorch's `meta` device, with every kernel and every replay of
a graph made free. The last column is the ratio times the actors that a machine with 16 cores and
one large GPU starts by default. It is a ceiling, since a real GPU takes time.
"""

import time
from statistics import median

import numpy as np

from benchmarks.launches import free_gpu
from benchmarks.runs import run_inputs
from metatransfer.schema import Value
from metatransfer.study.config.resolve import task_of
from metatransfer.study.workers.placement import Placement, Size
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.task import RunContext

ROUNDS = 5
ROWS: dict[str, tuple[int, dict[str, Value]]] = {
    "tabular, N = 10, 1,000 episodes": (128, {}),
    "tabular, N = 100": (128, {"categories": 100}),
    "tabular, N = 1000": (4, {"categories": 1000}),
    "`certified`, N = 100, T = 1000, 5 episodes": (
        64,
        {"categories": 100, "method": "certified", "episodes": 5, "episode_length": 1000},
    ),
    "`oriented`, 8 variables, 300 episodes": (2, {"task": "graph", "episodes": 300}),
    "`oriented`, 25 variables, 150 episodes": (
        2,
        {"task": "graph", "episodes": 150, "variables": 25, "graph": "er2", "scm": "neural"},
    ),
}


def milliseconds(backend: Backend, count: int, settings: dict[str, Value]) -> float:
    runs, started = run_inputs(count, **settings), time.process_time()
    task_of(runs[0].settings).run(runs, RunContext(backend, {}))
    return 1e3 * (time.process_time() - started) / count


def main() -> None:
    shared = Placement().sharing_gpus([Size(1, 16, 128 * 10**9)], 80 * 10**9)
    actors = round(1 / (shared.gpu_fraction or 1))
    print(f"| ms a run | one core | the host's part | ratio | with {actors} actors |")
    print("|---|--:|--:|--:|--:|")
    with free_gpu() as free, np.errstate(all="ignore"):
        for name, row in ROWS.items():
            sides = Backend.on("cpu"), free
            rounds = [[milliseconds(side, *row) for side in sides] for _ in range(1 + ROUNDS)][1:]
            core, host = map(median, zip(*rounds, strict=True))
            ratio = median(core / host for core, host in rounds)
            print(f"| {name} | {core:.3g} | {host:.3g} | {ratio:.2f} | {actors * ratio:.0f} |")


if __name__ == "__main__":
    main()
