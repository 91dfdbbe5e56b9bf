"""Where ENCO and SDI follow their authors' code, and SDI's fast path."""

import numpy as np
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.tasks.common.dags.families import FAMILIES
from metatransfer.tasks.graphs.learners.choice import load_variant
from metatransfer.tasks.graphs.learners.neural import sdi
from metatransfer.tasks.graphs.learners.neural.enco import ENCO
from metatransfer.tasks.graphs.learners.neural.sdi_small import SmallSDI
from metatransfer.tasks.graphs.scms.neural import NeuralGraph
from tests.tasks.helpers import CPU, replicate_id, run, settings_for

SHORT = {"task": "graph", "scm": "neural", "variables": 4, "categories": 3, "hold": 1}
SHORT |= {"pretrain_samples": 300, "episode_length": 40, "episodes": 8, "fit_steps": 20}


def beliefs(**settings):
    return np.concatenate(
        [result.tables["edges"]["belief"] for result in run(2, **SHORT | settings)]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"graph_steps": 30},
        {"graph_steps": 1, "episodes": 120, "targets": "known", "variables": 8, "categories": 2},
        {"graph_steps": 30, "scm": "sdi_neural", "redraw_every": 3},
    ],
)
def test_sdi_on_counts_takes_the_steps_of_sdi_on_rows(monkeypatch, settings):
    settings |= {"method": "sdi", "fit_lr": 0.005}
    assert load_variant(SHORT | settings, compiled=True) is SmallSDI
    counted = beliefs(**settings)
    monkeypatch.setattr(sdi, "_MAX_TABULATED", 0)
    literal = beliefs(**settings)
    np.testing.assert_allclose(counted, literal, atol=2e-4)
    assert np.ptp(literal) > 0.05


def test_mechanisms_are_redrawn_on_the_same_graph_for_sdi_alone(monkeypatch):
    seen = []
    monkeypatch.setattr(SmallSDI, "replace_observations", record(seen))
    settings = {"scm": "sdi_neural", "redraw_every": 3, "graph_steps": 1}
    beliefs(method="sdi", **settings)
    shares = [np.bincount(rows.ravel()) / rows.size for rows in seen[:3]]
    assert len(seen) == 3 * 2 and np.ptp(shares, axis=0).max() > 0.1
    with pytest.raises(InputError, match="needs mechanisms that stay"):
        metatransfer.plan({"settings": SHORT | settings | {"method": "enco"}})


def record(seen, replace=SmallSDI.replace_observations):
    def recording(learner, data):
        seen.extend(rows.values for rows in data)
        replace(learner, data)

    return recording


def test_encos_decay_weighs_as_against_a_mean_over_the_nodes():
    settings = settings_for(**SHORT, method="enco", weight_decay=0.01)
    assert ENCO([settings], [(0, 0)], CPU).fit_rule(range(1)).weight_decay == 0.01 * 4


def test_enco_can_wait_until_every_variable_has_been_a_target():
    common = {"method": "enco", "graph_steps": 5, "waits_for_round": True, "policy": "round_robin"}
    assert (beliefs(episodes=3, **common) == 0.5).all()
    assert (beliefs(episodes=4, **common) != 0.5).all()


@pytest.mark.parametrize(("size", "edges", "error"), [(10, 20.4, 0.5), (50, 144.0, 2)])
def test_gran_dags_scale_free_graphs_have_as_many_edges_as_its_authors(size, edges, error):
    graphs = [FAMILIES["gran_dag_sf4"](size, (seed, 0)) for seed in range(300)]
    assert np.mean([graph.sum() for graph in graphs]) == pytest.approx(edges, abs=error)
    assert not any(np.tril(graph).any() for graph in graphs)


def test_a_hard_intervention_can_make_its_target_uniform():
    settings = settings_for(
        task="graph", scm="neural", variables=4, categories=3, hard_values="uniform"
    )
    scm = NeuralGraph(settings, replicate_id(), {})
    samples = scm.intervene(range(4), np.arange(4), 9000, hard=True)
    for target, rows in enumerate(samples):
        assert np.bincount(rows[:, target]) / 9000 == pytest.approx([1 / 3] * 3, abs=0.02)
