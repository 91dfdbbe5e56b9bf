"""`discover` with its default learner, and how it reads a table."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import metatransfer
from benchmarks.simulated import KINDS, simulate
from metatransfer import InputError
from metatransfer.study.cli.app import app
from metatransfer.tasks.discovery.reading.dataset import TableOptions, prepare_dataset
from metatransfer.tasks.files.tables import read_table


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
    return metatransfer.discover(data, env, out, hold_out=False, progress=False, **options)


def prepared(data, *env):
    """Return the dataset that `discover` would hand to its learner."""
    env = list(env or ["site"])
    return prepare_dataset(read_table(data, env), TableOptions(env), np.random.default_rng(0))


def assert_same_rows(found, expected):
    """The numbers may be in other units, and the categories have the same codes."""
    assert found.variables == expected.variables
    np.testing.assert_array_equal(found.data.states, expected.data.states)
    np.testing.assert_array_equal(found.data.environment, expected.data.environment)
    values = [each.data.values / each.data.values.std(axis=0) for each in (found, expected)]
    np.testing.assert_allclose(*values, rtol=1e-9)


def beliefs(discovery, column="belief"):
    return discovery.edges.set_index(["source", "target"])[column].sort_index()


@pytest.fixture(scope="module")
def clean():
    return prepared(chain())


@pytest.mark.parametrize("target", ["dose", "level"])
def test_the_direction_is_found_whichever_end_is_intervened_on(target):
    discovery = discover(chain(target, 600), truth=[("Dose", "level"), ("level", "grade")])
    assert discovery.scores["shd"][0] == 0 and discovery.scores["edges"][1] == 0
    assert discovery.scores.iloc[2][["shd", "recall"]].tolist() == [2, 0]
    # No change decides level -> grade if dose is the target. Its reverse only needs one more edge,
    # which costs 3 nats, so that belief stays near 0.95 however many rows there are.
    least = {"dose": 0.85, "level": 0.99}[target]
    assert beliefs(discovery, "learner_belief")["dose", "level"] > 0.95
    assert beliefs(discovery, "learner_belief")["level", "grade"] > least
    changed = discovery.targets.query("belief > 0.5")
    assert changed[["environment", "variable"]].values.tolist() == [["b", target]]


def test_a_known_target_decides_what_the_data_alone_do_not():
    leanings = []
    for seed in range(6):
        x, noise = np.random.default_rng(seed).normal(size=(2, 8000))
        site = np.arange(8000) >= 4000
        table = pd.DataFrame({"x": x + site, "y": x + site + 0.01 * noise, "site": site})
        leanings.append(beliefs(discover(table), "learner_belief").max())
    told = discover(table, targets={"True": "x"})
    assert min(beliefs(told, column)["x", "y"] for column in ("belief", "learner_belief")) > 0.9
    assert np.mean(leanings) < 0.7


def test_environments_that_do_not_differ_are_undecided(tmp_path):
    discovery = discover(chain(target=None), out=tmp_path)
    assert beliefs(discovery).max() <= 0.5 == beliefs(discovery, "learner_belief")["dose", "level"]
    page = discovery.report.read_text()
    assert "Undecided: the environments do not differ" in page and "Few mechanisms change" in page


def test_directions_are_doubted_where_most_mechanisms_change():
    table = chain(rows=600)
    noise = np.random.default_rng(1).normal(size=(1200, 4)) + (table[["site"]] == "b").to_numpy()
    few, most = discover(table), discover(table.join(pd.DataFrame(noise)))
    assert few.doubts.empty and "changes 71% of the mechanisms" in most.verdict
    assert beliefs(most).max() < beliefs(few).max() - 0.1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["linear", "categorical", "rounded"])
def test_replayed_rows_are_dropped(kind, seed):
    table, _, _ = simulate(600 + seed, "linear" if kind == "rounded" else kind, 4, 2, 40)
    table = table.round(1) if kind == "rounded" else table
    assert_same_rows(prepared(pd.concat([table] * 30), "env"), prepared(table, "env"))


def test_replayed_rows_add_no_confidence():
    table, _, targets = simulate(600, "linear", 4, 2, 40)
    few, many = (discover(pd.concat([table] * n), "env", targets=targets) for n in (1, 30))
    assert beliefs(few, "learner_belief").between(0.1, 0.9).any()
    pd.testing.assert_frame_equal(many.edges, few.edges)
    pd.testing.assert_frame_equal(many.effects, few.effects)


def test_rows_that_chance_repeats_are_kept():
    table, _, _ = simulate(600, "categorical", 4, 2, 400)
    assert table.duplicated().mean() > 0.5
    assert len(prepared(table, "env").data.values) == 800


def test_units_and_the_order_of_columns_change_nothing():
    table = chain().eval("dose = 3 - 1000 * dose").eval("level = level / 7 + 1e6")
    table["grade"] = table["grade"].map({"high": "z", "low": "a"})
    pd.testing.assert_frame_equal(discover(table.iloc[:, ::-1]).edges, discover(chain()).edges)


def test_tested_edges_and_the_learners_sure_edges_are_true():
    runs = []
    for seed in range(12):
        table, truth, targets = simulate(500 + seed, KINDS[seed % 4], 4, 4, 600)
        runs.append(
            discover(table, "env", truth=truth, targets=targets if seed < 8 else None).edges
        )
    for edges, which in (runs[:8], "evidence == 'tested'"), (runs[8:], "learner_belief > 0.9"):
        sure = pd.concat(edges).query(which)["true_edge"]
        assert len(sure) >= 4 and sure.mean() >= 0.9


@pytest.mark.parametrize(("seed", "is_told"), [(seed, seed < 4) for seed in range(8)])
def test_shuffled_labels_give_no_sure_edge(is_told, seed):
    table, _, targets = simulate(500 + seed, KINDS[seed % 4], 4, 4, 600)
    table["env"] = np.random.default_rng(seed).permutation(table["env"].tolist())
    discovery = discover(table, "env", targets=targets if is_told else None)
    reason = "" if is_told else "the environments do not differ"
    assert discovery.verdict.startswith(f"Undecided: {reason}")
    assert beliefs(discovery).max() <= 0.8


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
def test_files_as_people_save_them_give_the_same_rows(tmp_path, clean, save):
    save(chain(), tmp_path / "data")
    dataset = prepared(tmp_path / "data", "SITE")
    assert_same_rows(dataset, clean)
    assert dataset.notes[0] == "Dropped 0 of 600 rows for missing values."
    assert [note for note in dataset.notes[1:] if "UTF-16" not in note.upper()] == []


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_command_keeps_names_as_text(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    names = {"dose": "=Dosé <b>$x$", "level": "größe in m", "site": "Lieu d'étude"}
    chain("level").rename(columns=names).to_csv("t.csv", index=False, encoding=encoding)
    options = ["--env", names["site"], "--baseline", "B", "--target", "a=Größe in m"]
    options += ["--type", "grade=ignore", "--out", "o", "--no-hold-out"]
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
    dataset = prepared(table)
    assert dataset.columns.set_index("column")["note"].to_dict() == {
        **dict.fromkeys(["site", "dose", "level", "grade"], ""),
        **dict.fromkeys(["patient", "number"], "it is an identifier"),
        "unit": "it is constant",
        "arm": "it is constant within each environment",
    }
    assert "Dropped 4 of 600" in dataset.notes[0] and "'n/a' as missing" in dataset.notes[-1]
    assert dataset.environments == {"b": 300, "a": 291, "c": 5}


def test_columns_of_flags_name_the_environments_together(clean):
    dataset = prepared(pd.get_dummies(chain(), columns=["site"], dtype=int), "site_a", "site_b")
    assert list(dataset.environments) == ["site_a", "site_b"]
    assert_same_rows(dataset, clean)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[["dose", "site"]].assign(level=t["level"][:20]), {}, "'level' is ignored"),
        (lambda t: t.iloc[:0], {}, "has 0 rows, and 20 are needed"),
        (lambda t: t, {"target_column": "grade"}, "must name other columns as targets"),
        (lambda t: t, {"env": "cite"}, "no column 'cite'. Did you mean 'site'"),
        (lambda t: t, {"env": "dose"}, "names no environments"),
        (lambda t: t, {"baseline": "z"}, "no environment 'z'"),
        (lambda t: t, {"types": {"dose": "categorical"}}, "cannot be categorical"),
        (lambda t: t, {"types": {"dose": "number"}}, "no type 'number'"),
        (lambda t: t, {"targets": {"b": "dos"}}, "no variable 'dos'"),
        (lambda t: t.assign(dose=["<0.1", *t["dose"][1:]]), {}, "also '<0.1' in row 1"),
        (lambda t: t.rename(columns={"level": "dose "}), {}, "Two columns are called 'dose'"),
        (lambda t: t.join(pd.DataFrame(np.eye(600, 1000))), {}, "limit is 1,000 columns"),
    ],
)
def test_bad_input_is_named(tmp_path, change, options, message):
    change(chain()).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=message):
        discover(tmp_path / "t.csv", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_too_many_variables_are_refused(tmp_path):
    table = chain()[290:310].join(pd.DataFrame(np.random.default_rng(0).random((600, 300))))
    with pytest.raises(InputError, match="303 variables, and the limit is 300"):
        discover(table, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_learner_that_needs_interventions_refuses_one_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import metatransfer\n"
        "class Needy(metatransfer.GraphLearner):\n"
        "    interventions, variable_types = 'required', ('continuous', 'categorical')\n"
        "    def fit(self, data, random): pass\n"
        "    def edge_beliefs(self): pass\n"
    )
    with pytest.raises(InputError, match="needs two environments, and there is only 'a'"):
        discover(chain().assign(site="a"), method="mine.py:Needy")
