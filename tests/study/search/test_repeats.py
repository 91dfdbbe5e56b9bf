"""By default the cells of a law have several searches, and a stored cell keeps those it has."""

import json

import pytest

from benchmarks import search_luck
from metatransfer.analysis.results.manifest import Manifest
from metatransfer.analysis.results.migrations import migrate
from metatransfer.study.commands.laws.study_files import stored_study
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from tests.study.helpers import run, table
from tests.study.search.helpers import toy

SINGLE, DEFAULT = (1, 16), (3, 10)


def planned(sweep, stored=None, fresh=64, **search):
    study = {"replicates": fresh, "sweep": sweep, "search": {"space": {"hold": [1, 2]}, **search}}
    return plan_study(load_study(study), stored=stored)


def efforts(plan):
    return [(cell.search.repeats, cell.search.replicates) for cell in plan.manifest.cells]


@pytest.mark.parametrize(
    ("sweep", "options", "expected"),
    [
        ({"categories": [4, 9]}, {}, DEFAULT),
        ({"categories": [4, 9]}, {"replicates": 5}, (2, 5)),
        ({"categories": [4, 9]}, {"repeats": 1}, SINGLE),
        ({"categories": [4, 9]}, {"repeats": 3}, (3, 16)),
        ({"categories": [4, 9]}, {"fresh": 2}, (2, 16)),
        ({"categories": [4, 9]}, {"fresh": 1}, SINGLE),
        ({}, {}, SINGLE),
        ({"categories": [4], "prior": ["dense", "sparse"]}, {}, SINGLE),
        ({"inner_lr": [0, 0.1]}, {}, SINGLE),
    ],
)
def test_only_a_swept_size_has_several_searches_by_default(sweep, options, expected):
    assert set(efforts(planned(sweep, **options))) == {expected}


def test_stored_cells_keep_their_searches_as_sizes_come_and_go():
    one = planned({"categories": [4]})
    three = planned({"categories": [4, 9, 20]}, one.manifest)
    assert efforts(three) == [SINGLE, DEFAULT, DEFAULT] and len(three.continued) == 1
    last = planned({"categories": [20]}, three.manifest)
    assert efforts(last) == [DEFAULT] and len(last.continued) == 1
    written = plan_study(load_study(stored_study(three.manifest)), stored=three.manifest)
    assert written.manifest.cells == three.manifest.cells
    assert not planned({"categories": [4, 9]}, three.manifest, repeats=2).continued


def test_a_folder_from_before_the_default_keeps_single_searches():
    content = json.loads(planned({"categories": [4, 9]}, repeats=1).manifest.as_json())
    del content["repeats_searches"]
    stored = Manifest.model_validate(migrate(content))
    for sizes in ([4, 9, 20], [4, 9, 20, 30]):
        plan = planned({"categories": sizes}, stored)
        assert efforts(plan) == [SINGLE] * len(sizes) and len(plan.continued) == len(sizes) - 1
        stored = plan.manifest


def test_a_search_shares_only_with_cells_that_have_as_many_repeats(tmp_path):
    for sizes in ([10], [10, 30, 100]):
        study = toy(sweep={"size": sizes}, share=True, trials=2)
        del study["search"]["repeats"]
        status = run(study, tmp_path, debug=True)
    assert status.finished
    assert [len(cell.record.search.starts_from) for cell in status._cells] == [0, 0, 1]
    assert table(tmp_path, "trials").groupby("size").size().tolist() == [2, 4, 4]


def test_the_default_interval_holds_the_mean_exponent_of_several_seeds(tmp_path):
    study = search_luck.STUDIES["valley"] | {"replicates": 12}
    search = {"trials": 2, "sampler": "random"}
    assert search_luck.fit_seeds(study, search, range(5), tmp_path)["covers"].sum() >= 4
