"""Scores and fits mixtures of scalar Gaussians, whose parameters are [batch, components, n]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.networks import mixture_em

_NEGLIGIBLE = -40.0
"""Log-ratios are cut off here, since smaller probabilities make slow subnormal numbers."""


def log_density(logits: Tensor, means: Tensor, log_stds: Tensor, values: Tensor) -> Tensor:
    """Return the mixture's log-density at `values` [batch, n]."""
    joint = _log_joint(logits, means, log_stds, values)
    return _logsumexp(joint) - _logsumexp(logits) - math.log(math.tau) / 2


def initial_mixture(values: Tensor, components: int) -> list[Tensor]:
    """Start a mixture for `values` [batch, n] with equal weights, and means at even quantiles."""
    ranks = ((torch.arange(components) + 0.5) * values.shape[1] / components).long()
    means = values.sort(dim=1).values[:, ranks, None]
    log_std = (values.var(dim=1, correction=0) / components + mixture_em.MIN_VARIANCE).log() / 2
    return [torch.zeros_like(means), means, log_std[:, None, None].expand_as(means).clone()]


@torch.no_grad()
def expectation_maximisation(
    start: Sequence[Tensor], values: Tensor, rounds: int, compiled: bool = False
) -> list[Tensor]:
    """Refit logits, means and log standard deviations to `values` [batch, n]."""
    if compiled:
        stacked = torch.stack(list(start), dim=1)
        chunk = 1 + 10**6 // values.shape[1]
        for parameters, samples in zip(stacked.split(chunk), values.split(chunk), strict=True):
            heartbeat()
            mixture_em.refit(parameters.squeeze(3).numpy(), samples.numpy(), rounds)
        return list(stacked.unbind(1))
    logits, means, log_stds = start
    for _ in range(rounds):
        heartbeat()
        joint = _log_joint(logits, means, log_stds, values)
        posterior = (joint - joint.amax(dim=1, keepdim=True)).clamp(min=_NEGLIGIBLE).exp()
        posterior /= posterior.sum(dim=1, keepdim=True)
        mass = posterior.sum(dim=2, keepdim=True)
        means = (posterior * values[:, None]).sum(dim=2, keepdim=True) / mass
        variances = (posterior * (values[:, None] - means).square()).sum(dim=2, keepdim=True) / mass
        logits = (mass / values.shape[1]).log()
        log_stds = (variances + mixture_em.MIN_VARIANCE).log() / 2
    return [logits, means, log_stds]


def _log_joint(logits: Tensor, means: Tensor, log_stds: Tensor, values: Tensor) -> Tensor:
    distances = (values[:, None] - means) * (-log_stds).exp()
    return torch.addcmul(logits - log_stds, distances, distances, value=-0.5)


def _logsumexp(terms: Tensor) -> Tensor:
    largest = terms.detach().amax(dim=1, keepdim=True)
    return (terms - largest).clamp(min=_NEGLIGIBLE).exp().sum(dim=1).log() + largest[:, 0]
