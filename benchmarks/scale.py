"""Times a study of many cells, by the default command: `python -m benchmarks.scale`."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import metatransfer

REPLICATES = 100


def study(cells: int, replicates: int) -> dict[str, Any]:
    """Return a study of runs so short that the platform's own work shows."""
    rates = np.geomspace(0.01, 1, cells // 100).round(5).tolist()
    sweep = {"inner_lr": rates, "meta_lr": np.geomspace(0.1, 4, 100).round(4).tolist()}
    return {"replicates": replicates, "settings": {"episodes": 12}, "sweep": sweep}


def measure(cells: int, replicates: int, folder: Path, launched: float) -> tuple[float, ...]:
    """Return the seconds from a process's launch to its first batch and end, and its peak MB."""
    from metatransfer.study.scheduler.pools import StartingPool

    submit = StartingPool.submit
    submit_times = []

    def timed(*arguments: Any) -> None:
        submit_times.append(time.time() - launched)
        submit(*arguments)

    with patch.object(StartingPool, "submit", timed):
        status = metatransfer.run(
            study(cells, replicates), folder, device="cpu", report=False, progress=False
        )
    if status.runs != cells * replicates:
        raise RuntimeError(f"runs are missing: {status}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6
    return submit_times[0], time.time() - launched, peak


def main() -> None:
    print("| cells | runs | to the first batch, s | in all, s | driver's peak MB | files |")
    print("|--:|---|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, context.Pool(1, maxtasksperchild=1) as pool:
        for cells, added in ((1000, 0), (10_000, 0), (10_000, 1)):
            folder = Path(scratch, str(cells))
            replicates = REPLICATES + added
            first, total, peak = pool.apply(measure, (cells, replicates, folder, time.time()))
            runs = f"{cells:,} more, as a resume" if added else f"{cells * replicates:,}"
            files = len(list(folder.glob("*/*.parquet")))
            print(
                f"| {cells:,} | {runs} | {first:.1f} | {total:.0f} | {peak:.0f} | {files} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
