"""Each node of a graph has an MLP, whose inputs a mask switches on and off.

Arrays have replicates along their first axis. A node has K slots for inputs, and `sources` [K, d]
has the variable in each. A mask [K, d] is true at [i, j] if node j reads its slot i. Unless inputs
are screened, K is d and slot i holds variable i. `tasks.kernels.cpu.graphs.masked` describes
the weights.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metatransfer.tasks.common.draws_numpy import branch, normal
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.threads import in_threads, shares
from metatransfer.tasks.kernels.cpu.graphs import masked, masked_counts
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.cpu.vectors.simd import aligned, width_of

_BIAS_STD = 0.1
_NODES_PER_THREAD = 24
"""A thread with fewer nodes costs more than it saves. The number was chosen by hand."""
Minibatches = tuple[Ints, Ints, Flags]
"""These are the `samples`, `intervened` and `masks` of some steps of `MaskedMLP.fit`."""


@dataclass(frozen=True)
class AdaptationRule:
    """This says how networks adapt within an episode, with a learning rate for each replicate."""

    rates: Sequence[float]
    optimizer: str = "sgd"
    batch_size: int = 1


@dataclass(frozen=True)
class FitRule:
    """This gives Adam's learning rate in each step of fitting, and its weight decay.

    Attributes:
        slot_decay_steps: The rate of a slot, or of the output layer, is divided by
            sqrt(1 + the steps that have moved it / this).
    """

    rates: Floats
    weight_decay: float
    slot_decay_steps: float = math.inf


class MaskedMLP(ABC):
    """This holds the networks of all nodes of all replicates, with their Adam state.

    `sources` is [replicates, K, d]. A method that is given `nodes` [replicates, d] leaves the other
    nodes out, and they score 0.
    """

    sources: Ints

    @abstractmethod
    def score(
        self, samples: Ints, masks: Flags, adaptation: AdaptationRule, nodes: Flags | None = None
    ) -> Floats:
        """Return each node's online log-likelihood [replicates, graphs, d]. No weight changes.

        Args:
            samples: [replicates, T, d].
            masks: [replicates, graphs, K, d]. Each graph adapts its own copy of the weights.
        """

    @abstractmethod
    def fit(self, batches: Minibatches, rule: FitRule, nodes: Flags | None = None) -> None:
        """Take Adam steps. An input's weights move only in a step in which a mask lets it in.

        The `batches` hold, in this order:
            samples: [replicates, steps, batch, d], with a multiple of 8 in a batch.
            intervened: [replicates, steps, batch]. The node that skips a sample, or -1.
            masks: [replicates, steps, graphs, K, d]. The graphs split a batch in groups of 8.
        """

    @abstractmethod
    def weights(self) -> Floats:
        """Return the weights [replicates, d, K + 1, N, hidden], in main memory."""

    def replace_sources(self, sources: Ints) -> None:
        """Put other variables in the slots. A slot that changes starts again from weights of 0."""
        changed = (sources != self.sources).mT
        self.sources = sources
        self._clear(np.pad(changed, [(0, 0), (0, 0), (0, 1)]))

    @abstractmethod
    def _clear(self, blocks: Flags) -> None:
        """Set the weights and the Adam state of `blocks` [replicates, d, K + 1] to 0."""


def all_sources(replicates: int, variables: int) -> Ints:
    """Return the `sources` that give every node a slot for every variable."""
    return np.tile(np.arange(variables)[:, None], (replicates, 1, variables))


def initial_weights(
    keys: Sequence[Key], states: Ints, sources: Ints, hidden: int, input_std: float
) -> Floats:
    """Draw normal weights [replicates, d, K + 1, N, hidden], where N is the most `states`."""
    _, slots, variables = sources.shape
    weights = aligned((len(keys), variables, slots + 1, int(states.max()), hidden))
    for r, node in np.ndindex(states.shape):
        stds = np.append(np.full(slots, input_std), 1 / math.sqrt(hidden))
        stds[np.argmax(sources[r, :, node] == node)] = _BIAS_STD
        weights[r, node] = normal(branch(keys[r], node), weights.shape[2:], 0) * stds[:, None, None]
    return weights


class CompiledMaskedMLP(MaskedMLP):
    def __init__(self, weights: Floats, states: Ints, sources: Ints) -> None:
        replicates, variables, blocks, size, hidden = self._shape = weights.shape
        self._weights = weights.reshape(replicates, variables, blocks * size, hidden)
        self._means, self._squares = (aligned(self._weights.shape) for _ in range(2))
        self._counts = np.zeros((replicates, variables, blocks), np.int64)
        self._states, self.sources = states, sources
        self._width = width_of(hidden)
        self._scratches: list[masked.MaskedMLPScratch] = []

    def score(
        self, samples: Ints, masks: Flags, adaptation: AdaptationRule, nodes: Flags | None = None
    ) -> Floats:
        out = np.zeros((*masks.shape[:2], masks.shape[3]))
        for r, rate in enumerate(adaptation.rates):
            kernel = partial(
                masked.score,
                self._weights[r],
                self._width,
                self._states[r],
                self.sources[r],
                np.ascontiguousarray(samples[r]),
                np.ascontiguousarray(masks[r]),
                optimizers.StepRule(
                    optimizers.CODES[adaptation.optimizer], float(rate), adaptation.batch_size
                ),
                np.empty((masks.shape[3], masks.shape[1]), np.int64),
                out[r],
            )
            self._run(kernel, None if nodes is None else nodes[r])
        return out

    def fit(self, batches: Minibatches, rule: FitRule, nodes: Flags | None = None) -> None:
        for r, states in enumerate(self._states):
            samples, intervened, masks = (np.ascontiguousarray(array[r]) for array in batches)
            kernel = partial(
                masked.fit,
                (self._weights[r], self._means[r], self._squares[r]),
                self._counts[r],
                self._width,
                states,
                self.sources[r],
                samples,
                intervened,
                masks,
                rule.rates,
                float(rule.slot_decay_steps),
                float(rule.weight_decay),
            )
            self._run(kernel, None if nodes is None else nodes[r])

    def fit_counted(
        self, tables: tuple[Ints, Ints], observed: Ints, draws: Floats, masks: Flags, rule: FitRule
    ) -> None:
        """Fit on counts of rows, at a constant rate. `masked_counts.fit` tells the arguments."""
        _, _, blocks, size, hidden = self._shape
        self._scratches = self._scratches or [masked.make_scratch(blocks - 1, size, hidden)]
        for r, states in enumerate(self._states):
            masked_counts.fit(
                (self._weights[r], self._means[r], self._squares[r]),
                self._counts[r],
                self._width,
                states,
                self.sources[r],
                tables,
                observed[r],
                np.ascontiguousarray(draws[r]),
                np.ascontiguousarray(masks[r]),
                float(rule.rates[0]),
                float(rule.weight_decay),
                np.zeros((4, len(tables[0]) + 1), np.int64),
                self._scratches[0],
            )

    def weights(self) -> Floats:
        return self._weights.reshape(self._shape)

    def _clear(self, blocks: Flags) -> None:
        self._counts[blocks] = 0
        for array in (self._weights, self._means, self._squares):
            array.reshape(self._shape)[blocks] = 0

    def _run(self, kernel: "partial[Any]", nodes: Flags | None) -> None:
        """Share the nodes out among the threads. `kernel` lacks only them and its scratch."""
        _, variables, blocks, size, hidden = self._shape
        indices = np.arange(variables) if nodes is None else np.flatnonzero(nodes)
        parts = [indices[share] for share in shares(len(indices), _NODES_PER_THREAD)]
        while len(self._scratches) < len(parts):
            self._scratches.append(masked.make_scratch(blocks - 1, size, hidden))
        in_threads(lambda part: kernel(*part), zip(parts, self._scratches, strict=False))
