"""Times whole commands on two cores: `python -m benchmarks.search`, which needs `tensorboardX`.

It sets a search beside Ray Tune's and two actors beside one, and runs a tiny study. Every time is
that of a fresh process, from its launch to its end, so Ray's start is in it.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

TRIALS, SCMS, FRESH_SCMS, SEEDS = 200, 16, 512, 3
SETTINGS: dict[str, Any] = {"categories": 100, "episodes": 1000, "trace_every": 0}
RATES, LENGTHS = (0.01, 30.0), (2, 200)
_PENALTY = 10 * SETTINGS["episodes"] * LENGTHS[1]


@cache
def _context() -> Any:
    from metatransfer.tasks.core.backend import Backend
    from metatransfer.tasks.core.task import RunContext

    return RunContext(Backend.on("cpu"), {})


def objective(params: dict[str, Any], seed: int, phase: Any = "tuning", count: int = SCMS) -> float:
    """Score a trial as we do: prepared SCMs are kept, and runs stop once they are decided."""
    from benchmarks.runs import run_inputs
    from metatransfer.tasks.bivariate.direction.task import DirectionTask
    from metatransfer.tasks.core.random_streams import ReplicateId
    from metatransfer.tasks.core.task import RunInput

    settings, name = run_inputs(1, **SETTINGS, **params)[0].settings, "samples_to_converge"
    runs = [RunInput(settings, ReplicateId(seed, phase, index), name) for index in range(count)]
    results = DirectionTask().run(runs, _context())
    return fmean(math.log(float(result.measures[name] or _PENALTY)) for result in results)


def with_tune(seed: int, folder: str) -> dict[str, Any]:
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from benchmarks.search import objective as importable
    from metatransfer.study.workers.ray.local_cluster import private_ray

    space = {
        "inner_lr": tune.loguniform(*RATES),
        "episode_length": tune.lograndint(LENGTHS[0], LENGTHS[1] + 1),
    }
    search = tune.TuneConfig(
        "min", "score", OptunaSearch(seed=seed), None, TRIALS, 2, reuse_actors=True
    )
    with private_ray(cpus=2, gpus=0):
        tuner = tune.Tuner(
            lambda params: {"score": importable(params, seed)},
            param_space=space,
            tune_config=search,
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        )
        return tuner.fit().get_best_result().config or {}


def with_ours(seed: int, prune: bool, *options: str) -> tuple[float, dict[str, Any]]:
    """Return the seconds of our command, and its winner."""
    import metatransfer

    spans = {"inner_lr": RATES, "episode_length": LENGTHS}
    space = {name: {"low": low, "high": high, "log": True} for name, (low, high) in spans.items()}
    search = {"trials": TRIALS, "replicates": SCMS, "prune": prune, "space": space}
    search |= {"race": False}  # the same work as Tune's
    study = {"seed": seed, "replicates": 1, "settings": SETTINGS, "search": search}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "study.yaml").write_text(json.dumps(study))
        command = ["run", f"{scratch}/study.yaml", "--device=cpu", "--no-report", *options]
        seconds, _ = timed("-m", "metatransfer", *command, "--out", folder=scratch)
        return seconds, metatransfer.status(f"{scratch}/out")._cells[0].winners[0]


def _tune_in_process(seed: int) -> tuple[float, dict[str, Any]]:
    call = f"benchmarks.search.with_tune({seed}, sys.argv[1])"
    seconds, output = timed("-c", f"import sys, json, benchmarks.search; print(json.dumps({call}))")
    return seconds, json.loads(output.splitlines()[-1])


def timed(*arguments: object, folder: str | None = None) -> tuple[float, str]:
    """Return the seconds and the output of a Python process. Its last argument is a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command, started = (
            [sys.executable, *map(str, arguments), f"{folder or scratch}/out"],
            time.time(),
        )
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return time.time() - started, done.stdout


def searches() -> None:
    calls: dict[str, Callable[[int], tuple[float, dict[str, Any]]]] = {
        "Ray Tune": _tune_in_process,
        "the default": lambda seed: with_ours(seed, False),
        "the default, pruning": lambda seed: with_ours(seed, True),
        "`--workers 2`": lambda seed: with_ours(seed, False, "--workers=2"),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    scores: dict[str, list[float]] = {name: [] for name in calls}
    for seed in range(SEEDS):
        for name, call in calls.items():
            seconds, winner = call(seed)
            times[name].append(seconds)
            scores[name].append(math.exp(objective(winner, seed, "evaluation", FRESH_SCMS)))
    print("| search | seconds | Tune's over these | the winners' samples on fresh SCMs |")
    print("|---|--:|--:|--:|")
    for name in calls:
        ratio = geometric_mean(a / b for a, b in zip(times["Ray Tune"], times[name], strict=True))
        winners = ", ".join(f"{score:.0f}" for score in scores[name])
        print(f"| {name} | {median(times[name]):.1f} | {ratio:.1f} | {winners} |", flush=True)


def commands() -> None:
    run: tuple[str, ...] = (
        "-m",
        "metatransfer",
        "run",
        "quickstart",
        "--device=cpu",
        "--set=search=null",
    )
    run += ("--set=arms=[]",)
    long = (
        *run,
        "--set=episodes=100000",
        "--set=replicates=160",
        "--set=trace_every=0",
        "--no-report",
    )
    one, two = (timed(*long, f"--workers={count}", "--out")[0] for count in (1, 2))
    print(f"\nOne actor: {one:.0f} s. Two: {two:.0f} s, which is {one / two:.2f} times as fast.")
    tiny = (
        *run,
        "--set=replicates=4",
        "--set=episodes=100",
        "--set=sweep.categories=[5]",
        "--workers=0",
    )
    for name, more in (("with", ()), ("without", ("--no-report",))):
        seconds = median(timed(*tiny, *more, "--out")[0] for _ in range(3))
        print(f"A tiny study, {name} its report: {seconds:.1f} s.")


if __name__ == "__main__":
    searches()
    commands()
