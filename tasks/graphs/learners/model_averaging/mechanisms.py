"""What the models of continuous and categorical mechanisms share: terms, states and priors."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.graphs.learners.model_averaging.tuning import TUNING

UNCHANGED, DRIFTED, CHANGED = range(3)
"""A mechanism is in one of these states in an environment. A drift is slight, as among batches."""
_MAX_TERMS, _MAX_INTERACTING = 80, 6


@dataclass(frozen=True)
class VariableTerms:
    """These terms [terms, rows] stand for a variable. Their coefficients have the prior N(0, 1).

    Attributes:
        linear: The standardised number, or the indicators of all categories but the first.
        curves: Smooth hinges, which let the effect of a number bend.
        codes: [rows]. The category, or the number's bin.
    """

    linear: Floats
    curves: Floats
    codes: Ints
    is_categorical: bool

    @classmethod
    def of(cls, values: Floats, is_categorical: bool) -> "VariableTerms":
        if is_categorical:
            levels, codes = np.unique(values, return_inverse=True)
            indicators = (codes == np.arange(1, max(2, len(levels)))[:, None]).astype(np.float32)
            return cls(indicators, np.empty((0, len(values))), codes.astype(np.int16), True)
        standard = (values - values.mean()) / (values.std() or 1)
        bins = np.quantile(standard, np.arange(1, TUNING.bins) / TUNING.bins).searchsorted(standard)
        return cls(standard[None], _hinges(standard), bins.astype(np.int8), False)

    def drop_curves(self) -> "VariableTerms":
        """Return the linear terms alone. A number then takes part in no interaction either."""
        return replace(self, curves=self.curves[:0])


def _hinges(standard: Floats) -> Floats:
    """Return rounded absolute values around some quantiles, which a change of sign leaves alone."""
    knots = np.quantile(standard, TUNING.knots)
    width = np.maximum(np.ptp(knots) / len(knots), 1e-3)
    hinges = np.hypot(standard - knots[:, None], width) / 2
    return (hinges - hinges.mean(axis=1, keepdims=True)).astype(np.float32)


def is_given_target(state_priors: Floats) -> Flags:
    """Flag the environments that give the variable as a target, from the log-priors of states."""
    return state_priors[:, CHANGED] > np.log(0.9)


def terms_of(parents: Sequence[VariableTerms], rows: int) -> tuple[list[Floats], list[Floats]]:
    """Return the linear terms, and the blocks of curves and interactions that `rows` rows allow."""
    linear = [parent.linear for parent in parents]
    curves = [parent.curves for parent in parents if len(parent.curves)]
    room = min(_MAX_TERMS, rows // TUNING.rows_per_term) - sum(map(len, linear))
    if sum(map(len, curves)) > room:
        return linear, []
    nonlinear = [p.linear for p in parents if p.is_categorical or len(p.curves)]
    pairs = list(itertools.combinations(nonlinear, 2))
    products = sum(len(a) * len(b) for a, b in pairs)
    if len(nonlinear) > _MAX_INTERACTING or sum(map(len, curves)) + products > room:
        return linear, curves
    return linear, curves + [_products(a, b) for a, b in pairs]


def _products(a: Floats, b: Floats) -> Floats:
    a, b = (factor.clip(-TUNING.product_clip, TUNING.product_clip) for factor in (a, b))
    return TUNING.product_scale * (a[:, None] * b).reshape(-1, a.shape[1])


def ratios_for_dropping(mean: Floats, covariance: Floats, blocks: Sequence[int] | Ints) -> Floats:
    """Return the logarithm of the Bayes factor for the absence of each block of terms.

    The blocks, of these lengths, are the last of coefficients whose posterior is this Gaussian.
    Each factor is Savage and Dickey's ratio, given that the later blocks which it disfavours are 0.
    """
    ratios, end = np.zeros(len(blocks)), len(mean)
    for index, length in reversed(list(enumerate(blocks))):
        start = end - length
        inverse_root = inverse_cholesky(covariance[start:end, start:end])
        whitened = inverse_root @ mean[start:end]
        ratios[index] = np.log(inverse_root.diagonal()).sum() - whitened @ whitened / 2
        if ratios[index] > np.log(TUNING.block_odds):
            slopes = covariance[:start, start:end] @ inverse_root.T
            mean = mean[:start] - slopes @ whitened
            covariance = covariance[:start, :start] - slopes @ slopes.T
        end = start
    return ratios


def gain_from_dropping(ratios: Floats) -> float:
    """Return what the log-evidence gains if each block may be absent."""
    return float(np.logaddexp(np.log(TUNING.block_odds), ratios).sum())


def inverse_cholesky(matrix: Floats) -> Floats:
    """Return the lower triangular W for which the inverse of `matrix` is W' W."""
    return dtrtri(np.linalg.cholesky(matrix), lower=True)[0] if len(matrix) else matrix


class MechanismFit(NamedTuple):
    """This is the result of fitting a variable's mechanism on some parents.

    Attributes:
        evidence: The logarithm of the marginal likelihood, up to a constant for each variable.
        states: [environments, 3]. The probability of each state of the mechanism.
        residuals: [rows]. The errors, which lie around 0 in each environment.
    """

    evidence: float
    states: Floats
    residuals: Floats


@dataclass(frozen=True)
class ChangeRates:
    """These rates give the priors of the mechanisms' states.

    Attributes:
        changed: [environments, d]. The chance of a change.
        drifted: The chance of a drift, where there is no change.
        in_orders: [environments, d]. The chance of a change by which orders are judged.
    """

    changed: Floats
    drifted: float
    in_orders: Floats

    @classmethod
    def initial(cls, targets: Flags) -> "ChangeRates":
        changed = np.full(targets.shape, 1 / (targets.shape[1] + 1))
        return cls(changed, TUNING.first_drift, changed)

    @classmethod
    def estimate(cls, states: Floats, targets: Flags) -> "ChangeRates":
        """Estimate the rates from the probabilities of the `states` [environments, d, 3].

        An environment is expected to change one mechanism. Further changes are as likely as they
        are common, in that environment and in all. No mechanism's prior rests on its own change.
        """
        size = targets.shape[1]
        changes = states[..., CHANGED] * ~targets
        changes[0] = 0
        expected = ~targets.any(axis=1, keepdims=True)
        totals = changes.sum(axis=1, keepdims=True)
        further = (totals - changes - expected).clip(min=0)
        in_all = (totals - expected).clip(min=0)
        usual = (in_all.sum() - in_all + further + 0.1) / (changes.size + 1)
        rates = (further + size * usual) / (2 * size)
        first = (expected - (totals - changes)).clip(min=0) / size
        counts = (states * ~targets[..., None]).sum(axis=(0, 1))
        drifted = (counts[DRIFTED] + 0.1) / (counts[:CHANGED].sum() + 1)
        changed = (rates + first).clip(max=TUNING.max_change)
        # A sure change is one that every order needs somewhere. If it were cheaper where the
        # present graph has it, that graph would confirm itself.
        is_sure = changes.max(axis=1, keepdims=True) > TUNING.sure_change
        return cls(changed, drifted, np.where(is_sure, rates, changed))

    def costs(self, variable: int, targets: Flags) -> Floats:
        """Return the nats [environments] that an order loses if it needs `variable` to change."""
        chances = np.append(TUNING.baseline_change, self.in_orders[1:, variable])
        return np.clip(-np.log(chances), *TUNING.change_costs) * ~targets[:, variable]

    def log_priors(self, variable: int, targets: Flags) -> Floats:
        """Return the states' log-priors [environments, 3], given `targets` [environments, d]."""
        unknown = [TUNING.baseline_change, *self.changed[1:, variable]]
        changed = np.where(targets[:, variable], TUNING.given_target, unknown)
        same = 1 - changed
        return np.log(np.column_stack([same * (1 - self.drifted), same * self.drifted, changed]))
