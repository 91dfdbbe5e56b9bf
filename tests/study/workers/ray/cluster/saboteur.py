"""A worker that misbehaves on purpose. It is pickled by value for the actors."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import ray

from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.heartbeat import heartbeat


class Saboteur(Worker):
    """Computes on the CPU whatever it is given, since the GPUs are logical.

    It logs each batch to `folder`, and calls `mischief(self, runs)` before it.
    """

    def __init__(self, device, schemas, fraction, cores, keeps_output, folder, mischief):
        super().__init__("cpu", schemas, fraction, cores, keeps_output)
        self.folder = Path(folder)
        self.mischief = mischief
        self.facts = {
            "pid": os.getpid(),
            "device": device,
            "fraction": fraction,
            "cores": cores,
            "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "node": ray.get_runtime_context().get_node_id(),
        }

    def compute(self, runs):
        cells = sorted({run_input.settings["categories"] for run_input in runs})
        with (self.folder / "batches").open("a") as log:
            log.write(json.dumps(self.facts | {"cells": cells, "runs": len(runs)}) + "\n")
        if self.mischief:
            self.mischief(self, runs)
        return super().compute(runs)

    def is_first(self, event):
        """Whether no worker has met `event` before. This makes a file of that name."""
        with suppress(FileExistsError):
            (self.folder / event).touch(exist_ok=False)
            return True
        return False

    def work_slowly(self, until):
        """Send heartbeats until the condition holds."""
        deadline = time.monotonic() + 100
        while not until():
            assert time.monotonic() < deadline, "the condition never came to hold"
            heartbeat()
            time.sleep(0.05)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


def batches(folder):
    path = Path(folder, "batches")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
