"""One model of the noise gives every interval of a law, and compares its forms.

A cell lies off a law by the noise of its own runs, and by a scatter that those runs share and
cannot show: that of a run whose checkpoints they are, of a search, or of rounding. The scatter of
neighbouring sizes may be correlated, as along one run's curve, and it may grow or shrink with
the size. Each combination on a grid is a covariance of the cells. They are weighed by their
restricted likelihood, and an interval is that of the resulting mixture.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from scipy.special import fdtrc, logsumexp, ndtr, ndtri, softmax, stdtrit

from metatransfer.analysis.stats.survival import Floats

Origin = Literal["study", "table", "curve"]
"""Cells are those of a study, of any table, or of a table that is known to hold training curves."""

# These grids and priors were chosen by hand, on `python -m benchmarks.coverage --first-seed 1000`.
_LENGTHS = {1: np.geomspace(0.02, 20, 7), 2: np.array([0.05, 0.3, 3, 100])}
"""Scatter may be correlated along one axis, over one of these multiples of its logarithmic range.
There are fewer for each of two axes, where it is independent between the sizes of the other."""
_STEP_LENGTHS = (0.005, 0.03, 0.2, 3)
"""A run's curve wanders with each step, so these are multiples of the range of the size itself."""
_CURVE_CELLS = 14
"""With this many cells, scatter is as likely correlated as not. With more, it is more likely."""
_LEAST_CURVE_ODDS = 4
_TILTS = {0.0: 0.8, **dict.fromkeys((-2.4, -1.2, 1.2, 2.4), 0.05)}
"""From the smallest cell to the largest, the logarithm of the scatter gains one of these."""
_NO_SCATTER_PRIORS = {True: 0.9, False: 0.4}
"""There is no scatter with this prior, by whether the cells are paired ones of a study."""
_LEAST_OWN = 0.7
"""Few runs may agree by chance, so their variance is at least this share of the model's."""
_RATIOS, _LEAST_RATIO, _MOST_RATIO, _LARGEST_SCATTER = 32, 0.5, 1000.0, 3.0
"""The scatter's variance is a multiple of the noise's, on a grid of this size and these ends."""
_INDEPENDENT_SHARES = {1.0: 0.9, 0.1: 0.05, 0.003: 0.05}
"""Runs may be curves through all sizes, so that only this share of their noise is independent."""
_LEAST_MISFIT = 1e-8
_UNLIKELY = 1e-5
_BUMP_WIDTHS, _BUMP_PLACES, _SIMULATIONS = (0.005, 0.04, 0.07, 0.1, 0.14, 0.2), 40, 2000


@dataclass(frozen=True)
class Covariances:
    """These are the covariances that cells at `points` [cells, axes] may have about a law.

    They are indexed by [tilt, correlation, mix], where a mix has a share of the cells' own noise
    and a multiple of it as scatter. Each has a free factor, which the runs' noise pins down.

    Attributes:
        variances: The variance that its runs' noise gives each cell's centre.
        dof: The degrees of freedom behind those. With 0, only their ratios are known.
        is_paired: Whether it is known which runs share their noise across sizes.
    """

    points: Floats
    variances: Floats
    dof: float
    is_paired: bool
    origin: Origin = "study"

    @cached_property
    def places(self) -> Floats:
        """Return the points on axes that run from 0 to 1."""
        return (self.points - self.points.min(axis=0)) / np.ptp(self.points, axis=0).clip(1e-300)

    @cached_property
    def tilts(self) -> Floats:
        """Return the factors [tilts, cells] on the scatter, whose squares have the mean 1."""
        tilts = np.exp(np.outer(list(_TILTS), self.places.mean(axis=1)))
        return tilts / np.sqrt((tilts**2).mean(axis=1, keepdims=True))

    @cached_property
    def deviations(self) -> Floats:
        """Return the cells' own noise [tilts, cells]. Where it is unknown, it is tilted too."""
        return np.sqrt(self.variances) * (np.ones_like(self.tilts) if self.dof else self.tilts)

    @cached_property
    def spectra(self) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of each scatter, in units of the own noise."""
        axes = np.eye(self.points.shape[1])
        lengths = np.vstack([0 * axes[0], *(length * axes for length in _LENGTHS[len(axes)])])
        distances = abs(self.places[:, None] - self.places) @ (1 / lengths.clip(1e-12)).T
        kernels = np.exp(-distances.T)
        if len(axes) == 1:
            steps = np.exp(self.points - self.points.max())
            distances = abs(steps - steps.T) / np.ptp(steps).clip(1e-300)
            kernels = np.vstack([kernels, [np.exp(-distances / n) for n in _STEP_LENGTHS]])
        if self.is_paired or not self.dof:  # the variances then leave out what all cells share
            kernels *= (1 - 1 / len(self.points)) / (1 - kernels.mean(axis=(1, 2), keepdims=True))
        scales = np.sqrt(np.median(self.variances)) * self.tilts / self.deviations
        scales = scales[: None if self.dof else 1, None, None]  # else all tilts have the same
        values, vectors = np.linalg.eigh(kernels * scales * scales.swapaxes(2, 3))
        shape = len(_TILTS), *values.shape[1:]
        return np.broadcast_to(values.clip(0), shape), np.broadcast_to(vectors, (*shape, shape[-1]))

    @cached_property
    def mixes(self) -> tuple[Floats, Floats, Floats]:
        """Return each mix's share of noise, its multiple as scatter, and its prior."""
        most = _LARGEST_SCATTER**2 / np.median(self.variances) if self.dof else 0
        ratios = np.append(0, np.geomspace(_LEAST_RATIO, max(_MOST_RATIO, most), _RATIOS))
        none = _NO_SCATTER_PRIORS[self.is_paired and self.origin == "study"]
        priors = np.append(none, np.full(_RATIOS, (1 - none) / _RATIOS))
        if not self.dof:
            return 1 / (1 + ratios), ratios / (1 + ratios), priors
        shares = np.repeat(list(_INDEPENDENT_SHARES), len(ratios))
        priors = np.outer(list(_INDEPENDENT_SHARES.values()), priors).ravel()
        return shares, np.resize(ratios, len(shares)) + 1 - shares, priors

    @cached_property
    def precisions(self) -> Floats:
        """Return the precision along each eigenvector, as [tilts, correlations, mixes, cells]."""
        shares, ratios, _ = self.mixes
        return 1 / (shares[:, None] + ratios[:, None] * self.spectra[0][:, :, None])

    @cached_property
    def log_priors(self) -> Floats:
        """Return the logarithm of each covariance's prior times its normal density at 0."""
        others = self.precisions.shape[1] - 1
        odds = (len(self.points) / _CURVE_CELLS) ** 4
        odds = max(odds, _LEAST_CURVE_ODDS) if self.origin == "curve" else odds
        correlations = np.array([1, *[odds / others] * others])
        tilts = np.log(list(_TILTS.values()))
        tilts -= np.log(self.deviations).sum(axis=1)
        rest = np.log(np.outer(correlations, self.mixes[2]))
        logs: Floats = tilts[:, None, None] + rest + np.log(self.precisions).sum(axis=3) / 2
        return logs

    @cached_property
    def bumps(self) -> Floats:
        """Return bell curves [bumps, cells] of several widths, centred along each axis."""
        bumps = []
        for axis in self.places.T:
            centres = np.quantile(np.unique(axis), np.linspace(0, 1, _BUMP_PLACES))
            squares = (axis - centres[:, None]) ** 2
            squares -= squares.min(axis=1, keepdims=True)
            bumps += [np.exp(-squares / (2 * width**2)) for width in _BUMP_WIDTHS]
        return np.vstack(bumps)

    def rotate(self, rows: Floats) -> Floats:
        """Rotate `rows` [n, cells] onto the eigenvectors, as [tilts, correlations, n, cells]."""
        return (rows / self.deviations[:, None])[:, None] @ self.spectra[1]


@dataclass(frozen=True)
class Noise:
    """The noise about one law is judged from its `residuals` [cells].

    Attributes:
        derivatives: [p, cells], how each free parameter moves the law. Under each covariance the
            law is fitted again, to first order, by steps that are standard normal beforehand.
    """

    covariances: Covariances
    residuals: Floats
    derivatives: Floats

    @property
    def dof(self) -> float:
        return self.covariances.dof + len(self.residuals) - len(self.derivatives)

    @cached_property
    def deviance(self) -> float:
        """Return -2 times the logarithm of the law's likelihood, averaged over the covariances."""
        count = self.covariances.dof + len(self.residuals)
        logs = self.covariances.log_priors - count / 2 * np.log(self._squares / count)
        return -2 * float(logsumexp(logs))

    def margins(self, known: Floats, influence: Floats) -> Floats:
        """Return half the width of the 95% intervals of n statistics.

        Args:
            known: [n], what the half-widths would be if the cells had no scatter.
            influence: [n, cells], how far each statistic moves with each cell's centre.
        """
        covariances, quantile = self.covariances, 0.975
        if len(self.residuals) <= len(self.derivatives):
            return known if covariances.dof else np.full(len(known), np.inf)
        likely = np.nonzero(self._weights > _UNLIKELY)
        tilt, correlation, mix = likely
        values, vectors = covariances.spectra
        loadings = ((influence * covariances.deviations[:, None])[:, None] @ vectors) ** 2
        of_scatter = (loadings * values[:, :, None]).sum(axis=-1)[tilt, correlation]
        factors = self._squares[likely][:, None] / self.dof * stdtrit(self.dof, quantile) ** 2
        shares, ratios, _ = (column[mix, None] for column in covariances.mixes)
        own = shares * factors * loadings.sum(axis=-1)[tilt, correlation]
        if covariances.is_paired:  # `known` has the runs' correlation already
            shares, ratios = np.ones_like(shares), (ratios + shares - 1).clip(0)
        if covariances.dof:
            own = np.maximum(shares * known**2, _LEAST_OWN * own)
        each = np.sqrt(own + ratios * factors * of_scatter)
        return _mixture_margins(self._weights[likely], each, quantile)

    def gain_p(self, richer: "Noise") -> float:
        """Return the p-value of a law that bends more, by F tests under this noise.

        They use the scatter between cells alone. Runs that agree within each cell do not show that
        the cells lie on a curve. A bend with no further parameter counts as one.
        """
        left, more = len(self.residuals) - len(richer.derivatives), max(1, self.dof - richer.dof)
        if left <= 0:
            return 1.0
        likely = self._weights > _UNLIKELY
        ratios = self._refits[0][likely] / richer._refits[0][likely]
        return float(self._weights[likely] @ fdtrc(more, left, (ratios - 1).clip(0) * left / more))

    def pattern_p(self, correlated: bool, least: float = 0.0) -> float:
        """Return the p-value of the bump that best follows the residuals, of those over `least`.

        Bumps of several widths are tried along each axis. The best is compared with the best in
        simulated noise, which is independent between sizes unless it may be `correlated`.
        """
        covariances = self.covariances
        if len(self.residuals) <= len(self.derivatives) + 1:
            return 1.0
        weights = self._weights if correlated else self._weights[:, :1]
        tilt, correlation, mix = np.unravel_index(weights.argmax(), weights.shape)
        bumps = covariances.bumps
        rows = np.vstack([self.derivatives, self.residuals, bumps]) / covariances.deviations[tilt]
        rows = rows @ covariances.spectra[1][tilt, correlation]
        rows *= np.sqrt(covariances.precisions[tilt, correlation, mix])
        count = len(self.derivatives)
        explained = np.linalg.qr(rows[:count].T).Q
        rows = rows[count:] - rows[count:] @ explained @ explained.T
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
        likeness, simulated = abs(rows[1:] @ rows[0]), _simulated_noise(len(self.residuals))
        by_chance = abs(rows[1:].astype(np.float32) @ simulated).max(axis=0)
        by_chance /= np.sqrt((1 - ((explained.T @ simulated) ** 2).sum(axis=0)).clip(1e-12))
        is_high = abs(bumps @ self.residuals) >= least * (bumps**2).sum(axis=1)
        return float(np.mean(by_chance >= likeness[is_high].max(initial=0)))

    @cached_property
    def _refits(self) -> tuple[Floats, Floats]:
        """Return each covariance's least sum of squares, and the logarithm of its Occam factor."""
        covariances, count = self.covariances, len(self.derivatives)
        rows = covariances.rotate(np.vstack([self.derivatives, self.residuals]))
        products = (rows[:, :, :, None] * rows[:, :, None]).reshape(
            *rows.shape[:2], -1, rows.shape[-1]
        )
        grams = (covariances.precisions @ products.swapaxes(2, 3)).reshape(
            *covariances.log_priors.shape, count + 1, count + 1
        )
        occam = np.zeros(grams.shape[:3])
        for _ in range(count):  # Gaussian elimination, one parameter at a time
            pivots = 1 + grams[..., :1, :1].clip(0)
            grams = grams[..., 1:, 1:] - grams[..., 1:, :1] * grams[..., :1, 1:] / pivots
            occam -= np.log(pivots[..., 0, 0]) / 2
        return grams[..., 0, 0].clip(_LEAST_MISFIT), occam

    @property
    def _squares(self) -> Floats:
        return self.covariances.dof + self._refits[0]

    @cached_property
    def _weights(self) -> Floats:
        squares, occam = self._squares, self._refits[1]
        weights: Floats = softmax(
            self.covariances.log_priors + occam - self.dof / 2 * np.log(squares)
        )
        return weights


def _mixture_margins(weights: Floats, margins: Floats, quantile: float) -> Floats:
    """Return the `quantile` [n] of a mixture of centred normals, whose own are `margins` [k, n]."""
    logs = np.log(margins.clip(1e-150, 1e150))
    low, high = logs.min(axis=0), logs.max(axis=0)
    for _ in range(16):
        middle = (low + high) / 2
        is_below = (
            weights @ ndtr(ndtri(quantile) * np.exp(middle - logs)) < quantile * weights.sum()
        )
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.where(np.isinf(margins).any(axis=0), np.inf, np.exp(high))


@lru_cache(maxsize=8)
def _simulated_noise(cells: int) -> Floats:
    """Return independent normal noise [cells, simulations], scaled to the length 1."""
    noise = np.random.default_rng(0).standard_normal((_SIMULATIONS, cells)).T
    scaled: Floats = (noise / np.linalg.norm(noise, axis=0)).astype(np.float32)
    return scaled
