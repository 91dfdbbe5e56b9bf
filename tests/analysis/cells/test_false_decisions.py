"""How controls, guarantees and the yardstick reach the table of cells and the report."""

import pytest

import metatransfer
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule, RecomputedConvergence
from metatransfer.analysis.report.findings.warnings import cell_warnings
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.tables.overview import overview
from tests.study.helpers import run

STUDY = {
    "replicates": 24,
    "controls": True,
    "settings": {"categories": 5, "episodes": 80, "inner_lr": 0.5},
    "arms": [
        {"name": "score", "settings": {"inner_lr": 2}},
        {"name": "test", "settings": {"method": "certified"}},
        {"name": "assuming", "settings": {"method": "certified", "assume": "cause"}},
        {"name": "yardstick", "settings": {"method": "bayes_optimal"}, "controls": False},
        {"name": "other", "settings": {"method": "certified", "intervention": "effect"}},
    ],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return run(STUDY, tmp_path_factory.mktemp("controls")).folder


@pytest.fixture
def rows(folder):
    return {row["cell"]: row for row in overview(cells_of(Results(Folder(folder)))).rows}


def test_false_decisions_are_counted_from_the_controls_rows(folder, rows):
    runs = metatransfer.load(folder)
    runs.loc[runs["both_rejected"].eq(True).fillna(False), "status"] = "wrong"
    for arm in ("score", "test", "assuming", "other"):
        statuses = runs[runs["arm"] == arm].groupby("intervention")["status"]
        decided = statuses.get_group("none").isin(["converged", "wrong"]).mean()
        wrong = (statuses.get_group("effect") == "wrong").mean()
        assert rows[arm]["false, no intervention"].value == pytest.approx(decided)
        assert rows[arm]["false, effect intervened on"].value == pytest.approx(wrong)
    assert rows["assuming"]["false, effect intervened on"].value > 0.2
    assert rows["yardstick"]["false, no intervention"] is None
    status = metatransfer.status(folder)
    assert status.runs == status.planned_runs == len(runs)


def test_medians_are_multiples_of_the_yardstick_on_the_same_problem(rows):
    multiple = rows["test"]["× yardstick"]
    assert multiple.value == rows["test"]["median"].value / rows["yardstick"]["median"].value
    assert 1 < multiple.low < multiple.value < multiple.high
    assert rows["other"]["× yardstick"] is rows["yardstick"]["× yardstick"] is None


@pytest.mark.usefixtures("blank_figures")
def test_the_report_names_the_arms_without_a_guarantee(folder):
    page = metatransfer.report(folder).read_text()
    assert "not guaranteed. That is so in 48 of 120 runs, in: score; yardstick." in page
    assert "False decisions of “assuming”" in page


def test_rejecting_both_directions_is_a_warning_only_beyond_the_error_rate(tmp_path):
    settings = {"method": "certified", "categories": 5, "episodes": 40, "episode_length": 100}
    study = {
        "replicates": 100,
        "settings": settings | {"intervention": "effect", "inner_lr": 0.3, "threshold": 0.7},
        "arms": [{"name": "sound"}, {"name": "mistaken", "settings": {"assume": "cause"}}],
    }
    sound, mistaken = run(study, tmp_path)._cells
    assert sound.column("both_rejected").any()
    assert list(cell_warnings([sound])) == []
    assert any("An assumption fails" in text for text, _ in cell_warnings([mistaken]))


def test_another_threshold_moves_a_score_and_its_controls_but_no_test(folder, tmp_path):
    score, test, *_ = cells = cells_of(Results(Folder(folder)))
    rule = ConvergenceRule(threshold=0.7)
    recomputed = RecomputedConvergence(cells, score.task.decision, [rule])
    study = STUDY | {"arms": [{"name": "score", "settings": {"inner_lr": 2, "threshold": 0.7}}]}
    [expected] = cells_of(Results(Folder(run(study, tmp_path).folder)))
    assert recomputed.under(score, rule).false_decisions == expected.false_decisions
    assert expected.false_decisions != score.false_decisions
    assert recomputed.under(test, rule) is test


def test_another_threshold_is_refused_where_all_cells_are_tests(tmp_path):
    run({"replicates": 2, "settings": {"method": "certified", "episodes": 2}}, tmp_path)
    with pytest.raises(metatransfer.InputError, match="Sweep threshold"):
        metatransfer.report(tmp_path, threshold=0.9)


def test_a_shortened_table_still_warns_of_the_cells_that_it_leaves_out(folder):
    _, *cells = cells_of(Results(Folder(folder)))
    table = overview(cells, max_rows=1)
    assert [row["cell"] for row in table.rows] == ["test"]
    assert table.notes[0] == "Only the first 1 of 4 cells are listed."
    assert any("not guaranteed" in note and "yardstick" in note for note in table.notes)
