"""An experiment takes runs of the task `graph` from the observational rows to the last episode."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.backend import Backend, Ints
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs, single_environment
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.certified.learner import Certified, RateSettings
from metatransfer.tasks.graphs.learners.choice import load_variant
from metatransfer.tasks.graphs.learners.refitting import Refitting
from metatransfer.tasks.graphs.learners.schedule import (
    FIXED_POLICIES,
    CertifySettings,
    ControlSettings,
    ScheduleSettings,
    max_states,
)
from metatransfer.tasks.graphs.policies import Experimenter, random_targets, round_robin_targets
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.graphs.scoring import RunScorer

_SLICE_ROWS, _SLICE_VALUES = 4096, 2**19


def slice_values(settings: Values) -> int:
    """Return about how many values to sample at once, enough to repay a call for each node."""
    return max(_SLICE_VALUES, _SLICE_ROWS * ScheduleSettings.of(settings).variables)


def _episodes_at_once(settings: Values) -> int:
    schedule = ScheduleSettings.of(settings)
    if settings.get("run_until") == "certified" and schedule.policy in FIXED_POLICIES:
        return 1  # A run can end only between two slices.
    values_per_episode = schedule.episode_length * max(schedule.variables, max_states(settings))
    in_slice = max(1, slice_values(settings) // values_per_episode)
    return min(in_slice, Experimenter(schedule, 1).look_ahead)


def draw_data(settings: Values, scm: BatchedGraphSCM, chosen: Ints | None) -> Data:
    """Return all that an experiment shows its learner, drawn in the same slices.

    `chosen` has the targets, unless a fixed policy gives them for the whole budget. Environment k
    is episode k. Observational rows from redrawn mechanisms follow the episodes.
    """
    schedule, step = ScheduleSettings.of(settings), _episodes_at_once(settings)
    is_hard, is_known = schedule.intervention_kind == "hard", schedule.targets == "known"
    period = scm.redraw_every(settings) or schedule.budget
    targets = np.empty(schedule.budget, int) if chosen is None else chosen
    choose = random_targets if schedule.policy == "random" else round_robin_targets
    observed, intervened = [], []
    for number, first in enumerate(range(0, max(1, len(targets)), period)):
        scm.redraw(number)
        observed.append(scm.observe(schedule.pretrain_samples))
        last = min(first + period, len(targets))
        for start in range(first, last, step):
            heartbeat()
            episodes = range(start, min(start + step, last))
            if chosen is None:
                targets[episodes] = choose(scm, episodes)
            columns = targets[episodes]
            intervened += list(scm.intervene(episodes, columns, schedule.episode_length, is_hard))
    samples = [observed[0], *intervened, *observed[1:]]
    is_target = np.zeros((len(samples), schedule.variables), bool)
    is_target[1 + np.arange(len(targets)), targets] = is_known
    environment = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    has_all_targets = is_known or not len(targets)
    return Data(np.concatenate(samples), scm.states, environment, is_target, has_all_targets)


class Experiment:
    """This holds all that changes during a group of runs, and so all that a checkpoint holds.

    Making one calls the learner's `fit` on the observational rows. The task then calls `advance`
    until `episodes`, the number done, reaches the budget, and reads the results from `scorers`.
    Each `advance` has the policy choose targets, the SCMs draw those episodes, the learner `update`
    on each, and the scorers take its beliefs. The SCMs are passed in, since they are not saved.
    The certified test, if there is one, is the learner itself or is updated just after it.
    """

    def __init__(
        self, run_settings: Sequence[Values], scms: Sequence[BatchedGraphSCM], backend: Backend
    ) -> None:
        shared = run_settings[0]
        self._schedule = schedule = ScheduleSettings.of(shared)
        keys = [scm.key("pretraining", "learner") for scm in scms]
        learner = load_variant(shared, backend.compiled)(run_settings, keys, backend)
        self.learner = learner if learner.updates else Refitting(learner)
        self._test = learner if isinstance(learner, Certified) else None
        if not self._test and CertifySettings.of(shared).certify:
            own_rates = [{**each, **RateSettings.of({}).model_dump()} for each in run_settings]
            self._test = Certified(own_rates, keys, backend)
        self._controls_per_sample = (
            ControlSettings.of(shared).controls_per_sample if self._test else 0
        )
        self.scorers = [
            RunScorer(scm, ScheduleSettings.of(settings), not learner.updates, learner.certifies)
            for scm, settings in zip(scms, run_settings, strict=True)
        ]
        self._experimenter = Experimenter(schedule, len(scms), self._test)
        self._step = _episodes_at_once(shared)
        self.episodes = 0
        self._redraw_every = scms[0].redraw_every(shared)
        self._controls: dict[int, list[NDArray[Any]]] = {}
        self._slice_values = slice_values(shared)
        data = self._observe(scms)
        if self._test:
            self._test.fit(data)
            for scorer, certifier in zip(self.scorers, self._test.certifiers, strict=True):
                scorer.follow(certifier.statements, self._controls_per_sample)
        if self.learner is not self._test:
            self.learner.fit(data)

    def _observe(self, scms: Sequence[BatchedGraphSCM]) -> list[Data]:
        data = []
        for scm, scorer in zip(scms, self.scorers, strict=True):
            rows = scm.observe(self._schedule.pretrain_samples)
            scorer.sortability.add(rows)
            data.append(single_environment(rows, scm.states, np.zeros(len(scm.nodes), bool)))
        return data

    def _follow_redraws(self, scms: Sequence[BatchedGraphSCM]) -> int:
        """Bring the SCMs and the learner to the present mechanisms, and return when these end."""
        if not self._redraw_every:
            return self._schedule.budget
        number, since = divmod(self.episodes, self._redraw_every)
        for scm in scms:
            scm.redraw(number)
        if number and not since:
            self.learner.replace_observations(self._observe(scms))
        return min((number + 1) * self._redraw_every, self._schedule.budget)

    def advance(self, scms: Sequence[BatchedGraphSCM]) -> None:
        """Draw the next few episodes, show them to the learner in turn, and score its beliefs."""
        last = self._follow_redraws(scms)
        episodes = range(self.episodes, min(self.episodes + self._step, last))
        targets = self._experimenter.choose(episodes, scms, self.learner)
        samples = [
            self._draw(episodes, *run) for run in zip(scms, self.scorers, targets, strict=True)
        ]
        updates: Iterable[Sequence[EdgeBeliefs] | None] = [None] * len(episodes)
        if self.learner is not self._test:
            shown = [self._as_shown(*run) for run in zip(scms, samples, targets, strict=True)]
            updates = self.learner.update_in_turn(episodes, list(zip(*shown, strict=True)))
        steps = zip(episodes, targets.T, updates, *samples, strict=True)
        for episode, columns, learnt, *rows in steps:
            heartbeat()
            if self._test:
                controls = self._take_controls(scms, episode, last)
                self._test.add_episode(columns.tolist(), rows, controls, learnt)
            all_beliefs = learnt or cast(Certified, self._test).edge_beliefs()
            for scorer, beliefs, target in zip(self.scorers, all_beliefs, columns, strict=True):
                scorer.add(beliefs, target)
        self.episodes = episodes.stop

    def _take_controls(
        self, scms: Sequence[BatchedGraphSCM], episode: int, last: int
    ) -> list[NDArray[Any]]:
        """Return each run's controls for an episode. They are drawn ahead, but not past `last`."""
        if episode not in self._controls:
            length = self._controls_per_sample * self._schedule.episode_length
            in_slice = self._slice_values // (self._schedule.variables * max(1, length))
            count = max(1, min(in_slice, max(episode // 2, self._schedule.variables)))
            episodes = range(episode, min(last, episode + count))
            drawn = [scm.draw_controls(episodes, length) for scm in scms]
            self._controls = {each: [rows[k] for rows in drawn] for k, each in enumerate(episodes)}
        return self._controls.pop(episode)

    def _draw(
        self, episodes: range, scm: BatchedGraphSCM, scorer: RunScorer, targets: Ints
    ) -> NDArray[Any]:
        schedule = self._schedule
        is_hard = schedule.intervention_kind == "hard"
        samples = scm.intervene(episodes, targets, schedule.episode_length, is_hard)
        scorer.sortability.add(samples.reshape(-1, schedule.variables))
        return samples

    def _as_shown(self, scm: BatchedGraphSCM, samples: NDArray[Any], targets: Ints) -> list[Data]:
        is_target = targets[:, None] == np.arange(self._schedule.variables)
        is_known = self._schedule.targets == "known"
        return [
            single_environment(rows, scm.states, flags if is_known else None)
            for rows, flags in zip(samples, is_target, strict=True)
        ]
