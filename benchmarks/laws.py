"""Count how often intervals cover simulated laws: `python -m benchmarks.laws [FORM ...]`."""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import metatransfer
from metatransfer.analysis.stats.survival import Floats

SIMULATIONS, REPLICATES, NOISE = 200, 32, 0.3
SIZES = 2.0 ** np.arange(2, 11)
GRID = [axis.ravel() for axis in np.meshgrid(4.0 ** np.arange(5), 4.0 ** np.arange(5))]


def broken(x: Floats) -> Floats:
    return 50 * x**0.3 * (1 + (x / 60) ** (1 / 0.3)) ** (0.9 * 0.3)


def summed(x: Floats, y: Floats) -> Floats:
    return 2 + 30 / x**0.7 + 20 / y**0.5


PLANTED: dict[str, tuple[Callable[..., Floats], list[Floats], list[float], dict[str, float]]] = {
    "power": (lambda x: 10 * x**0.8, [SIZES], [5000], {"exponent": 0.8}),
    "power plus floor": (lambda x: 400 + 8 * x, [SIZES], [5000], {"exponent": 1, "floor": 400}),
    "broken": (broken, [SIZES], [5000], {"slope_before": 0.3, "slope_after": 1.2, "break": 60}),
    "sum": (summed, GRID, [1000, 1000], {"exponent": 0.7, "floor": 2}),
}
"""Each form has its law, its sizes, the sizes to predict at, and its true parameters."""


def simulate(form: str, seed: int) -> pd.DataFrame:
    """Draw log-normal runs, with a budget that censors half of the slowest cell."""
    law, axes, _, _ = PLANTED[form]
    columns = {name: axis.repeat(REPLICATES) for name, axis in zip("xy", axes, strict=False)}
    centres = law(*columns.values())
    times = centres * np.random.default_rng(seed).lognormal(0, NOISE, len(centres))
    budget = centres.max()
    return pd.DataFrame({**columns, "time": times.clip(max=budget), "censored": times > budget})


def coverage(form: str, simulations: int = SIMULATIONS) -> dict[str, float]:
    """Return the shares of intervals that hold the truth, and of verdicts that name the form."""
    law, _, target, truth = PLANTED[form]
    at = dict(zip("xy", target, strict=False))
    rows = []
    for seed in range(simulations):
        runs = simulate(form, seed)
        fitted = metatransfer.fit(runs, "time", list(at), form=form).iloc[0]
        fitted["exponent_low"], fitted["exponent_high"] = fitted["low"], fitted["high"]
        row = {key: fitted[f"{key}_low"] <= v <= fitted[f"{key}_high"] for key, v in truth.items()}
        predicted = metatransfer.predict(runs, "time", at=at).iloc[0]
        row["prediction"] = predicted["low"] <= law(*target) <= predicted["high"]
        rows.append(row | {"named": predicted["form"] == form})
    return {str(key): float(share) for key, share in pd.DataFrame(rows).mean().items()}


def main() -> None:
    for form in sys.argv[1:] or PLANTED:
        print(form, coverage(form), flush=True)


if __name__ == "__main__":
    main()
