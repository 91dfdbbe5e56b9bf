"""`discover` with `mechanism_shift`, and how it reads a table."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import metatransfer
from benchmarks.simulated import KINDS, simulate
from metatransfer import InputError
from metatransfer.study.cli.app import app


def chain(target="dose", rows=300, seed=0):
    """dose -> level -> grade. At the site b, the target's mechanism has another level."""
    random = np.random.default_rng(seed)
    at_site_b = np.arange(2 * rows) >= rows
    dose = random.normal(size=2 * rows) + 1.5 * at_site_b * (target == "dose")
    level = dose + 0.7 * random.normal(size=2 * rows) + 2 * at_site_b * (target == "level")
    grade = np.where(level + random.normal(size=2 * rows) > 1, "high", "low")
    columns = {"dose": dose.round(4), "level": level.round(4), "grade": grade}
    return pd.DataFrame({**columns, "site": np.where(at_site_b, "b", "a")})


def discover(data, env="site", out=None, **options):
    return metatransfer.discover(data, env, out, **{"resamples": 10, "progress": False} | options)


def beliefs(discovery):
    return discovery.edges.set_index(["source", "target"])["belief"].sort_index()


@pytest.fixture(scope="module")
def clean():
    return discover(chain())


@pytest.mark.parametrize("target", ["dose", "level"])
def test_the_direction_is_found_whichever_end_is_intervened_on(target):
    discovery = discover(chain(target, 600), truth=[("Dose", "level"), ("level", "grade")])
    assert set(discovery.edges.query("belief > 0.9")["source"]) == {"dose", "level"}
    assert discovery.scores["shd"].tolist() == [0, 0, 2]
    assert discovery.scores["recall"].tolist() == [1, 1, 0]
    changed = discovery.targets.query("belief > 0.5")
    assert changed[["environment", "variable"]].values.tolist() == [["b", target]]


def test_a_known_target_decides_what_the_data_alone_do_not():
    x, noise = np.random.default_rng(0).normal(size=(2, 8000))
    at_site_b = np.arange(8000) >= 4000
    table = pd.DataFrame({"x": x + at_site_b, "y": x + at_site_b + 0.01 * noise, "site": at_site_b})
    assert beliefs(discover(table))["x", "y"] < 0.7
    assert beliefs(discover(table, targets={"True": "x"}))["x", "y"] > 0.9


def test_environments_that_do_not_differ_are_undecided(tmp_path):
    discovery = discover(chain(target=None), out=tmp_path)
    assert beliefs(discovery).max() == 0.5 and beliefs(discovery)["dose", "level"] == 0.5
    page = discovery.report.read_text()
    assert "Undecided: the environments do not differ" in page and "No hidden confounder" in page


def test_directions_are_doubted_where_most_mechanisms_change():
    table = chain(rows=600)
    assert discover(table).verdict.startswith("Decided")
    noise = np.random.default_rng(1).normal(size=(1200, 4)) + (table[["site"]] == "b").to_numpy()
    assert "changes 71% of the mechanisms" in discover(table.join(pd.DataFrame(noise))).verdict


def test_replayed_rows_add_no_confidence():
    table = chain(rows=40, seed=3)
    few = beliefs(discover(table))
    assert 0.2 < few["dose", "level"] < 0.9
    assert abs(beliefs(discover(table, resamples=100)) - few).max() < 0.2
    pd.testing.assert_series_equal(beliefs(discover(pd.concat([table] * 30))), few)


def test_units_and_the_order_of_columns_change_nothing(clean):
    table = chain().eval("dose = 3 - 1000 * dose").eval("level = level / 7 + 1e6")
    table["grade"] = table["grade"].map({"high": "z", "low": "a"})
    pd.testing.assert_frame_equal(discover(table.iloc[:, ::-1]).edges, clean.edges)


def test_sure_edges_are_true_and_shuffled_labels_give_none():
    sure = []
    for seed in range(12):
        table, truth, _ = simulate(500 + seed, KINDS[seed % 4], 4, 4, 600)
        sure += list(discover(table, "env", truth=truth).edges.query("belief > 0.9")["true_edge"])
        table["env"] = np.random.default_rng(seed).permutation(table["env"].tolist())
        assert discover(table, "env").verdict.startswith("Undecided")
    assert len(sure) >= 10 and np.mean(sure) >= 0.9


@pytest.mark.parametrize(
    "save",
    [
        lambda t, path: t.to_csv(path, index=False),
        lambda t, path: t.to_csv(path),
        lambda t, path: t.to_csv(path, index_label=False),
        lambda t, path: t.to_csv(path, sep="\t", index=False, encoding="utf-16"),
        lambda t, path: t.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
        lambda t, path: t.to_csv(path, decimal=",", index=False, lineterminator="\r\n"),
        lambda t, path: path.write_text(t.to_csv(index=False).replace(",", " , ")),
        lambda t, path: path.write_text(
            "Trial 3, spring, lab 2, final\n,,,\n\n"
            + t.to_csv(index=False).replace("\n", "\n\n,,,\n", 9)
        ),
        lambda t, path: t.assign(dose=(t["dose"] * 1e4).map("{:,.0f}".format)).to_csv(path),
        lambda t, path: path.write_text(
            t.to_csv().replace("-", "\u2212").replace("high", "High", 5)
        ),
        lambda t, path: t.assign(dose=[f"({-x})" if x < 0 else x for x in t["dose"]]).to_csv(path),
        lambda t, path: t.set_index("site").to_parquet(path),
    ],
)
def test_files_as_people_save_them_give_the_same_beliefs(tmp_path, clean, save):
    save(chain(), tmp_path / "data")
    discovery = discover(tmp_path / "data", "SITE")
    pd.testing.assert_frame_equal(discovery.edges, clean.edges)
    assert discovery.notes == clean.notes == ("Dropped 0 of 600 rows for missing values.",)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_command_keeps_names_as_text(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    names = {"dose": "=Dosé <b>$x$", "level": "größe in m", "site": "Lieu d'étude"}
    chain().rename(columns=names).to_csv("t.csv", index=False, encoding=encoding)
    options = ["--env", names["site"], "--baseline", "B", "--target", "a=Größe in m"]
    options += ["--resamples", "10", "--type", "grade=ignore", "--out", "o"]
    result = CliRunner().invoke(app, ["discover", "t.csv", *options])
    assert (
        result.exit_code == 0
        and "continuous" in result.stdout
        and "baseline is 'b'" in result.stdout
    )
    assert set(pd.read_csv("o/edges.csv")["source"]) == {"'" + names["dose"], names["level"]}
    graph = nx.read_graphml("o/graph.graphml")
    assert 0 < graph.edges[names["dose"], names["level"]]["belief"] <= 1
    page = (tmp_path / "o/index.html").read_text()
    assert "=Dosé &lt;b&gt;$x$" in page and "<b>" not in page and "given" in page


def test_what_is_left_out_is_named():
    table = chain().assign(
        patient=[f"p{n}" for n in range(600)], number=range(600), unit="mg", arm=lambda t: t["site"]
    )
    table.loc[:4, "site"] = "c"
    table.loc[10:12, "dose"] = np.inf
    table.loc[13, "grade"] = "n/a"
    discovery = discover(table)
    assert discovery.columns.set_index("column")["note"].to_dict() == {
        **dict.fromkeys(["site", "dose", "level", "grade"], ""),
        **dict.fromkeys(["patient", "number"], "it is an identifier"),
        "unit": "it is constant",
        "arm": "it is constant within each environment",
    }
    assert "Dropped 4 of 600" in discovery.notes[0] and "Left out 'c'" in discovery.notes[-1]
    assert discovery.environments == {"b": 300, "a": 291}


def test_columns_of_flags_name_the_environments_together(clean):
    table = pd.get_dummies(chain(), columns=["site"], dtype=int)
    discovery = discover(table, ["site_a", "site_b"])
    assert list(discovery.environments) == ["site_a", "site_b"] and discovery.edges.equals(
        clean.edges
    )


@pytest.mark.parametrize(
    "text",
    [
        "From;To\ndose;level\n\nlevel;grade\n",
        "Graph Edges:\n1. dose --> level\n2. level -> grade\n",
        ",dose,level,grade\ndose,0,1,0\nlevel,0,0,0.5\ngrade,0,0,0\n",
        "dose,level,grade\n0,1,0\n0,0,1\n0,0,0\n",
    ],
)
def test_a_reference_graph_in_any_form(tmp_path, text):
    (tmp_path / "truth").write_text(text)
    edges = discover(chain(), truth=tmp_path / "truth").edges.query("true_edge")
    assert sorted(edges[["source", "target"]].values.tolist()) == [
        ["dose", "level"],
        ["level", "grade"],
    ]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(site="a"), {}, "needs two environments, and there is only 'a'"),
        (lambda t: t.iloc[:310], {}, "Left out 'b': this learner needs 30 rows"),
        (lambda t: t[["dose", "site"]].assign(level=t["level"][:20]), {}, "'level' is ignored"),
        (lambda t: t.iloc[:0], {}, "has 0 rows, and 20 are needed"),
        (lambda t: t, {"target_column": "grade"}, "must name other columns as targets"),
        (lambda t: t, {"env": "cite"}, "no column 'cite'. Did you mean 'site'"),
        (lambda t: t, {"env": "dose"}, "names no environments"),
        (lambda t: t, {"baseline": "z"}, "no environment 'z'"),
        (lambda t: t, {"types": {"dose": "categorical"}}, "cannot be categorical"),
        (lambda t: t, {"types": {"dose": "number"}}, "no type 'number'"),
        (lambda t: t, {"targets": {"b": "dos"}}, "no variable 'dos'"),
        (lambda t: t, {"truth": [("dose", "age")]}, "does not fit the table"),
        (lambda t: t.assign(dose=["<0.1", *t["dose"][1:]]), {}, "also '<0.1' in row 1"),
        (lambda t: t.rename(columns={"level": "dose "}), {}, "Two columns are called 'dose'"),
        (
            lambda t: t.join(pd.DataFrame(np.eye(600, 300))),
            {},
            "303 variables, and the limit is 300",
        ),
        (lambda t: t.join(pd.DataFrame(np.eye(600, 1000))), {}, "limit is 1,000 columns"),
    ],
)
def test_bad_input_is_named(tmp_path, change, options, message):
    change(chain()).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=message):
        discover(tmp_path / "t.csv", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_longer_name_in_the_reference_is_matched_and_said():
    discovery = discover(chain(), truth=[("Dose_mg", "level")])
    assert discovery.notes[-1] == "Took 'Dose_mg' in the reference graph for 'dose'."
    true_edges = discovery.edges.query("true_edge")
    assert true_edges[["source", "target"]].values.tolist() == [["dose", "level"]]
