"""Users' own direction methods."""

import gc
import shutil
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest
import torch

import metatransfer
from metatransfer import InputError
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.bivariate.base import pretrained_models
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.bivariate.methods.base import ScoreMethod
from metatransfer.tasks.bivariate.scms.base import BatchedSCM
from metatransfer.tasks.core.registry import DIRECTION_METHODS
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.plugins.checks.base import CPU, replicate_id
from metatransfer.tasks.plugins.checks.method import CHECKS
from metatransfer.tasks.plugins.checks.scm import draw, make_scm
from metatransfer.tasks.plugins.method import PretrainedModels
from tests.study.helpers import run, table
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import settings_for

pytestmark = pytest.mark.usefixtures("without_child")

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
SOURCE = """
import numpy as np, torch, metatransfer
SEEN = []

class Mine(metatransfer.Method):
    adapts = True
    class Settings(metatransfer.Settings):
        weight: float = 1.0
    def score(self, models, samples):
        online = models.online_log_likelihood(samples).sum(-1)
        delta = self.settings.weight * (online[..., 0] - online[..., 1])
        return delta
"""
MINE = "mine.py:Mine"
BRIEFLY = {"pretrain_samples": 400, "pretrain_steps": 20}
PAIRS = {
    "tabular": {"categories": 4},
    "mlp": {"scm": "neural", "cpd": "mlp", "categories": 4, **BRIEFLY},
    "mdn": {"scm": "spline", "hidden_units": 6, "components": 3, **BRIEFLY},
    "gaussian": {"scm": "gaussian", "dimensions": 3},
    "users": {"scm": "waves.py:Wave", "cpd": "waves.py:Fourier", **BRIEFLY},
}
SCORES = [
    name
    for name in DIRECTION_METHODS.paths
    if issubclass(DIRECTION_METHODS.load({"method": name}), ScoreMethod)
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("waves.py", "rotations.py", "rotations.yaml"):
        shutil.copy(EXAMPLES / name, name)
    Path("mine.py").write_text(SOURCE)


def edit(old, new):
    source = Path("mine.py").read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new))


def deltas(backend=CPU, variants=({},), **settings):
    """Δ [runs, episodes] of one batch, which has two replicates of each variant."""
    resolve = Resolver()
    runs = [
        RunInput(resolve({"episodes": 10, **settings, **variant}).values, replicate_id(replicate))
        for variant in variants
        for replicate in range(2)
    ]
    results = DirectionTask().run(runs, RunContext(backend, {}))
    return np.array([result.tables["traces"]["delta"] for result in results])


def models_and_samples(pair, backend=CPU, **changes):
    settings = Resolver()({**PAIRS[pair], "episode_length": 6, **changes}).values
    scms = [make_scm(settings, replicate) for replicate in range(2)]
    samples = [draw(scm, settings, 4) for scm in scms]
    pretrained = pretrained_models(scms, settings, backend)
    batch = EpisodeBatch(pretrained, samples, [settings] * 2, backend)
    return (
        PretrainedModels(batch, [0, 1], adapts=True, caller="Mine.score"),
        backend.stack(samples),
        scms,
    )


@pytest.mark.parametrize("pair", PAIRS)
def test_a_rewrite_of_meta_transfer_gives_its_delta(pair, backend):
    rates = [{"inner_lr": 0.001}, {"inner_lr": 0.004}]
    settings = {**PAIRS[pair], "episode_length": 6}
    expected = deltas(backend, rates, **settings)
    rewritten = deltas(backend, rates, method=MINE, **settings)
    assert expected.all() and (expected[0] != expected[2]).all()
    is_float32 = pair in ("mlp", "mdn")
    np.testing.assert_allclose(rewritten, expected, rtol=1e-6, atol=1e-4 if is_float32 else 1e-9)


def test_rearranged_samples_are_scored_as_the_oracle_does(backend):
    models, samples, scms = models_and_samples("tabular", backend, inner_lr=0.5)
    rearranged = samples.long()[:, [3, 1]].flip(3)[..., ::2].repeat(1, 1, 1, 2)
    online = models.online_log_likelihood(rearranged, lr_factor=2).cpu()
    frozen = models.log_likelihood(rearranged).cpu()
    for index, episode in np.ndindex(2, 2):
        joint, data = scms[index].exact(), rearranged[index, episode].cpu()
        adapted, unadapted = (
            oracle.tabular_online(joint, data.numpy(), rate, "sgd", 1) for rate in (1.0, 0.0)
        )
        np.testing.assert_allclose(online[index, episode], np.sum(adapted, -1), atol=1e-4)
        np.testing.assert_allclose(frozen[index, episode], unadapted, atol=1e-9)


@pytest.mark.parametrize("pair", PAIRS)
def test_views_arrays_and_edits_in_place_are_scored_like_copies(pair):
    models, samples, _ = models_and_samples(pair, inner_lr=0.002)
    view = samples[:, ::2, :, 1::2]
    expected = models.adaptation_gain(view.clone())
    assert expected.shape == (2, 2, 2, 2) and expected.any()
    with torch.inference_mode():
        assert torch.equal(models.adaptation_gain(view), expected)
    reversed_array = view.numpy()[:, ::-1]
    torch.testing.assert_close(models.adaptation_gain(reversed_array), expected.flip(1))
    view.copy_(view.flip(1))
    torch.testing.assert_close(models.adaptation_gain(view), expected.flip(1))
    nothing = models.online_log_likelihood(samples[:, :, :, :0])
    assert nothing.shape == (2, 4, 2, 2) and not nothing.any()


@pytest.mark.parametrize("pair", ["tabular", "gaussian"])
def test_writing_into_samples_or_results_spoils_nothing(pair):
    # The runs share their samples and models, and are scored in separate calls.
    variants = [{"inner_lr": 0.001}, {"inner_lr": 0.002}]
    edit("weight: float = 1.0", "weight: float = 1.0\n        inner_lr: float = 0.1")
    expected = deltas(CPU, variants, method=MINE, **PAIRS[pair])
    edit("return delta", "samples.zero_()\n        return delta.numpy()")
    erase = "models.log_likelihood(samples).zero_(), models.adaptation_gain(samples).zero_()"
    edit("online = ", f"{erase}\n        online = ")
    np.testing.assert_array_equal(deltas(CPU, variants, method=MINE, **PAIRS[pair]), expected)


def test_each_run_gets_its_own_value_of_a_setting_that_varies_within_a_batch():
    edit("weight: float = 1.0", "inner_lr: float = 0.1")
    edit("self.settings.weight", "self.settings.inner_lr")
    variants = [{"inner_lr": 0.5}, {"inner_lr": 2}]
    expected = deltas(CPU, variants) * np.array([[0.5], [0.5], [2], [2]])
    np.testing.assert_allclose(deltas(CPU, variants, method=MINE), expected, atol=1e-9)


def reachable(*roots):
    """Every object that the roots hold, but for code."""
    objects, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) not in objects and not isinstance(item, type | ModuleType | FunctionType):
            objects[id(item)] = item
            waiting += [*gc.get_referents(item), getattr(item, "base", None)]
    return list(objects.values())


@pytest.mark.parametrize("pair", PAIRS)
def test_a_method_is_given_no_truth(pair):
    edit("return delta", f"SEEN.append((self, models, samples))\n        return delta  # {pair}")
    deltas(method=MINE, intervention="effect", episode_length=4, **PAIRS[pair])
    score = DIRECTION_METHODS.load({"method": MINE}).user_class.score
    method, models, samples = score.__globals__["SEEN"][-1]
    objects = reachable(method, models, samples)
    texts = {item for item in objects if isinstance(item, str)}
    assert "sgd" in texts and not texts & {"effect", "cause", "intervention", "scm"}
    assert not any(isinstance(item, BatchedSCM) for item in objects)
    assert method.settings.model_dump() == {"weight": 1.0} and samples.is_contiguous()
    assert (samples.dtype == torch.int64) == (pair in ("tabular", "mlp"))


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("method", SCORES)
def test_the_built_in_scores_pass_the_checks(method, backend, check):
    check(settings_for(method=method, episode_length=8), backend)


@pytest.mark.parametrize("pair", PAIRS)
def test_the_example_passes_the_checks_with_every_cpd(pair):
    settings = {**PAIRS[pair], "starts": 2, "episode_length": 6}
    assert set(metatransfer.check("rotations.py:Rotations", settings).values()) == {None}


@pytest.mark.parametrize("domain", ["categories", "vectors"])
def test_a_method_is_checked_in_its_domain(domain):
    edit("adapts = True", f"adapts = True\n    domain = '{domain}'")
    size = "self.settings.categories == 10" if domain == "categories" else "samples.ndim == 5"
    edit("return delta", f"assert {size}\n        return delta")
    assert set(metatransfer.check(MINE, {"episode_length": 4}).values()) == {None}


@pytest.mark.parametrize(
    ("returned", "failed"),
    [
        ("delta / 0", {"finite"}),
        ("delta.T", {"finite", "repeatable", "no run", "no episode", "sign"}),
        ("delta + delta.mean(0)", {"no run"}),
        ("delta.cumsum(1)", {"no episode"}),
        ("delta + 0.01", {"sign"}),
        ("online[..., 0] - 1.01 * online[..., 1]", {"sign"}),
        ("delta * np.random.rand()", {"repeatable", "no run", "no episode", "sign"}),
        ("SEEN.append(1) or delta * len(SEEN)", {"repeatable"}),
        ("SEEN.append(delta.std()) or delta / SEEN[0]", {"repeatable", "no run", "no episode"}),
    ],
)
def test_each_fault_fails_its_checks_and_no_others(returned, failed):
    edit("return delta", f"return {returned}")
    verdicts = metatransfer.check(MINE)
    expected = {name for name in verdicts if any(word in name for word in failed)}
    assert {name for name, fault in verdicts.items() if fault} == expected
    assert len(expected) == len(failed)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("adapts = True", "", "Write `adapts = True`"),
        ("return delta", "return online", r"here \(2, 10\).*shape \(2, 10, 2\)\. Keep those"),
        ("return delta", "pass", "it returned None"),
        ("(samples)", "(samples[:1])", r"shape \(1, .*shape \(2, episodes, 2, T\)"),
        ("(samples)", "(samples[:, 0])", "keep every axis"),
        ("(samples)", "(samples + 10)", "integers from 0 to 9"),
        ("(samples)", "(samples - 10)", "integers from 0 to 9"),
        ("(samples)", "(samples / 2)", "integers from 0 to 9"),
        ("(samples)", "(samples, -1)", "lr_factor must be"),
    ],
)
def test_a_mistake_in_a_score_names_its_cure(old, new, message):
    edit(old, new)
    with pytest.raises((TypeError, ValueError), match=message):
        deltas(method=MINE)


@pytest.mark.parametrize(
    ("settings", "old", "new", "message"),
    [
        *(
            ({"task": task}, "", "", "method of the task direction")
            for task in ("adaptation", "invariance")
        ),
        *(({"task": task}, "", "", "with task: direction") for task in ("graph", "observational")),
        ({"task": "encoder"}, "", "", "method"),
        ({"method": "waves.py:Wave"}, "", "", "belongs under scm"),
        ({"cpd": MINE}, "", "", "belongs under method"),
        ({}, "adapts = True", "domain = 'scalars'", "scores scalars, but the scm gives categories"),
        ({}, "adapts = True", "domain = 'tables'", "domain must be"),
        ({}, "adapts = True", "adapts = 'yes'", "True or False"),
        ({"inner_lr": 1}, "adapts = True", "", "inner_lr"),
        ({}, "def score", "def scores", "must define score"),
        ({}, "weight: float = 1.0", "intervention: str = 'cause'", "would tell it the truth"),
    ],
)
def test_mistakes_are_named_before_any_work(settings, old, new, message):
    edit(old, new)
    with pytest.raises(InputError, match=message):
        metatransfer.plan({"settings": {"method": MINE} | settings})


def test_the_example_study_searches_a_setting_beside_meta_transfer():
    smaller = {"replicates": 3, "episodes": 30, "search.trials": 4, "search.replicates": 2}
    done = run("rotations.yaml", "out", overrides=smaller)
    assert (done.runs, done.trials) == (6, 8) and not done.failures
    distinct = metatransfer.load("out", "trials").groupby("method")["starts"].nunique()
    assert distinct["meta_transfer"] == 0 and distinct["rotations.py:Rotations"] > 1


def test_a_swept_method_resumes_and_replays():
    study = {"settings": {"method": MINE, "episodes": 20}, "sweep": {"weight": [1, 2]}}
    run(study | {"replicates": 2}, "out")
    resumed = table(run(study | {"replicates": 3}, "out").folder, "runs")
    assert resumed.equals(table(run(study | {"replicates": 3}, "whole").folder, "runs"))
    means = resumed.groupby("weight")["mean_delta"].mean()
    assert means[2] == pytest.approx(2 * means[1])
    with pytest.raises(InputError, match="--code"):
        metatransfer.replay("out", resumed["run_id"][0])
    assert metatransfer.replay("out", resumed["run_id"][0], ["mine.py"]).identical
