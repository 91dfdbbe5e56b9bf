"""The cells' residuals about any curve are handed to the model of the noise."""

import math
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.laws.fitting.likelihood import FreeFit
from metatransfer.analysis.laws.fitting.noise import Covariances, Noise, Origin
from metatransfer.analysis.stats.bootstrap import BootstrapDesign
from metatransfer.analysis.stats.survival import Floats

_LEAST_INFORMATION = 0.1
"""Runs that are all censored show the noise if they tell this share of what observed ones would."""


@dataclass(frozen=True)
class Residuals:
    """Residuals are those of the deviance, so a censored cell has one too.

    Attributes:
        shown: Flags the cells that show the noise. The others are censored far below the law.
        information: The precision of each of their centres, if all runs were equally noisy.
    """

    saturated: FreeFit
    shown: np.ndarray
    information: Floats
    covariances: Covariances

    @classmethod
    def of(cls, saturated: FreeFit, points: Floats, line: Floats, origin: Origin) -> "Residuals":
        """Prepare for cells at `points`, of which any wholly censored lie near `line` [cells]."""
        sample, centres = saturated.sample, saturated.centres[0]
        information = saturated.deviances(np.where(np.isnan(centres), line, centres))[2]
        if_observed = sample.by_cell(sample.censored[0]) / saturated.spreads[0, 0] ** 2
        shown = ~np.isnan(centres) | (information > _LEAST_INFORMATION * if_observed)
        covariances = Covariances(
            points[shown],
            (saturated.own_dispersions / information.clip(1e-300))[shown],
            saturated.scatter_dof,
            is_paired=sample.design.unpaired == 1 and not sample.design.pooled,
            origin=origin,
        )
        return cls(saturated, shown, information[shown], covariances)

    def noise(self, centres: Floats, derivatives: Floats) -> Noise:
        """Return the noise about `centres` [cells], which move by `derivatives` [p, cells]."""
        deviances, slopes, _ = (each[self.shown] for each in self.saturated.deviances(centres))
        sizes = np.sqrt(deviances / self.information)
        return Noise(self.covariances, -np.sign(slopes) * sizes, derivatives[:, self.shown])

    def further_deviance(self, centres: Floats) -> float:
        """Return the deviance of `centres` in the cells that do not show the noise."""
        deviances = self.saturated.deviances(centres)[0]
        return float(deviances[~self.shown].sum() / self.saturated.dispersion)

    def margins(
        self, noise: Noise, draws: Floats, influence: Floats, design: BootstrapDesign | None = None
    ) -> Floats:
        """Return the half-widths of the 95% intervals of statistics, from `draws` [draws, n].

        `influence` [n, cells] is how far each statistic moves with each cell's centre.
        """
        design = design or self.saturated.sample.design
        if design.pooled:
            margins = noise.margins(np.zeros(draws.shape[1]), influence[:, self.shown])
            return margins * math.sqrt(self.saturated.sample.inflation)
        return noise.margins(design.margin(draws), influence[:, self.shown])
