"""Checks this machine's GPU, and writes one page: `python -m benchmarks.gpu_check [PAGE]`.

It runs the GPU's tests, `doctor`, and a short tuned study on each device. It needs no network. Each
step has a share of 9 minutes, and the page says what was skipped, what failed and what ran out of
time. The exit status is 1 if a step failed or ran out of time.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

import metatransfer
from metatransfer.study.workers.allowance import usable_cores
from metatransfer.tasks.core.gpus import gpu_fault

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "benchmarks" / "studies" / "gpu-check.yaml"
SECONDS = {"tests": 170, "doctor": 140, "study": 65}
_LAST_LINES = 60


class Step(NamedTuple):
    name: str
    outcome: str
    seconds: float = 0.0
    output: str = ""


def run_step(name: str, limit: float, *arguments: str | Path) -> Step:
    """Run a Python module, and end it with all that it has started after `limit` seconds."""
    print(f"Running {name}", file=sys.stderr, flush=True)
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command, variables = [sys.executable, "-u", "-m", *arguments], {"OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=log, stderr=log
        )
        try:
            outcome = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            if process.poll() is None:
                leader = psutil.Process(process.pid)
                for each in [*leader.children(recursive=True), leader]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
        log.seek(0)
        return Step(
            name, outcome, time.monotonic() - started, "".join(log.readlines()[-_LAST_LINES:])
        )


def run_steps(folder: Path) -> Iterator[Step]:
    no_gpu = (fault := gpu_fault()) and f"skipped: {fault}"
    if skipped := no_gpu or (not find_spec("pytest") and "skipped: pytest is not installed"):
        yield Step("the GPU's tests", skipped)
    else:
        chosen = "tests/tasks", "-k", "cuda or test_gpu", "--continue-on-collection-errors"
        shared = ("-n", str(min(8, usable_cores())), "--dist=load") if find_spec("xdist") else ()
        yield run_step(
            "the GPU's tests", SECONDS["tests"], "pytest", "-qrfEs", "--tb=line", *chosen, *shared
        )
    yield run_step("`doctor`", SECONDS["doctor"], "metatransfer", "doctor")
    for device in ("cpu", "cuda", "auto"):
        name = f"the study on `{device}`"
        if no_gpu and device == "cuda":
            yield Step(name, no_gpu)
            continue
        options = ["--out", str(folder / device), "--device", device, "--no-report"]
        options += [] if find_spec("ray") else ["--workers", "0"]
        name += "" if find_spec("ray") else ", with no actors since Ray is not installed"
        yield run_step(name, SECONDS["study"], "metatransfer", "run", STUDY, *options)


def compare_studies(folder: Path) -> Iterator[str]:
    """Yield a row for each arm of each study that has runs, beside the same runs on `cpu`."""
    yield "| `--device` | arm | computed on | runs | median `mean_delta` | outcomes as on `cpu` |"
    yield "|---|---|---|--:|--:|--:|"
    on_cpu = pd.Series(dtype=str)
    for device in ("cpu", "cuda", "auto"):
        if not any((folder / device / "runs").glob("*.parquet")):
            continue
        runs = metatransfer.load(folder / device).set_index(["arm", "replicate"])
        on_cpu = runs["status"].astype(str) if device == "cpu" else on_cpu
        for arm, own in runs.groupby("arm", observed=True):
            same = (own["status"].astype(str) == on_cpu.reindex(own.index)).sum()
            used, delta = ", ".join(sorted(set(own["device"]))), own["mean_delta"].median()
            yield f"| `{device}` | {arm} | {used} | {len(own)} | {delta:.4g} | {same} |"


def main() -> None:
    page = Path(sys.argv[1] if sys.argv[1:] else "results/gpu-check.md")
    page.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        steps = list(run_steps(Path(folder)))
        lines = ["# GPU check", "", "| step | outcome | seconds |", "|---|---|--:|"]
        lines += [f"| {step.name} | {step.outcome} | {step.seconds:.0f} |" for step in steps]
        lines += ["", "A study's seconds include its start and any compiling.", ""]
        lines += compare_studies(Path(folder))
        for step in steps:
            if output := step.output.replace(folder, "FOLDER").rstrip():
                lines += ["", f"## Output of {step.name}", "", "````text", output, "````"]
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*(f"{step.name}: {step.outcome}" for step in steps), f"The page is {page}", sep="\n")
    sys.exit(any(not step.outcome.startswith(("passed", "skipped")) for step in steps))


if __name__ == "__main__":
    main()
