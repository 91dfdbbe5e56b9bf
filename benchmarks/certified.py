"""The certified test's cost and error rates: `python -m benchmarks.certified [PART ...]`.

`cost` times it. `errors` runs a grid of settings, and `search` lets Optuna look for those that
decide wrongly. `gaussian` gives the errors and the power of linear Gaussians, fitted and exact.
"""

import itertools
import math
import sys
import time
from collections import Counter
from dataclasses import replace
from statistics import median
from typing import Any

import optuna
import pandas as pd
import torch

from benchmarks.runs import run_inputs
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Phase
from metatransfer.tasks.core.task import RunContext

RUNS, TUNING_RUNS, TRIALS = 1000, 200, 40
TARGETS, PRIORS = ("cause", "effect", "either", "none"), ("dense", "sparse")
COSTS: dict[str, dict[str, Any]] = {
    **{f"tabular, N = {size}": {"categories": size} for size in (10, 100, 1000)},
    **{
        f"tabular, N = {size}, T = 10 N": {"categories": size, "episode_length": 10 * size}
        for size in (10, 100, 1000)
    },
    "tabular, N = 100, rate 30": {"categories": 100, "inner_lr": 30},
    "tabular, N = 10, Adam": {"inner_optimizer": "adam"},
    "counted tables, N = 10": {"pretrain_samples": 1000},
    "counted tables, N = 100": {"pretrain_samples": 1000, "categories": 100},
    "MLP, N = 10": {"scm": "neural"},
    "MLP, N = 100": {"scm": "neural", "categories": 100},
    "linear Gaussian, d = 10": {"scm": "gaussian", "dimensions": 10},
}
GAUSSIANS = (  # d, pretraining samples, episodes, targets and rates
    (2, None, 20, TARGETS[:3], (0.02,)),
    (2, 1000, 20, TARGETS[:3], (0.02,)),
    (2, 5, 20, TARGETS, (0.001, 0.02, 0.2, 100)),
    (10, None, 5, TARGETS[:3], (0.003,)),
    (10, 21, 5, TARGETS, (0.003,)),
    (100, None, 2, TARGETS[:1], (0.001,)),
    (100, 1000, 2, TARGETS[:1], (0.001,)),
)


def cost() -> None:
    """The two methods take turns on the same episodes, after a round that warms up."""
    print("| ns a sample | `meta_transfer` | `certified` | ratio |\n|---|--:|--:|--:|")
    for name, settings in COSTS.items():
        length = settings.get("episode_length", 20)
        episodes = max(16, 6_000_000 // (settings.get("categories", 100) + 100) // length)
        context = RunContext(Backend.on("cpu"), {})
        rounds = []
        for _ in range(8):
            times = []
            for method in ("meta_transfer", "certified"):
                runs = run_inputs(4, method=method, episodes=episodes, **settings)
                started = time.process_time()
                DirectionTask().run(runs, context)
                times.append(1e9 * (time.process_time() - started) / (4 * episodes * length))
            rounds.append([*times, times[1] / times[0]])
        plain, certified, ratio = map(median, zip(*rounds[1:], strict=True))
        print(f"| {name} | {plain:,.0f} | {certified:,.0f} | {ratio:.1f} |", flush=True)


def outcomes(count: int, phase: Phase, context: RunContext, **settings: Any) -> dict[str, float]:
    """The shares of runs that first reject any direction, and the true one, in 400 N samples."""
    episodes = 400 * settings["categories"] // settings["episode_length"]
    runs = [
        replace(
            run,
            replicate_id=replace(run.replicate_id, phase=phase),
            objective="samples_to_converge",
        )
        for run in run_inputs(count, method="certified", episodes=episodes, **settings)
    ]
    results = DirectionTask().run(runs, context)
    assert all(result.measures["guaranteed"] for result in results)
    statuses = Counter(result.status for result in results)
    both = sum(bool(result.measures["both_rejected"]) for result in results)
    wrong = statuses["wrong"] + both
    return {"wrong": wrong / count, "decided": (wrong + statuses["converged"]) / count}


def errors() -> None:
    rows = []
    for prior, pretrain_samples in itertools.product(PRIORS, (None, 200, 1000, 10_000)):
        context = RunContext(Backend.on("cpu"), {})
        for target, rate, length in itertools.product(
            TARGETS, (0.01, 0.1, 1, 10, 100), (2, 20, 100)
        ):
            settings: dict[str, Any] = {
                "prior": prior,
                "pretrain_samples": pretrain_samples,
                "intervention": target,
            }
            settings |= {"categories": 10, "inner_lr": rate, "episode_length": length}
            rows.append(settings | outcomes(RUNS, "evaluation", context, **settings))
    cells = pd.DataFrame(rows).fillna({"pretrain_samples": 0})
    print(f"The largest shares in {len(cells)} cells of {RUNS:,} runs:")
    print(cells.groupby(["intervention", "pretrain_samples"])[["wrong", "decided"]].max())


def provoke(**fixed: Any) -> dict[str, Any]:
    """Maximise the share of wrong decisions on tuning SCMs, and run the winner on fresh ones."""
    context = RunContext(Backend.on("cpu"), {})

    def wrong_share(trial: optuna.Trial) -> float:
        trial.suggest_float("inner_lr", 0.01, 100, log=True)
        trial.suggest_int("episode_length", 2, 10 * fixed["categories"], log=True)
        trial.suggest_categorical("prior", PRIORS)
        trial.suggest_categorical("inner_optimizer", ("sgd", "rmsprop", "adam"))
        return outcomes(TUNING_RUNS, "tuning", context, **fixed, **trial.params)["wrong"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(wrong_share, TRIALS)
    fresh = outcomes(RUNS, "evaluation", context, **fixed, **study.best_params)
    return fixed | study.best_params | {"wrong in tuning": study.best_value} | fresh


def search() -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    rows = [
        provoke(categories=5, intervention=target, pretrain_samples=pretrain_samples)
        for target, pretrain_samples in itertools.product(TARGETS, (None, 200))
    ]
    print(pd.DataFrame(rows).to_string())


def gaussian_cell(context: RunContext, **settings: Any) -> dict[str, Any]:
    """The shares of runs that ever reject the true direction and that find it, and the median."""
    runs = run_inputs(RUNS, scm="gaussian", method="certified", trace_every=0, **settings)
    results = DirectionTask().run(runs, context)
    errors = [bool(r.status == "wrong" or r.measures["both_rejected"]) for r in results]
    times = pd.Series([r.measures["samples_to_converge"] for r in results], dtype=float)
    shares = {"truth rejected": sum(errors) / RUNS, "converged": times.notna().mean()}
    return settings | shares | {"median samples": times.fillna(math.inf).median()}


def gaussian() -> None:
    rows = []
    for size, samples, episodes, targets, rates in GAUSSIANS:
        context = RunContext(Backend.on("cpu"), {})
        shared = {"dimensions": size, "pretrain_samples": samples, "episodes": episodes}
        for target, rate in itertools.product(targets, rates):
            rows.append(gaussian_cell(context, **shared, intervention=target, inner_lr=rate))
    print(pd.DataFrame(rows).to_string())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in (cost, errors, search, gaussian):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
