"""Count how often a table's law is withheld for a column that varies within its sizes.

python -m benchmarks.varied_settings [TABLES]
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from metatransfer.reading import Reading
from metatransfer.study.commands.laws.run_rows import read_rows
from metatransfer.study.commands.laws.varied_settings import find_settings, judge_settings
from metatransfer.tasks.files.tables import read_table

SIZES = 1e7 * 2.0 ** np.arange(6)
Simulate = Callable[[np.random.Generator], pd.DataFrame]


def _grid(**columns: Iterable[object]) -> pd.DataFrame:
    """Cross the sizes with some columns' values, under a law with the exponent -0.08."""
    levels = [list(SIZES), *map(list, columns.values())]
    rows = pd.MultiIndex.from_product(levels, names=["params", *columns]).to_frame(index=False)
    return rows.assign(loss=12 * rows["params"] ** -0.08)


def checkpoints(random: np.random.Generator, first: int, names: bool) -> pd.DataFrame:
    """Simulate five checkpoints of each run, which drift, and fall as the steps go on."""
    rows = _grid(step=range(first, first + 5))
    drift = random.normal(0, 0.005, (len(SIZES), 5)).cumsum(axis=1).ravel()
    rows["loss"] *= np.exp(drift + random.normal(0, 0.01, len(SIZES)).repeat(5))
    rows["loss"] *= rows["step"] ** (-0.1 * (first > 1))
    return rows.assign(run=rows.index // 5) if names else rows


def seeds(random: np.random.Generator, steps: int) -> pd.DataFrame:
    """Simulate seeds on machines and at rates that do not matter, with a second metric."""
    rows = _grid(seed=range(4), step=range(100, 100 + steps))
    runs = len(rows) // steps
    rows["loss"] *= random.lognormal(0, 0.03, runs).repeat(steps)
    rows["loss"] *= random.lognormal(0, 0.003, len(rows))
    rows["gpu"] = random.choice(["a", "b", "c"], runs).repeat(steps)
    rows["lr"] = random.choice([0.001, 0.003], runs).repeat(steps)
    return rows.assign(hellaswag=(1 / rows["loss"]).round(2), seconds=rows["loss"].round(1))


def rates(random: np.random.Generator, is_grid: bool, diverged: float = 0) -> pd.DataFrame:
    """Simulate five rates at each size, whose best falls as the size grows."""
    rows = _grid(lr=np.geomspace(3e-4, 3e-2, 5))
    if not is_grid:
        rows["lr"] = 3e-4 * 100 ** random.random(len(rows))
    distance = np.log10(rows["lr"] / (0.003 * (rows["params"] / 1e7) ** -0.25))
    rows["loss"] *= (1 + 0.1 * distance**2) * random.lognormal(0, 0.005, len(rows))
    rows["loss"] *= np.where((rows["lr"] > 0.02) & (random.random(len(rows)) < diverged), 3, 1)
    return rows


NOISE: dict[str, Simulate] = {
    "last checkpoints": partial(checkpoints, first=6, names=False),
    "last checkpoints of named runs": partial(checkpoints, first=6, names=True),
    "checkpoints numbered from 1": partial(checkpoints, first=1, names=False),
    "seeds and idle settings": partial(seeds, steps=1),
    "the same with checkpoints": partial(seeds, steps=5),
}
SETTINGS: dict[str, Simulate] = {
    "a grid of rates": partial(rates, is_grid=True),
    "random rates": partial(rates, is_grid=False),
    "rates of which the largest may diverge": partial(rates, is_grid=True, diverged=0.5),
}


def count_withheld(simulate: Simulate, seeds: Iterable[int]) -> int:
    count = 0
    for seed in seeds:
        table = read_table(simulate(np.random.default_rng(seed)))
        read = read_rows(table, "loss", ["params"], [], Reading())
        settings = find_settings(table.cells[read.others], read.runs, read.point)
        count += judge_settings(settings, read.runs, "loss", ())[0] is not None
    return count


if __name__ == "__main__":
    tables = int(sys.argv[1]) if sys.argv[1:] else 200
    for name, simulate in (NOISE | SETTINGS).items():
        print(f"{name}: {count_withheld(simulate, range(1000, 1000 + tables))} of {tables}")
