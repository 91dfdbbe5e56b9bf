"""The command ends quietly, and as any other Python program does."""

import subprocess
import sys

import pytest

SOURCE = """
import atexit, os
import metatransfer
import triton  # as torch.optim does. It lists its objects as leaks if they are not collected.

class Noisy(metatransfer.Task):
    measures = {"y": "lower"}
    def run(self, random, device):
        Noisy.unclosed = open("unclosed", "w")
        Noisy.unclosed.write("flushed")
        atexit.register(print, "goodbye")
        return {"y": 1.0}
"""


@pytest.mark.slow
def test_nothing_is_said_of_leaks_and_the_users_exit_handlers_run(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "noisy.py").write_text(SOURCE)
    (tmp_path / "s.yaml").write_text("replicates: 1\nsettings: {task: noisy.py:Noisy}")
    command = [sys.executable, "-m", "metatransfer", "run", "s.yaml", "--workers=0", "--no-report"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "leak" not in ended.stderr and "goodbye" in ended.stdout
    assert (tmp_path / "unclosed").read_text() == "flushed"
