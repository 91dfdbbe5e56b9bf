"""`fits.json` holds every law at full precision."""

import json
import math
from collections.abc import Iterable

import pandas as pd

from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.laws.fitting.comparison import lack_of_fit_p
from metatransfer.analysis.laws.fitting.forms import POWER
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.models import Parameters
from metatransfer.analysis.stats.estimates import Estimate, Undetermined
from metatransfer.schema import FAILED_STATUSES

SHARES = ("wrong", *FAILED_STATUSES, "censored")
_ENDS = {"": "value", "_low": "low", "_high": "high"}
_PARAMETERS = {
    "form_exponent": "exponent",
    "floor": "floor",
    "break": "position",
    "slope_before": "slope_before",
    "slope_after": "slope_after",
}


def fits_json(laws: Iterable[Law]) -> str:
    return json.dumps(list(map(_record, laws)), indent=1, ensure_ascii=False, allow_nan=False)


def laws_frame(laws: Iterable[Law]) -> pd.DataFrame:
    """Return the laws as the rows of a table, whose columns are the keys of `fits.json`."""
    return pd.DataFrame(json.loads(fits_json(laws)))


def _record(law: Law) -> dict[str, object]:
    fit = law.fit if law.exponent else None
    line = _line(law)
    parameters = law.parameters or (line if law.form == POWER else None)
    quoted = parameters if law.fit and law.fit.wanted else line
    exponent = _estimate(quoted.exponent if quoted else None) or {}
    is_free, interaction = bool(fit and fit.knots), _estimate(law.interaction) or {}
    forms, largest_size = {}, None
    if fit:
        least = min((model.score for model in fit.models.values()), default=0)
        for name, model in fit.models.items():
            forms[name] = {"aic": model.score - least, "p_value": _finite(lack_of_fit_p(model))}
        if fit.prediction:
            predicted, measured, ratio = map(_estimate, fit.prediction)
            largest_size = {"predicted": predicted, "measured": measured, "ratio": ratio}
    return {
        "task": law.series.cells[0].record.task if law.series.cells else None,
        "measure": law.measure,
        "axis": law.axis,
        "together_with": next(iter(law.series.axes[1:]), None),
        "group": law.series.group,
        "statistic": law.statistic,
        "bounds": list(map(_finite, bounds)) if (bounds := fit and fit.scale.bounds) else None,
        "exponent": exponent.get("value"),
        "low": exponent.get("low"),
        "high": exponent.get("high"),
        "verdict": law.verdict.text,
        "reason": law.verdict.reason,
        "caveats": law.caveats,
        "log_coefficient": quoted.log_coefficient if quoted and not is_free else None,
        "sizes": sorted(set(fit.sizes.tolist())) if fit else [],
        "runs": law.runs,
        **{f"{outcome}_share": law.share(outcome) for outcome in SHARES},
        "forms": forms,
        "largest_size": largest_size,
        "without_smallest": _estimate(fit.without_smallest if fit else None),
        "last_slope": _estimate(fit.last_exponent if fit else None),
        "by_threshold": {str(level): _estimate(value) for level, value in law.by_threshold.items()},
        "form": law.form,
        "range": law.size_range,
        "statement": sentence(law.statement),
        **{
            key + suffix: (_estimate(getattr(parameters, name, None)) or {}).get(end)
            for key, name in _PARAMETERS.items()
            for suffix, end in _ENDS.items()
        },
        "form_log_coefficient": parameters.log_coefficient if parameters and not is_free else None,
        "other_axis_is_free": is_free,
        **{f"interaction{suffix}": interaction.get(end) for suffix, end in _ENDS.items()},
        "independence": law.independence,
        **{key: value for setting in law.settings for key, value in _best(setting).items()},
    }


def _best(law: Law) -> dict[str, object]:
    """Return the columns that the law of a best setting adds to the row of a table's law."""
    line, exponent = _line(law), _estimate(law.exponent) or {}
    columns: dict[str, object] = {f"exponent{end}": exponent.get(_ENDS[end]) for end in _ENDS}
    columns |= {"log_coefficient": line and line.log_coefficient, "verdict": law.verdict.text}
    return {f"{law.measure}_{key}": value for key, value in columns.items()}


def _line(law: Law) -> Parameters | None:
    """Return the single power law through the cells, whether or not it holds."""
    if not (law.fit and law.exponent) or law.fit.coefficients is None:
        return None
    return Parameters(law.exponent, float(law.fit.coefficients[0, 1]))


def _estimate(estimate: Estimate | None) -> dict[str, float | None] | None:
    if estimate is None:
        return None
    if isinstance(estimate, Undetermined):
        return {"value": _finite(estimate.value), "low": None, "high": None}
    return {name: _finite(value) for name, value in vars(estimate).items()}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
