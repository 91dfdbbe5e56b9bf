"""Methods that minimise a function of the environments' risks: ERM, IRM and risk extrapolation."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.common.optimizers import Optimizer
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.methods.base import (
    FitResult,
    InvarianceMethod,
    MethodInput,
    least_squares,
)
from metatransfer.tasks.invariance.methods.models import MODELS
from metatransfer.tasks.invariance.sources.base import Domain, Shape
from metatransfer.tasks.kernels.gpu.cuda_graphs import repeat

_STEP_SECONDS = 3e-4


class PenaltySettings(Settings):
    penalty: float = Field(
        1e4, ge=0, le=1e12, description="the penalty's weight: λ of IRM, β of REx"
    )
    warmup_steps: int = Field(0, ge=0, le=10_000_000, description="steps before `penalty` applies")
    warmup_penalty: float = Field(0.0, ge=0, le=1e12, description="`penalty` during the warm-up")


class LatePenaltySettings(PenaltySettings):
    warmup_steps: int = Field(
        100, ge=0, le=10_000_000, description="steps before `penalty` applies"
    )


class GradientMethod(InvarianceMethod):
    """The method minimises its objective by full-batch Adam, at `warmup_penalty` in the warm-up.

    If `warmup_penalty` is 0, the warm-up minimises the mean risk. The objective is divided by a
    penalty above 1, which keeps the gradients' size.
    """

    @staticmethod
    @abstractmethod
    def objective(risks: Tensor, irm_penalties: Callable[[], Tensor], penalty: Tensor) -> Tensor:
        """Return the objective of each run, from what `BatchedModel.risks` returns."""

    @classmethod
    def parts(cls, domain: Domain) -> list[type[Settings]]:
        penalty_model = LatePenaltySettings if domain == "images" else PenaltySettings
        return [MODELS[domain].settings_model, penalty_model]

    @classmethod
    def uses_gpu(cls, domain: Domain) -> bool:
        return True

    @classmethod
    def cost(cls, settings: Values, domain: Domain, shape: Shape) -> Cost:
        steps = MODELS[domain].settings_model.of(settings).fit_steps
        seconds = 1e-2 + steps * MODELS[domain].step_seconds(settings, shape)
        return Cost(seconds=seconds, overhead=steps * _STEP_SECONDS)

    @classmethod
    def fit(cls, runs: Sequence[MethodInput], domain: Domain, backend: Backend) -> list[FitResult]:
        model = MODELS[domain](runs, backend)
        parameters = [parameter.requires_grad_() for parameter in model.parameters]
        learning_rate, decay, penalty, warmup = (
            parameters[0].new_tensor([float(run.settings.get(name) or 0) for run in runs])
            for name in ("fit_lr", "weight_decay", "penalty", "warmup_steps")
        )
        early = penalty.new_tensor(
            [PenaltySettings.of(run.settings).warmup_penalty for run in runs]
        )
        optimizer = Optimizer(parameters, "adam")
        descent_rate = -learning_rate  # the optimiser ascends
        steps_done = parameters[0].new_zeros((), dtype=torch.long)

        def step() -> None:
            risks, irm_penalties = model.risks()
            is_warm = steps_done >= warmup
            weight = penalty.where(is_warm, early)
            penalised = cls.objective(risks, irm_penalties, weight)
            loss = penalised.where(is_warm | (early > 0), risks.mean(dim=1))
            scale = 1 / weight.clamp(min=1)
            gradients = torch.autograd.grad(loss, parameters, scale)
            l2 = (2 * decay * scale)[:, None, None]
            decayed = [
                g.addcmul(l2, p.detach()) for g, p in zip(gradients, parameters, strict=True)
            ]
            optimizer.step(decayed, descent_rate)
            steps_done.add_(1)

        repeat(step, model.settings_model.of(runs[0].settings).fit_steps, steps_done.device)
        return [FitResult(model.predictor(index)) for index in range(len(runs))]


class ERM(GradientMethod):
    """Empirical risk minimisation lowers the mean risk, in closed form for a linear predictor."""

    @staticmethod
    def objective(risks: Tensor, irm_penalties: Callable[[], Tensor], penalty: Tensor) -> Tensor:
        return risks.mean(dim=1)

    @classmethod
    def parts(cls, domain: Domain) -> list[type[Settings]]:
        return [] if domain == "numbers" else [MODELS[domain].settings_model]

    @classmethod
    def uses_gpu(cls, domain: Domain) -> bool:
        return domain != "numbers"

    @classmethod
    def cost(cls, settings: Values, domain: Domain, shape: Shape) -> Cost:
        return Cost(seconds=1e-2) if domain == "numbers" else super().cost(settings, domain, shape)

    @classmethod
    def fit(cls, runs: Sequence[MethodInput], domain: Domain, backend: Backend) -> list[FitResult]:
        if domain != "numbers":
            return super().fit(runs, domain, backend)
        return [FitResult(least_squares(r.training, range(r.training.x.shape[2]))) for r in runs]


class Oracle(ERM):
    """The oracle is ERM on the causal features alone."""

    is_oracle = True


class IRM(GradientMethod):
    """IRM minimises equation 17 of the slides, whose penalty is summed over the environments."""

    @staticmethod
    def objective(risks: Tensor, irm_penalties: Callable[[], Tensor], penalty: Tensor) -> Tensor:
        return risks.mean(dim=1) + penalty * irm_penalties().mean(dim=1)


class MinimaxREx(GradientMethod):
    """MM-REx minimises (1 + mβ) max R − β ΣR (equation 18), in a form that cancels no digits."""

    @staticmethod
    def objective(risks: Tensor, irm_penalties: Callable[[], Tensor], penalty: Tensor) -> Tensor:
        worst = risks.amax(dim=1)
        return worst + penalty * (worst[:, None] - risks).sum(dim=1)


class VarianceREx(GradientMethod):
    """V-REx minimises the mean risk plus a penalty on the variance of the risks."""

    @staticmethod
    def objective(risks: Tensor, irm_penalties: Callable[[], Tensor], penalty: Tensor) -> Tensor:
        return risks.mean(dim=1) + penalty * risks.var(dim=1, correction=0)
