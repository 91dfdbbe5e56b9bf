"""Measures whether a tuned exponent's interval covers the luck of the search.

Run `python -m benchmarks.search_luck STUDY FOLDER`, where STUDY is `categories` or `valley`. FOLDER
keeps each seed's results, so the benchmark can be resumed.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import metatransfer


class Valley(metatransfer.Task):
    """A badly tuned setting costs more at larger sizes, and each SCM moves the optimum a little."""

    class Settings(metatransfer.Settings):
        size: int = 10
        x: float = 0.5
        y: float = 0.5

    measures: ClassVar = {"loss": "lower"}

    def run(self, random: np.random.Generator, device: str) -> dict[str, float]:
        size, point = self.settings.size, np.array([self.settings.x, self.settings.y])
        distance = np.sum((point - random.normal([0.3, 0.8], 0.05)) ** 2)
        return {"loss": size**0.5 * (1 + size * distance) * random.lognormal(0, 0.1)}


STUDIES: dict[str, dict[str, Any]] = {
    "categories": {
        "replicates": 512,
        "settings": {"episodes": 300, "trace_every": 0},
        "sweep": {"categories": [10, 20, 40, 80]},
        "search": {
            "space": {
                "inner_lr": {"low": 0.01, "high": 30, "log": True},
                "episode_length": {"low": 2, "high": 200, "log": True},
            }
        },
    },
    "valley": {
        "settings": {"task": f"{__file__}:Valley"},
        "sweep": {"size": [10, 20, 40, 80]},
        "search": {"trials": 12, "space": {name: {"low": 0.0, "high": 1.0} for name in "xy"}},
    },
}


def fit_seeds(
    study: dict[str, Any], search: dict[str, Any], seeds: Iterable[int], folder: Path
) -> pd.DataFrame:
    """Return each seed's exponent and interval, whether that holds their mean, and its seconds."""
    rows = []
    for seed in seeds:
        out = folder / str(seed)
        content = study | {"seed": seed, "search": study["search"] | search}
        if not (out / "manifest.json").exists() or not metatransfer.status(out).finished:
            metatransfer.run(content, out, debug=True, report=False, progress=False)
        tables = (metatransfer.load(out, name, ["seconds"]) for name in ("runs", "trials", "races"))
        law = metatransfer.fit(out).iloc[0]
        seconds = sum(table["seconds"].sum() for table in tables)
        rows.append(
            {name: law[name] for name in ("exponent", "low", "high")} | {"seconds": seconds}
        )
    fits = pd.DataFrame(rows)
    mean = fits["exponent"].mean()
    return fits.assign(covers=(fits["low"] <= mean) & (mean <= fits["high"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--search", type=json.loads, default={}, help='such as {"repeats": 1}')
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    fits = fit_seeds(STUDIES[options.study], options.search, seeds, options.folder)
    print(
        f"{fits['covers'].sum()} of {len(fits)} intervals hold the mean exponent, "
        f"{fits['exponent'].mean():.3f}, whose standard deviation is {fits['exponent'].std():.3f}. "
        f"The median width is {(fits['high'] - fits['low']).median():.2f}, and a study's runs take "
        f"{fits['seconds'].mean():.2f} s."
    )
