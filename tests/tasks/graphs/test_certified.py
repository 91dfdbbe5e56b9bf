"""The certified test on graphs: its bets, its deductions, its error rate and its measures."""

import itertools
import math
from copy import deepcopy

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chi2_contingency
from scipy.stats import t as student

import metatransfer
from metatransfer.errors import InputError
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.graphs.experiment import Experiment
from metatransfer.tasks.graphs.interventional_task import InterventionalTask
from metatransfer.tasks.graphs.learners.certified import bets, certifier
from metatransfer.tasks.graphs.learners.certified.bets import HardWealth, Models, SoftWealth, Urn
from metatransfer.tasks.graphs.learners.certified.certifier import Certifier
from metatransfer.tasks.graphs.learners.certified.models import Categories, Regression, Tables
from metatransfer.tasks.graphs.learners.certified.statements import Hypothesis, Statements
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.kernels.cpu.graphs.bets import bet_on_randomised, bet_on_shifted
from metatransfer.tasks.plugins.checks.base import CPU, replicate_id
from tests.study.helpers import run as run_study
from tests.tasks.helpers import run, settings_for

CERTIFIED = {"task": "graph", "method": "certified", "graph": "er1", "variables": 6}
HARD = {**CERTIFIED, "intervention_kind": "hard", "samples_per_variable": 128}
STAKES = np.array([1.0, 0.4])


def dependent_rows(random, count, is_continuous):
    values = random.normal(size=(count, 4)).cumsum(axis=1)
    return values if is_continuous else np.digitize(values, [-0.5, 0.5])


def fit_models(rows, is_continuous):
    categories = Categories(rows, np.full(4, 0 if is_continuous else 3))
    tables = Tables(categories.encode(rows), categories.states)
    return categories, Models(tables, Regression(rows) if is_continuous else None)


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize(
    ("kind", "hypothesis"),
    [
        (HardWealth, Hypothesis(1, 2)),
        (HardWealth, Hypothesis(1, 2, (3,))),
        (SoftWealth, Hypothesis(1, 2)),
        (SoftWealth, Hypothesis(1, 2, (3,))),
        (SoftWealth, Hypothesis(1, 2, (), (0,))),
    ],
)
def test_every_bet_has_the_mean_one_over_all_orders_of_the_urn(kind, hypothesis, is_continuous):
    """A hard cause keeps its place. A soft one follows its row, and the controls' is scrambled."""
    random = np.random.default_rng(0)
    categories, models = fit_models(dependent_rows(random, 300, is_continuous), is_continuous)
    earlier, urn = (dependent_rows(random, 5, is_continuous) for _ in range(2))
    before = kind(hypothesis, 0.7)
    before.bet([Urn(earlier, categories.encode(earlier), 3)], models)
    payoffs = []
    for order in itertools.permutations(range(5)):
        values, wealth = urn[list(order)], deepcopy(before)
        if kind is HardWealth:
            values[:, 1] = urn[:, 1]
        values[3:, 1] = dependent_rows(random, 2, is_continuous)[:, 1]
        wealth.bet([Urn(values, categories.encode(values), 3)], models)
        payoffs.append(np.exp(wealth.logs - before.logs))
    np.testing.assert_allclose(np.mean(payoffs, axis=0), 1, rtol=1e-9)
    assert np.std(payoffs, axis=0)[0].min() > 0.02


def literal_log_wealth(scores):
    """`scores[r]` scores each row that is in the urn when row r is drawn, itself first."""
    return sum(np.log(1 - STAKES + STAKES * each[0] / np.mean(each)) for each in scores)


def test_the_hard_bets_are_those_of_the_manual():
    random = np.random.default_rng(1)
    ratios, marginal = random.exponential(size=(6, 10)), random.dirichlet(np.ones(3))
    causes, effects = (random.integers(3, size=size, dtype=np.uint16) for size in (6, 10))
    counts = random.integers(4, size=(3, 3)).astype(np.float32)
    frozen, adapted, seen = [], [], counts.copy()
    for r in range(6):
        frozen.append((ratios[r] / (1 + 4 + ratios[r + 1 :].sum(axis=0)))[r:])
        adapted.append(((1 + ratios[r]) / 2 + 0.3 * (seen[causes[r]] / marginal)[effects])[r:])
        seen[causes[r], effects[r]] += 1
    logs = np.zeros((2, 2))
    bet_on_randomised(ratios, causes, effects, marginal, counts, 0.3, STAKES, np.empty(10), logs)
    np.testing.assert_allclose(logs, [literal_log_wealth(frozen), literal_log_wealth(adapted)])
    assert (counts == seen).all()


@pytest.mark.parametrize("size", [1, 2])
def test_the_soft_bet_is_that_of_the_manual(size):
    random = np.random.default_rng(2)
    ratios, prior = random.exponential(size=(3, 10)), random.dirichlet(np.ones(3))
    causes = random.integers(3, size=6, dtype=np.uint16)
    contexts = random.integers(size, size=10, dtype=np.uint16)
    usual, counts = random.dirichlet(np.ones(3), size), 1.0 * random.integers(4, size=(size, 3))
    scores, seen = [], counts.copy()
    for r in range(6):
        adapted = (prior + 0.3 * seen.sum(axis=0))[None] / (1 + 0.3 * seen.sum())
        if size > 1:
            adapted = (adapted + 0.3 * seen) / (1 + 0.3 * seen.sum(axis=1, keepdims=True))
        ratio = (adapted[contexts] * ratios.T).sum(1) / (usual[contexts] * ratios.T).sum(1)
        scores.append((ratio / (1 + 4 + (5 - r) * ratio))[r:])
        seen[contexts[r], causes[r]] += 1
    logs, scratch = np.zeros(2), np.empty((5, 10))
    bet_on_shifted(ratios, causes, contexts, usual, prior, counts, 0.3, STAKES, scratch, logs)
    np.testing.assert_allclose(logs, literal_log_wealth(scores))


def test_a_tables_gain_is_that_of_leaving_each_row_out():
    rows = dependent_rows(np.random.default_rng(3), 120, False)
    tables = fit_models(rows, False)[1].tables

    def likelihood(weights):
        total = 0
        for index, row in enumerate(rows):
            others, chance = np.delete(rows, index, axis=0), 1 / 3
            for weight, column in zip(weights, (None, 0, 1), strict=False):
                others = others if column is None else others[others[:, column] == row[column]]
                chance = ((others[:, 2] == row[2]).sum() + weight * chance) / (len(others) + weight)
            total += math.log(chance)
        return total / len(rows)

    choices = 3 * 4.0 ** np.arange(-3, 5)
    first = max(choices, key=lambda weight: likelihood([3, weight]))
    best = max(likelihood([3, first, weight]) for weight in choices)
    assert tables.gain(2, (), 0) == pytest.approx(likelihood([3, first]) - likelihood([3]))
    assert tables.gain(2, (0,), 1) == pytest.approx(best - likelihood([3, first]))


def test_dependences_are_near_pearsons():
    random = np.random.default_rng(4)
    rows = dependent_rows(random, 4000, False)
    rows[:, 3] = random.integers(3, size=4000)
    strength, chance = fit_models(rows, False)[1].tables.dependences()
    for i, j in itertools.permutations(range(4), 2):
        test = chi2_contingency(np.histogram2d(rows[:, i], rows[:, j], 3)[0])
        assert strength[i, j] == pytest.approx((test.statistic - 4) / 4000, abs=5e-4)
        assert chance[i, j] == pytest.approx(test.pvalue, abs=0.01)


def test_a_regressions_ratios_are_those_of_two_least_squares_fits():
    rows = dependent_rows(np.random.default_rng(5), 500, True)
    knots = np.quantile(rows, [0.2, 0.5, 0.8], axis=0)

    def density(columns, new):
        def design(x):
            hinges = [np.maximum(x[:, [c]] - knots[:, c], 0) for c in columns]
            return np.column_stack([np.ones(len(x)), x[:, columns], *hinges])

        weights, squares = np.linalg.lstsq(design(rows), rows[:, 2])[:2]
        return student.pdf(new[:, 2], 5, design(new) @ weights, math.sqrt(0.6 * squares[0] / 500))

    urn = rows[:7]
    swapped = [np.column_stack([urn[:, 0], np.full(7, a), urn[:, 2:]]) for a in urn[:3, 1]]
    expected = [density([3, 1], each) / density([3], urn) for each in swapped]
    np.testing.assert_allclose(Regression(rows).ratios(2, (3,), 1, urn, 3), expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_only_true_statements_follow_from_true_rejections(seed):
    random, statements = np.random.default_rng(seed), Statements(6)
    edges = np.triu(random.random((6, 6)) < 0.4, 1)
    truth = nx.to_numpy_array(nx.transitive_closure(nx.DiGraph(edges)), range(6), bool)
    for _ in range(150):
        cause, effect, *others = random.permutation(6)[: random.integers(3, 6)].tolist()
        if truth[cause, [effect, *others]].any():
            statements.add_rejected(Hypothesis(cause, effect, (*others[1:],), (others[0],)))
    assert not (statements.affects & ~truth).any()
    for cause, effect in np.argwhere(edges).tolist():
        statements.add_rejected(Hypothesis(cause, effect))
    assert (statements.affects == truth).all()


def test_a_family_is_certified_whole_and_a_context_once_it_is_an_ancestor():
    statements = Statements(5)
    statements.add_rejected(Hypothesis(0, 2, (1,)))
    statements.add_rejected(Hypothesis(2, 3, (), (1,)))
    assert not statements.affects.any()
    statements.add_rejected(Hypothesis(1, 2, (0,)))
    assert np.argwhere(statements.affects).tolist() == [[0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]


def test_the_shares_of_the_error_rate_add_up_to_less_than_it():
    rows = dependent_rows(np.random.default_rng(6), 300, True)
    test = Certifier(
        np.tile(rows, 3) + np.random.default_rng(7).normal(size=(300, 12)),
        np.zeros(12, int),
        True,
        0.05,
        0.1,
    )
    test._open(Hypothesis(i, j, (k,)) for i, j, k in itertools.permutations(range(12), 3))
    shares = [math.exp(-each.level) for tests in test._tests for each in tests.values()]
    assert len(shares) > 1320 and 0.049 < sum(shares) < 0.05


def without_urn(patch):
    def bet(ratios, causes, contexts, usual, prior, counts, rate, stakes, scratch, logs):
        for row, cause in enumerate(causes):
            seen = prior + rate * counts.sum(axis=0)
            logs += math.log(seen @ ratios[:, row] / seen.sum() / (usual[0] @ ratios[:, row]))
            counts[contexts[row], cause] += 1

    patch.setattr(bets, "bet_on_shifted", bet)


def with_the_same_controls(patch):
    draw = BatchedGraphSCM.draw_controls

    def draw_first(scm, episodes, length):
        return draw(scm, range(1), length).repeat(len(episodes), axis=0)

    patch.setattr(BatchedGraphSCM, "draw_controls", draw_first)


def with_the_hard_score(patch):
    patch.setattr(certifier, "SoftWealth", HardWealth)


def with_uncertified_covariates(patch):
    patch.setattr(Statements, "_find_settled", lambda self: self._waiting)


def with_an_offset(patch):
    take = Experiment._take_controls

    def take_shifted(experiment, scms, episode, last):
        return [rows + 0.2 for rows in take(experiment, scms, episode, last)]

    patch.setattr(Experiment, "_take_controls", take_shifted)


POORLY_FITTED = {**CERTIFIED, "scm": "linear", "variables": 4, "policy": "round_robin"}
POORLY_FITTED |= {"pretrain_samples": 50, "episodes": 60, "hidden_causes": 2}
PITFALLS = {
    without_urn: {},
    with_the_same_controls: {"intervention_kind": "hard", "episode_length": 16},
    with_the_hard_score: {},
    with_uncertified_covariates: {
        "pretrain_samples": 2000,
        "hidden_causes": 4,
        "episode_length": 128,
        "episodes": 24,
    },
    with_an_offset: {"episode_length": 512, "episodes": 12},
}


def count_wrong(runs, **settings):
    return sum(result.status == "wrong" for result in run(runs, **POORLY_FITTED | settings))


@pytest.mark.parametrize("pitfall", PITFALLS)
def test_each_shortcut_breaks_the_error_rate_that_holds_without_it(pitfall, monkeypatch):
    """At a rate of 5%, over 2 of 10 runs are wrong with a chance of 1%."""
    assert count_wrong(10, **PITFALLS[pitfall]) <= 2
    pitfall(monkeypatch)
    assert count_wrong(10, **PITFALLS[pitfall]) > 2


def test_controls_share_the_drift_of_their_episode():
    assert count_wrong(6, redrawn_noise=True, episode_length=256, episodes=24) == 0


def statements_of(result):
    edges = result.tables["edges"]
    pairs = list(zip(edges["source"], edges["target"], strict=True))
    truth = nx.DiGraph([pair for pair, flag in zip(pairs, edges["true_edge"], strict=True) if flag])
    times = dict(zip(pairs, edges["samples_to_certify"], strict=True))
    return truth, {pair: time for pair, time in times.items() if time}


@pytest.mark.parametrize("scm", ["neural", "linear"])
@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_the_measures_follow_from_the_table_of_edges(scm, kind):
    for result in run(2, **CERTIFIED, scm=scm, intervention_kind=kind):
        (truth, certified), measures = statements_of(result), result.measures
        times = sorted(certified.get(edge, math.inf) for edge in truth.edges)
        assert result.status == "converged" and measures["false_statements"] == 0
        assert all(nx.has_path(truth, *pair) for pair in certified)
        assert measures["samples_to_certify"] == times[math.ceil(0.9 * len(times)) - 1]
        assert measures["samples_to_certify_half"] == times[math.ceil(len(times) / 2) - 1]
        assert measures["observational_samples"] == 5000 + measures["samples_to_certify"]
        stop = measures["samples_at_stop"]
        assert stop or scm == "neural"
        assert measures["certified_at_stop"] == (stop and np.mean(np.array(times) <= stop))
        assert measures["confirmed_edges"] == measures["learnt_edges"]


def test_a_false_statement_makes_a_run_wrong(monkeypatch):
    with_the_hard_score(monkeypatch)
    result = next(each for each in run(4, **POORLY_FITTED) if each.status == "wrong")
    truth, certified = statements_of(result)
    closure = nx.transitive_closure(truth)
    assert result.measures["false_statements"] == len(certified.keys() - closure.edges) > 0
    assert result.measures["samples_to_certify"] is None


def test_a_run_that_ends_early_has_the_same_time():
    settings = settings_for(**HARD, scm="neural")
    runs = [
        RunInput(settings, replicate_id(0)),
        RunInput(settings, replicate_id(0), "samples_to_certify"),
        RunInput(settings | {"run_until": "certified"}, replicate_id(0)),
    ]
    whole, tuning, short = (
        each.measures for each in InterventionalTask().run(runs, RunContext(CPU, {}))
    )
    assert (
        whole["samples_to_certify"] == tuning["samples_to_certify"] == short["samples_to_certify"]
    )
    end = max(whole["samples_to_certify"], whole["samples_at_stop"])
    assert short["interventional_samples"] == end < whole["interventional_samples"]


def test_parents_that_hide_each_other_in_a_dense_table_are_certified():
    dense = {"scm": "categorical", "graph": "collider", "variables": 4}
    results = run(3, **HARD | dense | {"samples_per_variable": 512})
    assert [result.measures["certified_share"] for result in results] == [1, 1, 1]


def test_an_effect_that_no_observation_shows_is_certified():
    random = np.random.default_rng(8)
    test = Certifier(random.integers(2, size=(500, 2)), np.array([2, 2]), True, 0.05, 0.1)
    for _ in range(12):
        causes = random.random(32) < 0.95
        test.add_episode(0, np.column_stack([causes, causes]), random.integers(2, size=(32, 2)))
    assert test.statements.added == [(0, 1)]


def test_the_policy_saves_rows():
    def total(policy):
        results = run(3, **HARD | {"variables": 16}, scm="neural", policy=policy)
        return sum(result.measures["samples_to_certify"] or 2048 for result in results)

    assert total("open") < 0.8 * total("round_robin")


def test_certify_marks_a_learners_edges_and_changes_nothing_else():
    settings = HARD | {"scm": "linear", "method": "sort_regress"}
    [plain], [tested] = run(**settings), run(**settings, certify=True)
    changed = {name for name, value in plain.measures.items() if tested.measures[name] != value}
    assert {name for name in changed if plain.measures[name] is not None} == {
        "observational_samples"
    }
    edges, (_, certified) = tested.tables["edges"], statements_of(tested)
    for i, j, belief, verdict in zip(
        *map(edges.get, ("source", "target", "belief", "verdict")), strict=True
    ):
        expected = (
            "confirmed" if (i, j) in certified else "reversed" if (j, i) in certified else "open"
        )
        assert verdict == (expected if belief > 0.5 else None)
    assert tested.measures["reversed_edges"] == list(edges["verdict"]).count("reversed") > 0


def test_a_learners_parents_steer_the_bets():
    """The effect is the sum of three bits, so that no pair of them says anything about it."""
    random = np.random.default_rng(9)

    def draw(count):
        bits = random.integers(2, size=(count, 3))
        return np.column_stack([bits, bits.sum(axis=1) % 2])

    observed, found = draw(1000), []
    for is_steered in False, True:
        test = Certifier(observed, np.full(4, 2), True, 0.05, 0.1)
        test.steer(np.array([[0, 0, 0, is_steered]] * 3 + [[0] * 4], bool))
        for target in range(3):
            test.add_episode(target, draw(32), draw(32))
        found.append(test.statements.affects[:3, 3].sum())
    assert found == [0, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": "unknown"}, "must be told the targets"),
        ({"controls_per_sample": 0}, "shows only beside controls"),
        ({"method": "oriented", "policy": "open"}, "Set certify: true"),
        ({"episode_length": 10_000}, "episode_length is above"),
        ({"task": "observational"}, "needs interventions"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Resolver()(CERTIFIED | settings)


def test_the_stopping_rule_fires_beside_hidden_causes_and_not_before_a_statement():
    confounded = run(3, **HARD | {"samples_per_variable": 512}, scm="linear", hidden_causes=2)
    assert all(result.measures["stopped"] for result in confounded)
    [blind] = run(**HARD | {"episodes": 2}, scm="neural", pretrain_samples=1)
    assert not blind.measures["stopped"]


def test_a_study_leads_with_the_time_that_all_its_runs_have():
    def objective(*runs):
        return (
            InterventionalTask().describe([settings_for(**HARD | each) for each in runs]).objective
        )

    other = {"method": "oriented"}
    assert objective({}) == objective({}, other | {"certify": True}) == "samples_to_certify"
    assert objective({}, other) == objective(other | {"certify": True}) == "samples_to_converge"
    with pytest.raises(InputError, match="run_until: certified ends a run before"):
        objective({"run_until": "certified"}, other)
    search = {"objective": "samples_to_certify", "space": {"episode_length": [8, 16]}}
    with pytest.raises(InputError, match="samples_to_certify"):
        metatransfer.plan({"settings": HARD | other, "search": search})


def test_controls_count_each_learners_spurious_edges(tmp_path):
    study = {"replicates": 4, "controls": True, "settings": HARD | {"scm": "linear"}}
    study["arms"] = [
        {"name": name, "settings": {"method": name}} for name in ("certified", "random")
    ]
    cells = run_study(study, tmp_path)._cells
    rates = {cell.record.arm: cell.false_decisions["hidden causes"].value for cell in cells}
    runs = metatransfer.load(tmp_path).query("control == 'hidden causes'")
    assert (runs["hidden_causes"] == 2).all() and len(runs) == 8
    assert rates == (runs["spurious_edges"] > 0).groupby(runs["arm"]).mean().to_dict()
    assert rates["certified"] == 0 < rates["random"]


def test_an_edge_that_large_tables_take_for_explained_is_certified_too():
    triangle = {"scm": "neural", "graph": "full", "variables": 3, "categories": 80}
    results = run(6, **HARD | triangle | {"samples_per_variable": 1000}, run_until="certified")
    assert all(result.status == "converged" for result in results)
