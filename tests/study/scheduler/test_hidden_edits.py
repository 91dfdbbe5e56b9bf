"""A stored run is repeated before a user's cell grows, to find edits that no identity shows."""

import json
from pathlib import Path

import pytest

import metatransfer
from tests.study.helpers import run

SOURCE = """
import itertools, os, time
from pathlib import Path
import metatransfer

CALLS = itertools.count()

class Reads(metatransfer.Task):
    class Settings(metatransfer.Settings):
        size: int = 1
        rate: float = 0.5
    measures = {{"y": "lower", "z": None}}
    def run(self, random, device):
        y = float(Path(f"{{self.settings.size}}.txt").read_text()) * self.settings.rate * 2
        return {{"y": y, "z": {z}}}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.py").write_text(SOURCE.format(z=0))
    for size in (1, 2, 3):
        Path(f"{size}.txt").write_text("1")


def values(replicates, sizes=(1,), search=None, **options):
    study = {"settings": {"task": "task.py:Reads"}, "sweep": {"size": sizes}, "search": search}
    run(study | {"replicates": replicates}, "out", **{"debug": True} | options)
    return metatransfer.load("out").sort_values(["size", "replicate"])["y"].tolist()


def superseded():
    return metatransfer.load("out", "superseded/runs")["y"].tolist()


@pytest.mark.parametrize("options", [{"debug": False}, {}])
def test_a_file_that_the_class_opens_counts_once_runs_are_added(options, capsys):
    assert values(2, **options) == [1, 1]
    Path("1.txt").write_text("100")
    assert values(4, **options) == [100] * 4 and superseded() == [1, 1]
    assert "`y` has 100.0 in place of 1.0" in " ".join(capsys.readouterr().err.split())
    assert metatransfer.verify("out").is_intact


def test_one_run_is_repeated_for_each_growing_cell_and_none_if_nothing_is_added(computed):
    for replicates, sizes, count in (
        (2, [1, 2], 4),
        (2, [1, 2], 0),
        (3, [1, 2], 4),
        (3, [1, 2, 3], 4),
    ):
        computed.clear()
        values(replicates, sizes)
        assert len(computed) == count


def test_an_edit_is_seen_in_any_cell_and_counts_for_all_of_the_class():
    values(1, [1, 2, 3])
    values(1, [1, 2])
    Path("2.txt").write_text("5")
    Path("3.txt").write_text("7")
    assert values(2, [1, 2]) == [1, 1, 5, 5]
    assert values(1, [1, 2, 3]) == [1, 5, 7]


def test_a_new_cell_is_not_set_beside_stale_ones():
    values(1)
    Path("1.txt").write_text("5")
    assert values(1, [1, 2]) == [5, 1]


def test_a_search_that_has_no_run_yet_repeats_a_trial():
    search = {"trials": 2, "replicates": 1, "race": False, "space": {"rate": {"low": 1, "high": 2}}}
    values(1, search=search)
    for part in Path("out/runs").glob("0*"):
        part.unlink()
    Path("1.txt").write_text("100")
    values(1, search=search)
    assert metatransfer.load("out", "trials")["score"].min() > 100


@pytest.mark.parametrize(
    "z",
    [
        "time.time() - os.path.getmtime('task.py') + 3000",
        "next(CALLS)",
        "int.from_bytes(os.urandom(6))",
    ],
)
def test_a_value_that_cannot_be_repeated_is_no_edit_and_hides_none(z, capsys):
    Path("task.py").write_text(SOURCE.format(z=z))
    for replicates in (2, 3, 4):
        values(replicates)
    assert not superseded()
    assert capsys.readouterr().err.count("gives another z") == 1
    Path("1.txt").write_text("100")
    assert values(5) == [100] * 5


def test_a_value_that_varies_seldom_is_no_edit():
    Path("task.py").write_text(SOURCE.format(z="int(next(CALLS) % 10 == 0)"))
    for replicates in (1, 2):
        values(replicates)
    assert not superseded()


def test_a_repetition_that_always_differs_in_one_way_is_believed_only_once(monkeypatch):
    from metatransfer.study.scheduler.repeatable import StoredResult

    def as_on_another_machine(*arguments, read=StoredResult.read_repetition):
        return read(*arguments) | {"y": [1.5]}

    monkeypatch.setattr(StoredResult, "read_repetition", as_on_another_machine)
    for replicates in (1, 2, 3, 4):
        values(replicates)
    assert superseded() == [1]


def test_keep_overrules_a_moved_result_and_records_that():
    values(2)
    Path("1.txt").write_text("100")
    assert values(3, keep=True) == [1, 1, 100]
    assert values(4) == [1, 1, 100, 100]
    [edit] = json.loads(Path("out/manifest.json").read_text())["cells"][0]["kept"]
    assert "repeated run" in edit["edit"]


def test_a_repetition_that_fails_supersedes_nothing():
    values(1)
    Path("1.txt").unlink()
    assert values(2, debug=False)[0] == 1 and not superseded()


@pytest.mark.slow
def test_a_long_run_is_repeated_on_the_actors(monkeypatch):
    from metatransfer.study.scheduler import hidden_edits

    values(1)
    monkeypatch.setattr(hidden_edits, "_WITHOUT_RAY_SECONDS", 0)
    assert values(2, debug=False, workers=None) == [1, 1] and not superseded()
