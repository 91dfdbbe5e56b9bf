from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import binom, norm

import metatransfer
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.bivariate.methods.certified import Certified
from metatransfer.tasks.bivariate.methods.recursive_residuals import residual_gains
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.kernels.cpu.decisions.betting import NEVER, bet
from metatransfer.tasks.plugins.checks.base import CPU, replicate_id
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import draw, make_model, make_scm, run, settings_for

WAVES = Path(__file__).parents[3] / "docs/examples/waves.py"
NETWORKS = {"scm": "neural", "pretrain_steps": 40}
FITTED_GAUSSIAN = {"scm": "gaussian", "dimensions": 2, "pretrain_samples": 5}


def certified(replicates, backend=CPU, **settings):
    return run(replicates, backend, method="certified", **settings)


def count(results, *statuses):
    return sum(result.status in statuses for result in results)


def literal_e_values(model, settings, samples, references):
    size = settings["categories"]
    inner = settings["inner_lr"], settings["inner_optimizer"], settings["batch_size"]
    marginal, conditional = oracle.DENSITIES[settings["cpd"]]
    frozen, adapted = np.empty((2, size + 1, size)), []
    for h in (0, 1):
        if settings["cpd"] == "tabular":
            starts = [model.log_tables[h, 0]], [model.log_tables[h, 1:]]
        else:
            starts = [[p[h] for p in module] for module in model.parameters]
        modules = [(lambda p, _, x: marginal(p, x, x), starts[0]), (conditional, starts[1])]
        x, y, values = samples[h].tolist(), samples[1 - h].tolist(), list(range(size))
        frozen[h, 0] = oracle.predictions(*modules[0], [0], [0], size, 0, "sgd", 1)
        frozen[h, 1:] = oracle.predictions(*modules[1], values, values, size, 0, "sgd", size)
        adapted.append(
            [
                oracle.predictions(*module, x, z, size, *inner)
                for module, z in zip(modules, (x, y), strict=True)
            ]
        )
    return oracle.certified_e_values(frozen, adapted, samples, references, settings["assume"])


@pytest.mark.parametrize(
    "settings",
    [
        {"inner_lr": 0.1},
        {"inner_lr": 1.5, "categories": 19, "assume": "cause"},
        {"inner_lr": 6, "intervention": "effect"},
        {"inner_lr": 0.004, "prior": "sparse", "intervention": "either"},
        {"inner_lr": 0.5, "pretrain_samples": 60, "references": 3},
        {"inner_lr": 5, "pretrain_samples": 60, "references": 1, "assume": "cause"},
        {"inner_optimizer": "adam", "batch_size": 3},
        {"inner_optimizer": "rmsprop", "inner_lr": 0.02, "pretrain_samples": 60},
        {**NETWORKS, "references": 2},
        {**NETWORKS, "inner_optimizer": "adam", "inner_lr": 0.02, "batch_size": 4},
    ],
    ids=str,
)
def test_e_values_are_those_of_the_literal_construction(backend, settings):
    scm, settings = make_scm(
        **{"method": "certified", "categories": 5, "episode_length": 14, **settings}
    )
    model, samples = make_model(scm, settings, backend), draw(scm, settings, 2)
    size, references = Certified.references(settings), [None, None]
    batch = EpisodeBatch([model], [samples], [settings], backend)
    if size:
        references = draw(scm, settings, range(5, 7), intervention="none", episode_length=size)
        batch = replace(batch, references=[references])
    [e_values] = Certified.e_values(batch)
    for episode in range(2):
        expected = literal_e_values(model, settings, samples[episode], references[episode])
        np.testing.assert_allclose(e_values[episode], expected, rtol=2e-3)


@pytest.mark.parametrize("assume", ["any", "cause"])
def test_continuous_e_values_are_the_modules_likelihood_ratios(assume):
    scm, settings = make_scm(method="certified", scm="gaussian", dimensions=2, assume=assume)
    batch = EpisodeBatch([make_model(scm, settings)], [draw(scm, settings, 4)], [settings], CPU)
    ratios = np.exp(batch.cpd.gains(batch)[0])
    expected = ratios[..., 1] if assume == "cause" else ratios.min(axis=-1)
    np.testing.assert_allclose(Certified.e_values(batch)[0][..., 0], expected)


def gaussian_batch(episodes, backend=CPU, **settings):
    scm, settings = make_scm(method="certified", **FITTED_GAUSSIAN, **settings)
    unchanged = {"intervention": "none", "episode_length": Certified.references(settings)}
    references = draw(scm, settings, range(episodes, 2 * episodes), **unchanged)
    samples, model = draw(scm, settings, episodes), make_model(scm, settings, backend)
    return scm, EpisodeBatch([model], [samples], [settings], backend, [references])


@pytest.mark.parametrize(
    "settings",
    [
        {"inner_lr": 0.05, "references": 1},
        {"inner_lr": 0.02, "inner_optimizer": "adam", "batch_size": 2, "assume": "cause"},
    ],
    ids=str,
)
def test_a_fitted_gaussian_bets_on_literal_recursive_residuals(backend, settings):
    scm, batch = gaussian_batch(2, backend, episode_length=5, **settings)
    [settings], [e_values] = batch.settings, Certified.e_values(batch)
    inner = settings["inner_lr"], settings["inner_optimizer"], settings["batch_size"]
    standard = [torch.zeros(1, 2), torch.eye(2), torch.zeros(2, 2)]
    for episode, h in np.ndindex(2, 2):
        earlier = [batch.references[0][episode], *([] if episode else [scm.observe(5, CPU)])]
        earlier, rows = (
            np.hstack([pair[h], pair[1 - h]])
            for pair in (np.concatenate(earlier, axis=1), batch.samples[0][episode])
        )
        x, y = torch.tensor(oracle.normal_scores(earlier, rows)).chunk(2, dim=1)
        modules = zip(oracle.DENSITIES["gaussian"], (standard[:2], standard), (x, y), strict=True)
        gains = [
            oracle.online(density, start, x, y, *inner).sum() - norm.logpdf(z).sum()
            for density, start, z in modules
        ]
        expected = gains[1] if settings["assume"] == "cause" else min(gains)
        assert np.log(e_values[episode, h, 0]) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("intervention", "unchanged"), [("cause", 1), ("effect", 0)])
def test_an_unchanged_gaussian_module_has_e_values_of_mean_one(intervention, unchanged):
    given = {"episode_length": 4, "references": 1, "inner_lr": 0.04, "intervention": intervention}
    scm, batch = gaussian_batch(10_000, **given)
    means = np.exp(residual_gains(batch)[0, :, scm.cause])
    error = means[:, unchanged].std() / 100
    assert means[:, unchanged].mean() == pytest.approx(1, abs=4 * error) and 0.001 < error < 0.01
    assert means[:, 1 - unchanged].mean() > 1.1


@pytest.mark.parametrize("intervention", ["cause", "either", "none"])
def test_a_poorly_fitted_gaussian_is_seldom_wrong_and_mostly_decides(intervention):
    given = {"intervention": intervention, "inner_lr": 0.02, "episodes": 30, "trace_every": 0}
    results = certified(40, **FITTED_GAUSSIAN, **given)
    rejections = count(results, "wrong") + sum(r.measures["both_rejected"] for r in results)
    assert rejections <= binom.ppf(0.999, 40, 0.05)
    decided = count(results, "converged")
    assert decided <= binom.ppf(0.999, 40, 0.05) if intervention == "none" else decided >= 30
    for measures in (result.measures for result in results if result.status == "converged"):
        assert measures["observational_samples"] == 5 + 48 * measures["episodes_to_converge"]


def test_a_fitted_gaussian_of_the_default_size_decides_rightly():
    results = certified(4, scm="gaussian", pretrain_samples=1000, episodes=2)
    assert count(results, "converged") == 4


@pytest.mark.parametrize("seed", range(6))
def test_betting_rejects_when_the_literal_wealth_reaches_its_level(seed):
    steps = np.random.default_rng(seed).normal([[0.05], [-0.1]], 0.4, (30, 2, 7))
    e_values, stakes = np.exp(steps.cumsum(axis=2)), np.array(Certified.stakes)
    state = np.ones((2, len(stakes))), np.ones(2), np.full(2, NEVER)
    for first in (0, 10, 20):
        bet(e_values[first : first + 10], first, 7, stakes, 20.0, *state, np.empty((2, 10, 2)))
    expected = [oracle.first_rejection(e_values[:, h], stakes, 20) for h in (0, 1)]
    assert state[2].tolist() == [min(samples, NEVER) for samples in expected]
    assert min(expected) < NEVER


@pytest.mark.parametrize("references", [0, 1, 4])
def test_an_unchanged_module_has_e_values_of_mean_one(references):
    """With no intervention the conditional's e-value is a martingale, even if it is ill fitted."""
    fitted = {"pretrain_samples": 30, "references": references} if references else {}
    scm, settings = make_scm(
        method="certified", categories=4, inner_lr=0.5, assume="cause", **fitted
    )
    episodes, unchanged = range(40_000), {"intervention": "none"}
    samples = draw(scm, settings, episodes, episode_length=6, **unchanged)
    batch = EpisodeBatch([make_model(scm, settings)], [samples], [settings], CPU)
    if references:
        fresh = draw(
            scm, settings, range(40_000, 80_000), episode_length=6 * references, **unchanged
        )
        batch = replace(batch, references=[fresh])
    last = Certified.e_values(batch)[0][:, :, -1]
    assert last.std() > 0.1
    np.testing.assert_allclose(last.mean(axis=0), 1, atol=4 * last.std() / len(last) ** 0.5)


@pytest.mark.parametrize("intervention", ["cause", "effect", "either", "none"])
@pytest.mark.parametrize("pretrain_samples", [None, 200])
@pytest.mark.parametrize(("inner_lr", "episode_length"), [(0.05, 50), (0.5, 20), (30, 2)])
def test_wrong_decisions_are_rare(intervention, pretrain_samples, inner_lr, episode_length):
    given = {"intervention": intervention, "pretrain_samples": pretrain_samples}
    given |= {"inner_lr": inner_lr, "episode_length": episode_length}
    results = certified(150, categories=5, episodes=40, threshold=0.9, **given)
    assert all(result.measures["guaranteed"] for result in results)
    limit = binom.ppf(0.999, 150, 0.1)
    assert count(results, "wrong") + sum(r.measures["both_rejected"] for r in results) <= limit
    assert intervention != "none" or count(results, "converged") <= limit


def test_counted_tables_decide_rightly_and_count_their_references():
    given = {"pretrain_samples": 200, "episode_length": 60, "inner_lr": 0.2, "episodes": 100}
    ranked = certified(100, references=4, **given)
    assert count(ranked, "converged") >= 95
    for result in ranked:
        used = result.measures["samples_to_converge"]
        assert used is None or result.measures["observational_samples"] == 200 + 4 * used


@pytest.mark.parametrize(
    ("settings", "guaranteed"),
    [
        ({"assume": "cause"}, True),
        ({"assume": "cause", "intervention": "either"}, False),
        (NETWORKS, True),
        ({"scm": "gaussian", "dimensions": 2}, True),
        (FITTED_GAUSSIAN, True),
    ],
    ids=str,
)
def test_the_guarantee_is_claimed_only_where_it_holds(settings, guaranteed):
    [result] = certified(1, episodes=2, **settings)
    assert result.measures["guaranteed"] is guaranteed


@pytest.mark.parametrize(
    "settings",
    [
        {"scm": "spline"},
        {"scm": f"{WAVES}:Wave"},
        {"scm": "spline", "cpd": f"{WAVES}:Fourier"},
        {"pretrain_samples": 100, "references": 0},
        {**NETWORKS, "references": 0},
        {**FITTED_GAUSSIAN, "references": 0},
    ],
)
def test_a_study_without_a_proof_is_refused_when_it_is_planned(settings):
    with pytest.raises(metatransfer.InputError, match=r"proof.*'sparse_shift'"):
        metatransfer.plan({"settings": {"method": "certified", **settings}})


def test_a_score_has_no_guarantee():
    assert run(episodes=12)[0].measures["guaranteed"] is False


def test_a_false_assumption_rejects_both_hypotheses_and_gives_no_direction():
    given = {"intervention": "effect", "episode_length": 100, "inner_lr": 0.5, "episodes": 30}
    for result in certified(10, assume="cause", **given):
        assert result.measures["both_rejected"] and result.status == "censored"
        assert result.measures["samples_to_converge"] is None
        assert result.measures["final_belief"] == result.tables["traces"]["belief"][-1] == 0.5
    assert sum(r.measures["both_rejected"] for r in certified(10, **given)) <= 1


def test_a_tuning_run_ends_with_its_deciding_episode_whatever_the_slices():
    given = {"assume": "cause", "intervention": "effect", "inner_lr": 0.5, "episodes": 30}
    settings = settings_for(method="certified", **given)
    runs = [RunInput(settings, replicate_id(each), "samples_to_converge") for each in range(30)]
    whole, sliced = (
        [result.status for result in DirectionTask().run(runs, RunContext(backend, {}))]
        for backend in (CPU, replace(CPU, workspace=1))
    )
    assert whole == sliced and set(whole) == {"converged", "wrong", "censored"}


@pytest.mark.parametrize("settings", [{}, NETWORKS, {"scm": "gaussian", "dimensions": 2}], ids=str)
def test_modules_that_blow_up_decide_nothing(settings):
    results = certified(20, inner_lr=1e6, episodes=20, **settings)
    assert count(results, "censored") >= 18


def test_the_trace_reaches_the_threshold_in_the_deciding_episode():
    for result in certified(20, episode_length=40, inner_lr=0.3, episodes=60, threshold=0.99):
        trace, measures = result.tables["traces"], result.measures
        assert result.status == "converged" and measures["samples_floor"] is None
        assert trace["episode"][trace["belief"] >= 0.99][0] == measures["episodes_to_converge"]
        assert 0 <= 40 * measures["episodes_to_converge"] - measures["samples_to_converge"] < 40
        assert measures["mean_delta"] == pytest.approx(trace["delta"].mean())
        assert measures["delta_std"] == pytest.approx(trace["delta"].std(ddof=1))


@pytest.mark.parametrize(
    "given", [{}, {"pretrain_samples": 300}, {**FITTED_GAUSSIAN, "inner_lr": 0.01, "episodes": 15}]
)
def test_slices_neighbours_and_early_stopping_change_no_bit(given):
    settings = settings_for(
        **{"method": "certified", "episodes": 90, "inner_lr": 0.3, "trace_every": 7} | given
    )
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in range(4)]
    whole = DirectionTask().run(runs, RunContext(CPU, {}))
    sliced = DirectionTask().run(runs, RunContext(replace(CPU, workspace=20_000), {}))
    tuning = [replace(run_input, objective="samples_to_converge") for run_input in runs]
    stopped = DirectionTask().run(tuning, RunContext(CPU, {}))
    for a, b, c in zip(whole, sliced, stopped, strict=True):
        assert a.measures == b.measures
        np.testing.assert_equal(a.tables, b.tables)
        assert a.measures["samples_to_converge"] == c.measures["samples_to_converge"]
