"""This runs DAG-GNN (Yu et al. 2019) as its authors' code does.

The encoder gives z = (f(x) + w)(I − A) − w. The code never samples z, so the decoder's inverse of
I − A undoes that exactly, and the reconstruction is g(f(x)).
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.observational.base import (
    BatchedObservationalLearner,
    PackedParameters,
    RunRows,
)
from metatransfer.tasks.graphs.learners.observational.lagrangian import (
    BatchedProblem,
    PenaltySchedule,
    SubproblemState,
    acyclicity,
    solve,
)
from metatransfer.tasks.kernels.cpu.networks.optimizers import ADAM
from metatransfer.tasks.kernels.gpu.cuda_graphs import repeat

# The schedule and the penalty on self-loops are those of the authors' code.
_SCHEDULE = PenaltySchedule(first_penalty=1.0, max_penalty=1e20, shrink=0.25, retries=True)
_SELF_LOOP_PENALTY = 100
_EPOCHS_AT_ONCE = 20


class DagGnnSettings(Settings):
    hidden_units: int = Field(64, ge=1, le=4096, description="units in each hidden layer")
    fit_lr: float = Field(
        3e-3, gt=0, le=1, description="Adam's rate, before division by log10 of the penalty"
    )
    fit_batch: int = Field(100, ge=1, le=100_000, description="samples in a step of fitting")
    fit_epochs: int = Field(200, ge=1, le=100_000, description="epochs in each subproblem")
    sparsity: float = Field(0.0, ge=0, le=1e6, description="the weight of the L1 penalty")
    edge_threshold: float = Field(0.3, ge=0, description="the size an edge's weight must pass")


class PiecewiseLinear:
    """This evaluates a ReLU network with one input and one output on x [batch, n].

    Such a network is piecewise linear, so a value costs a search among the knots, and not a pass
    over all hidden units. `units` [3, batch, hidden] holds each unit's input weight, bias and
    output weight, and `offset` [batch, 1] is the output's bias.
    """

    def __init__(self, units: Tensor, offset: Tensor, x: Tensor) -> None:
        self._units, self._x = units, x
        weights, biases, output_weights = units
        knots, self._order = (-biases / weights).sort(stable=True)
        self._segments = torch.searchsorted(knots, x)
        self._sign = weights.sign()
        unit_lines = units[:2] * output_weights  # the slope and intercept that an active unit adds
        leftmost = (unit_lines * (weights < 0)).sum(2, keepdim=True)
        leftmost[1] += offset
        changes = (unit_lines * self._sign).gather(2, self._order.expand_as(unit_lines))
        lines = torch.cat([leftmost, changes], dim=2).cumsum(2)
        self.slopes = lines[0].gather(1, self._segments)
        self.values = lines[1].gather(1, self._segments).addcmul_(self.slopes, x)

    def backward(self, delta: Tensor, units_gradient: Tensor, offset_gradient: Tensor) -> None:
        """Fill in the two gradients from `delta`, the gradient with respect to the values."""
        sums = delta.new_zeros(2, len(delta), 1 + self._sign.shape[1])
        sums[0].scatter_add_(1, self._segments, delta * self._x)
        sums[1].scatter_add_(1, self._segments, delta)
        sums = sums.cumsum(2)
        left_of_knot = torch.empty_like(units_gradient[:2])
        left_of_knot.scatter_(2, self._order.expand(2, -1, -1), sums[..., :-1])
        where_active = torch.where(self._sign < 0, left_of_knot, sums[..., -1:] - left_of_knot)
        torch.mul(where_active, self._units[2], out=units_gradient[:2])
        torch.sum(where_active * self._units[:2], 0, out=units_gradient[2])
        offset_gradient.copy_(sums[1, :, -1:])


class Autoencoders(BatchedProblem[Floats]):
    """The parameters are B, with A = sinh(3B), then w, and the units and offset of f and of g."""

    def __init__(self, data: Sequence[RunRows], settings: DagGnnSettings, backend: Backend) -> None:
        self._settings, self._backend = settings, backend
        self._randoms = [run.random for run in data]
        self._rows = backend.stack([run.values for run in data])
        nodes = self._rows.shape[2]
        initial = [_initial_parameters(nodes, settings.hidden_units, r) for r in self._randoms]
        self.parameters = PackedParameters(initial, backend)
        self._best_loss = np.full(len(data), np.inf)
        self._identity = torch.eye(nodes, dtype=torch.float64, device=backend.device)

    def backward(self, x: Tensor, penalty: Tensor, multiplier: Tensor) -> Tensor:
        """Fill in the objective's gradient on x [batch, n, d], and return the loss."""
        raw_weights, shift, f, f_offset, g, g_offset = self.parameters.values
        gradients = self.parameters.gradients
        flat_x, samples = x.flatten(1), x.shape[1]
        encoder = PiecewiseLinear(f.transpose(0, 1), f_offset, flat_x)
        decoder = PiecewiseLinear(g.transpose(0, 1), g_offset, encoder.values)
        weights = (3 * raw_weights).sinh()
        shifted = (encoder.values + shift).view_as(x)
        z = torch.baddbmm(encoder.values.view_as(x), shifted, weights, alpha=-1)
        errors = decoder.values - flat_x
        loss = (errors.square().sum(1) + z.square().sum((1, 2))) / (2 * samples)

        output_delta, z_delta = errors / samples, z / samples
        decoder.backward(output_delta, gradients[4].transpose(0, 1), gradients[5])
        through_edges = (z_delta @ weights.mT).flatten(1)
        torch.neg(through_edges.sum(1, keepdim=True), out=gradients[1])
        encoder_delta = (z_delta.flatten(1) - through_edges).addcmul_(output_delta, decoder.slopes)
        encoder.backward(encoder_delta, gradients[2].transpose(0, 1), gradients[3])

        h, h_gradient = acyclicity(weights.square())
        h_weight = torch.addcmul(multiplier, penalty, h)[:, None, None]
        decay = ((h_gradient + self._identity) * h_weight).add_(
            self._identity, alpha=_SELF_LOOP_PENALTY
        )
        gradient = torch.baddbmm(decay.mul_(weights), shifted.mT, z_delta, beta=2, alpha=-1)
        gradient.add_(weights.sign(), alpha=self._settings.sparsity)
        torch.mul(gradient, 3 * (3 * raw_weights).cosh(), out=gradients[0])
        return loss

    def advance(self, penalty: Floats, multiplier: Floats) -> SubproblemState:
        """Solve one subproblem. It is accepted at any h if it has doubled the best loss so far."""
        epochs, tensor = self._settings.fit_epochs, self._backend.tensor
        model_lr = np.clip(self._settings.fit_lr / (np.log10(penalty) + 1e-10), 1e-4, 1e-2)
        flat_lr = torch.empty_like(self.parameters.flat)
        for part in self.parameters.views(flat_lr):
            part.copy_(tensor(model_lr).view(-1, *[1] * (part.dim() - 1)))
        coefficients = tensor(penalty), tensor(multiplier)
        for first in range(0, epochs, _EPOCHS_AT_ONCE):
            losses = self._train(min(_EPOCHS_AT_ONCE, epochs - first), flat_lr, *coefficients)
            self._best_loss = np.minimum(self._best_loss, losses.min(axis=0))
        weights = (3 * self.parameters.values[0]).sinh()
        h = self._backend.to_numpy(acyclicity(weights.square())[0])
        return SubproblemState(h, np.ones(len(h), bool), losses[-1] > 2 * self._best_loss)

    def _train(self, epochs: int, flat_lr: Tensor, penalty: Tensor, multiplier: Tensor) -> Floats:
        """Run Adam on shuffled minibatches, and return each epoch's mean loss [epochs, batch]."""
        models, samples, nodes = self._rows.shape
        size = min(self._settings.fit_batch, samples)
        draws = []
        for index, random in enumerate(self._randoms):
            orders = random.permuted(np.tile(np.arange(samples), (epochs, 1)), axis=1)
            draws.append(orders[:, : samples - samples % size].reshape(-1, size) + samples * index)
        minibatches = self._backend.tensor(np.stack(draws, axis=1)).flatten(1)
        rows = self._rows.view(-1, nodes)
        losses = rows.new_empty(len(minibatches), models)
        steps_done = minibatches.new_zeros(1)

        def step() -> None:
            x = rows.index_select(0, minibatches.index_select(0, steps_done)[0])
            loss = self.backward(x.view(models, -1, nodes), penalty, multiplier)
            losses.index_copy_(0, steps_done, loss[None])
            self.parameters.descend(ADAM, flat_lr)
            steps_done.add_(1)

        repeat(step, len(minibatches), steps_done.device)
        return self._backend.to_numpy(losses.view(epochs, -1, models).mean(dim=1))

    def solution(self, index: int) -> Floats:
        weights = (3 * self.parameters.values[0][index]).sinh()
        return self._backend.to_numpy(weights * (1 - self._identity))

    def keep(self, indices: list[int]) -> None:
        self.parameters.keep(indices)
        self._rows, self._best_loss = self._rows[indices], self._best_loss[indices]
        self._randoms = [self._randoms[index] for index in indices]


def _initial_parameters(nodes: int, hidden: int, random: np.random.Generator) -> list[Floats]:
    """Draw Xavier's normal weights. All other parameters start at 0."""
    f, g = random.normal(0, np.sqrt(2 / (1 + hidden)), (2, 3, hidden)) * [[1], [0], [1]]
    return [np.zeros((nodes, nodes)), np.zeros(1), f, np.zeros(1), g, np.zeros(1)]


class DagGnn(BatchedObservationalLearner):
    settings_model = DagGnnSettings

    @classmethod
    def cost(cls, settings: Values, samples: int, variables: int) -> Cost:
        options = DagGnnSettings.of(settings)
        steps = 25 * options.fit_epochs * max(1, samples // options.fit_batch)
        step_seconds = variables * (8e-8 * min(samples, options.fit_batch) + 1e-9 * variables**2)
        memory = samples * (400 + 100 * variables)
        return Cost(seconds=steps * step_seconds, memory=memory, overhead=4e-4 * steps)

    def learn(self, data: Sequence[RunRows]) -> list[EdgeBeliefs]:
        options, backend = DagGnnSettings.of(self.run_settings[0]), self.backend
        with torch.inference_mode():
            matrices = solve(Autoencoders(data, options, backend), len(data), _SCHEDULE)
        return [EdgeBeliefs(abs(weights) > options.edge_threshold, weights) for weights in matrices]
