"""Measures what a million reported points cost the driver: `python -m benchmarks.curves`.

Each study runs in a new process with `workers=0`, so the figures include the work of its one
worker on the rows, but not that of the worker's child, which runs the task. A study that reports
nothing gives the baseline.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import metatransfer

_TASK = """
import metatransfer

class Steps(metatransfer.Task):
    class Settings(metatransfer.Settings):
        steps: int = 0
        rate: float = 1.0
    measures = {"loss": "lower"}
    def run(self, random, device):
        for step, loss in enumerate(random.random(self.settings.steps).tolist()):
            self.report(step, loss=loss)
        return {"loss": self.settings.rate}
"""
_SEARCH = {"replicates": 1, "repeats": 1, "race": False, "sampler": "random"}


def measure(runs: int, steps: int, trials: int) -> tuple[float, float, int]:
    """Return this process's CPU seconds in a study, its peak MB, and the stored points."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "steps.py").write_text(_TASK)
        study = {
            "replicates": runs,
            "settings": {"task": f"{folder}/steps.py:Steps", "steps": steps},
        }
        if trials:
            study["search"] = _SEARCH | {"trials": trials, "space": {"rate": {"low": 0, "high": 1}}}
        run, started = metatransfer.run, time.process_time()
        run(study, f"{folder}/out", workers=0, device="cpu", report=False, progress=False)
        seconds, usage = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF)
        tables = [path.name for path in Path(folder, "out").glob("*curves")]
        points = sum(len(metatransfer.load(f"{folder}/out", name, ["step"])) for name in tables)
    return seconds, usage.ru_maxrss / 2**10, points


if __name__ == "__main__":
    if sys.argv[1:]:
        print("{:.2f} s, {:.0f} MB, {:,} points".format(*measure(*map(int, sys.argv[1:]))))
    for runs, steps, trials in (
        () if sys.argv[1:] else ((1, 10**6, 0), (1000, 1000, 0), (1, 10**4, 99))
    ):
        for each in (0, steps):
            print(f"{runs} runs and {trials} trials of {each:,} steps:", end=" ", flush=True)
            subprocess.run(
                [sys.executable, __file__, str(runs), str(each), str(trials)], check=True
            )
