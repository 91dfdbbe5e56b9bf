"""Implements the CPDs of Appendix D.2: MLPs with one ReLU layer, on one-hot parents or on zeros."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import leaky_relu

from metatransfer.tasks.bivariate.cpds.base import TrainingData
from metatransfer.tasks.bivariate.cpds.modules import fit, initial_layers
from metatransfer.tasks.bivariate.cpds.parametric import Compiled, train
from metatransfer.tasks.bivariate.cpds.tabular import TabularSettings, log_joint
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.kernels.cpu.networks.dense import Trainer
from metatransfer.tasks.kernels.cpu.networks.mlp import PackedMLP, mlp_likelihoods, pack_mlp
from metatransfer.tasks.kernels.cpu.networks.optimizers import StepRule


class MLPSettings(TabularSettings):
    hidden_units: int = Field(8, ge=1, le=4096, description="units in each hidden layer")
    pretrain_steps: int = Field(1000, ge=0, le=10_000_000, description="Adam steps of pretraining")
    pretrain_lr: float = Field(0.02, gt=0, le=100, description="the initial rate of pretraining")


class MLP(Compiled):
    """Models each module by an MLP. A marginal has no first weight, since its input is zero."""

    settings_model = MLPSettings
    domain = "categories"
    has_logit_kernel = True
    leak: ClassVar[float] = 0.0
    """This is the slope of the hidden units below 0. The kernels know only a slope of 0."""

    def __init__(self, parameters: Sequence[Sequence[Tensor]], entropies: Sequence[float]) -> None:
        super().__init__(parameters, entropies)
        self.categories = parameters[0][-1].shape[-1]

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        mlp, size = MLPSettings.of(settings), CategorySettings.of(settings).categories
        length = TransferSettings.of(settings).episode_length
        weights = (3 * mlp.hidden_units + 2) * size
        torch_memory = 48 * weights + length * (24 * size + 16 * mlp.hidden_units + 100)
        return Cost(
            preparation_seconds=mlp.pretrain_steps * (6e-6 + 5e-10 * mlp.hidden_units * size**2),
            preparation_memory=80 * size**2 + 64 * weights + 48 * (mlp.pretrain_samples or 0),
            retained_memory=16 * (weights + size**2),
            seconds=length * (2e-7 + 1.5e-10 * weights),
            memory=32 * length + 100 if backend.compiled else torch_memory,
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Fit by full-batch maximum likelihood on the joint table, exact or counted."""
        mlp, size = MLPSettings.of(settings), CategorySettings.of(settings).categories
        joints = [np.exp(log_joint(training, settings, backend)) for training in data]
        joint = backend.stack([side for table in joints for side in (table, table.T)]).float()
        p_parent = joint.sum(dim=2)
        keys = [training.key for training in data]
        conditional = initial_layers(keys, [size, mlp.hidden_units, size], backend)
        marginal = [parameter.clone() for parameter in conditional[1:]]

        def log_likelihood(step: Tensor) -> Tensor:
            log_marginal = _output(marginal[0], *marginal[1:])[:, 0]
            log_conditional = _output(conditional[0] + conditional[1], *conditional[2:])
            return (p_parent * log_marginal).sum(dim=1) + (joint * log_conditional).sum(dim=(1, 2))

        if backend.compiled:
            for index, table in enumerate(joint.numpy()):
                _train([p[index].numpy() for p in marginal], table.sum(axis=1)[None], mlp)
                _train([p[index].numpy() for p in conditional], table, mlp)
        else:
            fit(log_likelihood, [*marginal, *conditional], mlp.pretrain_steps, mlp.pretrain_lr)
        entropies = torch.special.entr(p_parent).sum(dim=1)
        return cls.unstack([marginal, conditional], backend.to_numpy(entropies))

    def has_kernel(self, inner: InnerLoopSettings) -> bool:
        return self.leak == 0

    def pack(self, module: int, parameters: Sequence[Floats]) -> PackedMLP:
        return pack_mlp(parameters)

    def likelihoods(
        self, packed: PackedMLP, parents: Floats, children: Floats, rule: StepRule
    ) -> Floats:
        return mlp_likelihoods(packed, parents, children, rule)

    def fill_logits(self, samples: Ints, rule: StepRule, out: Floats) -> None:
        for (h, module), packed in self._packed_modules.items():
            mlp_likelihoods(packed, samples[:, h], samples[:, h ^ module], rule, out[h, module])

    def frozen(self, samples: Floats) -> Floats:
        log_marginal, log_conditional = self._log_tables
        size = log_conditional.shape[2]
        scores = np.empty((len(samples), 2, 2))
        for h in (0, 1):
            parents, children = samples[:, h], samples[:, 1 - h]
            scores[:, h, 0] = log_marginal[h, 0].take(parents).sum(axis=1)
            scores[:, h, 1] = log_conditional[h].take(parents * size + children).sum(axis=1)
        return scores

    @cached_property
    def _log_tables(self) -> tuple[Floats, Floats]:
        """Return the frozen log-probabilities: marginals [2, 1, N] and conditionals [2, N, N]."""
        marginal, conditional = ([p.double() for p in module] for module in self.parameters)
        rows, bias, *output = conditional
        return _output(*marginal).numpy(), _output(rows + bias, *output).numpy()

    @classmethod
    def marginal(cls, parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        return _output(*parameters, leak=cls.leak)[:, 0].gather(1, parents.long())

    @classmethod
    def conditional(cls, parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        rows, bias, *output = parameters
        hidden = rows.gather(1, parents.long()[..., None].expand(-1, -1, rows.shape[2])) + bias
        return _output(hidden, *output, leak=cls.leak).gather(2, children.long()[..., None])[..., 0]


def _train(parameters: list[Floats], joint: Floats, mlp: MLPSettings) -> None:
    """Fit one module in place, with the kernel. `joint` has a row for each of its inputs."""
    layers = parameters[:-2], parameters[-2:]
    is_conditional = len(layers[0]) == 2  # a marginal's first layer is a bias alone
    inputs = np.eye(len(joint) if is_conditional else 0, len(joint), dtype=np.float32)
    trainer = Trainer([np.vstack(layer) for layer in layers], inputs, joint.T, None)
    matrices = train(trainer, mlp.pretrain_steps, mlp.pretrain_lr)
    for layer, matrix in zip(layers, matrices, strict=True):
        layer[0][:] = matrix[: len(layer[0])]
        layer[-1][:] = matrix[-1:]


def _output(hidden: Tensor, weight: Tensor, bias: Tensor, *, leak: float = 0.0) -> Tensor:
    return torch.baddbmm(bias, leaky_relu(hidden, leak), weight).log_softmax(dim=-1)
