"""Predict the best settings of large sizes from grids at smaller ones, and count what that costs.

python -m benchmarks.best_settings simulated [TABLES]
python -m benchmarks.best_settings step-law FILE
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import metatransfer
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.reading import Reading
from metatransfer.study.commands.laws.run_table import table_laws

AXES, SETTINGS = ["parameters", "tokens"], ["learning_rate", "batch_size"]
EXPONENTS = np.array([[-0.5, 0.25], [0.0, 0.5]])
"""The planted exponents have a row for each setting, and a column for each axis."""


@dataclass(frozen=True)
class Surface:
    """Describes the loss about the best settings, in their logarithms.

    Attributes:
        skew: How much steeper the side of the high rates is.
        cliff: Runs diverge about this far above the best rate.
        wander: The deviation of a size's optimum from the law.
        trials: A number of random settings at each size, in place of the grid.
    """

    noise: float = 0.001
    skew: float = 0.01
    cliff: float = np.inf
    wander: float = 0.0
    step: float = 0.4
    trials: int = 0


SURFACES = {
    "a grid of 11 × 11, with 0.1% of noise": Surface(),
    "with 0.5% of noise": Surface(noise=0.005),
    "steeper at high rates, which diverge": Surface(skew=0.5, cliff=1),
    "optima that lie 15% off the law": Surface(skew=0.5, wander=0.15),
    "a grid of 5 × 5, in steps of 3": Surface(skew=0.5, step=1.1),
    "30 random settings": Surface(skew=0.5, trials=30),
}


def simulate(surface: Surface, seed: int) -> pd.DataFrame:
    """Simulate a table of 5 × 5 sizes. The column `true_loss` has no noise."""
    random, cells = np.random.default_rng(seed), []
    steps = np.arange(-round(2 / surface.step), round(2 / surface.step) + 1) * surface.step
    grid = np.array(list(product(steps, steps))) + random.uniform(-0.5, 0.5, 2) * surface.step
    for sizes in product(2.0 ** np.arange(-2, 3), 2.5 ** np.arange(-2, 3)):
        points = random.uniform(-2.5, 2.5, (surface.trials, 2)) if surface.trials else grid
        rate, batch = (points - EXPONENTS @ np.log(sizes) - random.normal(0, surface.wander, 2)).T
        rate = rate - 0.4 * batch
        bowl = 0.016 * (np.expm1(surface.skew * rate) - surface.skew * rate) / surface.skew**2
        bowl += 0.005 * batch**2 + (rate > surface.cliff + random.normal(0, 0.2, len(rate)))
        loss = (1.7 + 0.5 * sizes[0] ** -0.3 + 0.5 * sizes[1] ** -0.3) * (1 + bowl)
        columns = dict(zip(AXES, np.multiply(sizes, [2e8, 2e10]), strict=True))
        columns |= dict(zip(SETTINGS, (np.exp(points) * [2e-3, 256]).T, strict=True))
        measured = loss * random.lognormal(0, surface.noise, len(loss))
        cells.append(pd.DataFrame(columns | {"loss": measured, "true_loss": loss}))
    return pd.concat(cells, ignore_index=True)


def regrets(
    runs: pd.DataFrame, is_held_out: pd.Series, judged: str, loss: str = "loss"
) -> pd.Series:
    """Return for each held-out size how far the nearest run to the prediction is above the best."""
    held, seen = runs[is_held_out], runs.loc[~is_held_out, [*AXES, *SETTINGS, loss]]
    rows = metatransfer.predict(seen, loss, held[AXES].drop_duplicates(), best_over=SETTINGS)
    predicted, found = rows[[f"best_{name}" for name in SETTINGS]].to_numpy(float), {}
    for (sizes, cell), best in zip(held.groupby(AXES, sort=False), predicted, strict=True):
        steps = np.log(cell[SETTINGS] / best)
        found[sizes] = cell[judged][(steps**2).sum(axis=1).idxmin()] / cell[judged].min() - 1
    return pd.Series(found)


def coverage(surface: Surface, seeds: Iterable[int]) -> float:
    """Return the share of the exponents' 95% intervals that hold the planted ones."""
    held, reading = [], Reading(best_over=SETTINGS)
    for seed in seeds:
        runs = simulate(surface, seed).drop(columns="true_loss")
        # These are the laws of `fit`, without the verdicts that take most of its time.
        laws = table_laws(runs, "loss", [AXES, AXES[::-1]], (), Request(), reading)
        exponents = [setting.exponent for law in laws for setting in law.settings]
        pairs = zip(exponents, EXPONENTS.T.ravel(), strict=True)
        held += [bool(each and each.low <= truth <= each.high) for each, truth in pairs]
    return float(np.mean(held))


def ways_to_hold_out(runs: pd.DataFrame) -> dict[str, pd.Series]:
    parameters, tokens = (runs[axis] == runs[axis].max() for axis in AXES)
    longest = runs["tokens"] == runs.groupby("parameters")["tokens"].transform("max")
    compute, models = runs["parameters"] * runs["tokens"], np.unique(runs["parameters"])
    return {
        "the most parameters": parameters,
        "the most tokens": tokens,
        "both": parameters | tokens,
        "the most parameters, and each model's most tokens": parameters | longest,
        "the two largest models": runs["parameters"] >= models[-2],
        "the quarter with the most compute": compute > np.quantile(compute.unique(), 0.75),
    }


def main(kind: str, argument: str = "50") -> None:
    if kind == "step-law":
        runs = pd.read_csv(argument)
        # The column `loss` is not smoothed, so its lowest value at a size is mostly luck.
        pairs = [("smooth_loss", "smooth_loss"), ("loss", "smooth_loss"), ("loss", "loss")]
        for (loss, judged), (way, held) in product(pairs, ways_to_hold_out(runs).items()):
            found = regrets(runs, held, judged, loss)
            print(f"from {loss}, judged by {judged}, {way} ({len(found)}):", _describe(found))
        return
    seeds = range(1000, 1000 + int(argument))
    for name, surface in SURFACES.items():
        tables = (simulate(surface, seed) for seed in seeds[:10])
        found = pd.concat(regrets(t, ways_to_hold_out(t)["both"], "true_loss") for t in tables)
        print(f"{name}: intervals hold {coverage(surface, seeds):.1%},", _describe(found))


def _describe(found: pd.Series) -> str:
    return f"mean regret {found.mean():.3%}, worst {found.max():.3%}"


if __name__ == "__main__":
    main(*sys.argv[1:])
