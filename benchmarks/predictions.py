"""Predict a large size from small ones, then run it: `python -m benchmarks.predictions AXIS DIR`.

AXIS is `categories` or `variables`. The large size is run with the predicted settings, and where
those were tuned, on the same SCMs with a search of its own. Running it again resumes.
`python -m benchmarks.predictions noise` instead predicts simulated tables with awkward noise.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import metatransfer
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.comparisons import compare
from metatransfer.analysis.cells.series import format_group
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.stats.estimates import from_ends
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.table import markdown


def search(rates: tuple[float, float], lengths: tuple[int, int], **options: int) -> dict[str, Any]:
    ends = {"inner_lr": rates, "episode_length": lengths}
    space = {name: {"low": low, "high": high, "log": True} for name, (low, high) in ends.items()}
    return {"race": False, "space": space, **options}


CATEGORIES = {
    "name": "predict-categories",
    "replicates": 96,
    "settings": {"episodes": 1000, "trace_every": 0},
    "sweep": {"prior": ["dense", "sparse"]},
    "arms": [
        {"name": "rate 0.1"},
        {"name": "rate 1", "settings": {"inner_lr": 1}},
        {
            "name": "tuned",
            "search": search((0.03, 100), (2, 100), trials=40, replicates=12, repeats=3),
        },
    ],
}
VARIABLES = {
    "name": "predict-variables",
    "replicates": 24,
    "settings": {
        "task": "graph",
        "scm": "neural",
        "graph": "chain",
        "samples_per_variable": 1000,
        "rehearsal": 4,
        "trace_every": 0,
    },
    "search": search((0.001, 0.5), (10, 160), trials=16, replicates=4),
}
STUDIES: dict[str, tuple[dict[str, Any], list[int], int]] = {
    "categories": (CATEGORIES, [5, 10, 20, 50, 100, 200], 1000),
    "variables": (VARIABLES, [4, 6, 8, 12, 16, 24], 64),
}
"""Each axis has its study, the sizes to predict from, and the size to predict."""

_SIX = 1000 * 2.0 ** np.arange(6)
NOISES: dict[str, tuple[Floats, int, float, float]] = {
    "six noisy runs": (_SIX, 1, 0.15, 0),
    "five checkpoints at each size": (_SIX.repeat(5), 5, 0.05, 0),
    "five checkpoints below each size": (
        np.outer(_SIX, np.linspace(0.8, 1, 5)).ravel(),
        5,
        0.05,
        0,
    ),
    "one run's curve": (100.0 * np.arange(1, 61), 1, 0.03, 0.9),
}
"""Each has its sizes, the rows that share a draw, and the draws' deviation and autocorrelation."""


def coverage(noise: str, seeds: range = range(1000, 1200)) -> float:
    """Return the share of intervals that hold a new run of a power law, at four times the size."""
    sizes, rows, deviation, memory = NOISES[noise]
    held, target = 0, 4 * sizes.max()
    for random in map(np.random.default_rng, seeds):
        draws = random.normal(0, deviation, len(sizes) // rows)
        for i in range(1, len(draws)):
            draws[i] = memory * draws[i - 1] + (1 - memory**2) ** 0.5 * draws[i]
        logs = draws.repeat(rows) + random.normal(0, deviation / 10, len(sizes))
        table = pd.DataFrame({"size": sizes, "loss": 50 * sizes**-0.3 * np.exp(logs)})
        [row] = metatransfer.predict(table, "loss", at={"size": target}).to_dict("records")
        new = 50 * target**-0.3 * random.lognormal(0, deviation)
        held += bool(row["low"] <= new <= row["high"])
    return held / len(seeds)


def searched_arms(study: dict[str, Any]) -> dict[str, Any]:
    arms = [arm for arm in study.get("arms", ()) if "search" in arm]
    return study | {"arms": arms} if arms else study


def judge(predicted: pd.DataFrame, checked: Path, fresh: Path) -> Iterator[dict[str, str]]:
    """Yield a row for each group, which sets its prediction beside what was then measured."""
    checks, searched = (cells_of(Results(Folder(folder))) for folder in (checked, fresh))
    rivals = iter(searched)
    for row, check in zip(predicted.to_dict("records"), checks, strict=True):
        rival = next(rivals) if row["search_seconds"] > 0 else None
        yield {
            "group": format_group(row["group"]),
            "predicted": str(from_ends(row["estimate"], row["low"], row["high"])),
            "median with the predicted settings": str(check.headline),
            "median after a fresh search": str(rival.headline) if rival else "–",
            "ratio": str(compare(check, rival).ratio) if rival else "–",
        }


def main(axis: str, folder: Path) -> None:
    study, sizes, target = STUDIES[axis]
    small, checked, fresh = (folder / part for part in ("small", "checked", "fresh"))
    run = partial(metatransfer.run, report=False, workers=0)
    run(study, small, overrides={f"sweep.{axis}": sizes})
    predicted = metatransfer.predict(small, at={axis: target}, check=folder / "check.yaml")
    run(folder / "check.yaml", checked)
    run(searched_arms(study), fresh, overrides={f"sweep.{axis}": [target]})
    print(markdown(list(judge(predicted, checked, fresh))))


if __name__ == "__main__":
    if sys.argv[1] == "noise":
        print({noise: coverage(noise) for noise in NOISES})
    else:
        main(sys.argv[1], Path(sys.argv[2]))
