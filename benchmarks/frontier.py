"""Measure how often the intervals of `frontier` hold a planted frontier, and the published one.

python -m benchmarks.frontier [--simulations 200] [--first-seed 0] [--chinchilla FILE] [NAME ...]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import metatransfer
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.tables.table import markdown
from metatransfer.frontiers import find_frontiers, frontier_frame
from metatransfer.reading import Reading

Floats = NDArray[np.float64]
Surface = Callable[[Floats, Floats], Floats]
METHODS = {"quoted": "", "envelope": "envelope_", "sum law": "sum_"}
BEYOND = 10
"""The predicted budget is this many times the dearest run."""


def sum_law(size: Floats, data: Floats) -> Floats:
    return 1.7 + 400 / size**0.34 + 1800 / data**0.36


def uneven_sum(size: Floats, data: Floats) -> Floats:
    return 1 + 60 / size**0.25 + 40_000 / data**0.5


def nested_law(size: Floats, data: Floats) -> Floats:
    """This is the form of Kaplan et al. (2020), in which the size and the data interact."""
    return 1 + ((3e11 / size) ** 0.7 + 1e12 / data) ** 0.2


def valley(size: Floats, data: Floats) -> Floats:
    """The loss has a narrow valley along size ∝ cost^0.7, which no sum can follow."""
    cost = 6 * size * data / 1e19
    return (1.7 + cost**-0.15) * (1 + 0.1 * np.log1p(np.log(size / 3e8 / cost**0.7) ** 2))


def flops(size: Floats, data: Floats) -> Floats:
    return 6 * size * data


def with_attention(size: Floats, data: Floats) -> Floats:
    return (6 * size + 2000 * size ** (2 / 3)) * data


def grid(random: np.random.Generator, sizes: int = 6, amounts: int = 6) -> Floats:
    pairs = product(np.geomspace(2e7, 5e9, sizes), np.geomspace(4e8, 1e11, amounts))
    return np.array(list(pairs))


def small_grid(random: np.random.Generator) -> Floats:
    return grid(random, 4, 5).repeat(3, axis=0)


def equal_costs(random: np.random.Generator) -> Floats:
    pairs = product(np.geomspace(1e18, 1e21, 5), np.geomspace(0.1, 6, 7))
    sizes = [(factor * (cost / 120) ** 0.5, cost) for cost, factor in pairs]
    return np.array([(size, cost / 6 / size) for size, cost in sizes])


def scattered(random: np.random.Generator) -> Floats:
    return np.exp(random.uniform(np.log([2e7, 4e8]), np.log([5e9, 1e11]), (80, 2)))


def checkpoints(random: np.random.Generator) -> Floats:
    return grid(random, 6, 12)


@dataclass(frozen=True)
class Case:
    """A case plants a `loss` on a design. Along a run, the noise may have a `correlation`."""

    design: Callable[[np.random.Generator], Floats]
    noise: float
    loss: Surface = sum_law
    cost: Surface = flops
    correlation: float = 0.0

    def simulate(self, seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        size, data = self.design(random).T
        errors = random.standard_normal(len(size))
        for row in np.flatnonzero(size[1:] == size[:-1]) + 1 if self.correlation else ():
            own = (1 - self.correlation**2) ** 0.5 * errors[row]
            errors[row] = self.correlation * errors[row - 1] + own
        loss = self.loss(size, data) * np.exp(self.noise * errors)
        columns = {"parameters": size, "tokens": data, "flops": self.cost(size, data)}
        return pd.DataFrame(columns | {"loss": loss})

    def best(self, budget: float) -> Floats:
        """Find the best size and its loss by trying a fine grid of sizes."""
        sizes = np.geomspace(1e5, 1e14, 20_001)
        losses = self.loss(sizes, budget / self.cost(sizes, np.ones(1)))
        return np.array([sizes[losses.argmin()], losses.min()])


CASES = {
    "grid, 0.3%": Case(grid, 0.003),
    "grid, 2%": Case(grid, 0.02),
    "4 × 4, 5%": Case(lambda random: grid(random, 4, 4), 0.05),
    "3 replicates, 2%": Case(small_grid, 0.02, uneven_sum),
    "equal costs, 0.5%": Case(equal_costs, 0.005, uneven_sum),
    "scattered, 1%": Case(scattered, 0.01),
    "checkpoints, 1%": Case(checkpoints, 0.01, correlation=0.8),
    "attention, 0.5%": Case(grid, 0.005, cost=with_attention),
    "nested law, 0.5%": Case(grid, 0.005, nested_law),
    "valley, 0.5%": Case(scattered, 0.005, valley),
}


def judge(case: Case, seed: int) -> dict[str, float]:
    """Tell which intervals hold the truth in one simulation, with NaN where there is none."""
    runs = case.simulate(seed)
    budget = BEYOND * runs["flops"].max()
    # These are the two steps of `metatransfer.frontier`, so that one fit serves both tables.
    fitted = find_frontiers(runs, "loss", {}, (), Request(), Reading())
    if fitted[0].refusal:
        return {"refused": 1}
    rows, [at] = frontier_frame(fitted, None), frontier_frame(fitted, budget).to_dict("records")
    size, _, loss = rows.to_dict("records")[:3]
    low, high = size["least_cost"], size["greatest_cost"]
    exponents = np.log(case.best(high) / case.best(low)) / np.log(high / low)
    best = case.best(budget)
    found = {"refused": 0.0, "disagree": float(size["agree"] is False)}
    for method, prefix in METHODS.items():
        checks = {
            "size's exponent": (size, prefix, exponents[0]),
            "loss's exponent": (loss, prefix, exponents[1]),
            "size": (at, f"{prefix}parameters_", best[0]),
            "loss": (at, f"{prefix}loss_", best[1]),
        }
        for name, (row, start, truth) in checks.items():
            low, high = row[f"{start}low"], row[f"{start}high"]
            found[f"{method}: {name}"] = np.nan if np.isnan(low) else float(low <= truth <= high)
    return found


def measure(case: Case, seeds: range) -> pd.DataFrame:
    return pd.DataFrame([judge(case, seed) for seed in seeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Run the cases whose names start so.")
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--chinchilla", help="The table of Besiroglu et al. (2024).")
    options = parser.parse_args()
    if options.chinchilla:
        runs = pd.read_csv(options.chinchilla)
        for kept in (runs, runs[runs["outlier"] == 0]):
            print(len(kept), "runs:", metatransfer.frontier(kept)["statement"][0])
    rows = []
    for name, case in CASES.items():
        if name.startswith(tuple(options.names) or ""):
            start, first = time.process_time(), options.first_seed
            found = measure(case, range(first, first + options.simulations))
            row = {"case": name}
            for method in METHODS:
                held = found.filter(like=f"{method}: ")
                row[method] = ", ".join(f"{100 * share:.1f}" for share in held.mean())
            row["has an envelope"] = f"{found['envelope: size'].notna().mean():.1%}"
            row |= {key: f"{found[key].mean():.1%}" for key in ("disagree", "refused")}
            row["seconds a call"] = f"{(time.process_time() - start) / len(found):.2f}"
            rows.append(row)
    print("Percent of intervals that hold the exponents of the size and of the loss, and the size")
    print(f"and the loss at {BEYOND} times the dearest run:\n\n{markdown(rows)}")


if __name__ == "__main__":
    main()
