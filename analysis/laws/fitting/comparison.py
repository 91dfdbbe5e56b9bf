"""A model is tested against the cells' noise, and against the models of other forms."""

import math
from collections.abc import Mapping

from scipy.special import chdtrc, fdtrc, fdtri

from metatransfer.analysis.laws.fitting.forms import CONSTANT, POWER
from metatransfer.analysis.laws.fitting.models import Model

# These thresholds were chosen by hand. `benchmarks/coverage.py` checks the verdicts.
AIC_MARGIN = 6.0
"""This lead in Akaike's criterion tells two forms apart. The wrong one gets it in under 1%."""
_OVERWHELMING_LEAD = 24.0
_BEND_SIGNIFICANCE = 0.04
_PATTERN_SIGNIFICANCE = 0.04
_SIGNIFICANCE = 0.01
_SCATTER = 0.1
"""Cells within this of a law may scatter by more than their runs' noise, and wander together."""
NEGLIGIBLE = 0.05
"""Any pattern is forgiven if it is lower than this."""


def lack_of_fit_p(model: Model) -> float:
    """Test the residuals against the runs' noise, or those of single runs for a pattern."""
    if not (dof := model.residuals.saturated.scatter_dof):
        return model.noise.pattern_p(correlated=False)
    residual_dof = max(1, len(model.centres) - len(model.parameters))
    return float(fdtrc(residual_dof, dof, model.deviance / residual_dof))


def is_adequate(model: Model) -> bool:
    """Tell whether the residuals have no pattern, and are noise or else small."""
    noise = model.noise
    is_far = abs(noise.residuals).max() > _SCATTER
    if is_far and noise.covariances.dof and lack_of_fit_p(model) < _SIGNIFICANCE:
        return False
    limit = _SCATTER if model.form.name == POWER else NEGLIGIBLE
    if noise.pattern_p(correlated=False, least=limit) < _PATTERN_SIGNIFICANCE:
        return False
    return noise.pattern_p(correlated=True, least=NEGLIGIBLE) >= _SIGNIFICANCE


def has_pattern(model: Model) -> bool:
    """Tell whether the residuals have a pattern of any height, even one that is forgiven."""
    return model.noise.pattern_p(correlated=True) < _SIGNIFICANCE


def needed_lead(model: Model) -> float:
    """Return `AIC_MARGIN`, widened as in an F test because the noise is only estimated."""
    return _significant_gain(
        model.noise.dof, len(model.parameters), 1, float(chdtrc(1, AIC_MARGIN))
    )


def beats(model: Model, rival: Model) -> bool:
    """Tell whether a model is clearly better than a rival.

    Noise that wanders is easily taken for a bend. So further parameters, or any bend away from the
    power law, must also pass a test under the rival's own noise, unless the lead is overwhelming.
    """
    lead, more = rival.score - model.score, len(model.parameters) - len(rival.parameters)
    if rival.form.name == CONSTANT or more < (0 if rival.form.name == POWER else 1):
        return lead >= needed_lead(model)
    if model.noise.dof < 2:
        return False
    left = len(model.noise.residuals) - len(model.parameters)
    among_cells = _significant_gain(left, len(model.parameters), more or 1, _SIGNIFICANCE)
    if lead >= max(_OVERWHELMING_LEAD, among_cells - 2 * more):
        return True
    return lead >= AIC_MARGIN and rival.noise.gain_p(model.noise) < _BEND_SIGNIFICANCE


def _significant_gain(dof: float, parameters: int, tested: int, level: float) -> float:
    """Return the fall in deviance at which an F test accepts `tested` of the `parameters`."""
    if dof <= 0:
        return math.inf
    return (dof + parameters) * math.log1p(tested / dof * fdtri(tested, dof, 1 - level))


def leader(models: Mapping[str, Model]) -> Model:
    """Return the best of the models that clearly beat the power law, or else the power law's.

    Among those, Akaike's criterion decides, with Hurvich and Tsai's correction for small samples.
    """

    def corrected(model: Model) -> float:
        count = len(model.parameters)
        return model.score + 2 * count * (count + 1) / max(1, model.noise.dof - 1)

    winners = [model for model in models.values() if beats(model, models[POWER])]
    return min(winners, key=corrected, default=models[POWER])
