"""Sets early stopping against none, and against Ray Tune: `python -m benchmarks.early_stop FILE`.

Each seed's searches are added to the JSON Lines file, so the command can be stopped and run again.
Every time is that of a fresh process on two cores. Ray Tune needs `tensorboardX`.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

import metatransfer
from benchmarks.search import timed
from benchmarks.tuning.training import STEPS, train

PROGRAMS = Path(__file__).parent / "tuning"
FIRST_SEED = 100
"""No seed from here to 999 had a part in choosing the method."""
FRESH_SEEDS = range(10**6, 10**6 + 24)
WHOLE, EARLY, TUNE = "no early stopping", "`early_stop: true`", "Ray Tune, at those steps"


def with_ours(seed: int, stops: bool) -> dict[str, Any]:
    """Search on one tuning run for each trial. The steps include those of the race."""
    changes = [f"seed={seed}", "replicates=1", "search.replicates=1", f"search.early_stop={stops}"]
    command = ["run", PROGRAMS / "ours.yaml", "--no-report", *(f"--set={x}" for x in changes)]
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = timed("-m", "metatransfer", *command, "--out", folder=scratch)
        runs, curves = (metatransfer.load(f"{scratch}/out", t) for t in ("runs", "trial_curves"))
    [winner] = runs[["lr", "batch", "decay"]].to_dict("records")
    return {"seconds": seconds, "steps": len(curves), "winner": winner}


def tune_for(seed: int, steps: int, folder: str) -> dict[str, Any]:
    """Let Ray Tune try points until they have taken `steps`. Its winner has run to its end."""
    from ray import tune

    from benchmarks.tuning.with_tune import search
    from metatransfer.study.workers.ray.local_cluster import private_ray

    class Budget(tune.Stopper):
        spent = 0

        def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
            self.spent += 1
            return False

        def stop_all(self) -> bool:
            return self.spent >= steps

    budget = Budget()
    with private_ray(cpus=2, gpus=0):
        results = search(seed, tune.RunConfig(storage_path=folder, verbose=0, stop=budget))
    ended = [r for r in results if r.metrics and r.metrics.get("training_iteration") == STEPS]
    best = min(ended, key=lambda result: result.metrics["loss"])
    return {"steps": budget.spent, "winner": best.config}


def with_tune(seed: int, steps: int) -> dict[str, Any]:
    call = f"benchmarks.early_stop.tune_for({seed}, {steps}, sys.argv[1])"
    program = f"import sys, json, benchmarks.early_stop; print(json.dumps({call}))"
    seconds, output = timed("-c", program)
    return {"seconds": seconds, **json.loads(output.splitlines()[-1])}


def fresh_loss(winner: dict[str, Any]) -> float:
    pause = os.environ.pop("PAUSE")
    losses = [train(**winner, seed=seed, report=lambda *_, **__: None) for seed in FRESH_SEEDS]
    os.environ["PAUSE"] = pause
    return fmean(losses)


def count_lines(*names: str) -> int:
    """Count the lines of a user's files, but for blank ones and the docstring."""
    lines = (line for name in names for line in (PROGRAMS / name).read_text().splitlines())
    return sum(bool(line) and not line.startswith('"""') for line in lines)


def print_table(rows: pd.DataFrame) -> None:
    losses = rows.pivot(index="seed", columns="search", values="loss")
    first = losses[rows["search"].iloc[0]]
    print(f"{len(losses)} seeds\n| search | steps | loss over the first row's | seconds |")
    print("|---|--:|--:|--:|")
    for name, own in rows.groupby("search", sort=False):
        excess = 100 * (losses[name] - first) / first.mean()
        loss = f"{excess.mean():+.1f}% ± {excess.std() / np.sqrt(len(excess)):.1f}"
        print(f"| {name} | {own['steps'].mean():.0f} | {loss} | {own['seconds'].median():.1f} |")
    ours, theirs = count_lines("ours.py", "ours.yaml"), count_lines("with_tune.py")
    print(f"The user writes {ours} lines for us, and {theirs} for Ray Tune.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--schedule", choices=["linear", "constant"], default="linear")
    parser.add_argument("--pause", default="0", help="seconds to wait at each step")
    parser.add_argument("--without", choices=["whole", "tune"])
    options = parser.parse_args()
    os.environ |= {"SCHEDULE": options.schedule, "PAUSE": options.pause, "OMP_NUM_THREADS": "1"}
    options.file.touch()
    done = {json.loads(line)["seed"] for line in options.file.read_text().splitlines()}
    for seed in sorted(set(range(FIRST_SEED, FIRST_SEED + options.seeds)) - done):
        found = {} if options.without == "whole" else {WHOLE: with_ours(seed, False)}
        found[EARLY] = with_ours(seed, True)
        if options.without != "tune":
            found[TUNE] = with_tune(seed, found[EARLY]["steps"])
        rows = [
            {"seed": seed, "search": name, **row, "loss": fresh_loss(row["winner"])}
            for name, row in found.items()
        ]
        with options.file.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    print_table(pd.read_json(options.file, lines=True))


if __name__ == "__main__":
    main()
