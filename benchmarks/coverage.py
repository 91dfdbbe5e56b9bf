"""Count how often laws of simulated tables are right: `python -m benchmarks.coverage [NAME...]`.

Every table follows x^-0.3, times the bend that its name says. For each kind, this prints the share
in which the 95% interval holds -0.3, and those in which each form is called supported.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

import metatransfer
from metatransfer.analysis.laws.fitting.verdict import LAWS
from metatransfer.analysis.stats.survival import Floats

EXPONENT = -0.3


def table(
    random: Generator,
    sizes: int = 6,
    runs: int = 1,
    checkpoints: int = 1,
    noise: float = 0.03,
    growth: float = 1.0,
    correlation: float = 0.0,
    decimals: int = 12,
    named: bool = False,
    bend: Callable[[Floats], Floats] = np.ones_like,
) -> pd.DataFrame:
    """Draw `runs` at each of `sizes` from 2 to 200, with a column `run` if they are `named`.

    Each run's `noise` grows by the factor `growth` over the sizes, and its `checkpoints` differ by
    0.4%. With a `correlation` between neighbouring sizes, a run is a curve through all of them.
    """
    errors = random.standard_normal((sizes, runs))
    for size in range(1, sizes):
        errors[size] = correlation * errors[size - 1] + (1 - correlation**2) ** 0.5 * errors[size]
    errors *= noise * np.geomspace(growth**-0.5, growth**0.5, sizes)[:, None]
    logs = errors.repeat(checkpoints)
    logs += 0.004 * random.standard_normal(len(logs)) if checkpoints > 1 else 0
    x = np.geomspace(2, 200, sizes).repeat(runs * checkpoints)
    loss = random.uniform(8, 12) * x**EXPONENT * bend(x) * np.exp(logs)
    rows = pd.DataFrame({"size": x, "loss": loss.round(decimals)})
    run = np.arange(sizes * runs).repeat(checkpoints)
    return rows.assign(run=run % runs if correlation else run) if named else rows


def bumped(random: Generator, sizes: int, runs: int, noise: float, slope: float) -> pd.DataFrame:
    """Draw a table whose law of this `slope` has a bump of 50%, of a random place and width."""
    place, width = random.uniform(np.log(6), np.log(70)), random.uniform(0.3, 0.8)

    def bend(x: Floats) -> Floats:
        bump = 1 + 0.5 * np.exp(-(((np.log(x) - place) / width) ** 2) / 2)
        return x ** (slope - EXPONENT) * bump

    return table(random, sizes, runs, noise=noise, bend=bend)


def summed(random: Generator, offset: float, wander: float) -> pd.DataFrame:
    """Draw 20 checkpoints of one run at each of 6 sizes, whose loss is a sum of power laws.

    Each run lies off the law by its own `offset`, and by a random walk of steps of size `wander`.
    """
    x, tokens = np.meshgrid(np.geomspace(2, 200, 6), np.arange(1, 21), indexing="ij")
    errors = random.normal(0, offset, (6, 1)) + random.normal(0, wander, x.shape).cumsum(axis=1)
    loss = (1 + 3 * x**EXPONENT + 2 / tokens**0.4) * np.exp(random.normal(errors, 0.002))
    return pd.DataFrame({"size": x.ravel(), "tokens": tokens.ravel(), "loss": loss.ravel()})


TRUE_LAWS: dict[str, Callable[[Generator], pd.DataFrame]] = {
    "single runs, 6 sizes": partial(table, noise=0.01),
    "single runs, 25 sizes": partial(table, sizes=25),
    "3 runs": partial(table, runs=3),
    "5 checkpoints": partial(table, checkpoints=5),
    "5 checkpoints, named": partial(table, checkpoints=5, named=True),
    "5 checkpoints, 10 sizes": partial(table, checkpoints=5, sizes=10),
    "5 checkpoints of 3 runs": partial(table, checkpoints=5, runs=3),
    "5 checkpoints of 3 runs, named": partial(table, checkpoints=5, runs=3, named=True),
    "curve, 0.5": partial(table, sizes=40, correlation=0.5, noise=0.02),
    "curve, 0.9": partial(table, sizes=40, correlation=0.9),
    "curve, 0.9, named": partial(table, sizes=40, correlation=0.9, named=True),
    "curve, 0.97": partial(table, sizes=40, correlation=0.97),
    "curve of 12 points, 0.7": partial(table, sizes=12, correlation=0.7, noise=0.02),
    "curve of 12 points, 0.7, named": partial(
        table, sizes=12, correlation=0.7, noise=0.02, named=True
    ),
    "3 curves": partial(table, sizes=20, runs=3, correlation=0.9),
    "3 curves, named": partial(table, sizes=20, runs=3, correlation=0.9, named=True),
    "unequal, single runs": partial(table, sizes=10, growth=10),
    "unequal, 3 runs": partial(table, runs=3, growth=10),
    "unequal, 8 runs": partial(table, runs=8, growth=0.05, sizes=8),
    "rounded, 5 runs": partial(table, runs=5, noise=0.003, decimals=1),
    "rounded, single runs": partial(table, sizes=12, noise=0.01, decimals=1),
}
BUMPS: dict[str, Callable[[Generator], pd.DataFrame]] = {
    f"bump, {sizes} sizes of {runs}, slope {slope}": partial(
        bumped, sizes=sizes, runs=runs, noise=noise, slope=slope
    )
    for sizes, runs, noise in (
        (8, 1, 0.02),
        (12, 1, 0.03),
        (25, 1, 0.05),
        (60, 1, 0.02),
        (8, 3, 0.03),
    )
    for slope in (EXPONENT, 1)
}
OTHER_LAWS: dict[str, Callable[[Generator], pd.DataFrame]] = {
    "floor": partial(table, sizes=8, noise=0.01, bend=lambda x: x**-0.3 + 0.1 * x**0.3),
    "break": partial(table, sizes=25, noise=0.02, bend=lambda x: (1 + (x / 20) ** 4) ** -0.1),
    "logarithmic factor": partial(table, sizes=8, runs=3, bend=np.log),
}
SUMS: dict[str, Callable[[Generator], pd.DataFrame]] = {
    "sum, independent noise": partial(summed, offset=0, wander=0),
    "sum, an offset for each run": partial(summed, offset=0.005, wander=0),
    "sum, a random walk for each run": partial(summed, offset=0.002, wander=0.002),
}
TABLES = TRUE_LAWS | SUMS | BUMPS | OTHER_LAWS


def shares(name: str, seeds: range) -> dict[str, float]:
    """Return the shares of tables whose interval holds the exponent, and of each verdict's form."""
    tables = (TABLES[name](np.random.default_rng(seed)) for seed in seeds)
    if name in SUMS:  # a sum's exponent is that of a divisor
        fit, truth = partial(metatransfer.fit, axis=["size", "tokens"], form="sum"), -EXPONENT
    else:
        fit, truth = partial(metatransfer.fit, axis="size"), EXPONENT
    laws = pd.concat(fit(rows, "loss")[:1] for rows in tables)
    named = {form: laws["verdict"] == f"{text} is supported" for form, text in LAWS.items()}
    flags = {"held": (laws["low"] <= truth) & (laws["high"] >= truth), **named}
    return {key: float(each.mean()) for key, each in flags.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the names to run")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tables", type=int, default=400)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.tables)
    for name in (name for name in TABLES if name.startswith(tuple(options.names or [""]))):
        found = (f"{key} {share:.1%}" for key, share in shares(name, seeds).items())
        print(f"{name}:", ", ".join(found), flush=True)


if __name__ == "__main__":
    main()
