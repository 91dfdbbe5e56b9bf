"""These masked MLPs run in PyTorch, batched over replicates, graphs and nodes, without autograd."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from metatransfer.tasks.core.backend import Backend, Flags, Floats, Ints
from metatransfer.tasks.graphs.learners.neural.masked_mlp import (
    AdaptationRule,
    FitRule,
    MaskedMLP,
    Minibatches,
)
from metatransfer.tasks.kernels.cpu.graphs.masked import LEAK, TILE
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.gpu.cuda_graphs import repeat


class TorchMaskedMLP(MaskedMLP):
    """Shapes have r for the replicate, k the graph, j the node, t the sample, i a slot, n a state
    and h a hidden unit. Weights are [r, k, j, i, n, h], where k may be shared.
    """

    def __init__(self, weights: Floats, states: Ints, sources: Ints, backend: Backend) -> None:
        self._backend, self.sources = backend, sources
        self._weights = backend.tensor(weights)[:, None]
        self._means, self._squares = (torch.zeros_like(self._weights) for _ in range(2))
        self._counts = torch.zeros_like(self._weights[..., :1, :1])
        all_states = torch.arange(weights.shape[3], device=backend.device)
        self._unused_states = all_states >= backend.tensor(states)[..., None]
        self._read_sources()

    def score(
        self, samples: Ints, masks: Flags, adaptation: AdaptationRule, nodes: Flags | None = None
    ) -> Floats:
        tensor = self._backend.tensor
        rates = tensor(adaptation.rates, torch.float32)
        total = self.online_scores(tensor(samples), tensor(masks), rates, adaptation)
        result = self._backend.to_numpy(total)
        return result if nodes is None else np.where(nodes[:, None], result, 0)

    def online_scores(
        self, samples: Tensor, masks: Tensor, rates: Tensor, adaptation: AdaptationRule
    ) -> Tensor:
        """Compute `score` on the device, where `rates` holds the rates of the `adaptation`."""
        batch_size = adaptation.batch_size if any(adaptation.rates) else samples.shape[1]
        batches = self._one_hot(samples).split(batch_size, dim=1)
        gates, rates = self._gates(masks)[:, :, :, None], rates.view(-1, 1, 1, 1, 1, 1)
        code = optimizers.CODES[adaptation.optimizer]
        weights = self._weights
        mean = square = weights.new_zeros(())
        total = weights.new_zeros((*masks.shape[:2], masks.shape[3]), dtype=torch.float64)
        for step, batch in enumerate(batches, start=1):
            sample_weight = 1 / batch_size if step < len(batches) else None
            scores, gradient = self._evaluate(weights, batch, gates, sample_weight)
            total += scores
            if gradient is not None:
                correction = optimizers.corrections(step)
                move, mean, square = optimizers.update(code, gradient, mean, square, correction)
                weights = weights + rates * move
        return total

    def fit(self, batches: Minibatches, rule: FitRule, nodes: Flags | None = None) -> None:
        tensor = self._backend.tensor
        by_step = [*(tensor(array).transpose(0, 1) for array in batches), tensor(rule.rates)]
        index, fitted = tensor(np.zeros(1, np.int64)), None if nodes is None else tensor(nodes)

        def step() -> None:
            *batch, rate = (each.index_select(0, index)[0] for each in by_step)
            self.fit_step(batch, rate, rule, fitted)
            index.add_(1)

        repeat(step, len(rule.rates), index.device)

    def fit_step(
        self, batch: Sequence[Tensor], rate: Tensor, rule: FitRule, nodes: Tensor | None = None
    ) -> None:
        """Take one step of `fit` in place, at `rate` and not at the rates of the `rule`."""
        samples, intervened, masks = batch
        _, batch_size, variables = samples.shape
        tile_starts = torch.arange(batch_size, device=samples.device) // TILE * TILE
        graph_of_sample = tile_starts * masks.shape[1] // batch_size
        gates = self._gates(masks)[:, graph_of_sample].transpose(1, 2)[:, None]
        learns = intervened[:, None] != torch.arange(variables, device=samples.device)[:, None]
        sample_weights = learns[:, None, :, :, None] / batch_size
        _, gradient = self._evaluate(self._weights, self._one_hot(samples), gates, sample_weights)
        assert gradient is not None
        inputs = gates.amax(dim=3).bool() | self._is_bias[:, None]
        used = torch.cat([inputs, torch.ones_like(inputs[..., :1])], dim=3)[..., None, None]
        if nodes is not None:
            used &= nodes[:, None, :, None, None, None]
        self._counts += used
        first, second = optimizers.corrections(self._counts.clamp(min=1).double())
        gradient = gradient - rule.weight_decay * self._weights
        move, mean, square = optimizers.update(
            optimizers.ADAM, gradient, self._means, self._squares, (first.float(), second.float())
        )
        self._means.copy_(mean.where(used, self._means))
        self._squares.copy_(square.where(used, self._squares))
        self._weights += rate / (1 + self._counts / rule.slot_decay_steps).sqrt() * move * used

    def weights(self) -> Floats:
        return self._backend.to_numpy(self._weights[:, 0])

    def _clear(self, blocks: Flags) -> None:
        cleared = self._backend.tensor(blocks)[:, None, :, :, None, None]
        for tensor in (self._weights, self._means, self._squares, self._counts):
            tensor.masked_fill_(cleared, 0)
        self._read_sources()

    def _read_sources(self) -> None:
        """Keep each slot's variable, and what kind of slot it is, as tensors [r, j, i]."""
        self._sources = self._backend.tensor(self.sources).mT
        columns = torch.arange(self._sources.shape[1], device=self._backend.device)
        self._is_own = self._sources == columns[:, None]
        self._is_bias = self._is_own & (self._is_own.cumsum(dim=2) == 1)

    def _one_hot(self, samples: Tensor) -> Tensor:
        states = torch.arange(self._unused_states.shape[-1], device=samples.device)
        return (samples[..., None] == states).float()

    def _gates(self, masks: Tensor) -> Tensor:
        """Return the masks as floats [..., j, i], with 0 for the slots that hold no input."""
        gates = masks.mT.movedim(0, -3) & ~self._is_own
        return gates.movedim(-3, 0).float()

    def _evaluate(
        self, weights: Tensor, values: Tensor, gates: Tensor, sample_weights: Tensor | float | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the log-likelihoods [r, k, j] of one-hot `values` [r, t, j, n].

        Given `sample_weights`, also return the gradient of the weighted sum over the samples.
        `gates` are [r, k, j, t, i], where t may be shared.
        """
        replicates = torch.arange(len(values), device=values.device)[:, None, None]
        in_slots = values.transpose(1, 2)[replicates, self._sources].transpose(2, 3)
        inputs = gates[..., None] * in_slots[:, None]
        inputs[..., 0] += self._is_bias[:, None, :, None]
        inputs = inputs.flatten(-2)
        input_layer, output_layer = weights[:, :, :, :-1], weights[:, :, :, -1]
        hidden = leaky_relu(inputs @ input_layer.flatten(3, 4), LEAK)
        unused = self._unused_states[:, None, :, None]
        log_p = (hidden @ output_layer.mT).masked_fill(unused, -torch.inf).log_softmax(dim=-1)
        labels = values.transpose(1, 2)[:, None]
        scores = log_p.where(labels > 0, 0).sum(dim=(3, 4))
        if sample_weights is None:
            return scores, None
        errors = (labels - log_p.exp()) * sample_weights
        hidden_errors = errors @ output_layer * torch.where(hidden > 0, 1, LEAK)
        by_input = (inputs.mT @ hidden_errors).unflatten(3, in_slots.shape[3:])
        return scores, torch.cat([by_input, (errors.mT @ hidden)[:, :, :, None]], dim=3)
