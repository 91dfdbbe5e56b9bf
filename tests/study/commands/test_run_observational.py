"""Observational learners on users' files, and beside a task with interventions."""

import numpy as np
import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from tests.study.helpers import run

EDGES = "source,target\nrain,wet grass\nwet grass,mud\n"


def table(rows=200):
    rain, grass, mud = np.random.default_rng(0).normal(size=(3, rows))
    grass = grass + 1.5 * rain
    return pd.DataFrame({"mud": mud - grass, "rain": rain, "wet grass": grass}).round(3)


def study(**settings):
    files = {"data": "rows.csv", "reference": "graph.csv"}
    return {
        "replicates": 2,
        "settings": {"task": "observational", "scm": "file"} | files | settings,
    }


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)
    (tmp_path / "graph.csv").write_text(EDGES)


def test_a_table_gives_named_edges_with_their_weights_and_replays_without_its_file(tmp_path):
    run(study(), "out")
    edges = metatransfer.load("out", "edges").query("learnt_edge").groupby(["source", "target"])
    expected = {("rain", "wet grass"): 1.4, ("wet grass", "mud"): -1}
    assert edges["weight"].mean().to_dict() == pytest.approx(expected, abs=0.15)
    runs = metatransfer.load("out")
    assert (
        runs[["shd", "sid", "recall", "samples", "variables"]].values.tolist()
        == [[0, 0, 1, 200, 3]] * 2
    )
    (tmp_path / "rows.csv").unlink()
    assert metatransfer.replay("out", runs["run_id"][0]).identical


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_cell(tmp_path):
    run(study(), "out")
    text = table().to_csv(sep=";", decimal=",", index=False).replace("\n", ";\n")
    (tmp_path / "rows.csv").write_text(f"Field 4;;;\n\n{text};;;\n", "utf-8-sig")
    (tmp_path / "graph.csv").write_text("Rain -> Wet Grass\nwet grass -> mud\n")
    assert run(study(), "out").runs == 2


def test_replicates_go_through_an_archives_sets():
    dags = [np.eye(3, k=1), np.zeros((3, 3))]
    np.savez("sets.npz", data=[table().to_numpy()] * 2, dag=dags)
    run(study(data="sets.npz", reference=None, method="empty") | {"replicates": 3}, "out")
    assert metatransfer.load("out").sort_values("replicate")["shd"].tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("rows", "edges", "message"),
    [
        (table().assign(mud=3), EDGES, "'mud' is constant"),
        (table().assign(mud=table()["mud"][:198]), EDGES, "'mud' lacks 2 of its values"),
        (table().assign(mud="deep"), EDGES, "'mud' holds 'deep'"),
        (table().assign(id=range(200)), EDGES, "'id' is an identifier"),
        (table(10), EDGES, "has 10 rows"),
        (
            table(25).join(pd.DataFrame(np.random.default_rng(0).random((25, 30)))),
            EDGES,
            "25 rows of 33 variables",
        ),
        (table(), EDGES + "mud,rain\n", "cycle among mud, rain, wet grass"),
        (table(), EDGES + "sun,rain\n", "no column 'sun'"),
    ],
)
def test_faults_in_the_files_are_named(tmp_path, rows, edges, message):
    rows.to_csv("rows.csv", index=False)
    (tmp_path / "graph.csv").write_text(edges)
    with pytest.raises(InputError, match=message):
        metatransfer.plan(study())


def test_a_search_is_on_other_graphs_unless_an_oracle_is_asked_for():
    search = {"trials": 2, "replicates": 2, "space": {"sparsity": {"low": 0.01, "high": 0.5}}}
    with pytest.raises(InputError, match="only one truth"):
        metatransfer.plan(study() | {"search": search})
    generated = {"task": "observational", "scm": "linear", "variables": 3}
    assert run({"replicates": 2, "settings": generated, "search": search}, "out").trials == 2


@pytest.mark.slow
def test_the_report_sets_the_tasks_side_by_side_and_says_what_each_saw():
    smaller = {"replicates": 2, "sweep.variables": [3, 4], "fit_steps": 200, "samples": 100}
    smaller |= {"episodes": 12, "pretrain_samples": 50, "pretrain_steps": 1}
    status = run("interventions", "out", overrides=smaller, report=True)
    page = status.report.read_text()
    assert "The task graph saw categorical rows" in page and "with no intervention" in page
    assert "SHD against variables" in page
    runs = metatransfer.load("out")
    assert (runs.groupby(["variables", "replicate"])["true_edges"].nunique() == 1).all()
    by_task = pd.read_csv("out/report/tables/across-cells.csv").groupby("task")
    assert by_task["interventional samples"].max().to_dict() == {"graph": 384, "observational": 0}
