"""Implements a score that does not depend on which variable was intervened on.

One intervention changes one module of the true factorisation, and usually both of the reversed
one. So a hypothesis loses credit only when both of its modules are found to have changed.

A module's evidence of change is its best gain over a grid of learning rates, or 0 if none gains.
The best gain is a generalised likelihood ratio. Whatever a module's size and scale, with no change
it is about z²/2 for a standard normal z cut off at 0. So the four modules are comparable, and the
score is balanced, without a calibration on unshifted data.
"""

import numpy as np
from pydantic import Field

from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch
from metatransfer.tasks.bivariate.methods.base import Evidence, ScoreMethod
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values

_GRID_RATIO = 4.0  # chosen by hand
_TEMPERING = 0.5
"""Δ is halved because, with no change, exp(z²/2) has no finite mean, and its rare large values
would hold the belief back. exp(z²/4) has one, and grows as the Bayes factor for a
unit-variance shift of z does."""


class SparseShiftSettings(Settings):
    shift_rates: int = Field(
        6, ge=1, le=16, description="rates tried around `inner_lr`, a factor of 4 apart"
    )


class SparseShift(ScoreMethod):
    """Holds against each hypothesis the smaller of its two modules' best gains."""

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        return [cpd.inner_model, SparseShiftSettings]

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        return single.scaled(SparseShiftSettings.of(settings).shift_rates, 1)

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        grid_size = SparseShiftSettings.of(batch.settings[0]).shift_rates
        lr_factors = _GRID_RATIO ** (np.arange(grid_size) - (grid_size - 1) / 2)
        gains = np.stack([batch.cpd.gains(batch, lr_factor) for lr_factor in lr_factors])
        # A learning rate that diverged has gained nothing. Only if all did is the score NaN.
        is_finite = np.isfinite(gains)
        best_gains = np.where(is_finite, gains, 0).max(axis=0, initial=0)
        smaller_gain = np.where(is_finite.any(axis=0), best_gains, np.nan).min(axis=-1)
        return Evidence(_TEMPERING * (smaller_gain[..., 1] - smaller_gain[..., 0]))
