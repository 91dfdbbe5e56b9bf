import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.study import presets
from metatransfer.study.config.load import load_study
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.planning.sweep import expand
from tests.study.helpers import SPACE, small

CLEAN = """name: x
settings:
  inner_lr: 0.01
  inner_optimizer: adam
  intervention: none
sweep:
  episodes: [1000, 20]
"""
ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


def cells(source, **overrides):
    return [cell.record for cell in expand(load_study(source, overrides), Resolver())]


def write_study(tmp_path, content):
    path = tmp_path / "study.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.01", "1e-2").replace("1000", "1e3"),
        CLEAN.replace("0.01", '"0.01"').replace("1000", "1_000"),
        CLEAN.replace("adam", "Adam").replace("none", "None").replace("inner_lr", "Inner-LR"),
        CLEAN.replace("settings", "Settings").replace("\n", "  \r\n\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# A title\n---\n" + CLEAN + "search:\narms:\n",
    ],
)
def test_files_as_people_type_them_give_the_same_cells(tmp_path, content):
    assert cells(write_study(tmp_path, content)) == cells(write_study(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("replicats: 3", "'replicats'. Did you mean 'replicates'"),
        ("settings: {iner_lr: 1}", "'iner_lr' .* Did you mean 'inner_lr'"),
        ("search: {trails: 3}", "search: unknown key 'trails'. Did you mean 'trials'"),
        ("search: {space: {inner_lr: {lo: 1}}}", "inner_lr: unknown key 'lo'"),
        ("seed: 1\nseed: 2", 'line 2: found duplicate key "seed"'),
        ("seed: 1\nSeed: 2", "'seed' is repeated"),
        ("categories: 5", "put it under settings"),
        ("settings: {replicates: 5}", "belongs at the top level"),
        ("settings: {workers: 5}", "Use --workers"),
        ("settings: {episodes: many}", "episodes: .*integer.*'many'"),
        ("settings: {episodes: 2.5}", "episodes: .*integer"),
        ("settings: {episodes: true}", "episodes: .*true-or-false"),
        ("settings:\n  inner_lr: 0,1", "inner_lr: .*number.*'0,1'"),
        ("settings: {inner_lr: .nan}", "inner_lr: .*finite"),
        ("settings: {inner_lr: -1}", "inner_lr: .*greater than or equal to 0"),
        ("settings: {categories: [5, 10]}", "A list belongs under sweep"),
        ("sweep:\n  categories: 5, 10", r"in brackets: \[5, 10\]"),
        ("sweep: {categories: []}", "sweep.categories: .*at least 1"),
        ("sweep: {categories: [5, 1]}", "categories: .*greater than or equal to 2"),
        ("settings: {task: direktion}", "Did you mean 'direction'"),
        ("settings: {dimensions: 3}", "dimensions: no cell of this study uses"),
        ("settings: {method: frozen, inner_lr: 1}", "inner_lr: no cell"),
        ("settings: {scm: spline, cpd: tabular}", "'tabular' models categories"),
        ("settings: {scm: spline, method: counts}", "needs categorical"),
        ("settings: {scm: spline, pretrain_samples: null}", "pretrain_samples: "),
        ("settings: {scm: gaussian, pretrain_samples: 200}", "twice dimensions"),
        ("settings: {task: encoder, scm: gaussian}", "scm: input should be 'spline'"),
        ("settings: {task: adaptation, method: frozen}", "The choices are causal, anticausal"),
        ("settings: {prior: spars}", "prior: .*'dense' or 'sparse'"),
        ("settings: {episodes: 5}", r"hold \(10\) is above episodes \(5\)"),
        ("{settings: {hold: 2}, sweep: {hold: [3]}}", "both settings and sweep"),
        ("search: {space: {inner_lr: {low: 2, high: 1}}}", "must be below high"),
        ("search: {space: {inner_lr: {low: 0, high: 1, log: true}}}", "above 0"),
        ("search: {space: {inner_lr: {low: 1}}}", "either low and high"),
        ("search: {space: {episode_length: {low: 0, high: 9}}}", "episode_length: .*1"),
        ("search: {space: {prior: {low: dense, high: sparse}}}", "list its choices"),
        ("search: {space: {task: [direction]}}", "task cannot be searched"),
        ("search: {objective: belief, space: {hold: [1, 2]}}", "Did you mean 'final_belief'"),
        ("search: {repeats: 99, space: {hold: [1, 2]}}", "search.repeats"),
        ("search: {trials: 5}", "search.space"),
        ("arms: [{name: a}, {name: a}]", "two arms are called 'a'"),
        ("arms: [{name: a}, {name: b}]", "arm 'b': it repeats the cell 'a'"),
        ("arms: [{settings: {hold: 1}}]", "arms.0.name: this key is required"),
        ("settings: {episodes: 1e9, categories: 20000}", "episodes = 1000000000 needs about"),
        ("settings:\n\thold: 1", "line 2.*spaces, not tabs"),
        ("sweep: {hold: [1, 2}", "line 1"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("", "not a study"),
        ("- 1", "not a study"),
        (b"\xff\x81\x00", "not text.*UTF-8"),
        pytest.param("seed: " + "[" * 5000, "nested more than", id="deep"),
        pytest.param("#" * 300_000, "over the limit", id="long"),
        pytest.param(ALIAS_BOMB, "expands to over", id="aliases"),
        ("seed: &a [*a]", "expands to over"),
        pytest.param(
            f"sweep: {{hold: {[*range(1, 500)]}, episodes: {[*range(500, 999)]}}}",
            "249,001 cells",
            id="wide",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, content, message):
    memory = type("Memory", (), {"total": 16 * 2**30})
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    with pytest.raises(InputError, match=message):
        metatransfer.plan(write_study(tmp_path, content))


def test_arms_override_the_top_level():
    arms = [
        {"name": "tuned", "search": {"trials": 3}},
        {"name": "rate", "settings": {"inner_lr": 1, "categories": 3}},
        {"name": "fixed", "search": None, "sweep": {"episodes": [50]}},
    ]
    tuned, _, rate, fixed, _ = cells(small(trials=9, arms=arms))
    assert (tuned.search.trials, tuned.search.replicates, *tuned.search.space) == (3, 3, *SPACE)
    assert (rate.search.trials, *rate.search.space, *rate.swept) == (9, "episode_length")
    assert (fixed.search, fixed.settings["episodes"]) == (None, 50)


def test_an_override_takes_a_setting_from_wherever_it_was():
    [cell] = cells(small(trials=9), **{"categories": 7, "settings.inner_lr": 2, "search.trials": 2})
    assert (cell.settings["categories"], cell.settings["inner_lr"]) == (7, 2.0)
    assert (cell.search.trials, *cell.search.space) == (2, "episode_length")
    assert len(cells(small(), **{"sweep.episodes": [20, 30]})) == 4
    assert cells(small(trials=9), inner_lr=1, episode_length=5)[0].search is None


def test_ids_follow_resolved_settings_and_the_space_alone():
    def ids(study):
        return [cell.cell_id for cell in cells(study)]

    plain = ids(small(trials=9))
    spelt_out = {"episodes": 120.0, "prior": "dense", "cpd": "tabular"}
    assert ids(small(trials=20, name="other", seed=4, replicates=9, settings=spelt_out)) == plain
    assert not set(ids(small(trials=9, settings={"episodes": 121}))) & set(plain)
    assert not set(ids(small())) & set(plain)


@pytest.mark.parametrize("name", presets.descriptions())
def test_a_written_preset_is_the_preset(tmp_path, name):
    path = metatransfer.init(name, tmp_path / "mine.yaml")
    assert cells(path) == cells(name)
    with pytest.raises(InputError, match="File exists"):
        metatransfer.init(name, path)
