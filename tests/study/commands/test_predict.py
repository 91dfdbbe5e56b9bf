"""`predict` and `recommend` on results folders, and the study files that they write."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.laws.fitting.law import INTERIM_RUNS, NOT_FINAL
from metatransfer.analysis.laws.fitting.task_laws import folder_laws
from metatransfer.analysis.laws.predicting import allocation
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import read_manifest
from metatransfer.analysis.results.reader import Results
from metatransfer.study.cli.app import app
from metatransfer.study.commands.laws.study_files import stored_study, write_study
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from tests.study.helpers import SPACE, replace_runs, run, small

pytestmark = pytest.mark.usefixtures("without_child")

DATA = Path(__file__).parents[4] / "shared" / "data" / "scaling"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="../shared/data is absent")
TASK = """
import numpy as np
import metatransfer

class Valley(metatransfer.Task):
    "The cost is the size, at a best rate of a hundredth of its root."

    class Settings(metatransfer.Settings):
        size: int = 10
        width: int = 1
        rate: float = 0.1

    measures = {"cost": "lower"}

    def run(self, random, device):
        size, width, rate = self.settings.size, self.settings.width, self.settings.rate
        noise = random.lognormal(0, 0.2, 5000)[size + 17 * width]
        miss = np.log(rate / (0.01 * size**0.5)) if rate else 0
        return {"cost": size * width**0.5 * (1 + miss**2) * noise}
"""
SIZES = [4, 8, 16, 32, 64]


def run_valley(folder, **changes):
    """With a millisecond for each unit of size, in place of the measured time of a run."""
    (folder / "valley.py").write_text(TASK)
    settings = {"task": f"{folder}/valley.py:Valley"} | changes.pop("settings", {})
    study = {"replicates": 16, "settings": settings, "sweep": {"size": SIZES}} | changes
    run(study, folder / "out")
    runs = metatransfer.load(folder / "out")
    replace_runs(folder / "out", runs.assign(seconds=runs["size"] / 1000))
    return folder / "out"


@pytest.fixture(scope="module")
def untuned(tmp_path_factory):
    return run_valley(tmp_path_factory.mktemp("untuned"), settings={"rate": 0})


def width(rows):
    return np.log(rows["high"] / rows["low"]).mean()


def test_the_predicted_settings_are_run_and_cost_what_was_predicted(tmp_path):
    search = {"trials": 24, "replicates": 1, "space": {"rate": SPACE["inner_lr"] | {"low": 1e-3}}}
    folder, check = run_valley(tmp_path, search=search), tmp_path / "check.yaml"
    [row] = metatransfer.predict(folder, at={"size": [400]}, check=check).to_dict("records")
    assert row["best_rate_low"] < 0.2 < row["best_rate_high"]
    assert row["run_seconds"] == pytest.approx(0.4, rel=0.15) and row["search_seconds"] > 0
    runs = metatransfer.load(run(check, tmp_path / "check").folder)
    assert runs[["size", "rate"]].drop_duplicates().to_numpy().tolist() == [[400, row["best_rate"]]]
    assert row["low"] < runs["cost"].mean() < min(row["high"], 1.2 * 400)

    [far] = metatransfer.predict(folder, at={"size": 1e12}).to_dict("records")
    assert far["best_rate"] == 5 and any("leaves the search's range" in c for c in far["caveats"])
    with pytest.raises(InputError, match="exists already"):
        metatransfer.predict(folder, at={"size": 500}, check=check)


def test_a_check_has_the_budget_for_its_prediction(tmp_path):
    study = small(replicates=8, sweep={"categories": [20, 30, 45, 70]}, settings={"episodes": 200})
    run(study, tmp_path / "out")
    check = tmp_path / "check.yaml"
    [row] = metatransfer.predict(tmp_path / "out", at={"Categories": 900}, check=check).iloc
    assert any("would stop runs there at about 3,820" in text for text in row["caveats"])
    [arm] = load_study(check).arms
    assert arm.sweep == {"categories": [900]} and arm.settings["episodes"] * 20 > row["high"]


def test_the_recommended_study_extends_the_folder_and_narrows_the_interval(untuned, tmp_path):
    at, study = {"size": 1000}, tmp_path / "next.yaml"
    advice = metatransfer.recommend(untuned, at=at, budget="10s", out=study)
    added = sum(advice.sizes["size"]) * advice.replicates + sum(SIZES) * (advice.replicates - 16)
    assert advice.seconds == pytest.approx(added / 1000, rel=0.15) and advice.seconds <= 10
    assert max(advice.sizes["size"]) > 200

    done = run(study, shutil.copytree(untuned, tmp_path / "extended"))
    assert done.runs == advice.replicates * (5 + len(advice.sizes["size"]))
    after = metatransfer.predict(done.folder, at=at)
    assert width(after) < 0.6 * width(advice.predictions)
    [row] = advice.predictions.iloc
    assert 0.5 < width(after) / np.log(row["expected_high"] / row["expected_low"]) < 2


def test_the_gain_of_a_design_is_that_of_observing_its_cells_in_turn(untuned):
    [law] = folder_laws(Results(Folder(untuned)), None, ["size"])
    new = [(0, 100.0), (0, 300.0)]
    gains = allocation._Gains.of(law, allocation._Grid.of(law.series, new), np.log([[1000]]))

    def precision(runs):
        return runs and 1 / (gains.scatter + gains.of_search + gains.of_run / runs)

    covariance = gains.covariance
    for cell, finished in enumerate([16] * 5 + [0] * 2):
        noise = 1 / (precision(40) - precision(finished))
        link = covariance[cell]
        covariance = covariance - np.outer(link, link) / (link[cell] + noise)
    after, before = (c[-1, -1] + gains.scatter for c in (covariance, gains.covariance))
    assert gains.narrowing(new, np.array([40.0])).item() == pytest.approx((after / before) ** 0.5)
    assert gains.of_run + 16 * gains.of_search == pytest.approx(0.2**2, rel=0.3)


def test_a_budget_that_buys_nothing_writes_nothing(untuned, tmp_path):
    advice = metatransfer.recommend(untuned, at={"size": 1000}, budget=0.01, out=tmp_path / "x")
    assert (advice.sizes, advice.replicates, advice.seconds) == ({}, 16, 0)
    assert not (tmp_path / "x").exists()


def test_two_axes_are_predicted_and_extended_together(tmp_path):
    sweep = {"size": SIZES[:4], "width": [1, 2, 4]}
    folder = run_valley(tmp_path, settings={"rate": 0}, sweep=sweep)
    at = {"size": 100, "width": 9}
    [row] = metatransfer.predict(folder, at=at).iloc
    assert row["low"] < 300 < row["high"] < 2 * row["low"]
    assert metatransfer.predict(folder, at={"size": 100})["width"].tolist() == [1, 2, 4]
    advice = metatransfer.recommend(folder, at=at, budget=10)
    assert run(advice.study, folder).runs > 12 * 16 and advice.sizes
    assert width(metatransfer.predict(folder, at=at)) < np.log(row["high"] / row["low"])


def test_the_commands(untuned, tmp_path, monkeypatch):
    def command(line, expected=0):
        result = CliRunner().invoke(app, line.replace("DIR", str(untuned)), catch_exceptions=False)
        assert result.exit_code == expected, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    assert "A power law is supported from size = 4 to 64" in command("fit DIR")
    text = command("predict DIR --measure cost --at size=2000 --check check.yaml")
    assert "seconds a run" in text and "To check it: metatransfer run check.yaml" in text
    assert "run next.yaml --out" in command("recommend DIR --at size=2000 --budget 1m")
    assert (
        metatransfer.plan("next.yaml").runs > 5 * 16 and metatransfer.plan("check.yaml").runs == 16
    )
    assert "The axes are size" in command("predict DIR --at rate=2", 2)
    assert "no measure 'loss'" in command("predict DIR --measure loss --at size=2", 2)
    assert "whole number" in command("predict DIR --at size=2.5 --check other.yaml", 2)
    assert "--budget takes a time" in command("recommend DIR --at size=9 --budget soon", 2)
    assert "does not exist" in command("predict nowhere --at size=2", 2)


def planned(study, stored=None):
    return plan_study(load_study(study), stored=stored).manifest


def described(manifest):
    """Its cells, without the note of what each dropped from the search."""
    return {cell.cell_id: cell.model_dump(exclude={"dropped"}) for cell in manifest.cells}


STEERED = {
    "trials": 12,
    "sampler": "qmc",
    "race": False,
    "share": True,
    "objective": ["samples_to_converge", "episodes_to_converge"],
    "constraints": {"wrong_share": {"max": 0.1}},
    "space": {"episode_length": {"low": 5, "high": 50, "step": 5}, "inner_lr": [0.1, 1]},
}
NETWORK = {"settings": {"task": "graph", "scm": "bif", "network": "child"}}


def test_a_manifest_gives_its_study_back(tmp_path):
    presets = ["quickstart", "scaling-certified", "interventions", "baselines", "graph-size"]
    studies = [*presets, small(search=STEERED, controls=True, precision=0.1), NETWORK]
    for number, study in enumerate(studies):
        manifest, path = planned(study), tmp_path / f"{number}.yaml"
        write_study(stored_study(manifest), path, "Two\nlines")
        again = planned(path)
        assert described(again) == described(manifest), study
        assert again.precision == manifest.precision


def test_released_folders_give_their_studies_back():
    folders = (Path(__file__).parents[1] / "storage/format-1").glob("*/results/manifest.json")
    manifests = [read_manifest(Folder(path.parent)) for path in folders]
    built_in = [m for m in manifests if not any(cell.code for cell in m.cells)]
    assert len(built_in) > 3
    for manifest in built_in:
        again = planned(stored_study(manifest), manifest)
        assert {cell.cell_id for cell in again.cells} == {cell.cell_id for cell in manifest.cells}


def test_interim_runs_support_no_law_and_every_output_says_so(tmp_path, ticking):
    (tmp_path / "valley.py").write_text(TASK)
    space = {"rate": {"low": 1e-3, "high": 1, "log": True}}
    study = {"replicates": 8, "settings": {"task": f"{tmp_path}/valley.py:Valley"}}
    study |= {"sweep": {"size": SIZES[:4]}}
    study["search"] = {"trials": 400, "replicates": 1, "sampler": "random", "space": space}
    study["search"]["repeats"] = 1
    folder, at = run(study, tmp_path / "out", budget=140).folder, {"size": 100}
    assert metatransfer.summary(folder)["caveats"].tolist() == ["interim"] * 4
    [law] = metatransfer.fit(folder).iloc
    assert (law["verdict"], law["form"], law["caveats"][0]) == (NOT_FINAL, None, INTERIM_RUNS)
    assert INTERIM_RUNS in metatransfer.predict(folder, at=at)["caveats"][0]
    assert metatransfer.recommend(folder, at=at, budget=1).caveats[0] == INTERIM_RUNS
    keys = metatransfer.plot(folder, ax=Figure().add_subplot()).get_legend().get_texts()
    assert "interim runs of unfinished searches" in [key.get_text() for key in keys]
    for text_format in ("markdown", "latex"):
        printed = CliRunner().invoke(app, ["summary", str(folder), "--format", text_format]).output
        assert printed.count("] (interim)") == 4


def test_written_studies_keep_the_time_limit_and_a_prediction_warns_of_it(untuned, tmp_path):
    folder = shutil.copytree(untuned, tmp_path / "out")
    manifest = read_manifest(Folder(folder))
    cells = tuple(cell.model_copy(update={"time_limit": 1.0}) for cell in manifest.cells)
    limited = manifest.model_copy(update={"cells": cells})
    (folder / "manifest.json").write_bytes(limited.as_json())
    rows = metatransfer.predict(folder, at={"size": [100, 4000]}, check=tmp_path / "check.yaml")
    assert ["time limit of 1 s" in " ".join(texts) for texts in rows["caveats"]] == [False, True]
    assert [arm.time_limit for arm in load_study(tmp_path / "check.yaml").arms] == [1, 1]
    assert load_study(stored_study(limited)).time_limit == 1


@needs_data
def test_the_chinchilla_fit_is_within_the_published_errors():
    rows = pd.read_csv(DATA / "chinchilla.csv").query("outlier == 0")
    laws = metatransfer.fit(rows, "loss", ["parameters", "tokens"], form="sum")
    assert (abs(laws["exponent"] - [0.3478, 0.3659]) < [0.0154, 0.0206]).all()
    assert laws["floor"].tolist() == pytest.approx([1.8169] * 2, abs=0.0257)


@pytest.mark.slow
@needs_data
def test_outside_tables_are_predicted_better_than_by_either_baseline():
    from benchmarks import outside

    tables = ("curves", "chinchilla", "step-law")
    scores = outside.scores(case for case in outside.cases(DATA) if case.table in tables)
    means = scores.groupby("table").mean()
    assert (means["error"] < means[["last slope", "sum"]].min(axis=1)).all()
    assert (means["coverage"] >= 0.85).all()
