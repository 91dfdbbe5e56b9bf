import pandas as pd
import pytest
from typer.testing import CliRunner

import metatransfer
from metatransfer.analysis.tables.table import Table
from metatransfer.study.cli.app import app
from tests.study.helpers import run, small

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
