"""A learner can run on the device alone, each episode a CUDA graph, with one wait for many.

The host draws a stretch of episodes' random numbers ahead, and reads their beliefs afterwards.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.graphs.learners.neural.adapting import FIT_GRAPHS, AdaptingLearner
from metatransfer.tasks.graphs.learners.neural.masked_mlp_torch import TorchMaskedMLP
from metatransfer.tasks.kernels.gpu.cuda_graphs import Recordings

_MAX_EPISODES = 256
_MAX_CAPTURED_STEPS = 32
"""At most this many steps of fitting share a CUDA graph. Both limits were chosen by hand."""
Inputs = dict[str, Tensor]


class CapturedLearner(AdaptingLearner):
    """A subclass repeats a learner's `learn` in PyTorch, with all its state changed in place."""

    model: TorchMaskedMLP

    @abstractmethod
    def move_state(self) -> None:
        """Put the learner's own state on the device, after `fit`."""

    @abstractmethod
    def episode_inputs(self, episodes: range) -> dict[str, Floats]:
        """Return what `learn_on_device` needs besides the samples, with episodes along axis 0."""

    @abstractmethod
    def learn_on_device(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Learn from the `samples`, and any `targets`, in `inputs`.

        Return the state for `show`, the edges' probabilities for fitting, and each run's target.
        """

    @abstractmethod
    def show(self, state: Floats) -> None:
        """Make `beliefs` return the beliefs of this state [runs, K, d]."""

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        tensor, runs = self.backend.tensor, len(self.runs)
        self.device_pairs, self.device_runs = tensor(self.pairs), tensor(self.runs)
        self.device_buffer, self.device_intervened = tensor(self.buffer), tensor(self.intervened)
        self._rates = tensor(self.adaptation.rates, torch.float32)
        self._diverged = tensor(self.diverged).clone()
        self._probabilities = tensor(np.zeros((runs, *self.pairs.shape)))
        # These count the episodes and the steps of fitting, within the stretch.
        self._counters = tensor(np.zeros((2, 1), np.int64))
        self._episode_inputs: Inputs = {}
        self._step_inputs: Inputs = {}
        self._recordings = Recordings(self._counters.device)
        self._max_steps = 1 + int(
            self.settings.rehearsal * self.schedule.episode_length / self.settings.fit_batch
        )
        slots = self.pairs.size * (self.settings.graphs + FIT_GRAPHS * self._max_steps)
        episode_bytes = 8 * runs * (slots + self.schedule.episode_length * self.variables)
        self._stretch = min(
            _MAX_EPISODES, self.schedule.budget, 1 + self.backend.workspace // 4 // episode_bytes
        )
        self._outputs = tensor(np.zeros((self._stretch, runs, self.pairs.size + 2)))
        self.move_state()

    def update_in_turn(
        self, episodes: range, data: Sequence[Sequence[Data]]
    ) -> Iterator[Sequence[EdgeBeliefs]]:
        for start in range(0, len(episodes), self._stretch):
            stretch = slice(start, start + self._stretch)
            has_targets = data[start][0].has_all_targets
            for outputs in self._learn_stretch(episodes[stretch], data[stretch]):
                self.show(outputs[:, 2:].reshape(-1, *self.pairs.shape))
                self.diverged |= outputs[:, 0] > 0
                is_guessed = self.infers_targets and not has_targets
                self._guesses = outputs[:, 1].astype(int) if is_guessed else None
                yield self.edge_beliefs()

    def score_on_device(self, samples: Tensor, graphs: Tensor) -> Tensor:
        scores = self.model.online_scores(samples, graphs, self._rates, self.adaptation)
        diverged = ~scores.isfinite().flatten(1).all(dim=1)
        self._diverged |= diverged
        return scores.masked_fill(diverged[:, None, None], 0)

    def _learn_stretch(self, episodes: range, data: Sequence[Sequence[Data]]) -> Floats:
        """Return, as [episodes, runs, 2 + K d], whether a run diverged, its target and state."""
        inputs: dict[str, Any] = self.episode_inputs(episodes)
        inputs["samples"] = np.array([[rows.values for rows in episode] for episode in data])
        if data[0][0].has_all_targets:
            inputs["targets"] = np.array([[rows.targets.argmax() for rows in e] for e in data])
        step_counts = self._load_steps(episodes, inputs)
        self._load(self._episode_inputs, inputs, self._stretch)
        self._counters.zero_()
        for count in step_counts:
            self._recordings.call("episode", self._learn_next)
            for first in range(0, count, _MAX_CAPTURED_STEPS):
                steps = min(_MAX_CAPTURED_STEPS, count - first)
                self._recordings.call(steps, self._make_fitting(steps))
        return self.backend.to_numpy(self._outputs[: len(episodes)]).copy()

    def _load_steps(self, episodes: range, inputs: dict[str, Any]) -> list[int]:
        """Place the episodes, draw for the fitting, and return the steps that follow each."""
        length, stored, places = self.schedule.episode_length, [], []
        for _ in episodes:
            places.append(np.r_[self.claim_rows(length)] if self.stores_episodes else np.arange(0))
            stored.append(self.stored)
        inputs["places"] = np.array(places)
        due = [self.settings.steps_due((episode + 1) * length) for episode in episodes]
        counts = np.diff([self._steps_fitted, *due])
        if steps := range(self._steps_fitted, due[-1]):
            rows, masks = self.draw_minibatches(
                steps, FIT_GRAPHS, np.repeat(stored, counts)[:, None]
            )
            drawn = {
                "rows": rows.swapaxes(0, 1),
                "masks": masks.swapaxes(0, 1),
                "rates": self.fit_rule(steps).rates,
            }
            self._load(self._step_inputs, drawn, self._stretch * (self._max_steps + 1))
        self._steps_fitted = due[-1]
        return counts.tolist()

    def _load(self, tensors: Inputs, arrays: dict[str, Any], capacity: int) -> None:
        """Copy the arrays into `tensors`, since a CUDA graph reads the same memory each time."""
        for name, array in arrays.items():
            uploaded = self.backend.tensor(np.ascontiguousarray(array))
            if name not in tensors:
                tensors[name] = uploaded.new_empty((capacity, *array.shape[1:]))
            tensors[name][: len(array)] = uploaded

    def _learn_next(self) -> None:
        index = self._counters[0]
        inputs = _select(self._episode_inputs, index)
        state, probabilities, targets = self.learn_on_device(inputs)
        self._probabilities.copy_(probabilities)
        if self.stores_episodes:
            self.device_buffer.index_copy_(1, inputs["places"], inputs["samples"])
            flags = targets[:, None].expand(-1, len(inputs["places"]))
            flags = flags.to(self.device_intervened.dtype)
            self.device_intervened.index_copy_(1, inputs["places"], flags)
        outputs = torch.cat(
            [self._diverged[:, None].double(), targets[:, None].double(), state.flatten(1)], dim=1
        )
        self._outputs.index_copy_(0, index, outputs[None])
        index += 1

    def _make_fitting(self, steps: int) -> Callable[[], None]:
        def take_steps() -> None:
            index, rule = self._counters[1], self.fit_rule(range(0))
            for _ in range(steps):
                step = _select(self._step_inputs, index)
                chosen = self.device_runs[:, None], step["rows"]
                masks = step["masks"] < self._probabilities[:, None]
                minibatch = self.device_buffer[chosen], self.device_intervened[chosen], masks
                self.model.fit_step(minibatch, step["rates"], rule)
                index += 1

        return take_steps


def _select(inputs: Inputs, index: Tensor) -> Inputs:
    return {name: tensor.index_select(0, index)[0] for name, tensor in inputs.items()}
