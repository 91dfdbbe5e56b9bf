"""Which measure leads, and what is said about it."""

from dataclasses import replace

import pytest

import metatransfer
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.report.findings.searches import search_findings
from metatransfer.analysis.report.findings.warnings import cell_warnings
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.tables.overview import overview
from metatransfer.schema import Lead, Measure
from tests.study.helpers import finished_cells, run

SEARCH = {"trials": 2, "replicates": 2, "objective": "final_kl", "space": {"inner_lr": [0.1, 1]}}
TUNED = {
    "replicates": 24,
    "precision": 0.9,
    "settings": {"task": "adaptation", "episodes": 1, "episode_length": 200, "test_samples": 10},
    "arms": [{"name": "fixed"}, {"name": "tuned", "search": SEARCH}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return run(TUNED, tmp_path_factory.mktemp("tuned")).folder


def with_searches(folder, *searches, **description):
    """The folder, as if each arm had been tuned so, and its task were described otherwise."""
    manifest = Results(Folder(folder)).manifest
    stored = manifest.cells[1].search
    cells = [
        cell.model_copy(update={"search": search and stored.model_copy(update=search)})
        for cell, search in zip(manifest.cells, searches, strict=True)
    ]
    task = manifest.tasks["adaptation"]
    names = "validation_risk", "test_risk", "validation_accuracy", "test_accuracy"
    measures = (*task.measures, *(Measure(name, "float", "", "lower") for name in names))
    tasks = {"adaptation": replace(task, measures=measures, **description)}
    return Results(Folder(folder), manifest.model_copy(update={"cells": cells, "tasks": tasks}))


@pytest.mark.usefixtures("blank_figures")
def test_everything_leads_with_what_was_tuned(folder):
    medians = metatransfer.load(folder).groupby("arm")["final_kl"].quantile(0.5, "lower").tolist()
    table = overview(metatransfer.status(folder)._cells)
    assert [row["median"].value for row in table.rows] == medians
    assert "samples_to_adapt" in table.header and "tuned on final_kl" in " ".join(table.notes)
    assert metatransfer.summary(folder)["median"].tolist() == medians
    page = metatransfer.report(folder).read_text()
    assert "is better in final KL divergence?" in page and "Time to converge" in page
    assert "The searches were tuned on final KL divergence." in page


def test_a_precision_is_still_of_the_tasks_objective(folder):
    status = metatransfer.status(folder)
    assert status.finished and status.runs < 48
    found = " ".join(map(str, search_findings(status._cells)))
    assert "The interval of samples_to_adapt is within 90%" in found


def named(objective):
    return {"objective": objective, "names_objective": True}


def unnamed(objective):
    return {"objective": objective, "names_objective": False}


LEAD = Lead("test_accuracy", "It suits.")


@pytest.mark.parametrize(
    ("searches", "description", "headline", "reason"),
    [
        ((None, unnamed("final_kl")), {}, "final_kl", "tuned on final_kl"),
        ((None, named("samples_to_adapt")), {"lead": LEAD}, "samples_to_adapt", None),
        ((None, unnamed("samples_to_adapt")), {"lead": LEAD}, "test_accuracy", "It suits. The"),
        ((None, None), {"lead": replace(LEAD, flag="final_kl")}, "test_accuracy", "It suits."),
        ((None, None), {"lead": replace(LEAD, flag="test_risk")}, "samples_to_adapt", None),
        ((named("final_kl"), unnamed("samples_to_adapt")), {}, "samples_to_adapt", "favours"),
        ((named("final_kl"), named("test_risk")), {}, "final_kl", "favours"),
        ((None, unnamed("validation_risk")), {"objective": "test_risk"}, "test_risk", None),
        ((named("validation_accuracy"), named("test_accuracy")), {}, "test_accuracy", "tuned on"),
    ],
)
def test_the_order_of_choice(folder, searches, description, headline, reason):
    for cell in cells_of(with_searches(folder, *searches, **description)):
        assert cell.task.headline.name == headline
        assert reason in cell.task.lead.reason if reason else cell.task.lead is None


def test_folders_that_are_shown_together_lead_alike(folder):
    studies = [with_searches(folder, None, None), Results(Folder(folder))]
    assert cells_of(studies[0])[0].task.headline.name == "samples_to_adapt"
    assert cells_of(studies[0], "untuned", studies)[0].task.headline.name == "final_kl"


@pytest.mark.usefixtures("blank_figures")
def test_a_shared_search_may_have_started_from_a_cell_that_is_gone(tmp_path):
    study = TUNED | {"replicates": 2, "precision": None, "arms": [], "search": SEARCH}
    study["search"] = SEARCH | {"share": True, "space": {"inner_lr": {"low": 0.1, "high": 1}}}
    run(study | {"sweep": {"categories": [3, 5]}}, tmp_path)
    [cell] = finished_cells(study | {"sweep": {"categories": [5]}}, tmp_path)
    assert cell.record.search.starts_from
    assert "The searches" in metatransfer.report(tmp_path).read_text()


def test_a_high_varsortability_is_one_warning_that_names_what_decides_it(tmp_path):
    sweep = {
        "method": ["empty", "sort_regress"],
        "standardised": [False, True],
        "samples": [200, 400],
    }
    study = {
        "replicates": 5,
        "settings": {"task": "observational", "scm": "linear"},
        "sweep": sweep,
    }
    cells = finished_cells(study, tmp_path)
    [warning] = cell_warnings(cells)
    assert warning.detail.endswith("above 0.9 in 4 of 8 cells, in: standardised = False.")
    assert not list(cell_warnings([cell for cell in cells if cell.record.settings["standardised"]]))
