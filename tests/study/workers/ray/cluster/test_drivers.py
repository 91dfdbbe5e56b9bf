"""Drivers as processes of their own: joined, stopped and killed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import ray

import metatransfer
from metatransfer import InputError
from tests.study.helpers import assert_same_results, run, small
from tests.study.workers.ray.helpers import eventually, free_port, join_node

BIN = Path(sys.executable).parent
DYING_DRIVER = """
import os, signal, sys, metatransfer
from metatransfer.analysis.results.folder import Folder
from metatransfer.study.storage import writer

method, table, fatal_count, address = sys.argv[1:]
writer._COMMIT_BYTES = 1
writer.MIN_MERGE_SAVING = 2
seen = []

def change_or_die(folder, *arguments, change=getattr(Folder, method)):
    names = arguments[:2]
    seen.extend(name for name in names if name.startswith(table) and "schema" not in name)
    if len(seen) == int(fatal_count):
        os.kill(os.getpid(), signal.SIGKILL)
    change(folder, *arguments)

setattr(Folder, method, change_or_die)
metatransfer.run("study.yaml", "out", address=address, workers=1, device="cpu", report=False)
"""
PAUSING_DRIVER = """
import time, pathlib
from metatransfer.__main__ import main
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.storage import writer

writer.COMMIT_SECONDS = 3600

def pausing(self, *arguments, record=Scheduler.record):
    record(self, *arguments)
    if self.trials_done:
        pathlib.Path("paused").write_text(str(self.trials_done))
        while True:
            time.sleep(0.05)

Scheduler.record = pausing
main()
"""


@pytest.fixture(scope="module", autouse=True)
def node(cluster):
    node = join_node(cluster, cpus=2, gpus=0)
    yield
    cluster.remove_node(node)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(small(trials=27)))
    return tmp_path


@pytest.mark.slow
def test_a_driver_killed_in_writes_and_in_a_merge_loses_nothing(cluster, home, undisturbed):
    moments = [("move", "trials", 2), ("remove", "trials", 2), ("move", "runs", 1)]
    for moment in moments:
        arguments = [*map(str, moment), cluster.address]
        killed = subprocess.run([sys.executable, "-c", DYING_DRIVER, *arguments], cwd=home)
        assert killed.returncode == -signal.SIGKILL
        assert not metatransfer.status(home / "out").running
    eventually(lambda: ray.available_resources().get("CPU") == 2)
    assert metatransfer.status(home / "out").trials >= 27
    run(small(trials=27), home / "out", workers=2)
    assert_same_results(home / "out", undisturbed)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_what_is_done_and_says_how_to_resume(cluster, home, undisturbed, stop):
    arguments = [
        "run",
        "study.yaml",
        "--out",
        "out",
        "--workers",
        "1",
        "--address",
        cluster.address,
    ]
    with subprocess.Popen(
        [sys.executable, "-c", PAUSING_DRIVER, *arguments],
        cwd=home,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        try:
            paused = home / "paused"
            eventually(lambda: paused.exists() and paused.read_text())
            trials_done = int(paused.read_text())
            with pytest.raises(InputError, match="Another `metatransfer run` is writing"):
                run(small(trials=27), home / "out")
            assert pd.read_parquet(home / "out" / "trials").empty
        finally:
            driver.send_signal(stop)
        stderr = driver.communicate(timeout=120)[1]
    assert driver.returncode == 128 + stop
    assert f"To resume: metatransfer {' '.join(arguments)}" in stderr and "Traceback" not in stderr
    assert len(pd.read_parquet(home / "out" / "trials")) == trials_done
    run(small(trials=27), home / "out")
    assert_same_results(home / "out", undisturbed)


@pytest.mark.parametrize(("form", "reason"), [("", "refused"), ("http://", "its dashboard")])
def test_an_address_without_a_cluster_is_refused_at_once(home, form, reason):
    address = f"{form}127.0.0.1:{free_port()}"
    command = [BIN / "metatransfer", "run", "study.yaml", "--address", address]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and reason in done.stderr
