"""Both graph tasks score a learner here. No other module compares beliefs with the true graph."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.schema import Value
from metatransfer.tasks.common.dags import metrics
from metatransfer.tasks.common.dags.equivalence import shd_cpdag, sid_range
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.task import Status
from metatransfer.tasks.graphs.beliefs import PairBeliefs, as_dense
from metatransfer.tasks.graphs.certified_scoring import StatementScorer, true_effects
from metatransfer.tasks.graphs.learners.certified.statements import Statements
from metatransfer.tasks.graphs.learners.schedule import FIXED_POLICIES, ScheduleSettings
from metatransfer.tasks.graphs.policies import StoppingRule
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM

_STAGES = (0.01, 0.1, 1.0)
"""The table `stages` keeps the beliefs after these shares of the budget."""
_MAX_LISTED = 100
"""Tables of a graph with more variables leave out pairs that are neither true nor believed."""
Columns = dict[str, NDArray[Any]]


def score_graph(
    truth: Flags, beliefs: EdgeBeliefs, *, drops_cycles: bool
) -> tuple[Flags, dict[str, Value]]:
    """Return the learnt graph, and the measures of its distance that need the beliefs.

    The SID needs a graph without cycles, so for it the weakest edge of each cycle is dropped. With
    `drops_cycles`, that graph is the learnt one. An equivalence class keeps all its edges.
    """
    graph = acyclic = beliefs.graph
    if beliefs.is_cpdag:
        best, worst = sid_range(truth, graph) or (None, None)
    else:
        acyclic = metrics.without_cycles(graph, abs(edge_weights(beliefs)))
        best = worst = metrics.sid(truth, acyclic)
    learnt = acyclic if drops_cycles else graph
    return learnt, {
        **metrics.accuracy(truth, learnt),
        "hamming": int((truth != learnt).sum()),
        "sid": worst,
        "sid_best": best,
        "cycles": int(graph.sum() - acyclic.sum()),
        "learnt_edges": int((np.triu(learnt | learnt.T) if beliefs.is_cpdag else learnt).sum()),
    }


def score_edges(
    truth: Flags, learnt: Flags, strengths: Floats, is_cpdag: bool | None
) -> dict[str, Value]:
    """Return the measures that the table `edges` suffices for. The areas rank by `strengths`."""
    return {
        "auprc": metrics.auprc(truth, strengths),
        "auroc": metrics.auroc(truth, strengths),
        "f1": metrics.f1(truth, learnt),
        "skeleton_f1": metrics.skeleton_f1(truth, learnt),
        "shd_cpdag": shd_cpdag(truth, learnt, bool(is_cpdag)),
        "is_cpdag": is_cpdag,
    }


def edge_weights(beliefs: EdgeBeliefs) -> Floats:
    return 1.0 * beliefs.probability if beliefs.weights is None else beliefs.weights


def is_finite(beliefs: EdgeBeliefs) -> bool:
    return bool(np.isfinite(beliefs.probability).all() and np.isfinite(edge_weights(beliefs)).all())


class Sortability:
    """This measures how far the rows' variances, or their R², give the causal order away.

    It keeps the first two moments of the rows that it is given, if all variables are continuous.
    """

    def __init__(self, truth: Flags, states: Ints) -> None:
        self._truth, self._is_continuous = truth, not states.any()
        self._count = 0
        self._sums, self._products = np.zeros(len(truth)), np.zeros(truth.shape)

    def add(self, rows: NDArray[Any]) -> None:
        if not self._is_continuous:
            return
        if not self._count:
            self._origin = rows[0].copy()  # so that a large mean costs no digits
        shifted = rows - self._origin
        self._count += len(rows)
        self._sums += shifted.sum(axis=0)
        self._products += shifted.T @ shifted

    def measures(self) -> dict[str, Value]:
        scatter = self._products - np.outer(self._sums, self._sums) / max(1, self._count)
        if not (scatter.diagonal() > 0).all():
            return {"varsortability": None, "r2_sortability": None}
        return {
            "varsortability": metrics.varsortability(self._truth, scatter.diagonal()),
            "r2_sortability": metrics.r2_sortability(self._truth, scatter),
        }


class RunScorer:
    """This follows a run's beliefs episode by episode, and gives its status, measures and tables.

    A learner makes no final decision, and more episodes may correct even a graph that it is sure
    of. So a run that has not converged is censored, and never `wrong`. A learner that `is_refitted`
    is not bound to its last beliefs at all, so its certainty is NaN. Only the statements of one
    that `is_certified` are final, and they give the status.

    Attributes:
        statements: The scorer of the certified test, once it has been told to `follow` one.
    """

    def __init__(
        self,
        scm: BatchedGraphSCM,
        schedule: ScheduleSettings,
        is_refitted: bool = False,
        is_certified: bool = False,
    ) -> None:
        self._schedule, self._is_refitted, self._is_certified = schedule, is_refitted, is_certified
        self.statements: StatementScorer | None = None
        self._truth, self._true_edges = scm.edges, np.flatnonzero(scm.edges)
        self._positions = scm.columns.argsort()
        self._names = np.array([node.name for node in scm.nodes])
        self.sortability = Sortability(scm.edges, scm.states)
        self._stopping_rule = StoppingRule(is_certified)
        self._episodes = 0
        self._targets = np.empty(schedule.budget, np.int64)
        # Whether each episode's target was guessed right, or NaN if there was no guess.
        self._right_guesses = np.full(schedule.budget, np.nan)
        # For each pair, the episode after the last one at which it was wrong.
        self._settled = np.ones(scm.edges.shape, np.int64)
        # Each episode's SHD, mean belief in the true edges, and certainty.
        self._curves = np.full((3, schedule.budget), np.nan)
        self._stage_episodes = {math.ceil(share * schedule.budget) for share in _STAGES}
        self._stages: dict[int, PairBeliefs] = {}

    def follow(self, statements: Statements, controls_per_sample: int) -> None:
        """Score a certified test too, which takes each episode before `add` is called."""
        self.statements = StatementScorer(self._truth, statements, self._schedule.episode_length)
        self._controls_per_sample = controls_per_sample

    def add(self, beliefs: EdgeBeliefs, target: int) -> None:
        """Take the beliefs after the next episode, and that episode's true target."""
        index = self._episodes
        self._episodes += 1
        if index == 0 or beliefs.probability is not self._last.probability:
            self._listed = PairBeliefs.of(beliefs)
            self._mistaken = self._mistaken_pairs(self._listed)
            self._curves[:, index] = len(self._mistaken), *self._belief_and_certainty(self._listed)
            self._stopping_rule.add(self._episodes, self._listed)
        else:
            self._curves[:, index] = self._curves[:, index - 1]
        self._settled.put(self._mistaken, self._episodes + 1)
        if self._episodes in self._stage_episodes:
            self._stages[self._episodes] = self._listed
        self._targets[index] = target
        if self.statements:
            self.statements.add_episode()
        if beliefs.targets is not None and self._schedule.targets == "unknown":
            self._add_guesses(self._episodes, beliefs.targets[-self._episodes :] > 0.5)
        self._last: EdgeBeliefs = beliefs

    def _mistaken_pairs(self, beliefs: PairBeliefs) -> Ints:
        """Return the pairs that are joined wrongly, each with its lower variable first."""
        wrong = np.setxor1d(beliefs.edges, self._true_edges, assume_unique=True)
        source, target = np.divmod(wrong, beliefs.variables)
        return np.unique(np.minimum(wrong, target * beliefs.variables + source))

    def _belief_and_certainty(self, beliefs: PairBeliefs) -> tuple[float, float]:
        in_truth = beliefs.at(self._true_edges)
        mean = in_truth.mean() if len(in_truth) else np.nan
        is_bound = not (self._is_refitted or self._is_certified)
        return mean, 1 - beliefs.doubt.max(initial=0) if is_bound else np.nan

    def _add_guesses(self, episode: int, guesses: Flags) -> None:
        """Judge the guesses [k, d] about the last k episodes. They replace any earlier ones."""
        latest = slice(episode - len(guesses), episode)
        is_target = self._targets[latest, None] == np.arange(guesses.shape[1])
        self._right_guesses[latest] = (guesses == is_target).all(axis=1)

    @property
    def has_stopped(self) -> bool:
        return self._stopping_rule.fired_at is not None

    @property
    def status(self) -> Status:
        if self._is_certified and self.statements:
            measures = self.statements.time_measures()
            is_done = measures["samples_to_certify"] is not None
            return (
                "wrong" if measures["false_statements"] else "converged" if is_done else "censored"
            )
        if not is_finite(as_dense(self._last)):
            return "diverged"
        return "converged" if self._time_if_held(self._settled.max()) else "censored"

    def learner_measures(self) -> dict[str, Value]:
        """Return the measures of what was learnt."""
        truth, beliefs = self._truth, as_dense(self._last)
        graph, measures = score_graph(truth, beliefs, drops_cycles=False)
        measures |= score_edges(truth, graph, beliefs.probability.astype(float), beliefs.is_cpdag)
        guesses = self._right_guesses[~np.isnan(self._right_guesses)]
        converged = self._time_if_held(self._settled.max())
        edge_times = np.sort(np.maximum(self._settled, self._settled.T)[truth])
        median = self._time_if_held(edge_times[(len(edge_times) - 1) // 2]) if truth.any() else None
        length, observed = self._schedule.episode_length, self._schedule.pretrain_samples
        shd, _, certainty = self._curves[:, self._episodes - 1]
        if self.statements:
            measures |= self.statements.measures(graph, self._stopping_rule.fired_at)
        return measures | {
            "episodes_to_converge": converged,
            "samples_to_converge": converged * length if converged else None,
            "total_samples_to_converge": converged * length + observed if converged else None,
            "episodes_to_settle": median,
            "samples_to_settle": median * length if median else None,
            "mean_shd": float(self._curves[0, : self._episodes].mean()),
            "confidently_wrong": bool(shd and certainty >= self._schedule.threshold),
            "spurious_edges": int((graph & ~true_effects(truth)).sum()),
            "target_accuracy": float(guesses.mean()) if len(guesses) else None,
            **self._stop_measures(),
        }

    def _stop_measures(self) -> dict[str, Value]:
        episodes = self._stopping_rule.fired_at
        if episodes is None:
            return {"stopped": False}
        shd = int(self._curves[0, episodes - 1])
        return {
            "stopped": True,
            "samples_at_stop": episodes * self._schedule.episode_length,
            "shd_at_stop": shd,
            "right_at_stop": shd == 0,
        }

    def problem_measures(self) -> dict[str, Value]:
        """Return the measures that do not depend on the learner."""
        observational = self._schedule.pretrain_samples
        interventional = self._episodes * self._schedule.episode_length
        controls = 0
        if self.statements:
            episodes = self.statements.episodes_to_certify() or self._episodes
            controls = self._controls_per_sample * episodes * self._schedule.episode_length
        return {
            **self.sortability.measures(),
            "true_edges": int(self._truth.sum()),
            "observational_samples": observational + controls,
            "interventional_samples": interventional,
            "total_samples": observational + interventional,
        }

    def tables(self, information: Floats) -> dict[str, Columns]:
        """Return the run's rows in the task's tables, with pairs in the true causal order."""
        last, statements = as_dense(self._last), self.statements
        self._stages[self._episodes] = self._listed  # in case the run has ended before its budget
        weights = edge_weights(last)
        pairs = self._listed_pairs()
        weighted = self._listed_pairs(
            (weights != 0) | (statements.affects if statements else False)
        )
        columns = self._name_pairs(pairs)
        tables = {
            "edges": {
                **self._name_pairs(weighted),
                "belief": self._listed.at(weighted),
                "weight": weights.take(weighted).astype(float),
                "information": np.where(self._truth, information, np.array(None)).take(weighted),
                **(statements.columns(last.graph, weighted) if statements else {}),
            },
            "stages": {
                "episode": np.repeat(list(self._stages), len(pairs)),
                **{name: np.tile(values, len(self._stages)) for name, values in columns.items()},
                "belief": np.concatenate([beliefs.at(pairs) for beliefs in self._stages.values()]),
            },
        }
        if self._schedule.policy not in FIXED_POLICIES or self._episodes < self._schedule.budget:
            tables["choices"] = {
                "episode": np.arange(1, self._episodes + 1),
                "intervened": self._names[self._positions[self._targets[: self._episodes]]],
            }
        if stride := self._schedule.trace_every:
            shd, belief, certainty = self._curves[:, stride - 1 : self._episodes : stride]
            positions = self._positions[self._targets[stride - 1 : self._episodes : stride]]
            tables["traces"] = {
                "episode": np.arange(stride, self._episodes + 1, stride),
                "shd": shd.astype(np.int64),
                "edge_belief": belief,
                "certainty": certainty,
                "intervened": self._names[positions],
                "intervened_position": positions,
            }
        return tables

    def _name_pairs(self, pairs: Ints) -> Columns:
        sources, targets = np.divmod(pairs, len(self._names))
        return {
            "source": self._names[self._positions[sources]],
            "target": self._names[self._positions[targets]],
            "true_edge": self._truth.take(pairs),
        }

    def _listed_pairs(self, further: Flags | bool = False) -> Ints:
        size = len(self._names)
        is_listed = self._truth | further | (size <= _MAX_LISTED)
        for beliefs in self._stages.values():
            is_listed.put(beliefs.pairs, True)
        np.fill_diagonal(is_listed, False)
        sources, targets = np.nonzero(is_listed)
        order = np.lexsort((self._positions[targets], self._positions[sources]))
        return (sources * size + targets)[order]

    def _time_if_held(self, episode: int) -> int | None:
        """Return the episode if at least `hold` episodes run from it to the end, and else None."""
        hold = 1 if self._is_certified else self._schedule.hold
        return int(episode) if self._episodes - episode + 1 >= hold else None
