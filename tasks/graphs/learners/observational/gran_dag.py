"""GraN-DAG (Lachapelle et al. 2020) fits a network for each node, whose paths may form no cycle."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import leaky_relu_

from metatransfer.tasks.common.dags.metrics import without_cycles
from metatransfer.tasks.core.backend import Backend, Flags, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.observational.additive import (
    ParentSettings,
    prune,
    select_by_trees,
)
from metatransfer.tasks.graphs.learners.observational.base import (
    BatchedObservationalLearner,
    PackedParameters,
    RunRows,
)
from metatransfer.tasks.graphs.learners.observational.lagrangian import (
    TOLERANCE,
    BatchedProblem,
    PenaltySchedule,
    SubproblemState,
    acyclicity,
    solve,
)
from metatransfer.tasks.kernels.cpu.networks.optimizers import RMSPROP
from metatransfer.tasks.kernels.gpu.cuda_graphs import Recordings

_LEAK = 0.01
# These, and the penalty's schedule, are those of the authors' code.
_WINDOW_STEPS, _MIN_PROGRESS, _TRAINING_SHARE = 100, 1e-4, 0.8
_MIN_CONNECTIVITY = 1e-4
"""An edge whose connectivity falls to this is masked for good."""


class GranDagSettings(ParentSettings):
    hidden_layers: int = Field(2, ge=1, le=8, description="hidden layers of each network")
    hidden_units: int = Field(10, ge=1, le=256, description="units in each hidden layer")
    fit_lr: float = Field(1e-3, gt=0, le=1, description="RMSprop's rate")
    fit_batch: int = Field(64, ge=1, le=100_000, description="samples in a step of fitting")
    fit_steps: int = Field(100_000, ge=1, le=10_000_000, description="the most steps of fitting")
    selection_trees: int = Field(50, ge=1, le=10_000, description="`preselection` trees per node")


class GranDagNetworks(BatchedProblem[tuple[Flags, Floats]]):
    """The parameters are each layer's weights [batch, nodes, out, in] and biases, then log σ.

    Gradients are written out, since autograd's overhead would be most of a step.
    """

    def __init__(
        self,
        data: Sequence[RunRows],
        allowed: Sequence[Flags],
        settings: GranDagSettings,
        backend: Backend,
    ) -> None:
        self._settings, self._backend = settings, backend
        self._randoms = [run.random for run in data]
        widths = [len(allowed[0]), *[settings.hidden_units] * settings.hidden_layers, 1]
        initial = [_initial_parameters(widths, random) for random in self._randoms]
        self.parameters = PackedParameters(initial, backend)
        self._learning_rate = self.parameters.flat.new_tensor(settings.fit_lr)
        self.mask = backend.tensor(np.stack(allowed).mT.copy(), torch.float64)
        self.parameters.values[0].mul_(self.mask[:, :, None])
        rows = backend.stack([random.permutation(values) for values, random in data])
        training_rows = int(_TRAINING_SHARE * rows.shape[1])
        self.training, self._held_out = rows.tensor_split([training_rows], dim=1)
        self._allocate()

    def _allocate(self) -> None:
        """Make the tensors that a step reads. They stay in place, so that it is recorded once."""
        models = len(self.training)
        self._rows, self._coefficients = (
            self.training.flatten(0, 1),
            self.training.new_zeros(2, models),
        )
        shape = _WINDOW_STEPS, models * self._settings.fit_batch
        self._minibatches = self.training.new_zeros(shape, dtype=torch.long)
        self._steps_done = self._minibatches.new_zeros(1)
        self._recordings = Recordings(self.training.device)

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the hidden layers, the standardised errors and 1 / σ, for x [batch, d, n]."""
        first, bias, *later, log_std = self.parameters.values
        signal = torch.baddbmm(bias.flatten(1, 2), first.flatten(1, 2), x)
        signal = signal.view(-1, first.shape[2], x.shape[2])
        hidden = []
        for weight, bias in zip(later[::2], later[1::2], strict=True):
            hidden.append(leaky_relu_(signal, _LEAK))
            signal = torch.baddbmm(bias.flatten(0, 1), weight.flatten(0, 1), hidden[-1])
        inverse_std = (-log_std).exp()
        return hidden, (signal.view_as(x) - x) * inverse_std, inverse_std

    def backward(self, x: Tensor) -> Tensor:
        """Fill in the mean loss's gradient, and return that by the first pre-activations."""
        hidden, errors, inverse_std = self.forward(x)
        values, gradients = self.parameters.values, self.parameters.gradients
        models, nodes, samples = x.shape
        torch.div(1 - errors.square().mean(2, keepdim=True), nodes, out=gradients[-1])
        delta = (errors * (inverse_std / (nodes * samples))).view(-1, 1, samples)
        for layer in range(len(hidden), 0, -1):
            inputs, weight = hidden[layer - 1], values[2 * layer].flatten(0, 1)
            torch.bmm(delta, inputs.mT, out=gradients[2 * layer].flatten(0, 1))
            torch.sum(delta, 2, keepdim=True, out=gradients[2 * layer + 1].flatten(0, 1))
            delta = torch.ops.aten.leaky_relu_backward(weight.mT @ delta, inputs, _LEAK, True)
        torch.bmm(delta.view(models, -1, samples), x.mT, out=gradients[0].flatten(1, 2))
        torch.sum(delta, 2, keepdim=True, out=gradients[1].flatten(0, 1))
        return delta

    def path_products(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the absolute weights, and their products from the output down to each layer."""
        magnitudes = [weight.flatten(0, 1).abs() for weight in self.parameters.values[:-1:2]]
        paths = self._settings.hidden_units**self._settings.hidden_layers
        products = itertools.accumulate(
            magnitudes[-2::-1], torch.bmm, initial=magnitudes[-1] / paths
        )
        return magnitudes, list(products)

    def add_constraint_gradient(self, penalty: Tensor, multiplier: Tensor) -> Tensor:
        """Add to the gradient of `backward`, and return connectivities [batch, child, parent]."""
        magnitudes, products = self.path_products()
        connectivity = products[-1].view_as(self.mask)
        h, h_gradient = acyclicity(connectivity)
        h_weight = torch.addcmul(multiplier, penalty, h)[:, None, None]
        delta = (h_gradient * h_weight).flatten(0, 1)[:, None]
        weights, gradients = self.parameters.values[:-1:2], self.parameters.gradients[:-1:2]
        for layer, above in enumerate(products[-2::-1]):
            signs = weights[layer].flatten(0, 1).sign()
            gradients[layer].flatten(0, 1).addcmul_(above.mT * delta, signs)
            delta = delta @ magnitudes[layer].mT
        scale = self._settings.hidden_units**-self._settings.hidden_layers
        gradients[-1].addcmul_(delta.view_as(weights[-1]), weights[-1].sign(), value=scale)
        return connectivity

    def advance(self, penalty: Floats, multiplier: Floats) -> SubproblemState:
        """Run two windows of RMSprop. A subproblem ends once its held-out value stops falling."""
        coefficients = self._coefficients.copy_(
            self._backend.tensor(np.stack([penalty, multiplier]))
        )
        objectives = [self._held_out_objective(*coefficients)[0]]
        for _ in range(2):
            self._train()
            objective, h = self._held_out_objective(*coefficients)
            objectives.append(objective)
        first, second = np.diff(objectives, axis=0)
        ended = (first * second > 0) & ((first + second) / _WINDOW_STEPS > -_MIN_PROGRESS)
        for mean_square in self.parameters.views(self.parameters.mean_square):
            mean_square[ended] = 0
        return SubproblemState(h, ended | (h <= TOLERANCE))

    def _train(self) -> None:
        models, samples, _ = self.training.shape
        shape = _WINDOW_STEPS, self._settings.fit_batch
        draws = np.stack([random.integers(samples, size=shape) for random in self._randoms], axis=1)
        rows = self._backend.tensor(draws + samples * np.arange(models)[:, None])
        self._minibatches.copy_(rows.flatten(1))
        self._steps_done.zero_()
        for _ in range(_WINDOW_STEPS):
            self._recordings.call("step", self._step)

    def _step(self) -> None:
        models, _, nodes = self.training.shape
        x = self._rows.index_select(0, self._minibatches.index_select(0, self._steps_done)[0])
        self.backward(x.view(models, -1, nodes).mT.contiguous())
        connectivity = self.add_constraint_gradient(*self._coefficients.unbind())
        self.mask.mul_(connectivity > _MIN_CONNECTIVITY)
        self.parameters.descend(RMSPROP, self._learning_rate)
        self.parameters.values[0].mul_(self.mask[:, :, None])
        self._steps_done.add_(1)

    def _held_out_objective(self, penalty: Tensor, multiplier: Tensor) -> tuple[Floats, Floats]:
        """Return the augmented Lagrangian on the held-out rows, and h."""
        _, errors, inverse_std = self.forward(self._held_out.mT.contiguous())
        _, products = self.path_products()
        h, _ = acyclicity(products[-1].view_as(self.mask))
        loss = (errors.square() / 2 - inverse_std.log()).mean(dim=(1, 2))
        objective = loss + (multiplier + penalty * h / 2) * h
        return self._backend.to_numpy(objective), self._backend.to_numpy(h)

    def solution(self, index: int) -> tuple[Flags, Floats]:
        """Return the edges that are left, and each one's mean |∂ log p(child) / ∂ parent|."""
        models, samples, nodes = self.training.shape
        delta = self.backward(self.training.mT.contiguous()).view(models, nodes, -1, samples)[index]
        scores = (self.parameters.values[0][index].mT @ delta).abs().sum(dim=2) * nodes
        return self._backend.to_numpy(self.mask[index].T > 0), self._backend.to_numpy(scores.T)

    def keep(self, indices: list[int]) -> None:
        self.parameters.keep(indices)
        self.mask = self.mask[indices]
        self.training, self._held_out = self.training[indices], self._held_out[indices]
        self._randoms = [self._randoms[index] for index in indices]
        self._allocate()


def _initial_parameters(widths: Sequence[int], random: np.random.Generator) -> list[Floats]:
    """Draw Xavier's uniform weights, with the gain of a rectifier."""
    nodes = widths[0]
    parameters = []
    for fan_in, fan_out in itertools.pairwise(widths):
        bound = np.sqrt(12 / (fan_in + fan_out))
        weights = random.uniform(-bound, bound, (nodes, fan_out, fan_in))
        parameters += [weights, np.zeros((nodes, fan_out, 1))]
    return [*parameters, np.zeros((nodes, 1))]


def drop_until_acyclic(edges: Flags, scores: Floats) -> Flags:
    """Drop edges, from the weakest up, until there is no cycle."""
    dropped = edges & ~without_cycles(edges, scores)
    return edges & (scores > scores[dropped].max(initial=-1))


class GranDag(BatchedObservationalLearner):
    settings_model = GranDagSettings

    @classmethod
    def cost(cls, settings: Values, samples: int, variables: int) -> Cost:
        options = GranDagSettings.of(settings)
        steps = min(options.fit_steps, 50_000)
        units = variables * options.hidden_units
        step_seconds = 1e-10 * options.fit_batch * units * (100 + variables + options.hidden_units)
        trees = options.selection_trees if options.preselects(variables) else 0
        return Cost(
            seconds=steps * step_seconds + trees * 1e-8 * samples * variables**2 * 40,
            memory=32 * samples * (units * options.hidden_layers + variables**2),
            overhead=3e-4 * steps,
        )

    def learn(self, data: Sequence[RunRows]) -> list[EdgeBeliefs]:
        options, backend = GranDagSettings.of(self.run_settings[0]), self.backend
        nodes = data[0].values.shape[1]
        allowed = [~np.eye(nodes, dtype=bool)] * len(data)
        if options.preselects(nodes):
            allowed = [select_by_trees(*run, options.selection_trees) for run in data]
        advances = math.ceil(options.fit_steps / (2 * _WINDOW_STEPS))
        schedule = PenaltySchedule(
            1e-3, np.inf, shrink=0.9, retries=False, max_advances=advances, max_rounds=advances
        )
        with torch.inference_mode():
            solutions = solve(GranDagNetworks(data, allowed, options, backend), len(data), schedule)
        return [
            EdgeBeliefs(prune(values, drop_until_acyclic(edges, scores), options), scores)
            for (values, _), (edges, scores) in zip(data, solutions, strict=True)
        ]
