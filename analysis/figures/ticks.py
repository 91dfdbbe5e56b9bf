"""Logarithmic axes that are labelled with ordinary numbers, as many as have room."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, pairwise

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FuncFormatter, Locator, NullLocator

from metatransfer.analysis.cells.labels import setting_label
from metatransfer.analysis.figures.style import letters_along

_MULTIPLES = ((1, 1.1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9), (1, 1.5, 2, 3, 5, 7), (1, 2, 5))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MAX_TICKS = 8
_DIGIT_POINTS, _GAP_POINTS, _LINE_POINTS = 5.1, 4, 13


class _RoomyLocator(Locator):
    """Gives the `preferred` ticks if their labels do not touch, or else round numbers."""

    axis: Axis

    def __init__(self, preferred: Sequence[float]) -> None:
        self._preferred = sorted(set(preferred))

    def __call__(self) -> list[float]:
        low, high = sorted(self.axis.get_view_interval())
        if not 0 < low < high < math.inf:
            return []
        box, dots_per_point = self.axis.axes.bbox, self.axis.axes.figure.dpi / 72
        length = (box.width if isinstance(self.axis, XAxis) else box.height) / dots_per_point
        points_per_decade = length / math.log10(high / low)
        for candidates in self._candidates(low, high):
            ticks = [tick for tick in candidates if low <= tick <= high]
            is_few = len(ticks) <= _MAX_TICKS or candidates is self._preferred
            if is_few and all(self._fit(*pair, points_per_decade) for pair in pairwise(ticks)):
                return ticks or [float(f"{math.sqrt(low * high):.3g}")]
        raise AssertionError("a single tick always fits")

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        low, high = sorted((v0, v1))
        if not 0 < high < math.inf:
            return 1, 10
        if low <= 0:
            low = min(high, self.axis.get_minpos())
        return (low / 1.5, high * 1.5) if math.isclose(low, high) else (low, high)

    def _candidates(self, low: float, high: float) -> Iterator[Sequence[float]]:
        if sum(low <= tick <= high for tick in self._preferred) > 1:
            yield self._preferred
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for multiples in _MULTIPLES:
            yield [multiple * 10.0**decade for decade in decades for multiple in multiples]
        for stride in count(1):
            yield [10.0**decade for decade in decades if decade % stride == 0]

    def _fit(self, first: float, second: float, points_per_decade: float) -> bool:
        needed: float = _LINE_POINTS
        if isinstance(self.axis, XAxis):
            digits = len(tick_label(first)) + len(tick_label(second))
            needed = _DIGIT_POINTS * digits / 2 + _GAP_POINTS
        return math.log10(second / first) * points_per_decade >= needed


def tick_label(value: float) -> str:
    """Write a tick's value as in 0.05, 2,000 and 3×10⁶."""
    if value <= 0 or 1e-4 <= value < 1e6:
        return f"{value:,.6g}"
    mantissa, exponent = f"{value:.2e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(mantissa) == 1 else f"{float(mantissa):g}×{power}"


def plain_log_ticks(axis: Axis, preferred: Sequence[float] = ()) -> None:
    """Label a logarithmic axis with ordinary numbers."""
    axis.set_major_locator(_RoomyLocator(preferred))
    axis.set_major_formatter(FuncFormatter(lambda value, _: tick_label(float(value))))
    axis.set_minor_locator(NullLocator())


def log_scale(axis: Axis, preferred: Sequence[float] = ()) -> None:
    """Make an axis logarithmic, if one that it is shared with has not done so."""
    if axis.get_scale() != "log":
        set_scale = axis.axes.set_xscale if isinstance(axis, XAxis) else axis.axes.set_yscale
        set_scale("log")
        plain_log_ticks(axis, preferred)


def spans_orders(values: Sequence[float]) -> bool:
    """Tell whether values are better seen on a logarithmic axis."""
    return bool(len(values) and min(values) > 0 and max(values) >= 4 * min(values))


def label_categories(axis: Axis, names: Sequence[str]) -> None:
    """Put names at 0, 1, 2 and so on, and slant them if they would touch on an x axis."""
    axis.set_ticks(range(len(names)), names)
    widest = max(len(part) for name in names for part in name.split("\n"))
    if isinstance(axis, XAxis) and widest > letters_along(axis) / len(names):
        axis.set_tick_params(labelrotation=40)
        for label in axis.get_ticklabels():
            label.set(horizontalalignment="right", rotation_mode="anchor")


def label_axis(panel: Axes, axis: str, positions: Sequence[float], log: bool = False) -> None:
    """Label the x axis with a setting and its values. `log` makes it logarithmic in any case."""
    panel.set_xlabel(setting_label(axis))
    distinct = sorted(set(positions))
    if log or spans_orders(distinct):
        log_scale(panel.xaxis, distinct)
    elif len(distinct) <= 6:
        panel.set_xticks(distinct, [f"{value:,.4g}" for value in distinct])
