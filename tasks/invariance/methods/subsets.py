"""Regression on the set of features that does best in the source domains, separating or not."""

from collections.abc import Sequence

import numpy as np

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.settings import Settings
from metatransfer.tasks.invariance.methods import separation
from metatransfer.tasks.invariance.methods.base import (
    FitResult,
    InvarianceMethod,
    MethodInput,
    least_squares,
)
from metatransfer.tasks.invariance.methods.icp import SignificanceSettings
from metatransfer.tasks.invariance.sources.base import Domain, Labelled

_ROUNDING = 1e-6


def source_risk(rows: Labelled, chosen: Sequence[int]) -> float:
    """Return the leave-one-out mean squared error of the regression on the chosen features."""
    x, y = rows.x.reshape(rows.y.size, -1)[:, list(chosen)], rows.y.ravel()
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), x]))[0]
    residuals = y - basis @ (basis.T @ y)
    leverages = (basis**2).sum(axis=1)
    return float(((residuals / (1 - leverages)) ** 2).mean())


class FeatureSelection(InvarianceMethod):
    scms = ("context",)

    @classmethod
    def candidates(cls, run: MethodInput) -> list[tuple[int, ...]]:
        return separation.FEATURE_SETS

    @classmethod
    def fit(cls, runs: Sequence[MethodInput], domain: Domain, backend: Backend) -> list[FitResult]:
        results = []
        for run in runs:
            risks = {subset: source_risk(run.training, subset) for subset in cls.candidates(run)}
            if risks:
                best = min(risks, key=risks.__getitem__)
                results.append(FitResult(least_squares(run.training, best), best))
            else:
                results.append(FitResult(None, abstained=True))
        return results


class SeparatingSet(FeatureSelection):
    """Magliacane et al. (2018) choose only among the sets that the tests show to separate."""

    @classmethod
    def parts(cls, domain: Domain) -> list[type[Settings]]:
        return [SignificanceSettings]

    @classmethod
    def candidates(cls, run: MethodInput) -> list[tuple[int, ...]]:
        source = np.column_stack([run.training.x.reshape(-1, 3), run.training.y.ravel()])
        level = SignificanceSettings.of(run.settings).test_level
        evidence = separation.independence_evidence(source, run.unlabelled, level)
        support = zip(separation.FEATURE_SETS, separation.confidences(evidence), strict=True)
        return [subset for subset, confidence in support if confidence > _ROUNDING]
