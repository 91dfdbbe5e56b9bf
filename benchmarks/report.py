"""The time, memory and size of a report on a million runs: `python -m benchmarks.report [DIR]`.

The results are simulated, since only their size matters. They take 2 GB of disk, and are kept for
the next time if DIR is given.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit

from metatransfer.analysis.results.folder import Folder
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.index import run_ids
from metatransfer.study.storage.store import Store

REPLICATES, EPISODES = 1000, 100
STUDY = {
    "replicates": REPLICATES,
    "settings": {"episodes": EPISODES, "hold": 1},
    "sweep": {
        "categories": [5, 8, 13, 20, 32, 50, 80, 130, 200, 320],
        "inner_lr": np.geomspace(0.1, 3, 10).round(2).tolist(),
        "meta_lr": [0.25, 0.5, 1, 2, 4],
        "prior": ["dense", "sparse"],
    },
}


def simulate(cell: CellPlan, random: np.random.Generator) -> dict[str, pa.Table]:
    """Beliefs that drift upwards, more slowly for more categories."""
    settings = cell.record.settings
    drift = float(settings["categories"] or 0) ** -0.55 * random.lognormal(0, 0.4, (REPLICATES, 1))
    deltas = drift + 0.15 * random.standard_normal((REPLICATES, EPISODES))
    beliefs = expit(deltas.cumsum(axis=1))
    times, censored = (beliefs >= 0.95).argmax(axis=1) + 1, (beliefs < 0.95).all(axis=1)
    ids = pa.array(run_ids(cell.id, 0, "evaluation", range(REPLICATES), {}))
    constants = {
        **settings,
        "cell_id": cell.id,
        "seconds": 0.01,
        "episodes_floor": 2,
        "samples_floor": 40,
    }
    mean, spread = deltas.mean(axis=1), deltas.std(axis=1)
    runs = {
        **{name: pa.repeat(value, REPLICATES) for name, value in constants.items()},
        "run_id": ids,
        "scm_id": ids,
        "replicate": np.arange(REPLICATES),
        "status": np.where(censored, "censored", "converged"),
        "episodes_to_converge": pa.array(times, mask=censored),
        "samples_to_converge": pa.array(20 * times, mask=censored),
        "final_belief": beliefs[:, -1],
        "mean_delta": mean,
        "delta_std": spread,
        "evidence_per_sample": mean / 20,
        "signal_to_noise": mean / spread / 20**0.5,
    }
    traces = {
        "run_id": ids.take(np.arange(REPLICATES).repeat(EPISODES)),
        "episode": np.tile(np.arange(1, EPISODES + 1), REPLICATES),
        "belief": beliefs.ravel(),
        "delta": deltas.ravel(),
    }
    return {"runs": pa.table(runs), "traces": pa.table(traces)}


def fill(folder: Path) -> None:
    planned, random = plan_study(load_study(STUDY)), np.random.default_rng(0)
    cells = planned.cells
    store = Store(Folder(folder), planned.manifest)
    for cell in cells:
        store.append(simulate(cell, random))
    store.compact()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "results")
        if not folder.exists():
            fill(folder)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "metatransfer", "report", folder], check=True)
        seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        page = (folder / "report" / "index.html").stat().st_size / 1e6
        busy = usage.ru_utime + usage.ru_stime
        print(f"{seconds:.0f} s ({busy:.0f} s of CPU), {peak:.2f} GB, a page of {page:.1f} MB")


if __name__ == "__main__":
    main()
