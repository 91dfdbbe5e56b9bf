"""Fits mixtures of scalar Gaussians by expectation maximisation, with a sample in each lane."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.networks.heads import softmax
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, add_to, aligned, fma, read, write

MIN_VARIANCE = 1e-3
"""This is added to each variance, so that no component collapses. It was chosen by hand."""


def refit(mixtures: NDArray[Any], values: NDArray[Any], rounds: int) -> None:
    """Refit [mixtures, 3, K] logits, means and log deviations to [mixtures, n] values, in place."""
    components = mixtures.shape[2]
    padding = 0, -values.shape[1] % WIDTH
    weights = np.pad(np.ones(values.shape[1], np.float32), padding)
    padded = np.ascontiguousarray(np.pad(values, ((0, 0), padding), "edge"), np.float32)
    responsibilities, terms = aligned((components * WIDTH,)), aligned((components, 3))
    sums = np.empty(3 * components * WIDTH)
    _refit(mixtures, padded, weights, rounds, responsibilities, terms, sums)


@kernel
def _refit(
    mixtures: NDArray[Any],
    values: NDArray[Any],
    weights: NDArray[Any],
    rounds: int,
    responsibilities: NDArray[Any],
    terms: NDArray[Any],
    sums: NDArray[Any],
) -> None:
    """Run the rounds of EM. `weights` are 1 for a value and 0 for padding.

    Args:
        terms: [K, 3] scratch. Component k's log joint is terms[k, 0] + terms[k, 2] (x - mean)²,
            and terms[k, 1] is its mean.
        sums: [K, 3, lanes] flat scratch: weighted moments 0, 1 and 2 about that mean.
    """
    components = mixtures.shape[2]
    count = 0.0
    for weight in weights:
        count += weight
    for index in range(len(mixtures) * rounds):
        mixture, points = mixtures[index // rounds], values[index // rounds]
        for k in range(components):
            terms[k, 0] = mixture[0, k] - mixture[2, k]
            terms[k, 1] = mixture[1, k]
            terms[k, 2] = -0.5 * math.exp(-2 * mixture[2, k])
        sums[:] = 0
        for at in range(0, len(points), WIDTH):
            value = read(points, at)
            for k in range(components):
                offset = value - terms[k, 1]
                write(responsibilities, WIDTH * k, fma(offset * offset, terms[k, 2], terms[k, 0]))
            softmax(responsibilities, 0, WIDTH, components, read(weights, at) * -1.0)
            for k in range(components):
                responsibility = read(responsibilities, WIDTH * k)
                offset = value - terms[k, 1]
                add_to(sums, 3 * WIDTH * k, responsibility)
                add_to(sums, 3 * WIDTH * k + WIDTH, responsibility * offset)
                add_to(sums, 3 * WIDTH * k + 2 * WIDTH, responsibility * offset * offset)
        for k in range(components):
            mass = shift = square = 0.0
            for at in range(3 * WIDTH * k, 3 * WIDTH * k + WIDTH):
                mass += sums[at]
                shift += sums[at + WIDTH]
                square += sums[at + 2 * WIDTH]
            variance = max(0.0, square / mass - (shift / mass) ** 2)
            mixture[0, k] = math.log(mass / count)
            mixture[1, k] = terms[k, 1] + shift / mass
            mixture[2, k] = math.log(variance + MIN_VARIANCE) / 2
