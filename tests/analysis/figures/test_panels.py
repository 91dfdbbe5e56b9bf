"""Panels follow the sweep's grid, no cell is lost, and sizes are no rivals."""

import itertools
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.series import law_series
from metatransfer.analysis.figures import kind
from metatransfer.analysis.figures.kind import ReportData, Request
from metatransfer.analysis.figures.kinds.bars import draw_outcomes
from metatransfer.analysis.figures.kinds.dots import draw_each_cell, plot_grid
from metatransfer.analysis.figures.kinds.first_runs import draw_learnt_matrices
from metatransfer.analysis.figures.layout import Palette, lay_out, lay_out_apart
from metatransfer.analysis.laws.fitting.contrasts import contrasts
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from tests.study.helpers import finished_cells

BENCH = {"variables": [4, 8], "samples": [100, 1000], "noise": ["gauss", "exp"]}
BENCH["graph"] = ["er1", "sf1"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Makes the cells of any sweep, all with the runs of one."""
    study = {"replicates": 2, "settings": {"task": "observational", "method": "empty"}}
    [cell] = finished_cells(study, tmp_path_factory.mktemp("panels"))

    def cells(values, arms=(None,)):
        points = [dict(zip(values, p, strict=True)) for p in itertools.product(*values.values())]
        changes = [
            {"arm": arm, "settings": cell.record.settings | point, "swept": tuple(values)}
            for arm in arms
            for point in points
        ]
        return [replace(cell, record=cell.record.model_copy(update=each)) for each in changes]

    return cells


def data_of(cells):
    return ReportData(TaskLaws(cells, [cells[0].task.headline]), Palette(cells))


def test_rows_and_columns_are_the_swept_settings_in_order(sweep):
    cells = sweep(BENCH, "abcdef")
    [layout] = lay_out(cells, Palette(cells), "variables")
    columns = [(f"noise = {n}", f"graph = {g}") for n in BENCH["noise"] for g in BENCH["graph"]]
    assert list(layout.panels) == [
        (row, column, title, (f"samples = {samples}",))
        for row, samples in enumerate(["100", "1000"])
        for column, title in enumerate(columns)
    ]
    assert all([line.label for line in lines] == [*"abcdef"] for lines in layout.panels.values())


@pytest.mark.parametrize("arms", [(None,), "ab", "abcdefghijklmn"])
@pytest.mark.parametrize("counts", [(1,), (7,), (2, 13), (7, 2), (6, 7), (3, 2, 5), (2, 3, 2, 3)])
def test_each_cell_is_drawn_once_under_its_own_titles(sweep, counts, arms):
    values = {f"s{n}": [None, *map(str, range(1, count))] for n, count in enumerate(counts)}
    cells = sweep(values, arms)
    for layouts in (lay_out(cells, Palette(cells)), lay_out_apart(cells, Palette(cells))):
        assert sorted(id(cell) for layout in layouts for cell in layout) == sorted(map(id, cells))
        for layout in layouts:
            assert len({slot[:2] for slot in layout.panels}) == len(layout.panels)
            for slot, lines in layout.panels.items():
                assert slot.row < 6 and slot.column < 5 and len(lines) <= 12
                for [cell] in (line.cells for line in lines):
                    names = cell.label().split(", ")
                    assert {*slot.title, *slot.row_title} <= set(names)


def test_an_arm_with_a_setting_of_its_own_stays_beside_its_rivals(sweep):
    cells = sweep({"samples": [10, 20], "l9": [1, 2]}, "a") + sweep({"samples": [10, 20]}, "b")
    [layout] = lay_out(cells, Palette(cells), "samples")
    [lines] = layout.panels.values()
    assert [line.label for line in lines] == ["a, l9 = 1", "a, l9 = 2", "b"]


def test_a_figure_goes_on_in_parts_and_names_what_has_no_room(sweep, monkeypatch):
    data = data_of(sweep({"tag": [f"t{number}" for number in range(81)]}))
    monkeypatch.setattr(kind, "MAX_FIGURES", 2)
    for draw in (draw_outcomes, draw_each_cell):
        first, second = draw(data)
        assert second.name == f"{first.name}-part-2"
        assert second.figure.axes[0].get_yticklabels()[0].get_text() == "tag = t27"
        assert "27 cells are left out: tag = t54; tag = t55" in first.caption


def test_no_nudged_mark_falls_off_a_narrow_panel(sweep):
    cells = sweep(BENCH, "abcdef")
    [drawn] = draw_each_cell(data_of(cells))
    drawn.figure.draw_without_rendering()
    for panel in drawn.figure.axes:
        for line in (line for line in panel.lines if line.get_label() in [*"abcdef"]):
            x = line.get_transform().transform(line.get_xydata())[:, 0]
            assert panel.bbox.x0 < x.min() and x.max() < panel.bbox.x1


def test_rivals_learnt_graphs_stand_in_a_row_with_their_truth(sweep):
    [drawn] = draw_learnt_matrices(data_of(sweep({"samples": [10, 20]}, "abcde")))
    assert [panel.get_title() for panel in drawn.figure.axes] == [*"abcde", "truth"] * 2


def test_plot_gives_a_second_size_panels_unless_it_is_to_be_the_colour(sweep):
    cells = sweep({"variables": [4, 8], "samples": [10, 20]}, "ab")
    request, figure = Request(cells, "shd", None, None, Palette(cells)), Figure()
    assert not plot_grid(replace(request, by="samples"), figure)
    assert not plot_grid(replace(request, cells=cells[:4]), figure)
    assert plot_grid(request, figure)
    assert [panel.get_title() for panel in figure.axes] == ["samples = 10", "samples = 20"]


@pytest.mark.parametrize(
    ("values", "rivals"),
    [
        ({"variables": [4, 8], "samples": [10, 20]}, set()),
        ({"variables": [4, 8], "samples": [None, 20]}, set()),
        ({"variables": [4, 8], "samples": [10, 20], "noise": ["gauss", "exp"]}, {"noise"}),
        ({"variables": [4, 8], "penalty": [0, 0.1]}, {"penalty"}),
    ],
)
def test_cells_that_differ_in_a_size_are_never_compared(sweep, values, rivals):
    cells = sweep(values)
    measure = cells[0].task.headline
    pairs = [each[:2] for each in Contests(cells, measure).by_setting.values()]
    found = contrasts(list(law_series(cells, ("variables",))), [], measure)
    for compared in (pairs, [(each.series.cells[0], each.reference.cells[0]) for each in found]):
        settings = [(first.record.settings, second.record.settings) for first, second in compared]
        assert {name for a, b in settings for name in a if a[name] != b[name]} == rivals
