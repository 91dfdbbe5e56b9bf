"""A user may ask for a law's form, for the statistic that it is of, and for a measure's bounds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from metatransfer.analysis.laws.fitting.scale import UNBOUNDED, Bounds
from metatransfer.analysis.laws.fitting.verdict import LAWS
from metatransfer.analysis.stats.statistics import GEOMETRIC_MEAN, STATISTICS
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, suggest

BoundsOption = str | bool | Sequence[float | None] | None


@dataclass(frozen=True)
class Request:
    """A request holds the user's choices for a fit. What is None is chosen from the data."""

    form: str | None = None
    statistic: str | None = None
    bounds: Bounds | None = None

    @classmethod
    def read(cls, form: str | None, statistic: str | None, bounds: BoundsOption) -> "Request":
        """Read the options of `fit` and `predict` as a user gives them."""
        statistic = GEOMETRIC_MEAN if statistic == "geometric" else statistic
        names = _choose("form", form, LAWS), _choose("statistic", statistic, STATISTICS)
        return cls(*names, None if bounds is None else _read_bounds(bounds))

    def check_for_times(self, measure: str) -> None:
        """Refuse what cannot be had of a measure whose runs may be censored."""
        if self.statistic not in (None, GEOMETRIC_MEAN) or self.bounds not in (None, UNBOUNDED):
            raise InputError(
                f"'{measure}' is a time at which runs are censored, so its law is of the "
                f"{GEOMETRIC_MEAN}, with no bounds."
            )


def _choose(what: str, given: str | None, valid: Collection[str]) -> str | None:
    name = None if given is None else canonical_name(given).replace("_", " ")
    if given is not None and name not in valid:
        raise InputError(f"There is no {what} '{given[:60]}'. {suggest(given, valid)}")
    return name


def _read_bounds(given: BoundsOption) -> Bounds:
    """Read `LOW,HIGH` or a pair, in which a missing end is infinite. `none` removes the bounds."""
    if str(given).strip().lower() in ("none", "false", "()", "[]"):
        return UNBOUNDED
    ends = str(given).strip("[]() ").split(",") if isinstance(given, str | bool) else given or ()
    try:
        low, high = (
            float(default if end is None or not str(end).strip() else end)
            for end, default in zip(ends, ("-inf", "inf"), strict=True)
        )
    except (TypeError, ValueError):
        low = high = 0
    if not low < high:
        raise InputError(
            f"The bounds are the least and the greatest possible value, as in 0,1, or else "
            f"'none'. They cannot be '{str(given)[:60]}'."
        )
    return UNBOUNDED if low == -high == float("-inf") else (low, high)
