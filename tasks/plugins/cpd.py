"""The adapter from a user's `metatransfer.CPD` to `BatchedCPD`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.distributions import Distribution

from metatransfer.tasks.bivariate.cpds.base import PretrainingSettings, TrainingData
from metatransfer.tasks.bivariate.cpds.modules import both_hypotheses, cycling_minibatches, fit
from metatransfer.tasks.bivariate.cpds.parametric import Parametric
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.plugins.distributions import log_density
from metatransfer.tasks.plugins.returns import as_floats, wrong_return
from metatransfer.tasks.plugins.scm import settings_of

_PRETRAIN_BATCH = 256
_VMAP_ERRORS = ("vmap", "data pointer", "numpy()")
"""PyTorch's message has one of these if an operation cannot run under `torch.vmap`."""


class UserPretrainingSettings(PretrainingSettings):
    pretrain_samples: int = Field(10_000, ge=2, le=100_000_000)
    pretrain_steps: int = Field(500, ge=0, le=10_000_000)
    pretrain_lr: float = Field(0.05, gt=0, le=100)


class UserInnerLoopSettings(InnerLoopSettings):
    inner_lr: float = Field(0.01, ge=0, le=MAX_LEARNING_RATE)


class CPDAdapter(Parametric):
    """Keeps the user's named parameters as lists, and batches the user's methods by vmap."""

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
            preparation_seconds=3e-4 * pretraining.pretrain_steps,
            preparation_memory=2**20 + 512 * pretraining.pretrain_samples,
            retained_memory=2**16,
            seconds=2e-6 * length,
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
        marginal, conditional = (
            [backend.stack(p).flatten(0, 1) for p in zip(*module, strict=True)]
            for module in zip(*(model.parameters for model in models), strict=True)
        )
        cpd = models[0]
        minibatch = cycling_minibatches(parents, children, _PRETRAIN_BATCH)

        def objective(step: Tensor) -> Tensor:
            x, y = minibatch(step)
            return (cpd.marginal(marginal, x, y) + cpd.conditional(conditional, x, y)).mean(1)

        parameters = [*marginal, *conditional]
        fit(objective, parameters, pretraining.pretrain_steps, pretraining.pretrain_lr)
        entropies = -cpd.marginal(marginal, parents, children).mean(dim=1)
        for index, model in enumerate(models):
            pair = slice(2 * index, 2 * index + 2)
            model.parameters = [[p[pair].clone() for p in part] for part in (marginal, conditional)]
            model.entropies = entropies[pair].tolist()
        return models

    def marginal(self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        return self._log_density("marginal", self._names[0], parameters, parents)

    def conditional(
        self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        return self._log_density("conditional", self._names[1], parameters, children, parents)

    def _log_density(
        self, module: str, names: list[str], parameters: Sequence[Tensor], *data: Tensor
    ) -> Tensor:
        """Call the user's method `module` for each batch element. `data` begin with the values."""
        method = f"{type(self).__name__}.{module}"

        def score(named: dict[str, Tensor], values: Tensor, *parent: Tensor) -> Tensor:
            return log_density(getattr(self._user_cpd, module)(named, *parent), values, method)

        try:
            with _unvalidated():
                log_p: Tensor = torch.vmap(score)(dict(zip(names, parameters, strict=True)), *data)
        except RuntimeError as error:
            if any(sign in str(error) for sign in _VMAP_ERRORS):
                error.args = (
                    f"{method} runs under torch.vmap, so it may not branch on a tensor (use "
                    f"torch.where), draw, or make a number or an array of one. {error}",
                )
            raise
        # A module that reads none of its parameters has the gradient 0, which autograd refuses.
        is_detached = (
            parameters[0].requires_grad and torch.is_grad_enabled() and not log_p.requires_grad
        )
        return log_p + 0 * parameters[0].sum() if is_detached else log_p


@contextmanager
def _unvalidated() -> Iterator[None]:
    """Turn off PyTorch's checks of a distribution's arguments, which `torch.vmap` cannot run."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
