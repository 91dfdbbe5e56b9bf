"""Cells depart from any shape by their known noise, by scatter, and by a drift.

The drift is a random walk of the level and of the slope, away from the largest sizes. So cells far
below those count for less where no shape fits them all, and doubt grows with the distance beyond.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np
from scipy.ndimage import binary_dilation

from metatransfer.analysis.stats.survival import Floats

# These priors were chosen on the rows of `benchmarks/outside.py` that are not held out.
_SCATTERS, _DRIFTS = np.arange(-6, 2, 0.6), np.arange(-6, 2, 1.0)
"""Scatter and drift have these logarithms, in units of the cells' mean slope."""
_SCATTER_PRIOR, _DRIFT_PRIOR, _DOF = (-2.2, 1.6), (-3.5, 0.8), 3.5
"""Each follows Student's distribution, with this centre and this scale."""
_KINDS = {
    (1, 3, 0, 0): 0.35,
    (1, 3, 0, 1): 0.2,
    (1, 0.45, 0, 0): 0.15,
    (1, 0.45, 0, 2): 0.2,
    (0.3, 0.3, 2, 0): 0.1,
}
"""Each kind of drift has a prior. It gives the sizes of the three parts in `_walks`, and then the
power of the distance below the largest sizes with which drift and scatter grow."""
_FADE = 0.3
"""Beyond the largest sizes, the drift shrinks with this power of the distance."""
_NEAR = 0.4
"""Sizes whose logarithms differ by about this much may share their luck, as checkpoints do."""
_LEAST_SLOPE = 1e-3
_UNLIKELY = 5.0
_MIN_ROBUST, _OUTLYING, _ROUNDS = 12, 2.5, 6


@dataclass(frozen=True)
class Observations:
    """A prediction starts from the logarithms of a measure at `points` [cells, axes].

    Attributes:
        variances: The variance of each one's noise, as far as it is known.
        weights: The unknown scatter's variance is divided by these.
    """

    points: Floats
    logs: Floats
    variances: Floats
    weights: Floats

    @classmethod
    def of(cls, points: Floats, logs: Floats, variance: float = 0.0) -> "Observations":
        """Make observations that are all equally noisy."""
        return cls(points, logs, np.full(len(logs), variance), np.ones(len(logs)))

    def __add__(self, other: "Observations") -> "Observations":
        return Observations(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    @property
    def precisions(self) -> Floats:
        """Return each observation's rough weight in a fit, while the scatter is still unknown."""
        typical = max(float(np.median(self.variances)), 1e-4)
        return 1 / (self.variances + typical / self.weights)


class Departures:
    """Gives covariances at the places of a grid, whose axes are the kind, drift and scatter.

    `offsets` [points, axes] are the points of `seen` and then any others, less the largest sizes.
    """

    def __init__(self, seen: Observations, offsets: Floats) -> None:
        self.cells, self.variances = len(seen.logs), seen.variances
        unit = max(np.ptp(seen.logs) / np.ptp(seen.points, axis=0).sum(), _LEAST_SLOPE)
        self.drifts, self.scatters = ((unit * np.exp(grid)) ** 2 for grid in (_DRIFTS, _SCATTERS))
        kinds = np.array(list(_KINDS))
        below = (1 - offsets.clip(max=0).mean(axis=1)) ** kinds[:, 3:]
        factors = below / (1 + offsets.clip(0).sum(axis=1)) ** _FADE
        self.walks = np.tensordot(kinds[:, :3] ** 2, _walks(offsets), 1)
        self.walks *= factors[:, None] * factors[..., None]
        self.spreads = below**2 / np.append(seen.weights, np.ones(len(offsets) - self.cells))
        drift, scatter = (
            -(_DOF + 1) / 2 * np.log1p(((grid - centre) / width) ** 2 / _DOF)
            for grid, (centre, width) in ((_DRIFTS, _DRIFT_PRIOR), (_SCATTERS, _SCATTER_PRIOR))
        )
        self.log_priors = np.add.outer(np.log(list(_KINDS.values())), np.add.outer(drift, scatter))

    def among_cells(self, kinds: np.ndarray, drifts: np.ndarray, scatters: np.ndarray) -> Floats:
        """Return the cells' covariances [places, cells, cells]."""
        cells = self.cells
        noise = self.variances + self.scatters[scatters, None] * self.spreads[kinds, :cells]
        drift: Floats = self.drifts[drifts, None, None] * self.walks[kinds, :cells, :cells]
        return drift + noise[..., None] * np.eye(cells)

    @property
    def typical(self) -> Floats:
        """Return the cells' covariance at the prior's peak, where small sizes count for less."""
        _, drift, scatter = np.unravel_index([self.log_priors.argmax()], self.log_priors.shape)
        covariance: Floats = self.among_cells(np.array([1]), drift, scatter)[0]
        return covariance

    def log_posterior(self, weigh: Callable[[Floats], Floats], models: int) -> Floats:
        """Return it as [kinds, drifts, scatters, models], if covariances `weigh` models so.

        Each kind's grid is explored from the prior's peak, for as long as its places are likely.
        """
        logs = np.full((*self.log_priors.shape, models), -np.inf)
        peaks, is_new = logs[..., 0].copy(), _is_best_of_kind(self.log_priors)
        while is_new.any():
            logs[is_new] = weigh(self.among_cells(*is_new.nonzero()))
            logs[is_new] += self.log_priors[is_new, None]
            peaks[is_new] = logs[is_new].max(axis=1)
            is_likely = (peaks > peaks.max() - _UNLIKELY) | _is_best_of_kind(peaks)
            is_new = binary_dilation(is_likely, np.ones((1, 3, 3), bool)) & np.isneginf(peaks)
        return logs


def robust_weights(seen: Observations) -> Floats:
    """Return a factor for each observation's weight, from how well the others predict it.

    So a lone outlier counts for little, while a bend that its neighbours share counts in full.
    """
    points, logs, _, weights = astuple(seen)
    offsets, factors = points - points.max(axis=0), np.ones(len(logs))
    shared = np.tensordot([1, 0.2, 0], _walks(offsets), 1) + 1e4 * (1 + offsets @ offsets.T)
    for _ in range(_ROUNDS if len(logs) >= _MIN_ROBUST else 0):
        precision = np.linalg.inv(shared + np.diag(1 / (weights * factors)))
        errors = precision @ (logs - logs.mean()) / precision.diagonal()
        squares = errors**2 / (1 / precision.diagonal() - (1 / factors - 1) / weights) + 1e-12
        # The median of a standard normal's square is 0.455.
        factors = (_OUTLYING**2 * np.median(squares) / 0.455 / squares).clip(1e-3, 1)
    return factors


def _is_best_of_kind(logs: Floats) -> np.ndarray:
    return np.equal(logs, logs.max(axis=(1, 2), keepdims=True))


def _walks(offsets: Floats) -> Floats:
    """Return the covariances of walks of the slope and of the level from 0, and of shared luck.

    With two axes, one of each runs over the plane and one along each axis.
    """
    apart = np.linalg.norm(offsets[:, None] - offsets, axis=2)
    far = np.linalg.norm(offsets, axis=1)
    both = far[:, None] + far
    cubes = apart**3 - far[:, None] ** 3 - far**3 + 3 * both * (offsets @ offsets.T)
    walks = np.array([cubes / 12, (both - apart) / 2, np.exp(-((apart / _NEAR) ** 2) / 2)])
    if offsets.shape[1] == 1:
        return walks
    return (walks + _walks(offsets[:, :1]) + _walks(offsets[:, 1:])) / 2
