"""A user's own table of runs is summarised cell by cell, or refused."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import metatransfer
from metatransfer import InputError, summary

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def runs():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Method": method,
            "variables": size,
            "seed": seed,
            "SHD": errors * size + random.integers(5),
            "hits": random.integers(3),
            "runtime": random.random(),
        }
        for method, errors in (("slow", 3), ("quick", 1))
        for size in (10, 20)
        for seed in range(9)
    )


def written(tmp_path, *arguments, suffix=".md", **options):
    summary(*arguments, **options, out=tmp_path / f"table{suffix}")
    return (tmp_path / f"table{suffix}").read_text()


@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs,
        lambda runs: runs.sample(frac=1, random_state=0),
        lambda runs: runs.assign(seed=runs["seed"] + 100 * runs["variables"]),
        lambda runs: runs.drop(columns=["seed", "hits"]),
        lambda runs: runs.astype({"Method": "category"}).set_index(["Method", "seed"]),
        lambda runs: runs.assign(note=[[row] for row in range(len(runs))], day=pd.Timestamp(0)),
    ],
)
def test_the_settings_are_found_and_the_numbers_are_those_of_pandas(runs, change):
    keys = ["Method", "variables"]
    expected = runs.groupby(keys)["SHD"].agg(["median", "mean", "std"])
    medians = summary(change(runs)).set_index(keys).sort_index()
    means = summary(change(runs), ["shd", "runtime"], statistic="mean").set_index(keys).sort_index()
    assert medians["median"].tolist() == expected["median"].tolist()
    np.testing.assert_allclose(means[["SHD_mean", "SHD_std"]], expected[["mean", "std"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda runs: runs.drop(columns="seed"), "which of 'variables', 'hits' are settings"),
        (lambda runs: runs.drop(columns=["variables", "hits"]), "the same 'seed'"),
        (lambda runs: runs.assign(status="odd"), "'status' holds 'odd'"),
        (lambda runs: runs.assign(SHD="many"), "'SHD' is no measure"),
        (lambda runs: runs.drop(columns="SHD"), "no measure 'shd'"),
        (lambda runs: runs.rename(columns={"hits": "seed"}), "several columns named 'seed'"),
        (lambda runs: runs.head(0), "has no runs"),
    ],
)
def test_a_table_that_is_not_clear_is_refused(runs, change, message):
    with pytest.raises(InputError, match=message):
        summary(change(runs), "shd")


def test_by_pools_what_it_does_not_name(runs, tmp_path):
    cells = summary(runs, by="method", statistic="mean")
    assert cells["mean"].tolist() == runs.groupby("Method", sort=False)["SHD"].mean().tolist()
    assert written(tmp_path, runs, by="method").count("**") == 2


def test_bold_needs_a_direction_and_runs_that_are_paired(runs, tmp_path):
    def bold(runs, measure):
        rows = written(tmp_path, runs, measure, statistic="mean").splitlines()[2:4]
        return [["**" in entry for entry in row.split(" | ")[1:]] for row in rows]

    assert bold(runs, "shd") == [[False, True]] * 2
    assert bold(runs.drop(columns=["seed", "hits"]), "shd") == [[False, False]] * 2
    own = runs.rename(columns={"SHD": "my score"})
    assert bold(own, "my score") == [[False, False]] * 2
    assert bold(own, {"my score": "higher"}) == [[True, False]] * 2
    with pytest.raises(InputError, match="'lower' or 'higher', not 'up'"):
        summary(own, {"my score": "up"})


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("status", "error", "1 of 9 failed"),
        ("State", "crashed", "1 of 9 failed"),
        ("SHD", None, "1 of 9 have no SHD"),
    ],
)
def test_a_mean_that_leaves_out_a_run_says_so_and_is_not_bold(runs, tmp_path, column, value, words):
    runs = runs.assign(status="ok").astype({"SHD": float}).query("variables == 10")
    hardest = runs.query("Method == 'quick'")["SHD"].idxmax()
    others = runs.drop(hardest).query("Method == 'quick'")["SHD"]
    runs.loc[hardest, column] = value
    cell = summary(runs, statistic="mean").iloc[1]
    assert (cell["mean"], cell["runs"], cell["caveats"]) == (others.mean(), 9, words)
    for measures in ("shd", ["shd", "runtime"]):
        latex = written(tmp_path, runs, measures, statistic="mean", suffix=".tex")
        table = latex[latex.index(r"\begin") :]
        assert words in table and r"\textbf" not in table


def test_several_measures_make_blocks_of_rivals_in_latex(tmp_path):
    runs = pd.DataFrame(
        {"method": name, "n": n, "noise": noise, "seed": seed, "shd": shd + seed, "recall": recall}
        for name, shd, recall in (("λ_1 & co", 0, 0.25), ("b", 4, 0.5))
        for n in (1, 2)
        for noise in ("gauss", "exp")
        for seed in range(6)
    )
    options = {"statistic": "mean", "where": {"noise": "exp"}, "suffix": ".tex"}
    latex = written(tmp_path, runs, ["shd", "recall"], **options).replace(r" $\pm$ ", "±")
    block = [
        r"$\lambda$\_1 \& co & \textbf{2.5±1.9} & 0.25±0 \\",
        r"b & 6.5±1.9 & 0.5±0 \\",
    ]
    title = r"\multicolumn{3}{l}{\emph{n = N}} \\"
    assert "% All have noise = exp." in latex and "% With fewer than 7 runs, a lack of" in latex
    assert latex[latex.index(r"\toprule") :].splitlines()[1:-2] == [
        r"method & SHD $\downarrow$ & recall $\uparrow$ \\",
        *(line for n in "12" for line in (r"\midrule", title.replace("N", n), *block)),
    ]


def test_latex_turns_rivals_into_rows_only_if_their_columns_overflow_a_page(tmp_path):
    runs = pd.DataFrame(
        {"method": f"method {k}", "n": n, "noise": noise, "seed": seed, "shd": k + n + len(noise)}
        for k in range(7)
        for n in (10, 20)
        for noise in ("gauss", "exp")
        for seed in range(6)
    )
    few = written(tmp_path, runs[runs["method"] < "method 2"], statistic="mean", suffix=".tex")
    assert r"n & noise & method 0 & method 1 \\" in few
    latex = written(tmp_path, runs, statistic="mean", suffix=".tex").replace(r" $\pm$ 0", "")
    assert latex[latex.index(r"\toprule") :].splitlines()[1:6] == [
        r"n & 10 & 10 & 20 & 20 \\",
        r"noise & gauss & exp & gauss & exp \\",
        r"\midrule",
        r"method 0 & \textbf{15} & \textbf{13} & \textbf{25} & \textbf{23} \\",
        r"method 1 & 16 & 14 & 26 & 24 \\",
    ]
    assert "footnotesize" not in latex
    long_names = runs.assign(method=runs["method"] + " of a long name" * 5)
    assert "footnotesize" in written(tmp_path, long_names, suffix=".tex")


def test_separate_frames_are_paired_by_their_seeds_alone(runs, tmp_path):
    runs = runs.query("variables == 10")[["Method", "seed"]].assign(shd=10 * runs["seed"])
    slow, quick = runs.head(9).assign(shd=runs["shd"] + 1), runs.tail(9)
    assert "**" in written(tmp_path, [slow, quick[::-1]])
    assert "**" not in written(tmp_path, [slow, quick.assign(seed=quick["seed"] + 100)])
    assert "**" not in written(tmp_path, [each.drop(columns="seed") for each in (slow, quick)])


def test_pooled_runs_of_one_scm_earn_no_bold(runs, tmp_path):
    runs = runs.query("seed < 3")
    assert "**" in written(tmp_path, runs.assign(scm_id=runs.index % 18), by="method")
    assert "**" not in written(tmp_path, runs.assign(scm_id=runs["seed"]), by="method")


def test_where_chooses_before_by_pools(runs):
    cells = summary(runs, by="method", where={"variables": "2e1"}, statistic="mean")
    expected = runs.query("variables == 20").groupby("Method", sort=False)["SHD"].mean()
    assert cells["mean"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [
        ((8, 16), ["[8, 16]"]),
        ("(8,16)", ["[8, 16]"]),
        ([(8,)], ["[8]"]),
        ("[8], [8,16]", ["[8]", "[8, 16]"]),
    ],
)
def test_where_takes_a_tuple_however_it_is_written(runs, wanted, kept):
    runs["variables"] = runs["variables"].map({10: "[8]", 20: "[8, 16]"})
    assert list(summary(runs, where={"variables": wanted})["variables"].unique()) == kept


@pytest.mark.parametrize("statistic", ["median", "mean"])
def test_a_failed_runs_placeholder_is_no_value(runs, statistic, tmp_path):
    is_lost = runs["seed"] < 4
    runs = runs.assign(status=np.where(is_lost, "error", "ok"))
    runs["runtime"] = runs["runtime"].mask(is_lost, -1)
    expected = runs[~is_lost].groupby(["Method", "variables"], sort=False)["runtime"].agg(statistic)
    np.testing.assert_allclose(summary(runs, "runtime", statistic=statistic)[statistic], expected)
    assert ("median" in written(tmp_path, runs, statistic=statistic)) == (statistic == "median")


def test_an_infinite_mean_is_not_bold(runs, tmp_path):
    runs["SHD"] = runs["SHD"].mask(runs["seed"] == 0, np.inf)
    assert "**" not in written(tmp_path, runs, statistic="mean")


def test_the_notes_name_a_column_in_which_rivals_differ(runs, tmp_path):
    runs["samples"] = runs["Method"].map({"slow": 10, "quick": 1000})
    assert "Rivals also differ in samples." in written(tmp_path, runs)


def test_a_figure_has_the_medians_of_each_method(runs):
    panel = metatransfer.plot(runs, "shd", "variables", ax=Figure().add_subplot())
    drawn = {line.get_label(): list(line.get_ydata()) for line in panel.lines}
    for method, rows in runs.groupby("Method"):
        assert drawn[method] == rows.groupby("variables")["SHD"].median().tolist()
    assert panel.get_ylabel() == "median SHD (pairs)"


def test_a_median_that_leaves_out_censored_runs_is_not_bold(runs, tmp_path):
    is_cut = (runs["Method"] == "quick") & (runs["seed"] == 0)
    runs = runs.assign(SHD=runs["SHD"].mask(is_cut))
    assert "**" in written(tmp_path, runs)
    assert "**" not in written(tmp_path, runs.assign(status=np.where(is_cut, "censored", "done")))
