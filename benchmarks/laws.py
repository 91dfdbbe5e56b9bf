"""Measure how well laws predict: `python -m benchmarks.laws planted|training|outside [DATA]`.

`planted` counts how often intervals cover simulated laws. `training` predicts the last doubling of
each learning curve's training part from the rest of it, which is what methods are chosen on.
`outside` scores Chinchilla's exponents and the curves' test parts. DATA is the folder that holds
`chinchilla.csv` and `curves.csv.gz`.
"""

import sys
from collections.abc import Callable
from pathlib import Path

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


def score_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Score each curve by its root mean squared logarithmic errors, and its points in intervals."""
    rows = []
    for _, curve in curves.groupby("curve"):
        train, test = curve[curve["train"] == 1].sort_values("examples"), curve[curve["train"] == 0]
        predicted = metatransfer.predict(train, "loss", at={"examples": test["examples"]})
        losses = test["loss"].to_numpy()
        last = np.log(train[["examples", "loss"]].tail(max(3, len(train) // 3)).to_numpy())
        line = np.polyval(np.polyfit(last[:, 0], last[:, 1], 1), np.log(test["examples"]))
        rows.append(
            {
                "error": np.sqrt(np.mean(np.log(predicted["estimate"] / losses) ** 2)),
                "error of the last third": np.sqrt(np.mean((line - np.log(losses)) ** 2)),
                "held": ((predicted["low"] <= losses) & (losses <= predicted["high"])).sum(),
                "points": len(test),
                "high / low": (predicted["high"] / predicted["low"]).median(),
            }
        )
    return pd.DataFrame(rows)


def within_training(curves: pd.DataFrame) -> pd.DataFrame:
    train = curves[curves["train"] == 1]
    largest = train.groupby("curve")["examples"].transform("max")
    return train.assign(train=(train["examples"] <= largest / 2).astype(int))


def show_chinchilla(models: pd.DataFrame) -> None:
    axes, kept = ["parameters", "tokens"], models[models["outlier"] == 0]
    for rows in (kept, models):
        laws = metatransfer.fit(rows, "loss", axes, form="sum")
        ends = ["exponent", "low", "high", "floor", "floor_low", "floor_high"]
        print(laws[["axis", "runs", *ends]].to_string())
    small, large = kept[kept["parameters"] < 1e9], kept[kept["parameters"] > 2e9]
    predicted, losses = metatransfer.predict(small, "loss", large[axes]), large["loss"].to_numpy()
    error = np.sqrt(np.mean(np.log(predicted["estimate"] / losses) ** 2))
    held = ((predicted["low"] <= losses) & (losses <= predicted["high"])).sum()
    print(f"Large models from small ones: error {error:.4f}, {held} of {len(large)} held.")


def main() -> None:
    if sys.argv[1] == "planted":
        for form in sys.argv[2:] or PLANTED:
            print(form, coverage(form), flush=True)
        return
    data = Path(sys.argv[2])
    curves = pd.read_csv(data / "curves.csv.gz")
    if sys.argv[1] == "training":
        curves = within_training(curves)
    else:
        show_chinchilla(pd.read_csv(data / "chinchilla.csv"))
    scores = score_curves(curves)
    print(scores.drop(columns=["held", "points"]).agg(["mean", "median"]))
    print(f"The intervals hold {scores['held'].sum()} of {scores['points'].sum()} points.")


if __name__ == "__main__":
    main()
