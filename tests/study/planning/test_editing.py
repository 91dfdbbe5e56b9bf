"""After any edit of a study or its code, `run` computes what has changed, and nothing else."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import metatransfer
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.edits import Edits
from metatransfer.study.planning.manifest import plan_study
from tests.study.helpers import interrupted_copies, run

LEARNER = '''
from pathlib import Path

import numpy as np

import helper
import metatransfer


class Correlations(metatransfer.GraphLearner):
    """{docstring}"""

    class Settings(metatransfer.Settings):
        cut: float = {cut}
        shift: Path = Path("shift.txt")

    def fit(self, data, random):  # {comment}
        shift = float(self.settings.shift.read_text())
        self.weights = np.triu(np.corrcoef(data.values.T) * helper.SCALE + shift) ** {power}

    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(abs(self.weights) > self.settings.cut, self.weights)
'''
MEASURES = """
def largest(beliefs):
    return abs(beliefs.probability).sum() * {factor}

def spread(truth, data):
    return data.values.std() + truth.sum()
"""
ARMS = {
    "own": {"settings": {"method": "mine.py:Correlations"}},
    "tuned": {"settings": {"method": "mine.py:Correlations", "standardised": True}},
    "sorted": {"settings": {"method": "sort_regress"}},
    "notears": {"settings": {"method": "notears"}},
}
FIRST = {
    **{"docstring": "a", "comment": "a", "cut": 0.5, "power": 1, "scale": 1, "shift": 0},
    **{"factor": 1, "measures": (), "prefix": "", "folder": "."},
    **{"arms": ("own", "tuned", "sorted"), "variables": (3, 4), "samples": 30},
    **{"replicates": 2, "trials": 3},
}
EDITS = {
    "docstring": "ab",
    "comment": "ab",
    "cut": (0.5, 0.7),
    "power": (1, 3),
    "scale": (1, 0.5),
    "shift": (0, 0.1),
    "factor": (1, 2),
    "measures": ((), ("largest",), ("spread", "largest")),
    "prefix": ("", "new "),
    "folder": (".", "moved"),
    "arms": (("own", "tuned", "sorted"), ("sorted",), ("tuned", "own"), ("notears", "own")),
    "variables": ((3, 4), (4,), (4, 3), (3, 5)),
    "samples": (30, 40),
    "replicates": (1, 2, 3),
    "trials": (2, 3, 8, 12),
}
KEYS = {
    "runs": ["run_id"],
    "trials": ["cell_id", "trial"],
    "races": ["cell_id", "trial", "stage"],
    "edges": ["run_id", "source", "target"],
}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**changes):
    """Write the files of a study, and return the study."""
    state = FIRST | changes
    folder = Path(state["folder"])
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(LEARNER.format(**state))
    (folder / "helper.py").write_text(f"SCALE = {state['scale']}  # {state['comment']}")
    Path("shift.txt").write_text(str(state["shift"]))
    Path("measures.py").write_text(MEASURES.format(**state))
    search = {"trials": state["trials"], "replicates": 1, "repeats": 1}
    search["space"] = {"cut": {"low": 0.1, "high": 0.9}}
    arms = [
        {
            "name": state["prefix"] + name,
            **ARMS[name],
            "search": search if name == "tuned" else None,
        }
        for name in state["arms"]
    ]
    study = {
        "replicates": state["replicates"],
        "settings": {"task": "observational", "scm": "linear", "samples": state["samples"]},
        "sweep": {"variables": state["variables"]},
        "measures": [f"measures.py:{name}" for name in state["measures"]],
        "arms": arms,
    }
    return json.loads(json.dumps(study).replace("mine.py", str(folder / "mine.py")))


def update(out="out", keep=False, **changes):
    return run(write(**changes), out, debug=True, keep=keep).folder


def tables(folder):
    found = {}
    for name, key in KEYS.items():
        rows = pd.read_parquet(Path(folder, name)).drop(columns="seconds", errors="ignore")
        found[name] = rows.sort_values(key, ignore_index=True)
    return found


def assert_same_tables(actual, expected):
    for name in KEYS:
        pd.testing.assert_frame_equal(actual[name], expected[name], check_exact=True, obj=name)


def counts(computed):
    """Count the runs on fresh SCMs by method, and the tuning runs, and forget them."""
    names = ["tuning" if each.objective else each.settings["method"] for each in computed]
    computed.clear()
    return Counter(name.rpartition(":")[2] for name in names)


@pytest.mark.parametrize("seed", range(4))
def test_any_chain_of_edits_gives_the_tables_of_a_fresh_run_and_loses_no_run(seed):
    draw, state, run_ids = random.Random(seed), {}, set()
    for step in range(10):
        for name in draw.sample(sorted(EDITS), draw.randint(1, 3)):
            state[name] = draw.choice(EDITS[name])
        found = tables(update(**state))
        assert_same_tables(found, tables(update(f"fresh{step}", **state)))
        run_ids |= set(found["runs"]["run_id"])
    superseded = metatransfer.load("out", "superseded/runs")["run_id"]
    assert {*found["runs"]["run_id"], *superseded} == run_ids
    assert metatransfer.verify("out").is_intact


@pytest.mark.parametrize(
    "edit",
    [
        {"comment": "b", "docstring": "b"},
        {"prefix": "new ", "folder": "moved", "arms": ("sorted", "tuned", "own")},
        {"arms": ("sorted",), "variables": (4,), "replicates": 1},
        {"measures": ("spread", "largest")},
    ],
)
def test_these_edits_and_their_undoing_compute_nothing(computed, edit):
    before = tables(update())
    computed.clear()
    update(**edit)
    assert_same_tables(tables(update()), before)
    assert not computed


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"power": 3}, "mine.py:Correlations was edited"),
        ({"cut": 0.7}, "mine.py:Correlations was edited"),
        ({"scale": 0.5}, "helper.py was edited"),
        ({"shift": 0.1}, "the content of shift.txt has changed"),
    ],
)
def test_a_real_edit_computes_only_its_cells_and_undoing_it_nothing(computed, capsys, edit, reason):
    before = tables(update())
    computed.clear()
    recomputed = metatransfer.plan(write(**edit), "out").recomputed
    assert len(recomputed) == 4 and set(recomputed.values()) == {reason}
    after = tables(update(**edit))
    assert counts(computed) == {"Correlations": 8, "tuning": 6}
    if "shift" not in edit:  # Data seed a search, as settings do, and code does not.
        assert set(after["trials"]["params"]) == set(before["trials"]["params"])
    said = " ".join(capsys.readouterr().err.split())
    assert reason in said and "--keep" in said
    assert len(metatransfer.load("out", "superseded/runs")) == 8
    for state, expected in (({}, before), (edit, after)):
        assert_same_tables(tables(update(**state)), expected)
    assert not computed and len(metatransfer.load("out", "superseded/runs")) == 8


def test_keep_declares_an_edit_harmless_and_the_manifest_records_it(computed):
    before = tables(update())
    computed.clear()
    assert not metatransfer.plan(write(scale=1.0), "out", keep=True).recomputed
    update(keep=True, scale=1.0)
    for scale in (1.0, 1, 1.0):
        assert_same_tables(tables(update(scale=scale)), before)
    assert not computed
    cells = json.loads(Path("out/manifest.json").read_text())["cells"]
    edits = {cell["arm"]: [each["edit"] for each in cell["kept"]] for cell in cells}
    assert edits == {
        "own": ["helper.py was edited"],
        "tuned": ["helper.py was edited"],
        "sorted": [],
    }
    update(scale=0.5)
    assert counts(computed) == {"Correlations": 8, "tuning": 6}


def test_keep_holds_after_a_run_without_it_was_stopped_and_undone(computed):
    small = {"arms": ("own",), "variables": (3,)}
    update(**small)
    update(**small, scale=1.0, replicates=1)  # as far as it came
    update(**small)
    computed.clear()
    update(**small, scale=1.0, keep=True)
    assert not computed


def swept_files(*contents, **options):
    names = [f"{number}.txt" for number in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_text(content)
    study = write(arms=("own",), replicates=1) | {"sweep": {"shift": names, "variables": [3]}}
    run(study, "out", debug=True, **options)
    return metatransfer.load("out")["shift"].sort_values().tolist()


def test_both_sides_of_a_kept_edit_can_be_swept():
    swept_files("0")
    swept_files("0.0", keep=True)
    assert swept_files("0", "0.0") == ["0.txt", "1.txt"]


def test_a_swept_file_is_compared_with_no_other_file_of_the_sweep(monkeypatch):
    swept_files(*"01234")
    compared, between = [], Edits.between
    monkeypatch.setattr(Edits, "between", lambda *a: compared.append(a[1:]) or between(*a))
    swept_files(*"01234")
    assert compared and all(stored.inputs == planned.inputs for stored, planned in compared)


def test_a_race_goes_and_comes_as_in_a_fresh_run():
    study = write(arms=("tuned",), variables=(3,), trials=9)
    for step, race in enumerate([{}, {"race": False}, {}]):
        arms = [study["arms"][0] | {"search": study["arms"][0]["search"] | race}]
        for out in ("out", f"fresh{step}"):
            run(study | {"arms": arms}, out, debug=True)
        assert_same_tables(tables("out"), tables(f"fresh{step}"))
        assert tables("out")["races"].empty == bool(race)


def test_rows_that_a_kill_has_left_in_superseded_do_not_return_twice():
    small = {"arms": ("tuned",), "variables": (3,)}
    before = tables(update(**small))
    update(arms=("sorted",), variables=(3,))
    small["arms"] += ("sorted",)
    shutil.copytree("out/superseded/trials", "left")
    update(**small)
    shutil.copytree("left", "out/superseded/trials", dirs_exist_ok=True)
    update(arms=("sorted",), variables=(3,))
    assert len(tables(update(**small))["trials"]) == len(before["trials"])


def test_a_manifest_that_lists_no_code_goes_on_by_the_copy_of_the_file():
    update(arms=("own",))
    manifest = json.loads(Path("out/manifest.json").read_text())
    for cell in manifest["cells"]:
        [(reference, identity)] = cell["code"].items()
        cell["code"] = {reference: manifest["code"][identity]["files"]["mine.py"]}
    del manifest["code"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    assert not metatransfer.plan(write(arms=("own",), comment="b"), "out").recomputed
    assert len(metatransfer.plan(write(arms=("own",), power=3), "out").recomputed) == 2


def test_keep_does_not_cover_a_changed_setting_and_brings_back_no_older_code(computed):
    update(arms=("own",), power=3)
    update(arms=("sorted",))
    for edit in ({}, {"cut": 0.7}):
        computed.clear()
        update(keep=True, arms=("own",), **edit)
        assert counts(computed) == {"Correlations": 4}


def test_keep_does_not_choose_among_the_values_of_a_setting_that_is_gone():
    study = write(arms=("own",), variables=(3,))
    run(study | {"sweep": {"variables": [3], "cut": [0.1, 0.9]}}, "out", debug=True)
    source = Path("mine.py").read_text().replace("cut: float = 0.5", "")
    Path("mine.py").write_text(source.replace("self.settings.cut", "0.9"))
    for out in ("out", "fresh"):
        run(study, out, debug=True, keep=True)
    assert_same_tables(tables("out"), tables("fresh"))


def test_a_measure_that_is_searched_counts_as_code_of_that_search(computed):
    def tune(better, **changes):
        study = write(arms=("own", "tuned"), variables=(3,), **changes)
        study["arms"][1]["search"]["objective"] = "largest"
        run(study | {"measures": [{"measures.py:largest": better}]}, "out", debug=True)
        return counts(computed)

    tune("lower")
    for better in ("lower", "higher"):  # One run of the other arm is repeated first.
        assert tune(better, factor=2) == {"Correlations": 2 + 1, "tuning": 3}
    assert not tune("lower")


def test_a_measure_has_a_direction_only_if_it_is_given_or_optimised():
    def directions(study):
        task = plan_study(load_study(study)).manifest.tasks["observational"]
        return [task.measure(name).better for name in ("spread", "largest")]

    study = write(measures=("spread", "largest"))
    assert directions(study) == [None, None]
    study["arms"][1]["search"]["objective"] = "Largest"
    assert directions(study) == [None, "lower"]
    given = {"measures.py:spread": "lower", "measures.py:largest": "higher"}
    assert directions(study | {"measures": given}) == ["lower", "higher"]


def test_superseded_rows_keep_a_column_that_has_gone_or_changed_its_type():
    source = """
import metatransfer
class Echo(metatransfer.Task):
    class Settings(metatransfer.Settings):
        {setting}
    measures = {{"{measure}": "lower"}}
    def run(self, random, device):
        return {{"{measure}": random.random()}}
"""

    def echo(setting, measure):
        Path("echo.py").write_text(source.format(setting=setting, measure=measure))
        run({"replicates": 2, "settings": {"task": "echo.py:Echo"}}, "out", debug=True)
        return metatransfer.load("out")

    first = echo("size: int = 3", "loss")
    for setting in ("size: float = 0.1", "size: str = 'large'", "other: bool = True"):
        last = echo(setting, "error")
    assert not {"size", "loss"} & set(last)
    for old in (
        metatransfer.load("out", "superseded/runs"),
        pd.read_parquet("out/superseded/runs"),
    ):
        assert sorted(set(old["size"])) == ["0.1", "3", "large"] and old["loss"].count() == 2
    pd.testing.assert_frame_equal(echo("size: int = 3", "loss"), first)


def test_runs_whose_superseded_edges_were_deleted_are_computed_again(computed):
    before = tables(update(arms=("own",)))
    update(arms=("sorted",))
    shutil.rmtree("out/superseded/edges")
    computed.clear()
    assert_same_tables(tables(update(arms=("own",))), before)
    assert counts(computed) == {"Correlations": 4}


@pytest.mark.slow
def test_a_kill_while_rows_leave_and_return_loses_none(computed, tmp_path):
    small = {"arms": ("tuned", "sorted"), "variables": (3,)}
    states = [small, small | {"power": 3, "prefix": "new "}]
    expected = [tables(update(tmp_path / "start", **state)) for state in states]
    computed.clear()
    killed = list(interrupted_copies(write(**small), tmp_path / "start"))
    for number, folder in enumerate(killed):
        metatransfer.status(folder)
        for index in (number % 2, 1 - number % 2):  # The next run goes on, or takes the edit back.
            assert_same_tables(tables(update(folder, **states[index])), expected[index])
    assert len(killed) > 20 and not computed


def test_a_shared_search_goes_on_without_the_smaller_size():
    def study(sizes, trials):
        search = {"trials": trials, "replicates": 1, "share": True, "race": False}
        search["space"] = {"inner_lr": {"low": 0.1, "high": 1}}
        settings = {"episodes": 20}
        return {
            "replicates": 1,
            "settings": settings,
            "sweep": {"categories": sizes},
            "search": search,
        }

    for sizes, trials in (([3, 4, 5], 4), ([3, 4, 5], 2), ([4, 5], 9)):
        assert run(study(sizes, trials), "out").finished
    assert len(metatransfer.load("out", "trials")) == 18
