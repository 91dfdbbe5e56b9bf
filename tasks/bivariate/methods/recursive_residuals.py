"""Gives linear Gaussian modules exact likelihood ratios, although their parameters are unknown.

Each coordinate is regressed on a constant and the coordinates before it, the supposed cause's
first. The fit uses the episode's references and its earlier samples. If a module is unchanged, the
studentised recursive residuals of its coordinates are independent Student variables, whatever the
parameters and whatever the other module does (Brown, Durbin and Evans 1975). Their normal scores
are then standard normal, so a module that starts as the standard normal is exact for them.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy.special import ndtri, stdtr

from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch, PretrainingSettings
from metatransfer.tasks.bivariate.cpds.gaussian import LinearGaussian
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.decisions.residuals import rotate_in


def residual_gains(batch: EpisodeBatch) -> Floats:
    """Return the gains of standard normal modules on the normal scores: [runs, episodes, 2, 2]."""
    scores: dict[int, Array] = {}
    for run, samples in enumerate(batch.samples):
        if id(samples) not in scores:  # Runs on one SCM share their samples.
            both = [_normal_scores(batch, run, hypothesis) for hypothesis in (0, 1)]
            scores[id(samples)] = batch.backend.tensor(np.concatenate(both))
    size = batch.samples[0].shape[-1]
    identity = torch.eye(size, dtype=torch.float64, device=batch.backend.device).repeat(2, 1, 1)
    zero = 0 * identity
    standard = LinearGaussian([[zero[:, :1], identity], [zero[:, :1], identity, zero]], ())
    by_run = [scores[id(samples)] for samples in batch.samples]
    gains = standard.gains(replace(batch, models=[standard] * len(by_run), samples=by_run))
    return np.stack(np.split(gains[:, :, 0], 2, axis=1), axis=2)


def _normal_scores(batch: EpisodeBatch, run: int, hypothesis: int) -> Floats:
    """Return the scores [episodes, 2, T, d] of a run's samples, with the supposed cause first."""
    heartbeat()
    references, rows = (
        _design(each[run], hypothesis) for each in (batch.references, batch.samples)
    )
    factors = np.ascontiguousarray(np.linalg.qr(references, mode="r"))
    counts = np.full((len(rows), 1, 1), references.shape[1])
    if batch.first_episode == 0:  # Like any reference, a pretraining sample may serve only once.
        count = PretrainingSettings.of(batch.settings[run]).pretrain_samples or 0
        fitted = _fitted_factor(cast(LinearGaussian, batch.models[run]), hypothesis)
        factors[0] = np.linalg.qr(np.vstack([count**0.5 * fitted, factors[0]]), mode="r")
        counts[0] += count
    rotate_in(factors, rows)
    freedom = counts + np.arange(rows.shape[1])[:, None] - np.arange(1, rows.shape[2])
    student = rows[..., 1:] * np.sqrt(freedom)
    tails = stdtr(freedom, -np.abs(student)).clip(min=np.finfo(float).tiny)
    return np.stack(np.split(np.copysign(ndtri(tails), student), 2, axis=2), axis=1)


def _design(samples: Array, hypothesis: int) -> Floats:
    """Lay out samples as rows of a 1, the supposed cause and its effect: [episodes, T, 1 + 2d]."""
    data = Backend.to_numpy(samples)
    columns = np.ones_like(data[:, 0, :, :1]), data[:, hypothesis], data[:, 1 - hypothesis]
    return np.ascontiguousarray(np.concatenate(columns, axis=2))


def _fitted_factor(model: LinearGaussian, hypothesis: int) -> Floats:
    """Return the R for which Rᵀ R is the mean outer product of the pretraining samples' rows."""
    (mean, root), (bias, noise_root, weights) = (
        [Backend.to_numpy(p[hypothesis]) for p in module] for module in model.parameters
    )
    zeros = np.zeros_like(mean.T)
    return np.block(
        [
            [np.ones((1, 1)), mean, bias + mean @ weights.T],
            [zeros, root.T, root.T @ weights.T],
            [zeros, np.zeros_like(root), noise_root.T],
        ]
    )
