"""Conditions, first points, listed combinations, and the words of other tuners."""

import json

import pytest

from metatransfer.analysis.cells.groups import overlaid_keys
from metatransfer.analysis.cells.series import all_series, plot_axis
from metatransfer.analysis.laws.fitting.law import laws_of_optima
from metatransfer.errors import InputError
from metatransfer.study.commands.laws.study_files import stored_study
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from tests.study.helpers import assert_same_results, run, table
from tests.study.search.helpers import CASES

pytestmark = pytest.mark.usefixtures("without_child")

LR = {"low": 0.001, "high": 1, "log": True}
MOMENTUM = {"low": 0.1, "high": 0.9, "when": {"optimizer": "sgd"}}
SPACE = {"optimizer": ["sgd", "adam"], "lr": LR, "momentum": MOMENTUM}
MODELS = [{"width": 8, "depth": 1}, {"width": 32, "depth": 2}]


def trainer(settings=None, sweep=None, arms=(), **search):
    return {
        "replicates": 2,
        "settings": {"task": f"{CASES / 'trainer.py'}:Trainer", **(settings or {})},
        "sweep": sweep,
        "search": {"replicates": 1, "repeats": 1, "race": False} | search if search else None,
        "arms": list(arms),
    }


def planned(study, overrides=None):
    return plan_study(load_study(study, overrides)).manifest


def swept(study, overrides=None):
    return [tuple(c.settings[name] for name in c.swept) for c in planned(study, overrides).cells]


def tried(rows):
    return [json.loads(text) for text in rows["params"]]


@pytest.mark.parametrize("sampler", ["tpe", "gp", "qmc", "random", "grid"])
def test_a_chain_of_conditions_is_covered_once_after_its_first_points(tmp_path, sampler):
    space = {
        "optimizer": ["sgd", "adam", "rmsprop"],
        "momentum": {
            "low": 0.3,
            "high": 0.9,
            "step": 0.3,
            "when": {"optimizer": ["SGD", "rmsprop"]},
        },
        "nesterov": {"choices": [False, True], "when": {"optimizer": "sgd", "depth": 1}},
        "dampening": {"choices": [0.1, 0.2], "when": {"nesterov": False}},
    }
    start = [{"optimizer": "rmsprop", "momentum": 0.9}, {}, {"optimizer": "adam", "momentum": 0.3}]
    run(trainer(space=space, sampler=sampler, start=start), tmp_path)
    trials = table(tmp_path, "trials")
    assert tried(trials)[:2] == [start[0], {"optimizer": "adam"}]
    expected = [("adam", 0, False, 0)]
    for m in (0.3, 0.6, 0.9):
        expected += [("rmsprop", m, False, 0), ("sgd", m, True, 0)]
        expected += [("sgd", m, False, 0.1), ("sgd", m, False, 0.2)]
    assert sorted(trials[list(space)].itertuples(index=False)) == sorted(expected)


def test_a_winner_has_the_default_and_no_best_value_where_its_condition_fails(tmp_path):
    space = SPACE | {"momentum": MOMENTUM | {"low": 2, "high": 3}}
    [cell] = run(trainer(space=space, trials=16), tmp_path)._cells
    assert [*cell.winners[0]] == ["lr", "optimizer"] and "momentum" not in cell.edges
    runs = table(tmp_path, "runs")
    assert set(runs["optimizer"]) == {"adam"} and set(runs["momentum"]) == {0}


def test_best_values_come_only_from_the_winners_that_have_the_setting(tmp_path):
    dampening = {"low": 1e-4, "high": 1e-3, "when": {"nesterov": True}}
    space = {"nesterov": [False, True], "lr": LR, "dampening": dampening}
    study = trainer({}, {"width": [4, 8, 16]}, space=space, trials=8, repeats=2)
    cells = run(study, tmp_path)._cells
    having = [[winner["nesterov"] for winner in cell.winners] for cell in cells]
    assert any(len(set(each)) == 2 for each in having)
    assert [len(cell.optima("dampening")) for cell in cells] == list(map(sum, having))
    [law] = [x for x in laws_of_optima(next(all_series(cells))) if x.measure == "best_dampening"]
    assert [*law.fitted] == [cell for cell, each in zip(cells, having, strict=True) if any(each)]


def test_a_condition_on_a_swept_fixed_or_default_setting_holds_for_a_whole_cell():
    space = {"lr": LR, "momentum": MOMENTUM}
    sweep = {"optimizer": ["sgd", "adam"]}
    sgd, adam = planned(trainer(sweep=sweep, space=space)).cells
    assert (sgd.dropped, adam.dropped, adam.settings["momentum"]) == ((), ("momentum",), 0)
    always = space | {"momentum": {"low": 0.1, "high": 0.9}}
    assert planned(trainer(sweep=sweep, space=always)).cells[0].cell_id == sgd.cell_id
    assert planned(trainer(space=space)).cells[0].cell_id == adam.cell_id
    for cell in (sgd, adam):
        fixed = {"optimizer": cell.settings["optimizer"]}
        assert planned(trainer(space=SPACE), fixed).cells[0].cell_id == cell.cell_id


def test_first_points_come_first_in_every_search_however_often_it_stops(tmp_path, ticking):
    start = [{"optimizer": "sgd", "lr": 1}, {"lr": 0.5}]
    study = trainer(
        {}, {"width": [4, 8]}, space=SPACE, start=start, trials=9, share=True, repeats=2
    )
    run(study, tmp_path / "whole")
    expected = [{"optimizer": "sgd", "lr": 1, "momentum": 0.5}, {"optimizer": "adam", "lr": 0.5}]
    assert tried(table(tmp_path / "whole", "trials").query("trial < 2")) == 4 * expected
    stops = 0
    while not run(study, tmp_path / "stopped", budget=40).finished:
        stops += 1
    assert stops
    assert_same_results(tmp_path / "stopped", tmp_path / "whole")


def test_other_first_points_search_afresh_and_a_wider_range_does_not(tmp_path):
    def study(lr, high=1):
        return trainer(space=SPACE | {"lr": LR | {"high": high}}, start={"lr": lr}, trials=3)

    run(study(0.1), tmp_path / "edited")
    run(study(0.2), tmp_path / "edited")
    run(study(0.2), tmp_path / "fresh")
    assert_same_results(tmp_path / "edited", tmp_path / "fresh")
    run(study(0.2, high=5), tmp_path / "edited")
    wider = tried(table(tmp_path / "edited", "trials"))
    assert len(wider) == 6 and wider[:3] == tried(table(tmp_path / "fresh", "trials"))


def test_combinations_are_crossed_with_other_entries_and_yield_to_arms_and_overrides():
    assert swept(trainer(sweep=MODELS)) == [(8, 1), (32, 2)]
    assert swept(trainer(sweep=[{"width": 4}, {"depth": 3}])) == [(4, 1), (8, 3)]
    study = trainer(sweep={"model": MODELS, "examples": [5, 6]})
    assert swept(study) == [(8, 1, 5), (8, 1, 6), (32, 2, 5), (32, 2, 6)]
    assert swept(study, {"depth": 7, "examples": 1}) == [(8,), (32,)]
    assert swept(study, {"sweep.model": [{"lr": 1, "examples": 2}]}) == [(1, 2)]
    arms = [{"name": "a"}, {"name": "b", "settings": {"depth": 7}}]
    assert swept(trainer(sweep=MODELS, arms=arms)) == [(8, 1), (32, 2), (8,), (32,)]


def test_settings_that_move_together_have_no_law_and_share_a_line(tmp_path):
    cells = run(trainer(sweep={"model": MODELS, "examples": [5, 6]}), tmp_path)._cells
    assert [(series.axes, series.group) for series in all_series(cells)] == [
        (("examples",), model) for model in MODELS
    ]
    assert plot_axis(cells) == "examples"
    assert overlaid_keys(cells, "examples") == ["width", "depth"]


def test_the_study_that_is_written_from_a_folder_has_the_same_cells():
    sweep = {"model": MODELS, "optimizer": ["sgd", "adam"], "examples": [5, 6]}
    space = {"lr": LR, "momentum": MOMENTUM, "nesterov": [False, True]}
    space["dampening"] = {"choices": [0.1, 0.2], "when": {"nesterov": False}}
    arms = [{"name": "a"}, {"name": "b", "settings": {"lr": 0.5}}]
    start = [{"lr": 0.1}, {"momentum": 0.2}]
    manifest = planned(trainer({}, sweep, arms, space=space, start=start))
    written = stored_study(manifest)
    assert written["arms"][0]["sweep"]["examples"] == [5, 6]
    assert [c.cell_id for c in planned(written).cells] == [c.cell_id for c in manifest.cells]


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ({"min": 0.001, "max": 1, "distribution": "log_uniform_values"}, LR),
        ({"lower": 0.001, "upper": 1, "type": "loguniform"}, LR),
        ({"low": 0.001, "high": 1, "scale": "LOG"}, LR),
        ({"min": 0.2, "max": 1, "q": 0.1}, {"low": 0.2, "high": 1, "step": 0.1}),
        ({"min": 1, "max": 3, "distribution": "int_uniform"}, {"low": 1, "high": 3, "step": 1}),
        ({"values": [1, 2]}, [1, 2]),
    ],
)
def test_the_words_of_other_tuners_mean_ours(theirs, ours):
    first, second = (load_study(trainer(space={"lr": each})).space for each in (theirs, ours))
    assert first == second


def when(**conditions):
    return trainer(space=SPACE | {"momentum": MOMENTUM | {"when": conditions}})


@pytest.mark.parametrize(
    "study, message",
    [
        (when(optimiser="sgd"), "momentum.when: Unknown .* Did you mean 'optimizer'"),
        (when(optimizer="rmsprop"), "optimizer is never 'rmsprop'. It takes sgd and adam"),
        (when(depth="deep"), "momentum.when: depth: .*integer"),
        (when(lr=0.1), "lr is searched over a range"),
        (when(depth={"min": 2}), "no range"),
        (when(momentum=0.1), "circle, since momentum depends on momentum"),
        (trainer(space=SPACE, start=[{}, {"lr": 2}]), "point 2 {lr: 2}: lr is searched from 0.001"),
        (trainer(space=SPACE, start=[{"optimizer": "lion"}]), "among sgd and adam"),
        (trainer(space=SPACE, start=[{"momentun": 0.2}]), "point 1 .* Did you mean 'momentum'"),
        (trainer(space=SPACE, start=[{"momentum": 0.2}]), "depends on optimizer"),
        (trainer(space=SPACE, start=[{}, {"lr": 1}], trials=1), "2 points, and .* only 1"),
        (trainer(sweep={"width, depth": [[8, 1]]}), "go together"),
        (trainer(sweep={"zip": {"width": [8], "depth": [1]}}), "go together"),
        (trainer(sweep=[{"width": [8, 16]}]), "combination gives one value"),
        (trainer(sweep={"model": MODELS, "depth": [3]}), "'depth' is under both sweep.model and"),
        (trainer(space={"lr": {"min": 1, "max": 2, "distribution": "log_uniform"}}), "exponents"),
        (trainer(space={"lr": {"min": 0.15, "max": 1, "q": 0.1}}), "no multiple of q"),
        (trainer(space={"lr": {"min": 1, "low": 1, "max": 2}}), "'low' is given twice"),
        (trainer(space={"lr": {"mu": 0, "sigma": 1}}), "'mu'. The keys here"),
        (trainer(space={"lr": "interval(0, 1)"}), "expected {low: 0, high: 1}"),
        (trainer(space=SPACE, pruner="asha"), "Did you mean 'early_stop'"),
        (trainer(space=SPACE, points_to_evaluate=[]), "Did you mean 'start'"),
        (trainer() | {"early_stopping": True}, "Did you mean 'search.early_stop'"),
    ],
)
def test_a_mistake_is_named(study, message):
    with pytest.raises(InputError, match=message):
        planned(study)
