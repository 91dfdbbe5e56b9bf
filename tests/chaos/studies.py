"""Small studies of every task and feature of the search. Each is run, and then extended."""

from tests.study.failures.helpers import SEARCH, unreliable

RATE = {"inner_lr": {"low": 0.05, "high": 5, "log": True}}
LENGTH = {"episode_length": {"low": 5, "high": 30, "step": 5}}
TASKS = {
    "adaptation": {"categories": 5, "episodes": 4, "episode_length": 30},
    "identifiability": {"categories": 4, "steps": 12, "pretrain_samples": 300, "test_samples": 300},
    "encoder": {"episodes": 3, "episode_length": 40, "batch_size": 20, "refit_steps": 1},
    "graph": {"variables": 3, "episodes": 30, "pretrain_samples": 200},
    "observational": {"variables": 4, "samples": 100, "method": "notears"},
    "invariance": {"dimensions": 4, "samples": 100, "fit_steps": 30},
}


def _searched(more=None, sizes=(4, 9), top=None, **options):
    search = {"trials": 6, "replicates": 3, "repeats": 1, "space": RATE | LENGTH} | options
    study = {"replicates": 8, "settings": {"episodes": 100}, "sweep": {"categories": list(sizes)}}
    study |= top or {}
    return [study | {"search": search}, study | {"search": search | (more or {"trials": 14})}]


def _replicated(task):
    study = {"settings": {"task": task, **TASKS[task]}}
    return [study | {"replicates": replicates} for replicates in (5, 12)]


STUDIES = {
    **{task: _replicated(task) for task in TASKS},
    "tpe and controls": _searched(top={"controls": True}, repeats=2),
    "gp": _searched(sampler="gp", sizes=[5], more={"trials": 10}),
    "qmc and pruning": _searched(sampler="qmc", prune=True, replicates=8),
    "grid": _searched(sampler="grid", space=LENGTH, trials=3, more={"trials": 6}),
    "constraints": _searched(sampler="random", constraints={"wrong_share": {"max": 0.2}}),
    "two objectives": _searched(objective=["samples_to_converge", "episodes_to_converge"]),
    "sharing": _searched(share=True, sizes=[4, 8, 16]),
    "widening": _searched({"space": LENGTH | {"inner_lr": RATE["inner_lr"] | {"high": 20}}}),
    "precision": _searched(top={"precision": 0.3, "replicates": 64}),
    "failing class": [
        unreliable(
            "", sweep={"fault": ["raise", "_exit", "inf"]}, search=SEARCH | {"trials": trials}
        )
        for trials in (2, 5)
    ],
}
"""By name, the stages that are run one after the other in one folder."""
