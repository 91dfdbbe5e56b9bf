"""Invariant causal prediction (Peters et al. 2016), by the residuals' mean and variance."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import Field
from scipy.special import fdtr, fdtrc, stdtr

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.methods.base import (
    FitResult,
    InvarianceMethod,
    MethodInput,
    least_squares,
)
from metatransfer.tasks.invariance.sources.base import Domain, Labelled, Shape


class SignificanceSettings(Settings):
    test_level: float = Field(0.05, gt=0, lt=1, description="the tests' significance level α")


def subsets(size: int) -> Iterator[tuple[int, ...]]:
    """Yield all subsets of `range(size)`, smallest first."""
    for count in range(size + 1):
        yield from itertools.combinations(range(size), count)


def p_values(rows: Labelled) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield each feature set, with the p-value that its residuals are alike in all environments.

    Each environment is compared with the rest by Welch's t-test and an F-test, with a Bonferroni
    correction.
    """
    environments, n_in, features = rows.x.shape
    n_out = n_in * (environments - 1)
    values = np.concatenate([rows.x, rows.y[..., None]], axis=2)
    values = values - values.mean(axis=(0, 1))
    column_sums, grams = values.sum(axis=1), values.mT @ values
    pooled = grams.sum(axis=0)
    for subset in subsets(features):
        heartbeat()
        used = list(subset)
        to_residual = np.eye(features + 1)[-1]
        to_residual[used] = -np.linalg.lstsq(pooled[np.ix_(used, used)], pooled[used, -1])[0]
        sums, squares = column_sums @ to_residual, grams @ to_residual @ to_residual
        variance_in = (squares - sums**2 / n_in) / (n_in - 1)
        variance_out = (squares.sum() - squares - sums**2 / n_out) / (n_out - 1)
        error_in, error_out = variance_in / n_in, variance_out / n_out
        error = error_in + error_out  # the squared standard error of the difference of means
        dof = error**2 / (error_in**2 / (n_in - 1) + error_out**2 / (n_out - 1))
        t_tail = stdtr(dof, -abs(sums / n_in + sums / n_out) / np.sqrt(error))
        f_tails = (tail(n_in - 1, n_out - 1, variance_in / variance_out) for tail in (fdtr, fdtrc))
        yield subset, float(4 * environments * np.min([t_tail, *f_tails]))


class ICP(InvarianceMethod):
    """ICP uses the features that all accepted sets share, and abstains if no set is accepted."""

    scms = ("linear", "context")
    max_features = 16

    @classmethod
    def parts(cls, domain: Domain) -> list[type[Settings]]:
        return [SignificanceSettings]

    @classmethod
    def cost(cls, settings: Values, domain: Domain, shape: Shape) -> Cost:
        return Cost(seconds=1e-2 + 1e-4 * 2 ** shape[2])

    @classmethod
    def fit(cls, runs: Sequence[MethodInput], domain: Domain, backend: Backend) -> list[FitResult]:
        results = []
        for run in runs:
            level = SignificanceSettings.of(run.settings).test_level
            accepted = [set(subset) for subset, p in p_values(run.training) if p > level]
            chosen = sorted(set.intersection(*accepted)) if accepted else []
            results.append(FitResult(least_squares(run.training, chosen), chosen, not accepted))
        return results
