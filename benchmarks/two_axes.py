"""Count how often laws of simulated grids are right: `python -m benchmarks.two_axes [NAME...]`.

Each grid has 5 sizes of x by 4 of y, and 12 SCMs that its cells share. For each kind, this prints
the share in which a dependence between the exponents is found, and those in which the 95%
intervals hold the interaction and each exponent. Where x bends, that is of its two largest sizes.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.log_moments import LogMoments, of_times
from metatransfer.analysis.stats.survival import Floats, Times

X, Y = (axis.ravel() for axis in np.meshgrid([2.0, 5, 10, 40, 160], [4.0, 10, 40, 160]))
X_EXPONENT, Y_EXPONENT, SCMS, EPISODE = 0.5, 1.0, 12, 16


@dataclass(frozen=True)
class Grid:
    """Describes times that follow 100 x^0.5 y, in whole episodes.

    Attributes:
        bend: Adds this multiple of log(x / 10)² to the logarithm, which makes a U.
        interaction: The change in each exponent for a tenfold step of the other size.
        scatter: The deviation of the luck that a cell's runs share, as that of their search.
        calming: A run's noise falls with this power of y, from 0.4 in the middle.
        budget: Runs are censored at this multiple of y, and at `cap`.
        hopeless: Runs at this size of x take a hundred times as long.
    """

    bend: float = 0.0
    interaction: float = 0.0
    scatter: float = 0.0
    calming: float = 0.0
    budget: float = 1e9
    hopeless: float = 0.0
    cap: float = np.inf

    def logs(self, x: Floats, y: Floats) -> Floats:
        u, v = np.log(x) - np.log(X).mean(), np.log(y) - np.log(Y).mean()
        logs = np.log(100 * x**X_EXPONENT * y**Y_EXPONENT) + self.interaction / np.log(10) * u * v
        return logs + self.bend * np.log(x / 10) ** 2 + np.log(100) * (x == self.hopeless)

    def times(self, seed: int) -> Floats:
        """Draw the times [cells, SCMs], before any is censored."""
        random = np.random.default_rng(seed)
        noise = 0.6 * random.standard_normal(SCMS) + 0.8 * random.standard_normal((len(X), SCMS))
        logs = self.logs(X, Y) + self.scatter * random.standard_normal(len(X))
        logs = logs[:, None] + 0.4 * (Y[:, None] / 25) ** -self.calming * noise
        return EPISODE * np.ceil(np.exp(logs) / EPISODE)

    def laws(self, seed: int) -> list[Law]:
        """Fit the law against x and that against y, each as a product of powers."""
        samples, replicates = [], np.arange(SCMS)
        limits = (self.budget * Y).clip(max=self.cap)
        for cell, (times, limit) in enumerate(zip(self.times(seed), limits, strict=True)):
            observed = np.where(times > limit, np.nan, times)
            censored = Times(observed, np.full(SCMS, limit), np.zeros(SCMS, bool))
            samples.append(of_times(censored, Units(seed, str(cell), replicates, 0 * replicates)))
        sample = LogMoments.join(samples)
        fits = {("x", "y"): Fit(sample, X, Y), ("y", "x"): Fit(sample, Y, X)}
        return [Law("time", Series(axes, {}, ()), fit=fit) for axes, fit in fits.items()]


_ALL = Grid(bend=0.2, scatter=0.15, calming=0.3, budget=2500, hopeless=2)
GRIDS = {
    "a product of powers": Grid(),
    "a bend": Grid(bend=0.2),
    "a censored row": Grid(hopeless=2, budget=4000),
    "a censored corner": Grid(calming=0.3, cap=40_000),
    "scatter": Grid(scatter=0.15),
    "all at once": _ALL,
    "an interaction of 0.1": Grid(interaction=0.1),
    "an interaction of 0.3, with all": replace(_ALL, interaction=0.3),
}


def judge(grid: Grid, seed: int) -> dict[str, bool]:
    """Tell what one simulated grid's laws find, and which of their intervals hold the truth."""

    def holds(estimate: Estimate | None, truth: float) -> bool:
        return estimate is not None and estimate.low <= truth <= estimate.high

    of_x, of_y = grid.laws(seed)
    found = {"dependence found": not holds(of_y.interaction, 0)}
    found["interaction held"] = holds(of_y.interaction, grid.interaction)
    if grid.interaction:
        return found
    of_x, of_y = of_x.with_other_axis_free(), of_y.with_other_axis_free()
    assert of_x.fit
    ends = np.unique(of_x.fit.sizes[of_x.fit.informative])[-2:]
    slope = np.diff(grid.logs(ends, Y[:1]))[0] / np.diff(np.log(ends))[0]
    found["x held"] = holds(of_x.fit.last_exponent if grid.bend else of_x.exponent, slope)
    found["y held"] = holds(of_y.exponent, Y_EXPONENT)
    return found | {f"power in {law.axis}": law.verdict.form == "power" for law in (of_x, of_y)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the names to run")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--grids", type=int, default=200)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.grids)
    for name in (name for name in GRIDS if name.startswith(tuple(options.names or [""]))):
        rows = [judge(GRIDS[name], seed) for seed in seeds]
        found = (f"{key} {np.mean([row[key] for row in rows]):.1%}" for key in rows[0])
        print(f"{name}:", ", ".join(found), flush=True)


if __name__ == "__main__":
    main()
