"""A measure serves as the axis of `fit`, `predict` and `plot`."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import metatransfer
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.laws.fitting.task_laws import fit_task_laws
from metatransfer.analysis.report import sections
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from tests.study.helpers import run

TASK = f"{Path(__file__).parent / 'cases' / 'sized.py'}:Sized"
GRID = {"width": [2, 4, 8, 16], "examples": [100, 400, 1600]}
pytestmark = pytest.mark.usefixtures("without_child")
NUMBERS = ["exponent", "low", "high", "verdict", "log_coefficient", "runs"]


def fill(folder, sweep=GRID, settings=(), **changes):
    study = {"replicates": 3, "settings": {"task": TASK, **dict(settings)}, "sweep": sweep}
    return run(study | changes, folder).folder


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("grid") / "out")


@pytest.mark.parametrize("others", [[], ["examples"]])
def test_a_measure_gives_the_law_of_the_setting_that_it_copies(grid, others):
    by_setting, by_measure = (
        metatransfer.fit(grid, "loss", [x, *others]) for x in ("width", "copy")
    )
    pd.testing.assert_frame_equal(by_setting[[*NUMBERS, "group"]], by_measure[[*NUMBERS, "group"]])


def test_loaded_runs_are_grouped_as_their_folder_is(grid):
    runs = metatransfer.load(grid)
    by_setting = metatransfer.fit(runs, "loss", "width", by="examples")
    pd.testing.assert_frame_equal(
        by_setting[NUMBERS], metatransfer.fit(runs, "loss", "copy")[NUMBERS]
    )


@pytest.mark.parametrize("read", [Path, metatransfer.load])
def test_cells_of_one_value_and_noisy_values_get_laws(grid, read):
    [law] = metatransfer.fit(read(grid), "loss", "flops").itertuples()
    assert len(law.sizes) == 6 and law.runs == 36 and -0.3 < law.exponent < -0.2
    laws = metatransfer.fit(read(grid), "loss", ["time", "examples"])
    assert list(laws["exponent"]) == pytest.approx([-0.4, -0.3], abs=0.03)


def test_a_prediction_names_the_settings_to_run(grid, tmp_path):
    at, check = {"parameters": 3 * 50**2, "examples": 5000}, tmp_path / "check.yaml"
    [row] = metatransfer.predict(grid, at=at, check=check).itertuples()
    [same] = metatransfer.predict(grid, at={"copy": 50, "examples": 5000}).itertuples()
    [by_setting] = metatransfer.predict(grid, at={"width": 50, "examples": 5000}).itertuples()
    assert (row.width, same.width) == (50, 50)
    assert (same.estimate, same.low) == (by_setting.estimate, by_setting.low)
    checked = metatransfer.load(run(check, tmp_path / "check").folder)
    assert set(checked["parameters"]) == {7500} and row.low < checked["loss"].mean() < row.high


def test_what_a_measure_leaves_open_is_said_or_refused(grid, tmp_path):
    rows = metatransfer.predict(grid, at={"flops": 1e7})
    assert "width" not in rows and "flops follows width and examples" in " ".join(
        rows["caveats"][0]
    )
    with pytest.raises(InputError, match="do not say which settings"):
        metatransfer.predict(grid, at={"flops": 1e7}, check=tmp_path / "check.yaml")
    with pytest.raises(InputError, match="do not vary apart: parameters follows width"):
        metatransfer.fit(grid, "loss", ["parameters", "width"])
    with pytest.raises(InputError, match="Only a setting can be swept"):
        metatransfer.recommend(grid, at={"parameters": 1e4}, budget=1)


def test_listed_models_or_arms_make_one_series_and_a_kind_keeps_its_own(tmp_path):
    models = [{"width": 2, "depth": 1}, {"width": 4, "depth": 1}, {"width": 4, "depth": 3}]
    kinds = fill(tmp_path / "kinds", {"model": models, "kind": ["plain", "gated"]}, replicates=1)
    laws = metatransfer.fit(kinds, "loss", "parameters")
    assert list(laws["group"]) == [{"kind": "plain"}, {"kind": "gated"}]
    assert laws["sizes"][0] == [12, 48, 144]
    arms = [{"name": f"size {n}", "settings": {"width": 2**n, "depth": n}} for n in (1, 2, 3)]
    [law] = metatransfer.fit(fill(tmp_path / "arms", {}, arms=arms), axis="parameters").itertuples()
    assert law.sizes == [12, 96, 576] and law.exponent == pytest.approx(-0.2, abs=0.01)


def test_a_cell_whose_runs_all_failed_is_named(tmp_path):
    folder = fill(tmp_path / "out", settings={"fails_at": 16 * 1600})
    for source in (folder, metatransfer.load(folder)):
        law = metatransfer.fit(source, "loss", ["parameters", "examples"]).iloc[0]
        assert "3 of 3 failed at parameters = 768 and examples = 1,600" in law["caveats"][0]
    left_out = "left out: width = 16, examples = 1600"
    assert left_out in " ".join(metatransfer.fit(folder, "loss", "flops")["caveats"][0])
    with pytest.warns(UserWarning, match=left_out):
        metatransfer.plot(folder, "loss", "flops", ax=plt.Figure().add_subplot())


@pytest.mark.parametrize("read", [Path, metatransfer.load])
def test_a_figure_has_a_line_for_what_the_measure_does_not_follow(grid, read):
    panel = metatransfer.plot(read(grid), "loss", "parameters", ax=plt.Figure().add_subplot())
    points = {line.get_label(): list(line.get_xdata()) for line in panel.lines}
    assert panel.get_xlabel() == "parameters" and points["examples = 400"] == [12, 48, 192, 768]


def test_a_report_of_listed_models_is_against_their_size(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "KINDS", [])
    models = [{"width": 2, "depth": 1}, {"width": 4, "depth": 1}, {"width": 8, "depth": 3}]
    report = metatransfer.report(fill(tmp_path, models)).parent
    [laws], [cells] = (report.glob(f"tables/*{name}.csv") for name in ("laws", "cells"))
    law = pd.read_csv(laws).iloc[0]
    assert (law["axis"], law["exponent"]) == ("parameters", pytest.approx(-0.2, abs=0.01))
    assert not any("wrong" in name for name in law.index)
    assert pd.read_csv(cells)["cell"][2] == "width = 8, depth = 3"


def test_labels_compete_with_the_numbers_that_are_listed_with_them(tmp_path):
    methods = [{"kind": "plain", "lr": 0.1}, {"kind": "gated", "lr": 0.2}]
    cells = cells_of(Results(Folder(fill(tmp_path, {"method": methods, "width": [2, 4]}))))
    contests = Contests(cells, cells[0].task.headline)
    assert (contests.factors, contests.keys) == (["width"], ["kind", "lr"])


def test_a_report_fits_no_law_of_a_size(grid):
    laws = fit_task_laws(cells_of(Results(Folder(grid))), ConvergenceRule())
    assert {law.measure for law in laws.laws} == {"loss", "time"}
    assert laws.sizes == ["copy", "parameters", "flops"]
