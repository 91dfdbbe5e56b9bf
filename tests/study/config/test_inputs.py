"""Studies of graphs, and of files that a study names."""

import shutil

import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from tests.study.helpers import run
from tests.tasks.graphs.oracle import LAWN

SHORT = {"task": "graph", "episodes": 12, "pretrain_steps": 5, "pretrain_samples": 100}
SEARCH = {"trials": 2, "replicates": 1, "space": {"inner_lr": [0, 0.1]}}


def lawn_study(tmp_path, name="lawn.bif", **changes):
    (tmp_path / name).write_text(LAWN)
    settings = {**SHORT, "scm": "bif", "network": str(tmp_path / name)}
    return {"name": "lawn", "replicates": 2, "settings": settings, **changes}


def test_a_file_counts_by_its_content_and_is_kept(tmp_path):
    run(lawn_study(tmp_path), tmp_path / "out")
    before = pd.read_parquet(tmp_path / "out/runs")
    assert before[["variables", "categories", "true_edges"]].to_numpy().tolist() == [[3, 3, 3]] * 2
    assert set(pd.read_parquet(tmp_path / "out/edges")["source"]) == {"rain", "hose", "wet"}
    moved = lawn_study(tmp_path, "moved.bif")
    run(moved, tmp_path / "out")
    relabelled = before.assign(network=str(tmp_path / "moved.bif"))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/runs"), relabelled)
    (tmp_path / "moved.bif").write_text(LAWN.replace("0.3, 0.7", "0.4, 0.6"))
    [reason] = metatransfer.plan(moved, tmp_path / "out").recomputed.values()
    assert reason.endswith("moved.bif has changed")
    (tmp_path / "lawn.bif").unlink()
    (tmp_path / "moved.bif").unlink()
    assert metatransfer.replay(tmp_path / "out", before["run_id"][0]).identical
    shutil.rmtree(tmp_path / "out/inputs")
    with pytest.raises(InputError, match=r"Cannot read .*inputs"):
        metatransfer.replay(tmp_path / "out", before["run_id"][0])


def test_a_relative_path_starts_at_the_study_file(tmp_path):
    (tmp_path / "lawn.bif").write_text(LAWN)
    (tmp_path / "study.yaml").write_text("settings: {task: graph, scm: bif, network: lawn.bif}")
    assert metatransfer.plan(tmp_path / "study.yaml").runs


def test_a_search_on_fixed_data_is_asked_for_and_labelled(tmp_path):
    with pytest.raises(InputError, match=r"search\.oracle: true"):
        run(lawn_study(tmp_path, search=SEARCH), tmp_path / "out")
    status = run(
        lawn_study(tmp_path, search={**SEARCH, "oracle": True}), tmp_path / "out", report=True
    )
    assert "(oracle)" in status.report.read_text()
    assert (status.report.parent / "figures/graph-stages.png").exists()


def test_the_budget_follows_the_graph_and_the_episode_length(tmp_path):
    settings = {"task": "graph", "samples_per_variable": 100, "pretrain_steps": 0}
    sweep = {"variables": [3, 5], "episode_length": [7, 20]}
    run({"replicates": 1, "settings": settings, "sweep": sweep}, tmp_path)
    runs = pd.read_parquet(tmp_path / "runs").sort_values(list(sweep))
    assert runs["episodes"].tolist() == [42, 15, 71, 25]
    assert (runs["interventional_samples"] == runs["episodes"] * runs["episode_length"]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"graph": "chian"}, "graph: there is no such family. Did you mean 'chain'"),
        ({"graph": "full", "variables": 25}, r"10\^25 probabilities is too large"),
        ({"graph": "sf4", "variables": 1000}, "too large"),
        ({"scm": "bif", "network": "aisa"}, "cannot read 'aisa'.*such as 'asia'"),
        ({"scm": "bif", "network": "."}, "cannot read '.'"),
        ({"scm": "bif", "variables": 5}, "variables: no cell of this study uses"),
        ({"scm": "bif", "categories": 5}, "categories: no cell of this study uses"),
        ({"method": "enco", "targets": "unknown"}, "enco must be told the targets"),
        ({"samples_per_variable": 8}, r"hold \(10\) is above episodes \(2\)"),
        ({"scm": "neural", "variables": 1000, "categories": 1000}, "needs about"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run({"settings": {"task": "graph", **settings}}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
