"""A verdict says which form the data support, and why."""

from typing import NamedTuple

from metatransfer.analysis.laws.fitting.fit import AIC_MARGIN, MIN_SCMS, MIN_SIZES, Fit
from metatransfer.analysis.laws.fitting.forms import (
    BROKEN,
    CONSTANT,
    POWER,
    SUM,
    WITH_FLOOR,
    Broken,
)
from metatransfer.analysis.laws.fitting.models import parameters_of
from metatransfer.analysis.stats.estimates import Undetermined
from metatransfer.names import list_in_words

SUPPORTED = "a power law is supported"
UNSUPPORTED = "no power law is supported"
UNDECIDED = "a rival form fits as well"
FEW_SIZES = "too few sizes"
FEW_RUNS = "too few runs"
FEW_CONVERGE = "too few runs converge"
LAWS = {
    POWER: "a power law",
    WITH_FLOOR: "a power law plus a floor",
    BROKEN: "a broken power law",
    SUM: "a sum of power laws",
}
"""A verdict can support only these forms. Each comes with its name in a sentence."""
_MISPREDICTS = "the smaller sizes do not predict the largest"
_SMALLEST_STRAYS = "the smallest size strays from the line through the others"


class Verdict(NamedTuple):
    """A verdict has one of the fixed texts, its reason, and the form that holds, if one does."""

    text: str
    reason: str
    form: str | None = None


def verdict_of(fit: Fit) -> Verdict:
    if not fit.models:
        return _too_little_data(fit)
    models, margin = fit.models, fit.margin
    scores = {name: model.score for name, model in models.items()}
    best = min(scores, key=scores.__getitem__)
    is_adequate = fit.is_adequate(models[POWER])
    is_beaten = scores[POWER] - scores[best] >= margin
    if not is_adequate and not fit.is_adequate(models[best]):
        return Verdict(UNSUPPORTED, f"none of the forms fits, and the {best} form comes nearest")
    assert fit.exponent
    may_be_flat = fit.exponent.low <= 0 <= fit.exponent.high or scores[CONSTANT] <= scores[POWER]
    if may_be_flat and not is_beaten and scores[CONSTANT] - scores[POWER] < AIC_MARGIN:
        return Verdict(UNSUPPORTED, "a constant fits as well")
    if is_beaten or not is_adequate:
        return _better_form(fit, best)
    if fit.mispredicts:
        return Verdict(UNSUPPORTED, _MISPREDICTS)
    leads = {name: score - scores[POWER] for name, score in scores.items() if name not in LAWS}
    if close := [name for name, lead in leads.items() if lead < margin]:
        reason = f"the data cannot tell it from the {list_in_words(close, last=' or ')} form"
        furthest = max(close, key=leads.__getitem__)
        if leads[furthest] > 0:
            lead = f"it leads the {furthest} form by {leads[furthest]:.1f} in Akaike's criterion"
            reason += f": {lead}, and {_needed_lead(fit)}"
        return Verdict(UNDECIDED, reason)
    reason = "it fits, and beats the constant, logarithmic and exponential forms"
    return Verdict(SUPPORTED, reason, POWER)


def _better_form(fit: Fit, best: str) -> Verdict:
    """Judge a fit whose `best` form fits, while the power law does not or is clearly behind."""
    scores = {name: model.score for name, model in fit.models.items()}
    limit = min(scores[POWER], scores[best] + fit.margin)
    better = [name for name, score in scores.items() if score < limit]
    if best not in LAWS or not set(better) <= set(LAWS) or not fit.is_adequate(fit.models[best]):
        return Verdict(UNSUPPORTED, f"the {list_in_words(better, last=' or ')} form fits better")
    model = fit.models[best]
    if isinstance(model.form, Broken) and (end := model.form.lone_end(model.parameters)):
        return Verdict(UNSUPPORTED, _MISPREDICTS if end == "largest" else _SMALLEST_STRAYS)
    parameters = parameters_of(model)
    slopes = (parameters.exponent, parameters.slope_before) if parameters else ()
    if any(isinstance(slope, Undetermined) for slope in slopes):
        reason = f"the {best} form fits better, but these sizes do not determine its exponents"
        return Verdict(UNSUPPORTED, reason)
    reason = "it fits, and beats a single power law"
    if rivals := [LAWS[name] for name in better if name != best]:
        reason += f", though {' or '.join(rivals)} fits about as well"
    return Verdict(f"{LAWS[best]} is supported", reason, best)


def _needed_lead(fit: Fit) -> str:
    design = fit.sample.design
    units = f"{design.searches} searches" if design.search_dof else f"{design.scms} {fit.units}"
    return f"{'these data' if design.pooled else units} need a lead of {fit.margin:.1f}"


def _too_little_data(fit: Fit) -> Verdict:
    sizes, usable = len(set(fit.sizes)), fit.sizes_by_axis[0]
    if usable < min(sizes, MIN_SIZES):
        reason = f"{usable} of {sizes} sizes have a quarter of their runs converged"
        return Verdict(FEW_CONVERGE, reason)
    if sizes < MIN_SIZES:
        return Verdict(FEW_SIZES, f"forms can be told apart from {MIN_SIZES} sizes on, not {sizes}")
    if fit.sample.design.scms < MIN_SCMS:
        return Verdict(FEW_RUNS, f"every size needs {MIN_SCMS} {fit.units}")
    return Verdict(FEW_SIZES, "the two axes do not vary apart")
