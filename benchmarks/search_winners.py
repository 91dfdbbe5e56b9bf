"""Measures how good searches' winners are: `python -m benchmarks.search_winners PART FOLDER`.

PART is `optima` or `sharing`. FOLDER keeps each finished search, so the benchmark can be resumed.
"""

import argparse
import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import metatransfer
from benchmarks.runs import run_inputs
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunContext, RunInput

Point = dict[str, Any]
SETTINGS: dict[str, Any] = {"episodes": 1000, "trace_every": 0}
RANGES = {"inner_lr": (0.01, 30.0), "episode_length": (2, 200)}
TRIALS, SEEDS = 64, 20
FRESH_SCMS = {10: 256, 30: 256, 50: 1024, 100: 1024, 300: 64, 1000: 48}
SWEEP = [10, 30, 100, 300, 1000]
_GRID_RATES, _GRID_LENGTHS, _SCREENING_SCMS, _GRID_LEADERS = 25, 16, 4, 24
_FRESH_SEED = 1_000_000
_OBJECTIVE = "samples_to_converge"
_PENALTY = 10 * SETTINGS["episodes"] * RANGES["episode_length"][1]


def kept(path: Path, compute: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `compute`, from `path` if it has been computed before."""
    if not path.exists():
        path.write_text(json.dumps(compute(*arguments)))
    return json.loads(path.read_text())


def scores(size: int, points: Sequence[Point], scms: range) -> np.ndarray:
    """Return each point's mean log samples, on SCMs that no search has met."""
    settings = [run_inputs(1, categories=size, **SETTINGS, **point)[0].settings for point in points]
    total = np.zeros(len(points))
    for scm in scms:
        context = RunContext(Backend.on("cpu"), {})
        replicate = ReplicateId(_FRESH_SEED, "evaluation", scm)
        results = DirectionTask().run(
            [RunInput(s, replicate, _OBJECTIVE) for s in settings], context
        )
        total += [math.log(float(result.measures[_OBJECTIVE] or _PENALTY)) for result in results]
    return total / len(scms)


def grid_leaders(size: int) -> list[Point]:
    """Return the best points of a dense grid, on a few SCMs of their own."""
    rates = np.geomspace(*RANGES["inner_lr"], _GRID_RATES).tolist()
    lengths = np.unique(np.geomspace(*RANGES["episode_length"], _GRID_LENGTHS).round()).tolist()
    grid = [{"inner_lr": r, "episode_length": int(t)} for r, t in itertools.product(rates, lengths)]
    screened = scores(size, grid, range(FRESH_SCMS[size], FRESH_SCMS[size] + _SCREENING_SCMS))
    return [grid[index] for index in np.argsort(screened)[:_GRID_LEADERS]]


def over_grid(size: int, winners: Sequence[Point], folder: Path) -> np.ndarray:
    """Return each winner's samples over those of the grid's best, on the same fresh SCMs."""
    leaders = kept(folder / f"grid-{size}.json", grid_leaders, size)
    fresh = scores(size, [*leaders, *winners], range(FRESH_SCMS[size]))
    return np.exp(fresh[len(leaders) :] - fresh[: len(leaders)].min())


def search(seed: int, sizes: Sequence[int], keys: dict[str, Any]) -> dict[str, Any]:
    """Return the winner at each size, and the CPU seconds of the whole study."""
    space = {name: {"low": low, "high": high, "log": True} for name, (low, high) in RANGES.items()}
    study = {"seed": seed, "replicates": 1, "settings": SETTINGS, "sweep": {"categories": sizes}}
    study["search"] = {"trials": TRIALS, "repeats": 1, "space": space, **keys}
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        done = metatransfer.run(study, out, workers=0, device="cpu", report=False, progress=False)
        seconds = time.process_time() - started
        return {"winners": [cell.winners[0] for cell in done._cells], "seconds": seconds}


def optima(folder: Path, seeds: int) -> None:
    sizes = [50, 100]
    found = [kept(folder / f"optima-{s}.json", search, s, sizes, {}) for s in range(seeds)]
    for index, size in enumerate(sizes):
        ratios = over_grid(size, [each["winners"][index] for each in found], folder)
        close = f"{(ratios <= 1.05).sum()} of {seeds} within 5%"
        print(f"N = {size}: {close}; median {np.median(ratios):.3f}, worst {ratios.max():.3f}")


def sharing(folder: Path, seeds: int, unshared_seeds: int) -> None:
    """Measure sharing on 8 tuning SCMs, which a worker can keep prepared even at N = 1000."""
    found = {
        share: [
            kept(
                folder / f"share-{share}-{seed}.json",
                search,
                seed,
                SWEEP,
                {"share": share, "replicates": 8},
            )
            for seed in range(count)
        ]
        for share, count in ((True, seeds), (False, unshared_seeds))
    }
    for share, studies in found.items():
        print(f"share {share}: {np.mean([each['seconds'] for each in studies]):.1f} CPU seconds")
    for index, size in enumerate(SWEEP):
        winners = [each["winners"][index] for each in found[True] + found[False]]
        parts = np.split(over_grid(size, winners, folder), [seeds])
        texts = [f"mean {part.mean():.3f}, worst {part.max():.3f}" for part in parts]
        print(f"N = {size}: shared {texts[0]}; unshared {texts[1]}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["optima", "sharing"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--unshared-seeds", type=int, default=SEEDS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    scores(2, [{}], range(1))  # compiles the kernels before anything is timed
    if options.part == "optima":
        optima(options.folder, options.seeds)
    else:
        sharing(options.folder, options.seeds, options.unshared_seeds)
