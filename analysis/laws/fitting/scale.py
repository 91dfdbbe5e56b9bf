"""A law is fitted to the logarithm of a measure, or of its odds if the measure has bounds."""

import math
import re
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import expit, log_expit, logit

from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.estimates import Estimate, format_number, from_logarithms
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError

Bounds = tuple[float, float]
UNBOUNDED = (0.0, math.inf)
SATURATED = "Every run is on a bound at {where}, which has no odds, so the fit omits that."
_SCORES = re.compile(r"\b(acc|accuracy|f1|auc|auroc|precision|recall|success|solved|correct)\b")
_SHARES = re.compile(r"\b(err|error|rate|share|fraction|probability|percent|pct)\b")
_PERCENTS = re.compile(r"%|\b(percent|pct)\b")
_AMOUNTS = re.compile(
    r"\b(time|runtime|duration|elapsed|latency|s|ms|secs?|seconds|minutes|hours|cost|memory|gb|"
    r"loss|mse|rmse|mae|regret|distance|norm|std|variance|ratio|noise|per|nats|bits)\b"
)


@dataclass(frozen=True)
class Scale:
    """A scale turns values between `low` and `high` into the logarithms that a law is fitted to.

    Attributes:
        has_odds: Whether they are logarithms of the odds (y - low) / (high - y). Otherwise they
            are those of y - low, and estimates are cut off at `high`.
        resolution: The least distance of a value from a bound that it is not on.
    """

    low: float = 0.0
    high: float = math.inf
    has_odds: bool = False
    resolution: float = 0.0

    @classmethod
    def of(cls, name: str, values: Floats, sizes: Floats, bounds: Bounds | None = None) -> "Scale":
        """Choose the scale of the measure `name`, whose `values` were had at `sizes` [n, axes].

        Without `bounds`, they are guessed from the name and the values. A measure that heads for
        its lower bound, as an error does, keeps the law of its own logarithm.
        """
        sizes, values = sizes[np.isfinite(values)], values[np.isfinite(values)]
        if bounds == UNBOUNDED or not len(values):
            return cls()
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
        basis = np.column_stack([np.ones(len(values)), np.log(sizes)])
        rises = bool(np.ptp(values) and np.linalg.lstsq(basis, values)[0][1:].max() > 0)
        low, high = bounds or _guess_bounds(words, values, rises and not _grows_on(values, basis))
        if (low, high) == UNBOUNDED:
            return cls()
        if len(outside := values[(values < low) | (values > high)]):
            raise InputError(
                f"'{name}' has the value {outside[0]:g}, beyond its bounds {low:g} and {high:g}."
            )
        is_score = bool(np.ptp(values) and _SCORES.search(words))
        has_odds = high < math.inf and (rises or low == -math.inf or is_score)
        distances = np.append(values - low, high - values)
        return cls(low, high, has_odds, float(distances[distances > 0].min()) if has_odds else 0)

    def logs(self, values: Floats, runs: Ints | int = 1) -> tuple[Floats, Floats]:
        """Return the logarithms of means of `runs` values, and the derivatives by those means.

        A mean on a bound has no odds, so it counts as if half a run had been `resolution` away.
        """
        inside = values.clip(
            self.low + self.resolution / (2 * runs), self.high - self.resolution / (2 * runs)
        )
        logs, slopes = np.zeros(values.shape), np.zeros(values.shape)
        if self.low > -math.inf:
            logs, slopes = np.log(inside - self.low), 1 / (inside - self.low)
        if self.has_odds:
            logs, slopes = logs - np.log(self.high - inside), slopes + 1 / (self.high - inside)
        return logs, slopes

    def saturated(self, sizes: Floats, values: Floats) -> np.ndarray:
        """Flag the runs of `sizes` [runs, axes] at which all `values` are on one bound of the odds.

        Their odds are only known to be extreme. The one size next to the others is not flagged.
        """
        points, cells = np.unique(np.log(sizes), axis=0, return_inverse=True)
        known = np.isfinite(values)
        ends = [np.bincount(cells, known & (values != end)) == 0 for end in (self.low, self.high)]
        inside = ~(ends[0] | ends[1])
        if not self.has_odds or inside.sum() < 2:
            return np.zeros(len(values), bool)
        distances = abs(points - points[inside].mean(axis=0)).sum(axis=1)
        flags = [end & (distances > distances[end].min(initial=np.inf)) for end in ends]
        return np.asarray(flags[0] | flags[1])[cells]

    def values(self, logs: Floats) -> Floats:
        """Return the values of the measure that have these `logs`."""
        with np.errstate(over="ignore"):
            if not self.has_odds:
                return np.minimum(self.low + np.exp(logs), self.high)
            if self.low == -math.inf:
                return self.high - np.exp(-logs)
        return np.minimum(self.low + (self.high - self.low) * expit(logs), self.high)

    def estimate(self, logs: Estimate) -> Estimate:
        """Turn an estimate of a logarithm into one of the measure."""
        if self == Scale():
            return from_logarithms(*astuple(logs))
        return Estimate(*self.values(np.array(astuple(logs))).tolist())

    @property
    def bounds(self) -> Bounds | None:
        return None if self == Scale() else (self.low, self.high)

    def is_like(self, other: "Scale") -> bool:
        """Tell whether exponents on this scale and on the `other` mean the same."""
        return replace(self, resolution=0) == replace(other, resolution=0)

    def caveats(self, name: str) -> list[str]:
        """Say what the bounds are and what the law is therefore of, if there are any."""
        if not self.bounds:
            return []
        low, high = map(format_number, map(float, self.bounds))
        above = name if self.low == 0 else "1" if self.low == -math.inf else f"({name} − {low})"
        odds = "" if self.low == -math.inf else "its odds, "
        subject = f"{odds}{above} / ({high} − {name})" if self.has_odds else above
        consequence = "no estimate leaves them" if subject == name else f"the law is of {subject}"
        return [
            f"'{name}' is modelled within the bounds {low} and {high}, so {consequence}. "
            "--bounds sets or removes them."
        ]


def is_binary(values: Floats) -> bool:
    return np.array_equal(np.unique(values), [0, 1])


def _grows_on(values: Floats, basis: Floats) -> bool:
    """Tell whether values below 1 grow tenfold, and fit a power law better than their odds do."""
    if not 0 < 10 * values.min() < values.max() < 1:
        return False
    logs = np.column_stack([np.log(values), logit(values)])
    power, odds = (basis @ np.linalg.lstsq(basis, logs)[0]).T
    return bool(np.var(logs[:, 0] - log_expit(odds)) > 1.5 * np.var(logs[:, 0] - power))


def _guess_bounds(words: str, values: Floats, may_level_off: bool) -> Bounds:
    """Take for a share what is named like one, or may level off below 1 and names no amount."""
    if is_binary(values):
        return 0.0, 1.0
    if values.min() < 0 or (_AMOUNTS.search(words) and not _SCORES.search(words)):
        return UNBOUNDED
    is_percent = bool(_PERCENTS.search(words))
    is_named = is_percent or _SCORES.search(words) or _SHARES.search(words)
    if values.max() <= 1 and (may_level_off or is_named) and not is_percent:
        return 0.0, 1.0
    is_percent = is_percent or bool(_SCORES.search(words))
    return (0.0, 100.0) if is_percent and values.max() <= 100 else UNBOUNDED
