"""An experimenter, who does not know the true graph, chooses each target and when to stop."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from metatransfer.tasks.common.draws_numpy import uniform, uniforms
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.graphs.beliefs import PairBeliefs
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.graphs.learners.certified.learner import Certified
from metatransfer.tasks.graphs.learners.schedule import FIXED_POLICIES, ScheduleSettings
from metatransfer.tasks.graphs.scms.base import RANDOM_TARGET, TARGET_ORDER, BatchedGraphSCM

_VARIABLES_PER_TARGET = 32
"""A policy that reads the beliefs chooses d / 32 targets at once. The 32 was chosen by hand."""
_PATIENCE, _MAX_DOUBT = 1.75, 0.05
"""These two limits of `StoppingRule` were chosen by hand."""


class Experimenter:
    """This chooses each run's targets. The SCMs lend it their random draws, and nothing else."""

    def __init__(
        self, schedule: ScheduleSettings, runs: int, test: Certified | None = None
    ) -> None:
        self._schedule, self._test = schedule, test
        self._visits = np.zeros((runs, schedule.variables), int)

    @property
    def look_ahead(self) -> int:
        """Return the most episodes whose targets can be chosen at once."""
        if self._schedule.policy in FIXED_POLICIES:
            return self._schedule.budget
        if self._schedule.policy == "learner":
            return 1
        return max(1, self._schedule.variables // _VARIABLES_PER_TARGET)

    def choose(
        self, episodes: range, scms: Sequence[BatchedGraphSCM], learner: BatchedGraphLearner
    ) -> Ints:
        """Return the columns [runs, episodes] to intervene on."""
        policy = self._schedule.policy
        if policy == "round_robin":
            return np.stack([round_robin_targets(scm, episodes) for scm in scms])
        if policy == "random":
            return np.stack([random_targets(scm, episodes) for scm in scms])
        if policy == "learner":
            proposals = zip(scms, learner.propose_targets(episodes.start), strict=True)
            return np.stack(
                [
                    random_targets(scm, episodes) if proposal is None else [proposal]
                    for scm, proposal in proposals
                ]
            )
        turns = np.stack([_turns(scm) for scm in scms])
        ranking = np.lexsort((turns, self._visits, -self._scores(episodes.start, learner)))
        targets = ranking[:, : len(episodes)]
        self._visits[np.arange(len(scms))[:, None], targets] += 1
        return targets

    def _scores(self, episode: int, learner: BatchedGraphLearner) -> Floats:
        """Score the variables [runs, d]. The highest is chosen, and equal ones take turns."""
        schedule = self._schedule
        if schedule.policy == "ait":
            return learner.discrepancies(episode, schedule.ait_graphs, schedule.ait_samples)
        if schedule.policy == "open" and self._test:
            return np.stack([certifier.priorities() for certifier in self._test.certifiers])
        beliefs = map(PairBeliefs.of, learner.edge_beliefs())
        if schedule.policy == "uncertainty":
            return np.stack(list(map(uncertainty_scores, beliefs)))
        return np.stack(list(map(adaptive_scores, beliefs, self._visits)))


def random_targets(scm: BatchedGraphSCM, episodes: range) -> Ints:
    draws = uniforms(scm.key("episodes"), episodes, (), RANDOM_TARGET)
    return scm.columns[(draws * len(scm.nodes)).astype(int)]


def round_robin_targets(scm: BatchedGraphSCM, episodes: range) -> Ints:
    order = _turns(scm).argsort()
    return order[np.array(episodes) % len(order)]


def _turns(scm: BatchedGraphSCM) -> Floats:
    """Return keys that sort the columns into turns. They are random, so tell a learner nothing."""
    return uniform(scm.key("episodes"), (len(scm.nodes),), TARGET_ORDER)


def uncertainty_scores(beliefs: PairBeliefs) -> Floats:
    """Return the total entropy of the edges out of each variable."""
    return beliefs.sum_by_source(entr(beliefs.probability) + entr(1 - beliefs.probability))


def adaptive_scores(beliefs: PairBeliefs, visits: Ints) -> Floats:
    """Return the squared doubt about the edges out of each variable, over √(1 + its visits).

    The square lets one open edge outweigh many that are nearly ruled out. The root keeps a doubt
    that no intervention removes from taking the whole budget.
    """
    return beliefs.sum_by_source(beliefs.doubt**2) / np.sqrt(1 + visits)


class StoppingRule:
    """The rule fires once the graph has stood for 3/7 of the episodes and little doubt is left.

    It waits for at least as many episodes as there are variables. A rule that `is_certified` waits
    for neither, since statements stand for good: it fires once it has an edge and no open pair.

    Attributes:
        fired_at: The number of episodes after which it first fired, if it has.
    """

    def __init__(self, is_certified: bool = False) -> None:
        self._is_certified = is_certified
        self.fired_at: int | None = None
        self._edges = np.empty(0, int)
        self._unchanged_since = 1

    def add(self, episodes: int, beliefs: PairBeliefs) -> None:
        """Take the beliefs after this many episodes."""
        if self.fired_at:
            return
        if not np.array_equal(beliefs.edges, self._edges):
            self._edges, self._unchanged_since = beliefs.edges, episodes
        has_stood = episodes >= max(_PATIENCE * self._unchanged_since, beliefs.variables)
        is_ready = len(self._edges) > 0 if self._is_certified else has_stood
        if is_ready and beliefs.doubt.sum() <= _MAX_DOUBT:
            self.fired_at = episodes
