"""The adapter from a user's `metatransfer.CPD` to `BatchedCPD`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.base import MODULES, PretrainingSettings, TrainingData
from metatransfer.tasks.bivariate.cpds.modules import (
    LogDensity,
    both_hypotheses,
    cycling_minibatches,
    decayed,
    fit,
)
from metatransfer.tasks.bivariate.cpds.parametric import Compiled
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.kernels.cpu.networks.optimizers import ADAM, StepRule
from metatransfer.tasks.kernels.cpu.programs.training import Program, Trainer
from metatransfer.tasks.plugins.distributions import log_density, unvalidated
from metatransfer.tasks.plugins.returns import as_floats, wrong_return
from metatransfer.tasks.plugins.scm import settings_of
from metatransfer.tasks.plugins.tracing.checked import checked_program, flattened

_PRETRAIN_BATCH = 256
_SMALL_BATCH, _SMALL_PROGRAM = 16, 1500
"""With more samples in a step and more instructions for each, PyTorch is taken to be faster."""
_VMAP_ERRORS = ("vmap", "data pointer", "numpy()")
"""PyTorch's message has one of these if an operation cannot run under `torch.vmap`."""


class UserPretrainingSettings(PretrainingSettings):
    pretrain_samples: int = Field(10_000, ge=2, le=100_000_000)
    pretrain_steps: int = Field(500, ge=0, le=10_000_000)
    pretrain_lr: float = Field(0.05, gt=0, le=100)


class UserInnerLoopSettings(InnerLoopSettings):
    inner_lr: float = Field(0.01, ge=0, le=MAX_LEARNING_RATE)


class CPDAdapter(Compiled):
    """Runs the user's methods as traced programs on a CPU, and otherwise under `torch.vmap`.

    Which of the two it is follows from the class, the settings and the device alone.
    """

    setting = "cpd"
    user_class: ClassVar[type[public.CPD]]
    inner_model = UserInnerLoopSettings

    @staticmethod
    def declarations(user_class: type[public.CPD]) -> dict[str, object]:
        settings_model = settings_of(user_class, UserPretrainingSettings)
        return {"settings_model": settings_model, "domain": user_class.domain}

    def __init__(self, settings: Values, random: np.random.Generator) -> None:
        self._user_cpd = self.user_class(self.settings_model.of(settings))
        if self.domain == "categories":
            self.categories = self._user_cpd.settings.categories
        hypotheses = [self._draw_initial(random) for _ in range(2)]
        self._names = [list(module) for module in hypotheses[0]]

        def stacked(module: int, name: str) -> Tensor:
            return torch.tensor(np.array([h[module][name] for h in hypotheses]))

        parameters = [[stacked(m, name) for name in names] for m, names in enumerate(self._names)]
        super().__init__(parameters, ())
        self._programs: Sequence[Program | None] = None, None

    def _draw_initial(self, random: np.random.Generator) -> list[dict[str, Floats]]:
        method, pair = f"{type(self).__name__}.initial", self._user_cpd.initial(random)
        expected = "two dicts of at least one parameter, for the marginal and the conditional"
        is_pair = isinstance(pair, Sequence) and len(pair) == 2
        if not (is_pair and all(isinstance(module, Mapping) and module for module in pair)):
            raise wrong_return(method, expected, pair)
        return [
            {
                name: as_floats(x, None, method, f"numbers for '{name}'")
                for name, x in module.items()
            }
            for module in pair
        ]

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        """Guess a run's cost, since the user's class is not run for an estimate."""
        pretraining = UserPretrainingSettings.of(settings)
        length = TransferSettings.of(settings).episode_length
        return Cost(
            preparation_seconds=1e-4 * pretraining.pretrain_steps,
            preparation_memory=2**20 + 512 * pretraining.pretrain_samples,
            retained_memory=2**16,
            seconds=5e-7 * length,
            memory=2**13 + 512 * length,
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Pretrain by Adam, on batches that cycle through the samples."""
        pretraining = UserPretrainingSettings.of(settings)
        models = [cls(settings, np.random.default_rng(training.key)) for training in data]
        samples = backend.stack([t.samples for t in data if t.samples is not None])
        parents, children = both_hypotheses(samples)
        modules = [
            [backend.stack(p).flatten(0, 1) for p in zip(*module, strict=True)]
            for module in zip(*(model.parameters for model in models), strict=True)
        ]
        cpd = models[0]
        programs = [cpd._trace(m, samples[0]) if backend.compiled else None for m in range(2)]
        for module, (parameters, program) in enumerate(zip(modules, programs, strict=True)):
            if _suits(program, _PRETRAIN_BATCH):
                _fit_by_program(cast(Program, program), parameters, parents, children, pretraining)
            else:
                _fit(partial(cpd._log_density, module), parameters, parents, children, pretraining)
        for index, model in enumerate(models):
            pair = slice(2 * index, 2 * index + 2)
            model.parameters = [[p[pair].clone() for p in module] for module in modules]
            model._programs = programs
            scores = cpd.marginal(model.parameters[0], parents[pair], children[pair])
            model.entropies = (-scores.mean(dim=1)).tolist()
        return models

    def marginal(self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        return self._log_density(0, parameters, parents, children)

    def conditional(
        self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        return self._log_density(1, parameters, parents, children)

    def has_kernel(self, inner: InnerLoopSettings) -> bool:
        return all(_suits(program, inner.batch_size) for program in self._programs)

    def pack(self, module: int, parameters: Sequence[Floats]) -> tuple[int, Floats]:
        return module, np.concatenate([each.ravel() for each in parameters])

    def likelihoods(
        self, packed: tuple[int, Floats], parents: Floats, children: Floats, rule: StepRule
    ) -> Floats:
        module, parameters = packed
        program = cast(Program, self._programs[module])
        trainer = Trainer(program, rule if rule.lr else None, heartbeat)
        return trainer.likelihoods(parameters, parents, children)

    def _name(self, module: int) -> str:
        return f"{type(self).__name__}.{MODULES[module]}"

    def _trace(self, module: int, samples: Tensor) -> Program | None:
        single, batched = partial(self._score, module), partial(self._log_density, module)
        parameters = [both[0] for both in self.parameters[module]]
        return checked_program(self._name(module), single, batched, parameters, samples)

    def _score(
        self, module: int, parameters: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        """Call the user's method with one copy of the parameters, and score the samples [n]."""
        named = dict(zip(self._names[module], parameters, strict=True))
        with unvalidated():
            dist = getattr(self._user_cpd, MODULES[module])(named, *[parents] * module)
            return log_density(dist, children if module else parents, self._name(module))

    def _log_density(
        self, module: int, parameters: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        """Call `_score` for each batch element."""
        try:
            log_p: Tensor = torch.vmap(partial(self._score, module))(parameters, parents, children)
        except RuntimeError as error:
            if any(sign in str(error) for sign in _VMAP_ERRORS):
                error.args = (
                    f"{self._name(module)} runs under torch.vmap, so it may not branch on a tensor "
                    f"(use torch.where), draw, or make a number or an array of one. {error}",
                )
            raise
        # A module that reads none of its parameters has the gradient 0, which autograd refuses.
        is_detached = (
            parameters[0].requires_grad and torch.is_grad_enabled() and not log_p.requires_grad
        )
        return log_p + 0 * parameters[0].sum() if is_detached else log_p


def _suits(program: Program | None, batch_size: int) -> bool:
    """Return whether there is a program, and PyTorch's products of matrices would not be faster."""
    if program is None:
        return False
    return batch_size <= _SMALL_BATCH or len(program.forward) <= _SMALL_PROGRAM


def _fit(
    module: LogDensity,
    parameters: Sequence[Tensor],
    parents: Tensor,
    children: Tensor,
    settings: UserPretrainingSettings,
) -> None:
    minibatch = cycling_minibatches(parents, children, _PRETRAIN_BATCH)

    def objective(step: Tensor) -> Tensor:
        return module(parameters, *minibatch(step)).mean(1)

    fit(objective, parameters, settings.pretrain_steps, settings.pretrain_lr)


def _fit_by_program(
    program: Program,
    parameters: Sequence[Tensor],
    parents: Tensor,
    children: Tensor,
    settings: UserPretrainingSettings,
) -> None:
    steps, flat = settings.pretrain_steps, flattened(parameters)
    rates = decayed(settings.pretrain_lr, torch.arange(steps), max(1, steps)).double().numpy()
    trainer = Trainer(program, StepRule(ADAM, 0.0, _PRETRAIN_BATCH), heartbeat)
    trainer.fit(flat, parents.numpy(), children.numpy(), rates)
    parts = torch.from_numpy(flat).split([each[0].numel() for each in parameters], dim=1)
    for each, part in zip(parameters, parts, strict=True):
        each.copy_(part.view_as(each))
