"""What users' classes report is stored once, and follows its runs and trials."""

import math
from pathlib import Path

import pandas as pd
import pytest

import metatransfer
from metatransfer.analysis.results.folder import Folder
from tests.study.helpers import run

SOURCE = """
import os, time
import numpy as np
import metatransfer

class Walk(metatransfer.Task):
    class Settings(metatransfer.Settings):
        rate: float = 1.0
        name: str = "loss"
        end: str = "well"
    measures = {"loss": "lower"}
    def run(self, random, device):
        for step in range(3):
            if self.settings.name:
                self.report(step, **{self.settings.name: self.settings.rate * step})
        if self.settings.name:
            self.report(2, gap=float("nan"))
        {"raises": lambda: 1 / 0, "exits": lambda: os._exit(3), "hangs": lambda: time.sleep(60),
         "well": dict}[self.settings.end]()
        return {"loss": self.settings.rate + random.random()}

class Learner(metatransfer.GraphLearner):
    variable_types = ("categorical",)
    def fit(self, data, random):
        for step in range(2):
            self.report(step, environments=len(data.targets))
    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(np.zeros((3, 3)))
"""
SPACE = {"rate": {"low": 0, "high": 1}}
SEARCH = {"trials": 3, "replicates": 2, "repeats": 1, "sampler": "random", "space": SPACE}
KEY = ["cell_id", "repeat", "trial", "stage", "replicate", "step"]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("walk.py").write_text(SOURCE)


def study(**keys):
    return {"name": "walk", "replicates": 2, "settings": {"task": "walk.py:Walk"}} | keys


def stored(folder, table):
    rows = pd.read_parquet(Path(folder, table))
    pd.testing.assert_index_equal(rows.columns, metatransfer.load(folder, table).columns)
    keys = [name for name in (*KEY[:-1], "run_id", "step") if name in rows]
    return rows.sort_values(keys, ignore_index=True)[sorted(rows)]


@pytest.mark.usefixtures("without_child")
def test_the_table_and_its_columns_come_when_they_are_first_reported():
    names = ["", "loss", "Train/Loss"]
    run(study(sweep={"name": names[:1]}), "out")
    assert not Path("out/curves").exists()
    for count in (2, 3):
        run(study(sweep={"name": names[:count]}), "out")
    rows = stored("out", "curves").merge(metatransfer.load("out")[["run_id", "name"]])
    assert len(rows) == 12 and metatransfer.verify("out").is_intact
    for name in names[1:]:
        assert rows[name].dropna().tolist() == [0, 1, 2] * 2
        assert set(rows["name"][rows[name].notna()]) == {name}
    gaps = pd.read_parquet("out/curves", dtype_backend="pyarrow")["gap"].array.__arrow_array__()
    assert [gap if gap is None else math.isnan(gap) for gap in gaps.to_pylist()] == [
        None,
        None,
        True,
    ] * 4
    replayed = metatransfer.replay("out", rows["run_id"][0], "walk.py").tables["curves"]
    assert replayed[rows["name"][0]].tolist() == [0, 1, 2]


@pytest.mark.usefixtures("without_child")
def test_curves_leave_and_return_with_their_cells_and_are_made_again_after_damage():
    def tables():
        return [stored("out", table) for table in ("curves", "trial_curves")]

    run(study(search=SEARCH), "out")
    before = tables()
    trials = before[1].merge(metatransfer.load("out", "trials")[["trial", "rate"]])
    assert (trials["loss"] == trials["rate"] * trials["step"]).all()
    assert (trials["stage"] == 0).sum() == 3 * 2 * 3
    Path("walk.py").write_text(SOURCE.replace("gap=", "other="))
    run(study(search=SEARCH), "out")
    assert all("gap" not in rows and "other" in rows for rows in tables())
    assert len(metatransfer.load("out", "superseded/trial_curves")) == len(before[1])
    Path("walk.py").write_text(SOURCE)
    for lost in ([], ["trial_curves/0*"], ["trials/0*"], ["curves/0*"], ["*manifest.json"]):
        for path in (path for pattern in lost for path in Path("out").glob(pattern)):
            path.write_bytes(b"damaged")
        run(study(search=SEARCH), "out")
        for old, new in zip(before, tables(), strict=True):
            pd.testing.assert_frame_equal(old, new)


@pytest.mark.slow
@pytest.mark.usefixtures("without_child")
@pytest.mark.parametrize("file", ["trials/0", "curves/schema", "runs/0"])
def test_a_kill_between_two_writes_loses_no_point_and_repeats_none(file, monkeypatch):
    def move(folder, name, target, *options, move=Folder.move):
        if target.startswith(file):
            raise KeyboardInterrupt
        move(folder, name, target, *options)

    tuned = study(search=SEARCH | {"race": False})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "move", move)
        run(tuned, "out")
    run(tuned, "out")
    assert list(stored("out", "curves")["step"]) == [0, 1, 2] * 2
    assert list(stored("out", "trial_curves")["step"]) == [0, 1, 2] * 6


@pytest.mark.slow
def test_a_run_that_fails_keeps_its_points():
    run(study(replicates=1, time_limit=0.3, sweep={"end": ["raises", "exits", "hangs"]}), "out")
    rows = stored("out", "curves").merge(metatransfer.load("out")[["run_id", "status"]])
    assert rows["loss"].tolist() == [0, 1, 2] * 3
    assert sorted(rows["status"][::3]) == ["failed", "failed", "timed_out"]


@pytest.mark.usefixtures("without_child")
def test_each_fit_of_a_learner_has_steps_of_its_own():
    settings = {"task": "graph", "method": "walk.py:Learner", "variables": 3, "episodes": 12}
    run({"replicates": 1, "settings": settings}, "out")
    rows = metatransfer.load("out", "curves")
    assert rows["step"].tolist() == [0, 1] * rows["episodes_seen"].nunique()
    assert (rows["environments"] == rows["episodes_seen"] + 1).all()
    assert rows["episodes_seen"].max() == 12
