"""The best settings of a tuned folder, or of a table's grids, have laws over two axes."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import metatransfer
from benchmarks import best_settings as planted
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule
from metatransfer.analysis.figures.kind import ReportData
from metatransfer.analysis.figures.kinds.two_axes import draw_best_settings
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.laws.fitting.optimum import locate_optimum
from metatransfer.analysis.laws.fitting.task_laws import fit_task_laws
from metatransfer.analysis.report.findings.laws import law_findings
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from tests.analysis.laws.test_measured_axes import fill

GRID = np.array(list(product(range(-3, 4), repeat=2)), float)


def test_an_optimum_lies_between_the_steps_of_a_grid_whatever_diverges():
    rate, batch = (GRID - [0.3, -1.4]).T
    losses = rate**2 + batch**2 - rate * batch
    assert locate_optimum(GRID, losses) == pytest.approx([0.3, -1.4])
    assert locate_optimum(GRID, np.where(rate > -0.1, 1e3, losses) + 9) == pytest.approx([0, -1.4])


def test_an_optimum_stays_among_the_trials():
    assert locate_optimum(GRID, ((GRID - [9, 0]) ** 2).sum(axis=1)) == pytest.approx([3, 0])
    assert locate_optimum(GRID[:7, 1:], -(GRID[:7, 1] ** 3)) == pytest.approx([3])
    assert locate_optimum(GRID[:1], np.ones(1)) == pytest.approx(GRID[0])


def test_planted_laws_are_found_and_predict_the_largest_sizes():
    runs = planted.simulate(planted.Surface(skew=0.5, cliff=1), seed=0)
    held_out = planted.ways_to_hold_out(runs)["both"]
    assert planted.regrets(runs, held_out, "true_loss").max() < 0.0025
    assert planted.coverage(planted.Surface(noise=0.005), seeds=[0]) == 1


def test_labels_follow_the_nearest_winner_and_untuned_sizes_do_not_count():
    sizes = product([1, 4, 16, 64], [1, 2, 4, 8, 16, 32, 64], ["sgd", "adam"])
    runs = pd.DataFrame([*sizes, (256, 1, "adam")], columns=["size", "batch", "optimizer"])
    best = np.where(runs["optimizer"] == "adam", 3 * runs["size"] ** 0.5, 5)
    runs["loss"] = (9 + np.log(runs["batch"] / best) ** 2 + (best == 5)) / runs["size"] ** 0.1
    options = {"best_over": ["batch", "optimizer"]}
    [law] = metatransfer.fit(runs, "loss", "size", **options).itertuples()
    assert (law.best_batch_exponent, law.best_batch_log_coefficient) == pytest.approx(
        (0.5, np.log(3))
    )
    [row] = metatransfer.predict(runs, "loss", {"size": 1000}, **options).itertuples()
    assert (row.best_batch, row.best_optimizer) == (95, "adam")


def test_a_tuned_grid_states_and_draws_the_law_of_its_winners(tmp_path):
    space = {"lr": {"low": 0.01, "high": 3, "log": True}}
    search = {"trials": 7, "replicates": 1, "repeats": 1, "space": space}
    sweep = {"width": [2, 8, 32], "examples": [100, 400, 1600]}
    folder = fill(tmp_path, sweep, replicates=1, search=search)
    runs = metatransfer.load(folder)
    logs = np.log(runs[["parameters", "examples", "lr"]].to_numpy(float))
    line = np.linalg.lstsq(np.insert(logs[:, :2], 2, 1, axis=1), logs[:, 2])[0]
    laws = metatransfer.fit(folder, "best_lr", ["parameters", "examples"])
    assert [*laws["exponent"], laws["log_coefficient"][0]] == pytest.approx(line)

    cells = cells_of(Results(Folder(folder)))
    task_laws = fit_task_laws(cells, ConvergenceRule())
    formula = f"(width / 8)^{2 * line[0]:.2f} × (examples / 400)^{line[1]:.2f}"
    assert sum(formula in finding.lead for finding in law_findings(task_laws)) == 1
    [drawn] = draw_best_settings(ReportData(task_laws, Palette(cells)))
    curves = [each.get_xydata() for each in drawn.figure.axes[1].lines if len(each.get_xdata()) > 9]
    curves = [curve for curve in curves if not np.isnan(curve).any()]  # Intervals have gaps.
    slopes = [np.polyfit(*np.log(curve).T, 1)[0] for curve in curves]
    assert slopes == pytest.approx([line[1]] * 3)
