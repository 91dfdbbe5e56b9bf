"""`check` passes every class that runs rightly, and warns of what matters only in some studies."""

import warnings
from pathlib import Path

import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.errors import InputWarning
from metatransfer.study.config.resolve import Resolver
from tests.tasks.helpers import run
from tests.tasks.plugins.classes import BRIEFLY, MINE, RUNS, write_class, write_method

LINEAR = "return Normal(parents @ torch.tensor(random.uniform(0.5, 2, parents.shape[1])), 1.0)"
CHAIN = "def graph(self, random): return np.eye(3, k=1)"
FIT = "super().fit(data, random)"
# This stands for a clock: it never repeats, and reads less than the run takes.
TIMED, SPENT = "time.sleep(0.002); CALLS.append(1); ", "1e-5 * len(CALLS)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(reference=MINE, **settings):
    """Return the faults and the warnings, each as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        faults = metatransfer.check(reference, settings)
    doubts = [str(each.message) for each in caught if each.category is InputWarning]
    return "".join(filter(None, faults.values())), "".join(doubts)


@pytest.mark.parametrize(
    ("method", "lines", "warning"),
    [
        ("mechanism", [LINEAR], "a node without parents as it was under a soft"),
        ("mechanism", [LINEAR, "observational = True"], ""),
        ("mechanism", ["return Normal(parents.sum(1), 1)"], "as it was under a soft"),
        ("mechanism", ["return Normal(parents.sum(1) + int(random.integers(2)), 1)"], ""),
        ("mechanism", ["return LogNormal(parents.log().sum(1) + random.normal(), 1)"], ""),
        ("mechanism", ["return Exponential(random.uniform(1, 2) / parents.prod(1))"], ""),
        (
            "mechanism",
            ["return Normal(parents.sum(1) * (random.random() < 0.3) + random.normal(), 1)"],
            "ignores its parent",
        ),
        (
            "mechanism",
            ["return Normal(random.normal() + (parents[:, 0] if node else 0), 1)", CHAIN],
            "under a hard intervention, which gives it no parents",
        ),
        ("fit", [f"random.choice(data.values, 512, replace=False); {FIT}"], "samples: 1000"),
        ("fit", [f"[_] = data.by_environment(); {FIT}"], "task: observational"),
        ("fit", [f"data.values[:, 4]; {FIT}"], "variables: 10"),
        ("fit", [f"[_] = data.by_environment(); {FIT}", "interventions = 'ignored'"], ""),
        (
            "fit",
            [f"assert data.states.max() == 2; {FIT}", "variable_types = 'categorical'"],
            "categories: 2",
        ),
        ("propose_target", ["return torch.tensor(self.matrix).sum(0).argmax()"], ""),
        ("effect", ["return Normal(cause.tanh(), 0.3)"], "`intervention: effect` changes nothing"),
        ("effect", ["return Normal(random.choice([-1, 1]) * cause.float().exp(), 0.3)"], ""),
        ("effect", ["return Normal((3 * cause + random.normal()).sin(), 1e-4)"], "little noise"),
        ("run", ["return {'loss': 1, 'other': 2}"], "the very same measures"),
        ("run", [f"{TIMED}return {{'loss': {SPENT}, 'other': None}}"], "'loss' of Mine.run"),
        ("run", [f"{TIMED}return {{'loss': random.random(1), 'other': {SPENT}}}"], "'other' of"),
    ],
)
def test_a_sound_class_passes(method, lines, warning):
    write_method(method, *lines)
    faults, doubts = check()
    assert not faults and warning in doubts and bool(doubts) == bool(warning)


@pytest.mark.parametrize("base", ["CPD", "Method", "GraphLearner", "GraphSCM", "Task"])
def test_the_plain_classes_pass_without_a_warning(base):
    write_class(base)
    assert check(**BRIEFLY | {"pretrain_samples": 20_000} if base == "CPD" else {}) == ("", "")


def test_a_check_that_warns_keeps_its_entry():
    write_method("run", "return {'loss': 1, 'other': 2}")
    with pytest.warns(InputWarning, match="'replicates differ' passes with a doubt"):
        assert metatransfer.check(MINE)["replicates differ"] is None


def test_a_fixed_cause_fails_only_where_it_is_intervened_on():
    write_method("cause", "return Normal(0.0, 1.0)")
    faults, doubts = check(intervention="effect")
    assert not faults and "Mine.cause must draw from `random`" in doubts


def test_a_method_that_declares_no_domain_is_tried_on_each():
    write_method("score", "return (samples[:, :, 0].var(2) - samples[:, :, 1].var(2)).sum(2)")
    faults, doubts = check()
    assert not faults and "The checks use scm: gaussian, since at first Mine.score raised" in doubts


@pytest.mark.parametrize(("kind", "is_idle"), [("soft", True), ("hard", False)])
def test_a_run_warns_if_its_interventions_change_nothing(kind, is_idle):
    write_method("mechanism", "return Normal(parents.sum(1) + (0 if node else random.normal()), 1)")
    Resolver().load_code(MINE)
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(**RUNS["GraphSCM"], intervention_kind=kind)
        run(task="observational", scm=MINE, method="empty")
    assert ["have no intervention" in str(each.message) for each in caught] == [True] * is_idle


def test_declaring_an_scm_observational_changes_no_draw():
    results = []
    for lines in ([], ["observational = True"]):
        write_method("mechanism", LINEAR, *lines)
        Resolver().load_code(MINE)
        [result] = run(task="observational", scm=MINE, method="sort_regress")
        results.append((result.scm_id, result.tables["edges"]["weight"].tolist()))
    assert results[0] == results[1]


READER = [
    "class Settings(metatransfer.Settings):",
    "    data: Path = Path('absent.csv')",
    "    sizes: tuple[int, ...] = (1, 2)",
    "    limit: float | None = 1.0",
    "def __init__(self, settings):",
    "    super().__init__(settings)",
    "    assert (settings.data.read_text(), settings.sizes, settings.limit) == ('7', (3, 4), None)",
    "    assert settings.data.resolve().parent != Path.cwd()",
]


@pytest.mark.parametrize("base", ["SCM", "Method", "GraphLearner", "GraphSCM", "Task"])
def test_settings_may_be_paths_tuples_and_none(base):
    write_class(base, *READER)
    Path("file.csv").write_text("7")
    assert check(data=Path("file.csv"), sizes=[3, 4], limit=None) == ("", "")
    with pytest.raises(InputError, match=r"data: Cannot read absent\.csv"):
        check()


def test_a_default_of_the_wrong_type_is_refused():
    write_class("Task", "class Settings(metatransfer.Settings): steps: int = 0.5")
    with pytest.raises(InputError, match="steps: input should be a valid integer"):
        check()


def test_a_class_may_be_in_a_package_or_be_passed_itself():
    write_method("run", "return {'loss': np.nan, 'other': random.random()}")
    Path("own_package").mkdir()
    Path("own_package/__init__.py").touch()
    Path("mine.py").rename("own_package/tasks.py")
    assert check("own_package.tasks:Task") == ("", "")
    assert check("own_package.tasks:Mine")[0].startswith("Mine.run returned NaN")

    class Local(metatransfer.Method):
        class Settings(metatransfer.Settings):
            bias: float = 0.0

        def score(self, models, samples):
            return (samples[:, :, 0] - samples[:, :, 1]).sum(-1) + self.settings.bias

    assert check(Local) == ("", "") and "favours a place" in check(Local, bias=1)[0]


@pytest.mark.parametrize(
    ("reference", "message"),
    [("Mine", "Give a class"), (3, "Give a class"), ("score.py:score", "is a function")],
)
def test_only_a_class_can_be_checked(reference, message):
    Path("score.py").write_text("def score(truth, beliefs, data):\n    return 0\n")
    with pytest.raises(InputError, match=message):
        metatransfer.check(reference)
