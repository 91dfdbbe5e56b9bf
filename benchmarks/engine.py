"""Episodes a second on one core, beside the baseline: `python -m benchmarks.engine`.

The paths take turns, so that a busy machine slows all of them alike. Times cover sampling, both
models' adaptation, the update of γ and the trace. They leave out compilation and pretraining.
"""

import time
from collections.abc import Callable
from statistics import median

import torch

from benchmarks.baseline import Baseline
from benchmarks.items import items_of
from tasks.backend import Backend
from tasks.contract import Context
from tasks.direction.task import Direction

LENGTH, RATE, ROUNDS, REPLICATES = 20, 0.1, 7, 8
Work = Callable[[], int]
"""Does some episodes, and says how many."""


def baseline(categories: int) -> Work:
    loop = Baseline(categories, LENGTH, RATE)

    def work(episodes: int = 40) -> int:
        for _ in range(episodes):
            loop.episode()
        return episodes

    return work


def engine(categories: int, backend: Backend, episodes: int) -> Work:
    items = items_of(
        REPLICATES, categories=categories, episodes=episodes, episode_length=LENGTH, inner_lr=RATE
    )
    context = Context(backend, {})
    return lambda: len(Direction().run(items, context)) * episodes


def speed(work: Work) -> float:
    started = time.perf_counter()
    return work() / (time.perf_counter() - started)


def main() -> None:
    torch.set_num_threads(1)
    print("| N | path | episodes a second | times the baseline (range) |\n|--:|---|--:|--:|")
    for categories in (10, 100, 1000):
        paths = {
            "baseline": baseline(categories),
            "fused kernel": engine(categories, Backend.on("cpu"), 2_000_000 // (categories + 60)),
            "PyTorch, CPU": engine(categories, Backend("cpu", False, 2**27), 30_000 // categories),
        }
        if torch.cuda.is_available():
            name = f"PyTorch, {torch.cuda.get_device_name()}"
            paths[name] = engine(categories, Backend.on("cuda"), 2_000_000 // categories)
        rounds = [{name: speed(work) for name, work in paths.items()} for _ in range(1 + ROUNDS)]
        for name in paths:
            rate = median(speeds[name] for speeds in rounds[1:])
            ratios = [speeds[name] / speeds["baseline"] for speeds in rounds[1:]]
            spread = f"{median(ratios):,.0f} ({min(ratios):,.0f} to {max(ratios):,.0f})"
            print(f"| {categories} | {name} | {rate:,.0f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
