"""Runs a sequential test in a group of runs. Rejecting one side decides for the other."""

from collections.abc import Sequence

import numpy as np

from metatransfer.schema import Value
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.direction.tracker import (
    CONVERGENCE_TIMES,
    DecisionSettings,
    Tracker,
    as_rows,
    delta_columns,
)
from metatransfer.tasks.bivariate.methods.base import SequentialTest
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.task import Status
from metatransfer.tasks.kernels.cpu.decisions.betting import NEVER, bet
from metatransfer.tasks.kernels.cpu.decisions.e_values import MAX_E_VALUE


class Rejections(Tracker):
    """Bets against both hypotheses of each run. Its arrays are indexed by run, then hypothesis."""

    def __init__(
        self,
        method: type[SequentialTest],
        settings: Sequence[DecisionSettings],
        causes: Sequence[int],
    ) -> None:
        super().__init__(settings, causes)
        self._method = method
        self._stakes = np.array(method.stakes)
        self._levels = [method.level(run.threshold) for run in settings]
        self._wealths = np.ones((len(causes), 2, len(method.stakes)))
        self._peaks = np.ones((len(causes), 2))
        self._rejected_at = np.full((len(causes), 2), NEVER)
        self._final_beliefs = np.full(len(causes), np.nan)
        self._delta_sums = np.zeros((len(causes), 3))
        """These are the sums of 1, Δ and Δ² over each run's episodes."""

    @property
    def decided(self) -> Flags:
        return (self._rejected_at != NEVER).any(axis=1)

    @property
    def rules(self) -> Floats:
        return np.array([[level, *self._stakes] for level in self._levels])

    def take_over(self, rejected_at: Floats, runs: Ints, histories: Floats) -> None:
        """Take the final state of the betting on a GPU, and the histories that it kept of `runs`.

        `histories` [all runs, episodes, 2, 3] has the wealth, its peak and the last e-value.
        """
        self._rejected_at = rejected_at.astype(np.int64)
        for run in runs.tolist():
            self._record(run, histories[run, ..., 2], np.moveaxis(histories[run, ..., :2], 2, 0))

    def advance(self, runs: Ints, batch: EpisodeBatch) -> None:
        episodes, _, length = batch.samples[0].shape[:3]
        for run, e_values in zip(runs.tolist(), self._method.e_values(batch), strict=True):
            state = self._wealths[run], self._peaks[run], self._rejected_at[run]
            history = np.empty((2, episodes, 2))
            rule = self._stakes, self._levels[run]
            bet(np.ascontiguousarray(e_values), self._episodes_done, length, *rule, *state, history)
            self._record(run, e_values[:, :, -1], history)
        self._episodes_done += episodes

    def _record(self, run: int, e_values: Floats, history: Floats) -> None:
        """Update a run's trace and summaries, from the state at the end of each episode."""
        true_first = slice(None, None, -1 if self._causes[run] else 1)
        beliefs = self._method.belief(*history[..., true_first])
        if self._method.rejection_is_final:
            beliefs[history[1].min(axis=1) >= self._levels[run]] = 0.5
        deltas = self._method.delta(np.log(np.maximum(e_values[:, true_first], 1 / MAX_E_VALUE)))
        self._final_beliefs[run] = beliefs[-1]
        terms = np.stack([np.ones_like(deltas), deltas, deltas**2])
        terms[:, 0] += self._delta_sums[run]
        self._delta_sums[run] = terms.cumsum(axis=1)[:, -1]  # in order, so slices change no bit
        if self._strides[run]:
            kept = self._traced_episodes(run)
            self._traces[run].append((beliefs[kept].copy(), deltas[kept].copy()))

    def results(
        self, lengths: Ints, objectives: Sequence[str | None]
    ) -> list[tuple[Status, dict[str, Value]]]:
        count, total, squares = self._delta_sums.T
        with np.errstate(all="ignore"):
            std = np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
            columns = delta_columns(total / count, std, lengths)
        results: list[tuple[Status, dict[str, Value]]] = []
        for run, measures in enumerate(as_rows({"final_belief": self._final_beliefs, **columns})):
            cause, length = self._causes[run], int(lengths[run])
            if objectives[run] in CONVERGENCE_TIMES:
                # The run ended with its deciding episode, however far its slice went on.
                in_episode = (self._rejected_at[run] - 1) // length
                self._rejected_at[run, in_episode > in_episode.min()] = NEVER
            true_at, reversed_at = self._rejected_at[run, [cause, 1 - cause]].tolist()
            measures["both_rejected"] = max(true_at, reversed_at) != NEVER
            if self.samples_used(run) is None or true_at == reversed_at:
                results.append(("censored", measures))
            elif reversed_at < true_at:
                measures["samples_to_converge"] = reversed_at
                measures["episodes_to_converge"] = -(-reversed_at // length)
                results.append(("converged", measures))
            else:
                results.append(("wrong", measures))
        return results

    def samples_used(self, run: int) -> int | None:
        first, second = sorted(self._rejected_at[run].tolist())
        is_void = self._method.rejection_is_final and second != NEVER
        return None if first == NEVER or is_void else first
