import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import metatransfer
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from metatransfer.study.search.tuning import TrialRuns
from metatransfer.study.workers.jobs import JobMaker
from tests.study.helpers import run

BUILT_IN = ["auroc", "auprc", "f1", "skeleton_f1", "shd_cpdag", "is_cpdag"]
MEASURES = """
def fit(truth, beliefs, data):
    return abs(data.values @ beliefs.weights).mean() + (truth & beliefs.graph).sum()

def edges(beliefs):
    return beliefs.graph.sum()

def sparse(beliefs):
    return 0 if beliefs.graph.any() else 1 / int(beliefs.graph.sum())
"""
OBSERVATIONAL = {"task": "observational", "scm": "linear", "variables": 3}
GRAPH = {"task": "graph", "scm": "linear", "variables": 3, "episodes": 5, "hold": 1}
GRAPH |= {"pretrain_samples": 30, "policy": "uncertainty", "trace_every": 0}
STUDY = {
    "replicates": 2,
    "arms": [
        {
            "name": "tuned",
            "settings": OBSERVATIONAL | {"method": "sort_regress"},
            "search": {"trials": 2, "replicates": 1, "repeats": 2, "space": {"samples": [20, 30]}},
        },
        {"name": "episodes", "settings": GRAPH | {"method": "sort_regress"}},
        {"name": "pair", "settings": {"task": "direction", "episodes": 10}},
    ],
}


@pytest.fixture
def measures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(MEASURES)
    return Path("m.py")


def runs_of(folder):
    runs = metatransfer.load(folder).drop(columns="seconds").sort_values(["arm", "replicate"])
    return runs.reset_index(drop=True).sort_index(axis=1)


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_a_measure_that_is_added_or_edited_is_as_in_a_fresh_run(
    measures, without_child, computed, capsys
):
    plain = runs_of(run(STUDY, "later").folder)
    study = STUDY | {"measures": ["m.py:fit"]}
    for number, source in enumerate([MEASURES, MEASURES.replace("mean()", "max()")]):
        measures.write_text(source)
        computed.clear()
        later = runs_of(run(study, "later").folder)
        assert not computed and "Filled in fit for 4 stored runs" in said(capsys)
        pd.testing.assert_frame_equal(later, runs_of(run(study, f"fresh{number}").folder))
        pd.testing.assert_frame_equal(later.drop(columns="fit"), plain)
    measures.write_text(MEASURES.replace("mean()", "men()"))
    assert runs_of(run(study, "later").folder)["fit"].isna().all()
    assert len(re.findall(r'm.py:fit is null [^"]*"\S*m.py", line 3', said(capsys))) == 1


def test_a_broken_measure_is_said_once_for_stored_and_new_runs(measures, without_child, capsys):
    measures.write_text("def bad(data):\n    raise ValueError(data.values[0, 0])")
    study = {"replicates": 2, "settings": OBSERVATIONAL | {"method": "empty", "samples": 20}}
    run(study, "out")
    run(study | {"replicates": 4, "measures": ["m.py:bad"]}, "out")
    assert said(capsys).count("m.py:bad is null") == 1


def test_a_trial_does_not_win_by_a_measure_that_fails(measures, without_child, capsys):
    search = {"trials": 2, "replicates": 1, "objective": "sparse"}
    search["space"] = {"method": ["empty", "sort_regress"]}
    study = {"replicates": 1, "settings": OBSERVATIONAL | {"graph": "chain", "samples": 50}}
    folder = run(study | {"search": search, "measures": ["m.py:sparse"]}, "out").folder
    assert metatransfer.load(folder)["method"].tolist() == ["sort_regress"]
    assert said(capsys).count("ZeroDivisionError") == 1


def test_tuning_computes_only_the_measures_that_it_uses(measures):
    search = {"objective": "shd", "constraints": {"edges": {"max": 2}}}
    study = {"settings": OBSERVATIONAL, "search": search | {"space": {"sparsity": [0.1, 0.2]}}}
    planned = plan_study(load_study(study | {"measures": ["m.py:fit", "m.py:edges"]}))
    maker, [cell] = JobMaker(planned.resolve, planned.manifest, "cpu"), planned.cells
    point = {"sparsity": 0.1}
    tuning = maker.tuning(cell, 0, TrialRuns(0, 0, point, [0])).spec
    reported = maker.evaluation(cell, [0], point, 0, 0).spec
    assert [each.name for each in tuning.run_input(0).own_measures] == ["edges"]
    assert list(reported.code) == ["m.py:fit", "m.py:edges"]
    assert reported.is_isolated and reported.max_group is None


@pytest.mark.parametrize("name", ["format-1/observational", "format-1/enco"])
def test_a_released_folder_gets_the_built_in_measures(name, tmp_path, computed):
    """No run of `enco` can be repeated, so these values come from its rows."""
    copy = shutil.copytree(Path(__file__).parent / name, tmp_path / "copy")
    runs = metatransfer.load(run(copy / "study.yaml", copy / "results").folder).set_index("run_id")
    assert not computed and runs[BUILT_IN].notna().all(axis=None)
    for run_id, edges in metatransfer.load(copy / "results", "edges").groupby("run_id"):
        learnt = edges["belief"] > 0.5 if "enco" in name else edges["learnt_edge"]
        hits, total = (learnt & edges["true_edge"]).sum(), learnt.sum() + edges["true_edge"].sum()
        assert runs["f1"][run_id] == pytest.approx(2 * hits / total)


def test_a_released_folder_gets_the_values_of_a_fresh_run(measures):
    """The fresh run computes the measure in a child process."""
    copy = shutil.copytree(Path(__file__).parent / "format-1/observational", "copy")
    study = yaml.safe_load(Path(copy, "study.yaml").read_text())
    study = {"name": "observational", **study, "measures": ["m.py:fit"]}
    later, fresh = (
        metatransfer.load(run(study, folder).folder).sort_values(["method", "replicate"])
        for folder in ("copy/results", "fresh")
    )
    for name in [*BUILT_IN, "fit"]:
        assert later[name].tolist() == pytest.approx(fresh[name].tolist(), rel=1e-3)
