"""A checkpoint of a user's learner serves the same code, and no other."""

from pathlib import Path

import pytest

import metatransfer
from metatransfer.tasks.core import checkpoint
from tests.study.helpers import run

LEARNER = """
import os
import numpy as np
import metatransfer

class Slow(metatransfer.GraphLearner):
    variable_types = ("categorical",)
    def fit(self, data, random):
        from helper import Belief
        self.belief, self.steps = Belief(), 0
        open("fits", "a").write("x")
    def update(self, data, random):
        import helper
        self.steps += 1
        if self.steps == 9 and os.path.exists("stop"):
            os.remove("stop")
            raise KeyboardInterrupt
    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(np.full((3, 3), self.belief.value))
"""
HELPER = "class Belief:\n    def __init__(self): self.value = 0.1"


@pytest.mark.usefixtures("without_child")
@pytest.mark.parametrize("is_in_file", [True, False])
@pytest.mark.parametrize(("value", "fits"), [("0.1  # the same", "x"), ("0.4", "xx")])
def test_a_checkpoint_outlives_a_comment_but_no_edit(
    tmp_path, monkeypatch, is_in_file, value, fits
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_SHARE", float("inf"))
    for name, text in {"learner.py": LEARNER, "helper.py": HELPER, "stop": ""}.items():
        Path(name).write_text(text)
    exec(LEARNER, cell := {"__name__": "__main__"})
    method = "learner.py:Slow" if is_in_file else cell["Slow"]
    settings = {"task": "graph", "method": method, "variables": 3, "episodes": 12}
    with pytest.raises(KeyboardInterrupt):
        run({"replicates": 1, "settings": settings}, "out")
    assert list(tmp_path.rglob("checkpoints/*.pickle"))
    Path("helper.py").write_text(HELPER.replace("0.1", value))
    run({"replicates": 1, "settings": settings}, "out")
    assert metatransfer.load("out", "edges")["belief"].max() == pytest.approx(float(value[:3]))
    assert Path("fits").read_text() == fits
