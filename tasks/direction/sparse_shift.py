"""A score that does not depend on which variable was intervened on.

One intervention changes one module of the true factorisation, and usually both of the reversed
one. So a hypothesis loses credit only when both of its modules are found to have changed.

A module's gain g is a log likelihood ratio for "it changed". If it did not change, exp(g) has mean
1 for any rate, optimiser and distribution of the parent, and so has an average of exp(g) over
rates. That is why the score needs neither the right rate nor a calibration on unshifted data.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from tasks.backend import Array, Backend
from tasks.cpds.base import CPD
from tasks.direction.method import Evidence, Method, adapt
from tasks.effort import Effort
from tasks.settings import Settings, Values

_RUNG = 4.0


class SparseShiftSettings(Settings):
    shift_rates: int = Field(4, ge=1, le=12)
    """How many inner rates are averaged over. They lie a factor of 4 apart, around `inner_lr`."""
    shift_prior: float = Field(0.1, gt=0, lt=1)
    """The prior probability that a module has changed."""


class SparseShift(Method):
    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        return [cpd.inner_model, SparseShiftSettings]

    @classmethod
    def effort(cls, single: Effort, settings: Values) -> Effort:
        return single.scaled(SparseShiftSettings.of(settings).shift_rates, 1)

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        own = SparseShiftSettings.of(settings[0])
        factors = _RUNG ** (np.arange(own.shift_rates) - (own.shift_rates - 1) / 2)
        gains = np.stack([adapt(models, samples, settings, backend, f) for f in factors])
        # A rate that blew up has predicted nothing. Only if all did is the episode lost.
        usable = np.isfinite(gains)
        average = np.logaddexp.reduce(np.where(usable, gains, -np.inf)) - np.log(len(factors))
        odds = average + np.log(own.shift_prior / (1 - own.shift_prior))
        first, second = odds[..., 0], odds[..., 1]
        # log(1 - σ(first) σ(second)): the probability that at most one module has changed.
        sparse = np.logaddexp(0, np.logaddexp(first, second))
        sparse -= np.logaddexp(0, first) + np.logaddexp(0, second)
        scored = usable.any(axis=0).all(axis=(-2, -1))
        return Evidence(np.where(scored, sparse[..., 0] - sparse[..., 1], np.nan))
