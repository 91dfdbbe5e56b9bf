"""NOTEARS (Zheng et al. 2018) fits penalised least squares under the acyclicity constraint."""

import numpy as np
from pydantic import Field
from scipy.optimize import Bounds, minimize

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BuiltinLearner
from metatransfer.tasks.graphs.learners.observational.lagrangian import (
    BatchedProblem,
    PenaltySchedule,
    SubproblemState,
    acyclicity,
    solve,
)

_SCHEDULE = PenaltySchedule(first_penalty=1.0, max_penalty=1e16, shrink=0.25, retries=True)
"""The schedule is that of the authors' code."""
_STEPS_PER_RESTART, _MAX_RESTARTS, _MIN_GAIN = 40, 100, 1e-8
"""These limits on L-BFGS-B in each subproblem were chosen by hand."""


class NotearsSettings(Settings):
    sparsity: float = Field(0.1, ge=0, le=1e6, description="the weight of the L1 penalty")
    edge_threshold: float = Field(0.3, ge=0, description="the size an edge's weight must pass")


class LeastSquares(BatchedProblem[Floats]):
    """This is a batch of one problem, which the rows enter through their covariance alone."""

    def __init__(self, values: Floats, sparsity: float) -> None:
        self._sparsity = sparsity
        self._covariance = np.cov(values.T, bias=True)
        self._identity = np.eye(len(self._covariance))
        self._weights = np.zeros_like(self._covariance)

    def smooth_objective(
        self, weights: Floats, penalty: float, multiplier: float
    ) -> tuple[float, Floats]:
        """Return the objective without its L1 term, and its gradient."""
        h, h_gradient = acyclicity(weights * weights)
        to_residual = weights - self._identity
        gradient = self._covariance @ to_residual
        value = np.vdot(to_residual, gradient) / 2 + (multiplier + penalty * h / 2) * h
        return value, gradient + 2 * (multiplier + penalty * h) * h_gradient * weights

    def advance(self, penalty: Floats, multiplier: Floats) -> SubproblemState:
        value = np.inf
        for _ in range(_MAX_RESTARTS):
            previous = value
            value, has_converged = self._descend(penalty[0], multiplier[0])
            if has_converged or previous - value < _MIN_GAIN * _STEPS_PER_RESTART * abs(value):
                break
        return SubproblemState(acyclicity(self._weights[None] ** 2)[0], np.ones(1, bool))

    def _descend(self, penalty: float, multiplier: float) -> tuple[float, bool]:
        """Take some steps of L-BFGS-B on W = P − Q, rescaled to even out the present curvature.

        Without the rescaling, a large penalty costs thousands of steps.
        """
        h, h_gradient = acyclicity(self._weights**2)
        curvature = 2 * (multiplier + penalty * h) * h_gradient
        curvature = curvature + penalty * (2 * h_gradient * self._weights) ** 2
        scales = (self._covariance.diagonal()[:, None] + curvature) ** -0.5
        signed_scales = np.stack([scales, -scales])
        l1_weight = self._sparsity * scales

        def objective(flat: Floats) -> tuple[float, Floats]:
            p, q = flat.reshape(signed_scales.shape)
            value, gradient = self.smooth_objective((p - q) * scales, penalty, multiplier)
            return value + np.vdot(p + q, l1_weight), (gradient * signed_scales + l1_weight).ravel()

        start = (self._weights / signed_scales).clip(0).ravel()
        bounds = Bounds(0, np.where(np.stack([self._identity] * 2), 0, np.inf).ravel())
        with np.errstate(over="ignore", invalid="ignore"):
            result = minimize(
                objective,
                start,
                method="L-BFGS-B",
                jac=True,
                bounds=bounds,
                options={"maxiter": _STEPS_PER_RESTART},
            )
        self._weights = (result.x.reshape(signed_scales.shape) * signed_scales).sum(axis=0)
        return float(result.fun), bool(result.success)

    def solution(self, index: int) -> Floats:
        return self._weights

    def keep(self, indices: list[int]) -> None:
        raise ValueError("there is only one problem")


class Notears(BuiltinLearner):
    Settings = NotearsSettings
    settings: NotearsSettings
    interventions = "ignored"

    @classmethod
    def cost(cls, settings: Values, samples: int, variables: int) -> Cost:
        return Cost(seconds=0.2 + 3e-3 * variables**2, memory=1000 * variables**2)

    def fit(self, data: Data, random: np.random.Generator) -> None:
        options = self.settings
        [weights] = solve(LeastSquares(data.values, options.sparsity), 1, _SCHEDULE)
        self.beliefs = EdgeBeliefs(abs(weights) > options.edge_threshold, weights)
