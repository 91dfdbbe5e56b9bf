"""One Gaussian process relates the trials' values at all rungs to their settings.

Values at neighbouring rungs are correlated, so the many trials that were stopped early also tell
how trials with such settings would end. The constants were tuned as those of `early_stop.py` were.
"""

import itertools
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metatransfer.tasks.core.backend import Floats

_LENGTH_SCALE = 0.25
_CORRELATIONS, _NOISES = (0.3, 0.7, 0.9), (0.001, 0.01, 0.05, 0.2)
"""The likeliest correlation of neighbouring rungs, and variance of the noise, are among these."""
_NOISE_CORRELATION = 0.3
"""A run's luck at one rung has this correlation with its luck at the next."""


class GaussianProcess:
    """Fits `values`, which are given by trial and rung.

    `positions` has a row for each trial and a column for each setting, with values from 0 to 1.
    Two values of a setting that is no number are either equal or a whole range apart. `trend` is
    the variance of a linear trend, where each smooth part has the variance 1.
    """

    def __init__(
        self,
        positions: Floats,
        is_number: NDArray[np.bool_],
        values: Mapping[tuple[int, int], float],
        trend: float = 1.0,
    ) -> None:
        trials, self._rungs = np.array(list(values)).T
        self._positions, self._is_number, self._trend = positions[trials], is_number, trend
        known = np.array(list(values.values()))
        self._mean = known.mean()
        similarity = self._similarity(self._positions, self._positions)
        luck = _decay(_NOISE_CORRELATION, self._rungs, self._rungs) * (trials[:, None] == trials)
        fits = []
        for correlation, noise in itertools.product(_CORRELATIONS, _NOISES):
            covariance = similarity * _decay(correlation, self._rungs, self._rungs) + noise * luck
            inverse = np.linalg.inv(covariance)
            variance = (known - self._mean) @ inverse @ (known - self._mean) / len(known) + 1e-12
            misfit = len(known) * math.log(variance) + np.linalg.slogdet(covariance)[1]
            fits.append((misfit, correlation, noise, variance, inverse))
        _, self._correlation, self._noise, self._variance, self._inverse = min(
            fits, key=lambda fit: fit[0]
        )
        self._weights = self._inverse @ (known - self._mean)

    def mean(self, positions: Floats, rungs: ArrayLike) -> Floats:
        """Return the expected value at each position and its rung."""
        return self._mean + self._with_known(positions, rungs) @ self._weights

    def covariance(self, positions: Floats, rungs: ArrayLike) -> Floats:
        """Return the covariance of the errors of `mean`."""
        prior = self._similarity(positions, positions) * _decay(self._correlation, rungs, rungs)
        near = self._with_known(positions, rungs)
        return self._variance * (prior - near @ self._inverse @ near.T)

    def noise(self, rungs: ArrayLike) -> Floats:
        """Return the covariance with which one run scatters about its expected values."""
        return self._variance * self._noise * _decay(_NOISE_CORRELATION, rungs, rungs)

    def _with_known(self, positions: Floats, rungs: ArrayLike) -> Floats:
        decay = _decay(self._correlation, rungs, self._rungs)
        return self._similarity(positions, self._positions) * decay

    def _similarity(self, first: Floats, second: Floats) -> Floats:
        """Add a Matérn kernel of all settings, a Gaussian one of each, and a linear trend."""
        differences = first[:, None] - second
        squares = (np.where(self._is_number, differences, differences != 0) / _LENGTH_SCALE) ** 2
        distance = np.sqrt(3 * squares.sum(axis=2))
        joint = (1 + distance + distance**2 / 3) * np.exp(-distance)
        trend = ((first - 0.5) * self._is_number) @ (second - 0.5).T + 1
        return np.asarray(joint + np.exp(-squares / 2).sum(axis=2) + self._trend * trend)


def _decay(correlation: float, first: ArrayLike, second: ArrayLike) -> Floats:
    """Return the correlation of each of the first rungs with each of the second."""
    return np.asarray(correlation ** abs(np.subtract.outer(np.ravel(first), np.ravel(second))))
