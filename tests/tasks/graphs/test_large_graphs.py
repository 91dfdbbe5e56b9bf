"""Screening, threads and checkpoints."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from metatransfer.errors import FallbackWarning
from metatransfer.tasks.core import checkpoint
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.core.threads import using_threads
from metatransfer.tasks.graphs.experiment import Experiment
from metatransfer.tasks.graphs.interventional_task import InterventionalTask
from metatransfer.tasks.graphs.learners.choice import load_variant
from metatransfer.tasks.graphs.learners.neural.base import make_masked_mlp
from metatransfer.tasks.graphs.learners.neural.masked_mlp import (
    AdaptationRule,
    FitRule,
    all_sources,
    initial_weights,
)
from metatransfer.tasks.graphs.learners.neural.screening import dependence
from metatransfer.tasks.graphs.learners.order_search import learner as order_search
from tests.tasks.graphs.oracle import NodeMLP
from tests.tasks.helpers import CPU, replicate_id, run, settings_for

GRAPH = {"task": "graph", "scm": "neural", "graph": "er2", "hold": 1}
QUICK = {**GRAPH, "pretrain_steps": 20, "pretrain_samples": 300, "variables": 8, "episodes": 18}
STATES = np.array([[3, 2, 4, 3]])
SOURCES = np.array([[[0, 1, 2, 3], [2, 0, 3, 3], [1, 3, 0, 1]]])
"""Slot 0 is the bias, and node 3 has an empty slot."""


def assert_same(first, second):
    assert first.measures == second.measures
    np.testing.assert_equal(first.tables, second.tables)


def as_all_slots(weights, masks):
    """The same networks and masks, with a slot for every variable."""
    full = initial_weights([(0, 0)], STATES, all_sources(1, 4), 32, 0.0)
    full_masks = np.zeros((*masks.shape[:-2], 4, 4), bool)
    for slot, node in reversed(list(np.ndindex(3, 4))):
        full[0, node, SOURCES[0, slot, node]] = weights[0, node, slot]
        full_masks[..., SOURCES[0, slot, node], node] = masks[..., slot, node]
    full[0, :, -1] = weights[0, :, -1]
    return full, full_masks


def test_slots_fit_and_score_as_the_same_inputs_do_among_all(backend):
    random = np.random.default_rng(0)
    weights = initial_weights([(1, 2)], STATES, SOURCES, 32, 0.5)
    samples = random.integers(0, STATES[0], (1, 4, 16, 4)).astype(np.int16)
    masks = (random.random((1, 4, 2, 3, 4)) < 0.6) & (np.arange(4) != SOURCES)
    full, full_masks = as_all_slots(weights, masks)
    some, intervened = np.array([[True, False, True, True]]), np.full((1, 4, 16), -1, np.int16)
    rule, adaptation = FitRule(np.full(4, 0.02), 0.0), AdaptationRule([0.1], "sgd", 8)
    slotted = make_masked_mlp(weights.copy(), STATES, SOURCES, backend)
    slotted.fit((samples, intervened, masks), rule, some)
    plain = make_masked_mlp(full, STATES, all_sources(1, 4), CPU)
    plain.fit((samples, intervened, full_masks), rule)
    expected = plain.score(samples[:, 0], full_masks[:, 0], adaptation) * some
    assert slotted.score(samples[:, 0], masks[:, 0], adaptation, some) == pytest.approx(
        expected, rel=1e-3
    )
    assert (slotted.weights()[0, 1] == weights[0, 1]).all()


def test_a_new_input_starts_from_zero_at_the_rate_of_a_first_step(backend):
    weights = initial_weights([(1, 2)], STATES, SOURCES, 32, 0.5)
    model = make_masked_mlp(weights, STATES, SOURCES, backend)
    samples = np.random.default_rng(0).integers(0, STATES[0], (1, 9, 16, 4)).astype(np.int16)
    batches = samples, np.full((1, 9, 16), -1, np.int16), np.ones((1, 9, 1, 3, 4), bool)
    model.fit(batches, FitRule(np.full(9, 0.01), 0.0, 1))
    before, sources = model.weights().copy(), SOURCES.copy()
    sources[0, 1, 0] = 3
    model.replace_sources(sources)
    before[0, 0, 1] = 0
    assert (model.weights() == before).all()
    model.fit([array[:, :1] for array in batches], FitRule(np.full(1, 0.01), 0.0, 1))
    steps = abs(model.weights() - before)[0, 0].max(axis=(1, 2))
    assert steps[1] == pytest.approx(0.01 / 2**0.5, rel=1e-2) and steps[2] < 0.005


def test_dependence_is_a_chi_square_of_the_errors_and_their_excess_under_each_target():
    random, states = np.random.default_rng(0), STATES[0]
    weights = initial_weights([(1, 2)], STATES, SOURCES, 32, 0.5)
    mask = np.zeros((3, 4), bool)
    mask[1, 0] = mask[2, 3] = True
    [full], full_mask = as_all_slots(weights, mask)
    samples = random.integers(0, states, (30, 4)).astype(np.int16)
    intervened = random.integers(-1, 4, 30)
    scores, excesses = dependence(weights[0], states, SOURCES[0], mask, samples, intervened)
    for node in range(4):
        network, errors = NodeMLP(full, node, states), np.eye(states[node])[samples[:, node]]
        for row, value in np.ndindex(errors.shape):
            sample = np.where(np.arange(4) == node, value, samples[row])
            errors[row, value] -= network.log_likelihood(sample, full_mask).exp().item()
        counted = intervened != node
        losses = (errors**2).sum(axis=1)
        errors = (errors - errors[counted].mean(axis=0)) * counted[:, None]
        for other in range(4):
            groups = [errors[samples[:, other] == value] for value in range(states[other])]
            terms = [g.sum(axis=0) ** 2 / (len(g) * (errors**2).mean(axis=0) + 1) for g in groups]
            degrees = (states[other] - 1) * states[node]
            expected = (np.sum(terms) - degrees) / np.sqrt(2 * degrees)
            assert scores[other, node] == pytest.approx(expected, abs=1e-4)
            own = losses[counted & (intervened == other)] - losses[counted].mean()
            expected = own.sum() / np.sqrt(len(own) * losses[counted].var() + 1)
            assert excesses[other, node] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("targets", ["known", "unknown"])
def test_few_candidates_are_enough_and_the_backends_agree(backend, targets):
    short = {**QUICK, "candidates": 3, "targets": targets, "episodes": 5}
    beliefs = [run(1, each, **short)[0].tables["edges"]["belief"] for each in (backend, CPU)]
    np.testing.assert_allclose(*beliefs, atol=2e-2)
    if backend.compiled:
        design = {"variables": 14, "graph": "jungle", "candidates": 5, "episodes": 400}
        [result] = run(**GRAPH | design, targets=targets, policy="adaptive")
        assert (result.measures["shd"], result.measures["screened"]) == (0, True)


def test_a_large_graph_lists_few_pairs_and_gives_the_same_bits_on_more_threads():
    large = QUICK | {"variables": 101, "categories": 3, "policy": "adaptive", "targets": "known"}
    [alone] = run(**large)
    with using_threads(3):
        assert_same(alone, *run(**large))
    edges = alone.tables["edges"]
    assert edges["true_edge"].sum() == alone.measures["true_edges"] < len(edges["belief"]) < 2000


@pytest.mark.parametrize("candidates", [0, 6])
def test_the_graph_is_acyclic_when_asked(candidates):
    noisy = QUICK | {"graph": "full", "meta_lr": 30, "candidates": candidates, "targets": "known"}
    has_cycle = {}
    for acyclic in (False, True):
        tables = [result.tables["edges"] for result in run(4, **noisy, acyclic=acyclic)]
        edges = [np.column_stack([t["source"], t["target"]])[t["belief"] > 0.5] for t in tables]
        graphs = [nx.DiGraph(pairs.tolist()) for pairs in edges]
        has_cycle[acyclic] = not all(map(nx.is_directed_acyclic_graph, graphs))
    assert has_cycle == {False: True, True: False}


@pytest.mark.parametrize("scm", ["linear", "general"])
def test_order_search_finds_the_graph_among_screened_pairs_on_any_threads(monkeypatch, scm):
    monkeypatch.setattr(order_search, "_NODES_PER_PART", 4)
    design = {"scm": scm, "graph": "er1", "variables": 12, "intervention_kind": "hard"}
    design |= {"policy": "round_robin", "episodes": 12, "episode_length": 300, "hidden_units": 8}
    design |= {"pretrain_samples": 300, "refits_per_doubling": 0, "screen_above": 0}
    [alone] = run(task="graph", **design)
    assert alone.measures["shd"] == 0
    with using_threads(2):
        assert_same(alone, *run(task="graph", **design))


def test_a_sweep_that_is_screened_only_at_its_larger_sizes_gets_a_warning():
    def warning(**settings):
        runs = [settings_for(**GRAPH, variables=size, **settings) for size in (8, 100)]
        return InterventionalTask().describe(runs).measure("screened").warning

    assert warning() and not warning(candidates=0) and not warning(candidates=16)


@pytest.fixture
def interrupted(monkeypatch, tmp_path):
    """Computes a run up to an interruption, and notes the episode at which each step begins."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_SHARE", np.inf)
    advance, begun = Experiment.advance, []

    def advance_until_killed(self, scms):
        begun.append(self.episodes)
        if len(begun) == 11:
            raise KeyboardInterrupt
        advance(self, scms)

    def start(**changes):
        given = QUICK | {"policy": "adaptive"} | changes
        settings = settings_for(**{key: value for key, value in given.items() if value})
        runs = [replace(RunInput(settings, replicate_id()), id="a run")]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Experiment, "advance", advance_until_killed)
            InterventionalTask().run(runs, RunContext(CPU, {}))
        [whole] = InterventionalTask().run([replace(runs[0], id="")], RunContext(CPU, {}))
        monkeypatch.setattr(Experiment, "advance", advance_until_killed)
        return whole, lambda: InterventionalTask().run(runs, RunContext(CPU, {}))[0], begun

    return start


@pytest.mark.parametrize(
    "changes",
    [{}, {"candidates": 3}, {"scm": "linear", "variables": 3, "pretrain_steps": None}],
    ids=str,
)
def test_a_run_goes_on_from_its_checkpoint_with_the_same_bits(interrupted, tmp_path, changes):
    whole, resume, begun = interrupted(**changes)
    with pytest.warns(checkpoint.Notice, match="went on from its checkpoint"):
        assert_same(whole, resume())
    assert begun == [*range(11), *range(10, 18)] and not list(tmp_path.rglob("*.pickle"))


@pytest.mark.parametrize("harm", ["cut", "one bit"])
def test_a_checkpoint_that_is_damaged_is_not_used(interrupted, tmp_path, harm):
    whole, resume, begun = interrupted()
    [path] = tmp_path.rglob("*.pickle")
    content = bytearray(path.read_bytes())
    if harm == "cut":
        del content[999:]
    else:
        content[len(content) // 2] ^= 64
    path.write_bytes(content)
    with pytest.warns(checkpoint.Notice, match="damaged"):
        assert_same(whole, resume())
    assert begun[11] == 0


def test_a_run_that_cannot_be_saved_says_so_and_goes_on(interrupted, tmp_path):
    (tmp_path / "metatransfer").write_text("a file in the way")
    with pytest.warns(FallbackWarning, match="no checkpoint"):
        whole, resume, _ = interrupted()
        assert_same(whole, resume())


@pytest.mark.parametrize(("variables", "candidates"), [(64, 0), (65, 16)])
def test_candidates_are_screened_by_default_above_64_variables(variables, candidates):
    assert settings_for(**GRAPH, variables=variables)["candidates"] == candidates


@pytest.mark.parametrize(
    ("changes", "compiled", "elsewhere"),
    [
        ({}, "Oriented", "CapturedOriented"),
        ({"candidates": 3}, "ScreenedOriented", "ScreenedOriented"),
        ({"method": "meta_transfer"}, "GraphMetaTransfer", "CapturedMetaTransfer"),
        ({"method": "sdi", "categories": 2}, "SmallSDI", "SDI"),
        ({"method": "sdi", "categories": 2, "variables": 9}, "SDI", "SDI"),
        ({"method": "enco"}, "ENCO", "ENCO"),
    ],
)
def test_the_settings_and_the_backend_choose_a_learners_variant(changes, compiled, elsewhere):
    settings = settings_for(**GRAPH | changes)
    chosen = [load_variant(settings, flag).__name__ for flag in (True, False)]
    assert chosen == [compiled, elsewhere]
