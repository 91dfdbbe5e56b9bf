"""Implements section 4's learner, which moves a rotation and γ down the gradient of the regret.

It sees rotated samples only. The gradient reaches the angle through the samples that the modules
score, and not through the modules' earlier steps.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.bivariate.cpds import mixtures
from metatransfer.tasks.bivariate.cpds.base import EpochSettings
from metatransfer.tasks.bivariate.cpds.mdn import MDN, MDNShapeSettings, initial_modules
from metatransfer.tasks.bivariate.cpds.modules import Differentiable, LogDensity, both_hypotheses
from metatransfer.tasks.bivariate.direction.belief import Mixture
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.common.optimizers import Optimizer
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key

_EM_ROUNDS = 3  # chosen by hand


class EncoderLearnerSettings(MDNShapeSettings, EpochSettings, InnerLoopSettings):
    hidden_layers: int = Field(1, ge=1, le=8, description="hidden layers in each network")
    inner_lr: float = Field(0.001, ge=0, le=MAX_LEARNING_RATE, description="α, the adaptation rate")
    inner_optimizer: Literal["sgd", "rmsprop", "adam"] = Field(
        "adam", description="the optimiser by which modules adapt"
    )
    batch_size: int = Field(50, ge=1, le=1_000_000, description="samples in an inner step")
    refit_steps: int = Field(
        5, ge=1, le=10_000, description="Adam steps of the conditionals before each episode"
    )
    refit_batch_size: int = Field(
        128, ge=2, le=100_000, description="new training samples in each of `refit_steps`"
    )
    refit_lr: float = Field(0.01, gt=0, le=100, description="the learning rate of `refit_steps`")
    marginals: Literal["refitted", "adapted"] = Field(
        "refitted",
        description="`refitted` fits the marginals to each episode by EM, with no gradient for the "
        "angle, as the authors' code does; `adapted` adapts them, as the paper says",
    )
    meta_optimizer: Literal["sgd", "rmsprop", "adam"] = Field(
        "adam", description="the optimiser of both the angle and γ"
    )
    meta_lr: float = Field(0.02, ge=0, le=1e6, description="the learning rate of γ")
    evidence_scale: float = Field(
        1.0, ge=1e-12, le=1e6, description="multiplies both log-likelihoods in the regret"
    )
    mixture: Mixture = "likelihoods"
    encoder_lr: float = Field(0.02, ge=0, le=1e6, description="the learning rate of the angle")


def rotate(points: Tensor, angles: Tensor) -> Tensor:
    """Turn points [runs, 2, n] anticlockwise, each run's by its own angle."""
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    x, y = points.unbind(1)
    return torch.stack((cos * x - sin * y, sin * x + cos * y), dim=1)


class EncoderLearner:
    """Learns the encoders of runs that differ only in their three learning rates.

    Each episode calls `refit` on training samples, and then `learn` on transfer samples.
    """

    def __init__(
        self,
        settings: Sequence[EncoderLearnerSettings],
        keys: Sequence[Key],
        training: Tensor,
        backend: Backend,
    ) -> None:
        """Start the modules, with their mixtures spread over `training` samples [runs, 2, n]."""
        self._shared = shared = settings[0]
        self._inner_lrs = training.new_tensor([s.inner_lr for s in settings]).repeat_interleave(2)
        self._encoder_lrs = training.new_tensor([s.encoder_lr for s in settings])
        self._meta_lrs = training.new_tensor([s.meta_lr for s in settings])
        self.angle, self.gamma = training.new_zeros(len(keys)), training.new_zeros(len(keys))
        self._angle_optimizer = Optimizer([self.angle], shared.meta_optimizer)
        self._gamma_optimizer = Optimizer([self.gamma], shared.meta_optimizer)
        parents, children = both_hypotheses(training)
        self._marginal, conditional = initial_modules(keys, shared, parents, children, backend)
        refit_lr = training.new_tensor([shared.refit_lr])
        self._conditional = Differentiable(MDN.conditional, conditional, refit_lr, "adam")

    def refit(self, training: Tensor) -> None:
        """Bring the pretrained modules up to date with the encoder, on samples [runs, 2, n]."""
        parents, children = both_hypotheses(rotate(training, self.angle))
        self._conditional.online(parents, children, self._shared.refit_batch_size)
        self._marginal = mixtures.expectation_maximisation(self._marginal, parents, 1)

    def gradients(self, transfer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return an episode's Δ for variable 0 as the cause, and minus the regret's gradients."""
        epochs, scale = self._shared.inner_epochs, self._shared.evidence_scale
        parents, children = both_hypotheses(rotate(transfer, self.angle))
        u, v = (side.repeat(1, epochs).requires_grad_() for side in (parents, children))
        scores = self._online(MDN.conditional, self._conditional.parameters, u, v)
        if self._shared.marginals == "adapted":
            scores += self._online(MDN.marginal, self._marginal, u, v)
        else:
            refitted = mixtures.expectation_maximisation(self._marginal, parents, _EM_ROUNDS)
            scores += MDN.marginal(refitted, u, v).detach().sum(dim=1)
        # Turning (u, v) by a small angle moves it along (-v, u). Hypothesis 1 holds it as (v, u).
        assert u.grad is not None and v.grad is not None
        score_gradients = (v.grad * u - u.grad * v).detach().sum(dim=1).view(-1, 2)
        delta = scores[::2] - scores[1::2]
        sign = -1 if self._shared.mixture == "losses" else 1
        posterior = (self.gamma + sign * scale * delta).sigmoid()
        angle_gradient = posterior * score_gradients[:, 0] - (1 - posterior) * score_gradients[:, 1]
        return delta, scale * angle_gradient, sign * (posterior - self.gamma.sigmoid())

    def learn(self, transfer: Tensor) -> Tensor:
        """Take one episode's step, and return its Δ."""
        delta, angle_gradient, gamma_gradient = self.gradients(transfer)
        self._angle_optimizer.step([angle_gradient], self._encoder_lrs)
        self._gamma_optimizer.step([gamma_gradient], self._meta_lrs)
        return delta

    def _online(
        self, log_density: LogDensity, start: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        copy = [parameter.detach().clone() for parameter in start]
        module = Differentiable(log_density, copy, self._inner_lrs, self._shared.inner_optimizer)
        return module.online(parents, children, self._shared.batch_size).sum(dim=1)
