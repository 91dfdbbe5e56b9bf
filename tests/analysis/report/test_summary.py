import io
import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import metatransfer
from metatransfer.analysis.tables.table import Table
from metatransfer.study.cli.app import app
from tests.study.helpers import replace_runs, run, small

TASK = """
import metatransfer

class Toy(metatransfer.Task):
    class Settings(metatransfer.Settings):
        low: int = 1
        shift: float = 0.0
        noise: int = 0

    measures = {"loss": "lower", "gain": "higher"}

    def run(self, random, device):
        noise = random.normal(size=2)[self.settings.noise]
        loss = 10 * self.settings.low + self.settings.shift + noise
        return {"loss": loss, "gain": -loss}
"""
HOSTILE = "=1 | *b* $x$ [a](b) <i>"


def command(*arguments, expected=0):
    result = CliRunner().invoke(app, ["summary", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expected, result.output
    return result.output


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    study = small(trials=4, replicates=12, controls=True)
    study["search"]["repeats"] = 3
    return run(study, tmp_path_factory.mktemp("tuned")).folder


def toy(folder, *arms):
    (folder / "toy.py").write_text(TASK)
    study = {"replicates": 20, "settings": {"task": f"{folder}/toy.py:Toy"}}
    return run(study | {"sweep": {"low": [1, 2]}, "arms": list(arms)}, folder / "out").folder


def literal_median(runs):
    """Kaplan and Meier's, since repeated searches give a cell's runs different budgets."""
    limits = runs["episode_length"] * (runs["episodes"] - runs["hold"] + 1)
    exits = runs["samples_to_converge"].fillna(limits)
    surviving = 1.0
    for time, count in runs["samples_to_converge"].value_counts().sort_index().items():
        surviving *= 1 - count / (exits >= time).sum()
        if surviving <= 0.5 + 1e-9:
            return time
    return None


def test_each_row_agrees_with_the_stored_runs_and_trials(tuned):
    summary = metatransfer.summary(tuned)
    runs = metatransfer.load(tuned)
    assert summary["categories"].tolist() == [4, 9]
    for row in summary.itertuples():
        cell = runs[runs["cell_id"] == row.cell_id]
        assert row.runs == 12 and row.low <= row.median == literal_median(cell) <= row.high
        assert row.converged_share == (cell["status"] == "converged").mean()
        tried = set(zip(cell["inner_lr"], cell["episode_length"], strict=True))
        assert (row.best_inner_lr, row.best_episode_length) in tried
        unshifted = runs[(runs["categories"] == row.categories) & (runs["intervention"] == "none")]
        decided = unshifted["status"].isin(["converged", "wrong"]).mean()
        assert row.false_share_no_intervention == decided


def test_the_command_prints_and_writes_what_the_function_returns(tuned, tmp_path):
    summary = metatransfer.summary(tuned, "Final-Belief")
    command(tuned, "--measure", "final_belief", "--out", tmp_path / "new/table.CSV")
    written = pd.read_csv(tmp_path / "new/table.CSV", dtype={"cell_id": str})
    pd.testing.assert_frame_equal(
        written.drop(columns="arm"), summary.drop(columns="arm"), check_dtype=False
    )
    assert "categories = 9" in command(tuned, "--measure", "seconds")
    assert "must end in one of .csv" in command(tuned, "--out", tmp_path / "a.xls", expected=2)
    assert "no format 'html'" in command(tuned, "--format", "html", expected=2)
    assert "no measure 'speed'" in command(tuned, "--measure", "speed", expected=2)


def test_the_best_arm_is_bold_in_the_direction_of_the_measure(tmp_path):
    folder = toy(tmp_path, {"name": "worse", "settings": {"shift": 0.1}}, {"name": HOSTILE})
    for measure in ("loss", "gain"):
        metatransfer.summary(folder, measure, out=tmp_path / "table.tex")
        rows = [line.split(" & ") for line in (tmp_path / "table.tex").read_text().splitlines()]
        bold = [[r"\textbf" in entry for entry in row] for row in rows if row[0] in ("1", "2")]
        assert bold == [[False, False, True]] * 2
    header = command(folder, "--format", "Markdown").splitlines()[0]
    assert header == r"| low | worse [95%] | =1 \| \*b\* \$x\$ [a]\(b) \<i\> [95%] |"
    assert f"'{HOSTILE}" in command(folder, "--format", "csv")
    summary = metatransfer.summary(folder)
    assert summary["setting_low"].tolist() == [1, 2, 1, 2]
    assert (summary["low"] < summary["median"]).all()


def test_nothing_is_bold_where_the_arms_differ_by_chance(tmp_path):
    folder = toy(tmp_path, {"name": "a"}, {"name": "b", "settings": {"noise": 1}})
    assert metatransfer.summary(folder)["median"].is_unique
    assert "**" not in command(folder, "--format", "markdown")


def test_methods_are_the_columns_without_arms_and_the_yardstick_does_not_compete(tmp_path):
    study = small(replicates=24, sweep={"method": ["counts", "frozen", "bayes_optimal"]})
    header, _, row, *_ = command(run(study, tmp_path).folder, "--format", "markdown").splitlines()
    assert header == "| counts [95%] | frozen | bayes\\_optimal [95%] |"
    counts, frozen, yardstick = row.strip("| ").split(" | ")
    assert counts.startswith("**") and frozen == "0% converged" and "**" not in yardstick


def test_latex_keeps_text_from_joining_the_last_rows_end():
    latex = Table("t", "T", [{"name": "[a] b--c"}, {"name": "*d"}]).latex()
    assert "{[}a] b{-}-c" in latex and "{*}d" in latex


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two folders named `out`, with an arm `ours` each. In the second, the hardest runs failed."""
    old, new = (tmp_path_factory.mktemp(name) for name in ("old", "new"))
    folder = toy(old, {"name": "ours"}, {"name": "rival", "settings": {"shift": 3.0}})
    shutil.copytree(folder, new / "out")
    runs = metatransfer.load(folder)
    is_lost = (runs["arm"] == "ours") & (runs.groupby("cell_id")["loss"].rank() > 17)
    runs.loc[is_lost, ["status", "loss", "gain"]] = "failed", None, None
    replace_runs(new / "out", runs)
    return folder, new / "out"


def test_the_command_takes_several_measures_a_statistic_and_where(pair):
    options = ["--measure", "loss,gain", "--measure", "seconds", "--statistic", "mean"]
    text = command(pair[0], *options, "--where", "low=2", "--format", "csv")
    cells = pd.read_csv(io.StringIO(text)).set_index("arm")
    expected = metatransfer.load(pair[0]).query("low == 2").groupby("arm")
    for name in ("loss", "gain", "seconds"):
        pd.testing.assert_frame_equal(
            cells[[f"{name}_mean", f"{name}_std"]],
            expected[name].agg(["mean", "std"]).add_prefix(f"{name}_"),
        )
    assert " ± " in command(pair[0], *options, "--where", "low=1,2")
    assert "The choices are 1, 2" in command(pair[0], "--where", "low=3", expected=2)
    assert "no statistic 'mode'" in command(pair[0], "--statistic", "mode", expected=2)


def test_arms_of_one_name_stay_apart_and_failures_earn_no_bold(pair):
    old, new = (f"{folder.parent.name}/out" for folder in pair)
    cells = metatransfer.summary([*pair, pair[0]], statistic="mean", where={"arm": "ours"})
    assert cells["study"].tolist() == [old, old, new, new]
    assert cells["caveats"].fillna("").tolist() == ["", "", *["3 of 20 failed"] * 2]
    assert cells["mean"][2] < cells["mean"][0]
    text = command(*pair, "--statistic", "mean", "--where", "arm=ours", "--format", "markdown")
    header, _, row, *_ = text.splitlines()
    assert header == f"| low | ours ({old}) | ours ({new}) |"
    assert row.endswith("(3 of 20 failed) |") and "**" not in row


def test_folders_that_fix_a_setting_differently_do_not_compete(tmp_path):
    folders = [
        run(small(replicates=2, sweep={}, settings={"categories": n}), tmp_path / f"n{n}").folder
        for n in (3, 5)
    ]
    assert metatransfer.summary(folders)["categories"].tolist() == [3, 5]
    rows = command(*folders, "--format", "markdown").splitlines()[2:4]
    assert [row.split(" | ")[:2] for row in rows] == [["| n3", "3"], ["| n5", "5"]]


def test_a_folder_that_lacks_a_measure_has_empty_entries(pair, tuned):
    cells = metatransfer.summary([pair[0], tuned], ["loss", "final_belief"])
    assert cells["loss_median"].notna().tolist() == [True] * 4 + [False] * 2
    assert cells["final_belief_median"].notna().tolist() == [False] * 4 + [True] * 2


def same_numbers(runs, folder, *measure):
    for statistic in ("median", "mean"):
        ours, stored = (
            metatransfer.summary(source, *measure, statistic=statistic).set_index("cell_id")
            for source in (runs, folder)
        )
        names = [n for n in stored if not n.startswith(("best_", "false_share", "task"))]
        pd.testing.assert_frame_equal(ours.loc[stored.index, names], stored[names])
        assert len(ours) == len(stored)


def test_a_frame_has_the_numbers_of_its_folder_with_censored_times_and_controls(tuned, tmp_path):
    runs = metatransfer.load(tuned)
    is_slow = runs.groupby("cell_id")["samples_to_converge"].rank(method="first") > 8
    runs.loc[is_slow, ["status", "samples_to_converge"]] = "censored", None
    shutil.copytree(tuned, tmp_path / "cut")
    replace_runs(tmp_path / "cut", runs)
    for frame in (runs, pd.read_parquet(tmp_path / "cut/runs").sample(frac=1, random_state=0)):
        same_numbers(frame, tmp_path / "cut")
    cells = metatransfer.summary(runs, statistic="mean")
    assert cells["mean"].isna().all() and cells["caveats"].str.contains("of 12 censored").all()
    assert metatransfer.plot(runs, "converged", ax=Figure().add_subplot()).has_data()
    with pytest.raises(metatransfer.InputError, match="has no curves"):
        metatransfer.plot(runs, "belief", ax=Figure().add_subplot())
    with pytest.raises(metatransfer.InputError, match="need the columns episodes and episode_len"):
        metatransfer.plot(runs.drop(columns="episodes"), ax=Figure().add_subplot())


def test_a_frame_keeps_the_direction_of_a_users_measure(pair, tmp_path):
    runs = metatransfer.load(pair[1])
    runs.to_parquet(tmp_path / "runs.parquet")
    halves = pd.concat([runs[runs["arm"] == arm] for arm in ("rival", "ours")])
    for frame in (runs, halves, pd.read_parquet(tmp_path / "runs.parquet")):
        same_numbers(frame, pair[1], ["loss", "gain"])
    same_numbers(pd.read_parquet(pair[1] / "runs"), pair[1], {"loss": "lower", "gain": "higher"})


def test_runs_from_elsewhere_join_the_loaded_ones(pair):
    runs = metatransfer.load(pair[0])
    outside = pd.DataFrame({"arm": "outside", "low": 1, "replicate": range(20), "loss": 7.0})
    cells = metatransfer.summary(pd.concat([runs, outside]), "loss")
    assert cells["median"].tolist() == [*metatransfer.summary(runs)["median"], 7.0]


def test_a_figure_counts_the_nulls_of_an_added_column(pair):
    runs = metatransfer.load(pair[0]).query("arm == 'ours'")
    runs = runs.assign(extra=runs["loss"].where(runs["replicate"] > 2))
    panel = metatransfer.plot(runs, "extra", ax=Figure().add_subplot())
    assert "6 of 40 have no extra" in " ".join(panel.get_legend_handles_labels()[1])


def test_frames_that_are_joined_or_renamed_are_never_pooled(pair):
    old, new = map(metatransfer.load, pair)
    medians = metatransfer.summary(list(pair))["median"].tolist()
    for joined, key, labels in (
        (pd.concat([old, new]), "study", ["1", "2"]),
        (pd.concat([old.assign(code="a"), new.assign(code="b")]), "code", ["a", "b"]),
    ):
        cells = metatransfer.summary(joined)
        assert cells["median"].tolist() == medians
        assert cells[key].tolist() == [labels[0]] * 4 + [labels[1]] * 4
    cells = metatransfer.summary(old.assign(arm="both", twice=2 * old["loss"]), "twice")
    cells = cells.sort_values(["shift", "setting_low"])
    assert cells["median"].tolist() == [2 * median for median in medians[:4]]
    assert cells["shift"].tolist() == [0, 0, 3, 3]
