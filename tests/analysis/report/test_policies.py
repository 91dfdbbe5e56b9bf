"""The report of a sweep over policies."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.figures.kind import ReportData
from metatransfer.analysis.figures.kinds.first_runs import _draw_heatmap, _square, draw_choices
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.tables.contests import head_to_head
from metatransfer.schema import Matrix
from tests.study.helpers import finished_cells


def test_policies_are_paired_rivals_whose_targets_are_drawn(tmp_path):
    settings = {"task": "graph", "variables": 4, "episodes": 12, "hold": 1, "pretrain_steps": 30}
    sweep = {"graph": ["chain", "tree"], "policy": ["round_robin", "adaptive"]}
    cells = finished_cells({"replicates": 2, "settings": settings, "sweep": sweep}, tmp_path)
    measure = cells[0].task.headline
    rows = head_to_head(*judge([Contests(cells, measure)])).rows
    pairs = [(row["this"], row["against"], row["SCMs"]) for row in rows]
    assert pairs == [("adaptive", "round_robin", "the same")] * 2
    [drawn] = draw_choices(ReportData(TaskLaws(cells, [measure]), Palette(cells)))
    in_turn, _, _, _ = (panel.collections[0].get_offsets() for panel in drawn.figure.axes)
    assert in_turn[:, 0].tolist() == list(range(1, 13))
    assert sorted(in_turn[:4, 1]) == [0, 1, 2, 3] and (in_turn[4:, 1] == in_turn[:-4, 1]).all()


def test_a_pair_that_a_table_leaves_out_is_drawn_as_no_edge():
    rows = pd.DataFrame({"source": ["a"], "target": ["b"], "belief": [0.7]})
    matrix = Matrix("edges", None, "source", "target", "belief", "true_edge")
    square = _square(rows, matrix, "belief", ["a", "b"])
    np.testing.assert_equal(square, [[np.nan, 0.7], [0, np.nan]])


def test_no_edge_of_a_large_matrix_falls_between_the_pixels():
    values = np.zeros((1000, 1000))
    values[3, 998] = values[501, 7] = 1
    image = _draw_heatmap(Figure().add_subplot(), values, "")
    assert np.argwhere(image.get_array()).tolist() == [[0, 199], [100, 1]]
