from dataclasses import replace

import numpy as np
import pytest

from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.task import RunContext, RunInput
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import CPU, draw, make_scm, replicate_id, run, settings_for


@pytest.mark.parametrize("replicate", range(4))
def test_a_whole_run_is_algorithm_1(backend, replicate):
    overrides = {"categories": 4, "episode_length": 12, "inner_lr": 0.5, "episodes": 15, "hold": 2}
    scm, settings = make_scm(replicate, **overrides, threshold=0.8)
    deltas = []
    for episode in draw(scm, settings, 15):
        totals = np.sum(oracle.tabular_online(scm.exact(), episode, 0.5), (1, 2))
        deltas.append(totals[scm.cause] - totals[1 - scm.cause])
    beliefs = oracle.beliefs(deltas, "sgd", 1.0, 0)
    [result] = DirectionTask().run(
        [RunInput(settings, replicate_id(replicate))], RunContext(backend, {})
    )
    np.testing.assert_allclose(result.tables["traces"]["delta"], deltas, atol=1e-4)
    np.testing.assert_allclose(result.tables["traces"]["belief"], beliefs, atol=1e-4)
    status, time = oracle.outcome(beliefs, 0.8, 2)
    assert (result.status, result.measures["episodes_to_converge"]) == (status, time)
    assert result.measures["samples_to_converge"] == (time and 12 * time)


@pytest.mark.parametrize(
    ("categories", "rate", "length", "mean"),
    [(10, 1, 20, 7.6), (100, 1, 20, 3.0), (30, 3, 100, 44)],
)
def test_mean_evidence_matches_an_independent_implementation(categories, rate, length, mean):
    results = run(48, categories=categories, inner_lr=rate, episode_length=length, trace_every=0)
    assert np.mean([r.measures["mean_delta"] for r in results]) == pytest.approx(mean, rel=0.15)


@pytest.mark.parametrize(("intervention", "status"), [("cause", "converged"), ("effect", "wrong")])
def test_the_papers_score_follows_the_intervention(intervention, status):
    assert {result.status for result in run(12, intervention=intervention)} == {status}


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_batch_shape_changes_no_bit(optimizer):
    run_inputs = [
        RunInput(
            settings_for(inner_optimizer=optimizer, inner_lr=rate, episodes=300),
            replicate_id(index),
        )
        for rate in (0.1, 5.0)
        for index in range(3)
    ]
    together = DirectionTask().run(run_inputs, RunContext(CPU, {}))
    for run_input, expected in zip(run_inputs, together, strict=True):
        [alone] = DirectionTask().run([run_input], RunContext(replace(CPU, workspace=5000), {}))
        assert alone.measures == expected.measures
        assert (alone.tables["traces"]["delta"] == expected.tables["traces"]["delta"]).all()


def test_a_tuning_run_stops_early_with_the_same_time():
    full = run(episodes=2000)[0]
    endless = settings_for(episodes=10**9)
    [tuning] = DirectionTask().run(
        [RunInput(endless, replicate_id(), "samples_to_converge")], RunContext(CPU, {})
    )
    assert tuning.measures["samples_to_converge"] == full.measures["samples_to_converge"]
    assert not tuning.tables
    assert len(full.tables["traces"]["episode"]) == 2000


def test_a_replicate_is_pretrained_once_for_all_rates_and_lengths(monkeypatch):
    sizes = []

    def recording_pretrain(data, settings, backend, pretrain=Tabular.pretrain):
        sizes.append(len(data))
        return pretrain(data, settings, backend)

    monkeypatch.setattr(Tabular, "pretrain", recording_pretrain)
    context = RunContext(CPU, {})
    for rate, length in ((0.1, 5), (1.0, 5), (0.1, 9)):
        settings = settings_for(inner_lr=rate, episode_length=length, episodes=20)
        DirectionTask().run(
            [RunInput(settings, replicate_id(index)) for index in (0, 1, 0)], context
        )
    assert sizes == [2]
