"""One entry of `search.space`, in our words or in those of other tuners."""

# ruff: noqa: RUF012  (Pydantic copies each default.)

import math
import reprlib
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from metatransfer.study.config.sections import (
    Number,
    Scalar,
    Scalars,
    Section,
    as_option,
    canonical_keys,
)

SYNONYMS = {
    **dict.fromkeys(("min", "minimum", "lower"), "low"),
    **dict.fromkeys(("max", "maximum", "upper"), "high"),
    **dict.fromkeys(("values", "categories"), "choices"),
    "q": "step",
}
_LOGARITHMIC = ("log", "loguniform", "log_uniform_values", "qloguniform", "q_log_uniform_values")
_WHOLE = ("int", "integer", "int_uniform")
_PLAIN = ("uniform", "linear", "float", "quniform", "q_uniform", "categorical", "choice")
_FORMS = "{low: 0, high: 1}, {low: 0.001, high: 1, log: true} or a list of values"


def _refuse_range(values: Any) -> Any:
    if isinstance(values, dict):
        raise ValueError("a condition takes a value or a list of values, and no range")
    return values


_Allowed = Annotated[Scalars, BeforeValidator(_refuse_range)]


class SearchDomain(Section):
    """The values that one setting is searched over: a range or a list of choices."""

    low: Scalar = None
    high: Scalar = None
    log: bool = False
    step: Annotated[Number, Field(gt=0)] | None = None
    choices: Scalars | None = None
    when: Annotated[dict[str, _Allowed], BeforeValidator(canonical_keys)] = {}
    """It is searched only where each of these other settings has one of the listed values."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.choices:
            is_valid = self.low is None and self.high is None and not (self.log or self.step)
        else:
            is_valid = self.low is not None and self.high is not None
        if not is_valid:
            raise ValueError("give either low and high, with an optional log or step, or choices")
        if self.log and self.step:
            raise ValueError("give log or step, not both. For a grid of ratios, list its values")
        return self


def _in_our_words(given: Any) -> Any:
    """Translate what Weights & Biases, Ray Tune and Optuna write, where its meaning is certain."""
    if isinstance(given, list | tuple):
        return {"choices": given}
    if not isinstance(given, dict) or "value" in given:
        raise ValueError(
            f"expected {_FORMS}, not {reprlib.repr(given)}. A fixed value belongs under settings"
        )
    given, domain = canonical_keys(given), {}
    kinds = [as_option(given.pop(key)) for key in ("distribution", "type", "scale") if key in given]
    for key, value in given.items():
        if (name := SYNONYMS.get(key, key)) in domain:
            raise ValueError(f"'{name}' is given twice, under two names")
        domain[name] = value
    for kind in kinds:
        if kind in ("log_uniform", "q_log_uniform"):
            raise ValueError(
                f"in Weights & Biases, the ends of {kind} are exponents of e. Give the least "
                "and the largest value themselves, as in {low: 0.001, high: 1, log: true}"
            )
        if kind not in (*_LOGARITHMIC, *_WHOLE, *_PLAIN):
            raise ValueError(f"there is no distribution {reprlib.repr(kind)}. Write {_FORMS}")
        if kind in _LOGARITHMIC and not domain.setdefault("log", True):
            raise ValueError(f"{kind} contradicts log: false")
    if any(kind in _WHOLE for kind in kinds) and not (domain.get("log") or "choices" in domain):
        domain.setdefault("step", 1)
    match domain.get("low"), given.get("q"):
        case (int() | float() as low, int() | float() as q) if q > 0 and not domain.get("log"):
            if abs(math.remainder(low, q)) > 1e-9 * q:
                raise ValueError(f"{low} is no multiple of q. Write step, which counts from low")
    return domain


Domain = Annotated[SearchDomain, BeforeValidator(_in_our_words)]
