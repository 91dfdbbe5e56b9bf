"""The certified test on graphs: `python -m benchmarks.certified_graphs [PART ...]`.

`errors`, `long_runs` and `search` count runs with a false statement. The last takes the settings
that Optuna finds most likely to give one. `samples`, `dense` and `thousand` give the cost.
"""

import itertools
import math
import resource
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import pandas as pd

from benchmarks.runs import run_inputs
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Phase
from metatransfer.tasks.core.task import RunContext, RunResult
from metatransfer.tasks.graphs.interventional_task import InterventionalTask

RUNS, TUNING_RUNS, TRIALS = 1000, 40, 20
KINDS, SCMS = ("hard", "soft"), ("neural", "linear")
POLICIES = ("open", "random", "round_robin", "uncertainty", "adaptive")
SMALL = {"variables": 6, "samples_per_variable": 192}
HOSTILE = {"pretrain_samples": 200, "hidden_causes": 2}
STEERED = {"method": "oriented", "certify": True, "policy": "ait", "scm": "neural", "hold": 1}
STEERED |= {"pretrain_steps": 20, "hidden_units": 8, "ait_graphs": 2, "ait_samples": 8, "graphs": 2}


def compute(count: int, objective: str | None = None, **given: Any) -> list[RunResult]:
    settings: dict[str, Any] = {"task": "graph", "method": "certified", "graph": "er1"}
    settings |= {"trace_every": 0} | given
    phase: Phase = settings.pop("phase", "evaluation")
    runs = [
        replace(run, replicate_id=replace(run.replicate_id, phase=phase), objective=objective)
        for run in run_inputs(count, **settings)
    ]
    return InterventionalTask().run(runs, RunContext(Backend.on("cpu"), {}))


def measures(count: int, **given: Any) -> pd.DataFrame:
    return pd.DataFrame([result.measures for result in compute(count, **given)], dtype=float)


def print_errors(**given: Any) -> None:
    """Only measures are read, so the runs keep no tables. Each still spends its whole budget."""
    runs = measures(RUNS, objective="false_statements", **SMALL | given)
    false, certified = runs["has_false_statement"].mean(), runs["certified_share"].mean()
    print(f"{false:.1%} false, {certified:.0%} of edges certified: {given}", flush=True)


def errors() -> None:
    for kind in KINDS:
        for scm in SCMS:
            print_errors(intervention_kind=kind, scm=scm)
        for scm, policy in itertools.product(SCMS, POLICIES):
            print_errors(intervention_kind=kind, scm=scm, policy=policy, **HOSTILE)
        print_errors(intervention_kind=kind, scm="linear", redrawn_noise=True, **HOSTILE)
        print_errors(intervention_kind=kind, **STEERED, **HOSTILE)


def long_runs() -> None:
    """Soft interventions on `neural` need this budget before most edges are certified."""
    print_errors(
        scm="neural", variables=10, samples_per_variable=1000, episode_length=64, hidden_causes=2
    )


def search() -> None:
    """The search runs at an error rate of 49%, where false statements are common enough to seek."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for kind, scm in itertools.product(KINDS, SCMS):
        fixed = {"intervention_kind": kind, "scm": scm}

        def false_share(trial: optuna.Trial, fixed: dict[str, str] = fixed) -> float:
            trial.suggest_float("inner_lr", 0.001, 100, log=True)
            trial.suggest_int("episode_length", 8, 256, log=True)
            trial.suggest_int("controls_per_sample", 1, 4)
            trial.suggest_int("pretrain_samples", 10, 2000, log=True)
            trial.suggest_int("hidden_causes", 0, 8)
            trial.suggest_categorical("policy", POLICIES)
            given = SMALL | fixed | trial.params | {"objective": "false_statements"}
            runs = measures(TUNING_RUNS, phase="tuning", threshold=0.51, **given)
            return float(runs["has_false_statement"].mean())

        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=0)
        )
        study.optimize(false_share, TRIALS)
        print_errors(**fixed, **study.best_params)


def samples() -> None:
    """Print the median rows a variable to certify 90% of the edges, under the default settings."""
    cases: list[dict[str, Any]] = [
        {"intervention_kind": kind, "scm": scm} for kind, scm in itertools.product(KINDS, SCMS)
    ]
    cases += [{"intervention_kind": "soft", "scm": "neural", "controls_per_sample": 4}]
    cases += [{"intervention_kind": "hard", "scm": scm} for scm in ("additive", "general")]
    sizes = np.array([5, 10, 20, 40, 160])
    for case in cases:
        medians = [
            measures(
                10 if size > 40 else 30, variables=size, objective="samples_to_certify", **case
            )["samples_to_certify"]
            .fillna(math.inf)
            .median()
            for size in sizes.tolist()
        ]
        law = np.polynomial.Polynomial.fit(np.log(sizes[:-1]), np.log(medians[:-1]), 1)
        error = math.exp(law(math.log(sizes[-1]))) / medians[-1] - 1
        print(case, (medians / sizes).round(), f"the law is off by {error:+.0%}", flush=True)


def dense() -> None:
    """Count the certified edges of dense tables, by the number of their target's parents."""
    settings: dict[str, Any] = {"scm": "categorical", "variables": 10, "intervention_kind": "hard"}
    results = compute(200, samples_per_variable=512, **settings)
    edges = pd.concat(
        pd.DataFrame(each.tables["edges"]).assign(scm=each.scm_id) for each in results
    )
    edges = edges[edges["true_edge"]]
    parents = edges.groupby(["scm", "target"])["source"].transform("size").clip(upper=5)
    print(edges["samples_to_certify"].notna().groupby(parents.to_numpy()).agg(["sum", "size"]))


def thousand() -> None:
    for scm in SCMS:
        started = time.process_time()
        [run] = compute(1, scm=scm, variables=1000, intervention_kind="hard", run_until="certified")
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        names = "samples_to_certify", "samples_at_stop", "certified_share", "false_statements"
        spent = f"{time.process_time() - started:.0f} s, {gigabytes:.1f} GB"
        print(scm, spent, {name: run.measures[name] for name in names}, flush=True)


if __name__ == "__main__":
    for part in (errors, long_runs, search, samples, dense, thousand):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
