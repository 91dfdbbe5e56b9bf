"""Compares our samplers with Optuna's: `python -m benchmarks.search_tables CSV SAMPLER SEARCHES`.

CSV has the runs of Li et al., "Predictable Scale: Part I" (2025). Each model and data size is a
table of losses by learning rate and batch size, and a trial gets the loss of the nearest run.
Search n has table n mod 17, and seed n for Optuna.
"""

import sys
import tempfile
from functools import cache
from typing import Any, ClassVar

import numpy as np
import optuna
import pandas as pd

import metatransfer

TRIALS = [16, 24]


@cache
def tables(path: str) -> list[pd.DataFrame]:
    return [table for _, table in pd.read_csv(path).groupby(["parameters", "tokens"])]


def regret(table: pd.DataFrame, rate: float, batch: int) -> float:
    """Return the regrets, in per cent of the table's lowest loss."""
    rates, batches, losses = (
        table[name].to_numpy() for name in ("learning_rate", "batch_size", "smooth_loss")
    )
    nearest = np.hypot(np.log(rates / rate), np.log(batches / batch)).argmin()
    return float(100 * (losses[nearest] / losses.min() - 1))


class Lookup(metatransfer.Task):
    class Settings(metatransfer.Settings):
        path: str = ""
        number: int = 0
        rate: float = 1.0
        batch: int = 1

    measures: ClassVar = {"regret": "lower"}

    def run(self, random: np.random.Generator, device: str) -> dict[str, float]:
        settings: Any = self.settings
        table = tables(settings.path)[settings.number]
        return {"regret": regret(table, settings.rate, settings.batch)}


def space_of(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    columns = {"rate": table["learning_rate"].tolist(), "batch": table["batch_size"].tolist()}
    return {name: {"low": min(x), "high": max(x), "log": True} for name, x in columns.items()}


def ours(path: str, sampler: str, searches: int) -> list[list[float]]:
    """Return the regrets of each search's trials. A table is an arm, and its searches repeats."""
    arms = []
    for number, table in enumerate(tables(path)[:searches]):
        repeats = len(range(number, searches, len(tables(path))))
        search = {"trials": max(TRIALS), "replicates": 1, "repeats": repeats, "race": False}
        settings = {"task": f"{__file__}:Lookup", "path": path, "number": number}
        section = search | {"sampler": sampler, "space": space_of(table)}
        arms.append({"name": f"table {number}", "settings": settings, "search": section})
    study = {"replicates": searches // len(tables(path)) + 1, "arms": arms}
    with tempfile.TemporaryDirectory() as out:
        metatransfer.run(study, out, workers=0, device="cpu", report=False, progress=False)
        trials = pd.read_parquet(f"{out}/trials").sort_values("trial")
    return [rows["score"].tolist() for _, rows in trials.groupby(["cell_id", "repeat"])]


def plain(path: str, sampler: str, seed: int) -> list[float]:
    """Search by Optuna with its defaults, told each score before it is asked again."""
    table = tables(path)[seed % len(tables(path))]
    space = space_of(table)
    kind = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}[sampler]
    study = optuna.create_study(sampler=kind(seed=seed))
    regrets = []
    for _ in range(max(TRIALS)):
        trial = study.ask()
        rate = trial.suggest_float("rate", **space["rate"])
        regrets.append(regret(table, rate, trial.suggest_int("batch", **space["batch"])))
        study.tell(trial, regrets[-1])
    return regrets


def show(name: str, regrets: list[list[float]]) -> None:
    best = np.minimum.accumulate(regrets, axis=1)[:, np.array(TRIALS) - 1]
    errors = best.std(axis=0, ddof=1) / len(best) ** 0.5
    texts = (f"{mean:.3f} ± {error:.3f}" for mean, error in zip(best.mean(0), errors, strict=True))
    print(f"| {name} | {len(best)} | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    csv, chosen, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    show(f"`{chosen}`", ours(csv, chosen, count))
    show(f"plain Optuna's {chosen.upper()}", [plain(csv, chosen, seed) for seed in range(count)])
