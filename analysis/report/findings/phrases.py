"""The small parts of the answer's sentences: names, lists, and numbers with few digits."""

import math
from collections.abc import Sequence

from metatransfer.analysis.stats.estimates import Estimate, format_number

_MAX_DECIMALS = 5


def quoted(name: str) -> str:
    return f"“{name}”"


def listed(parts: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def rounded(estimate: Estimate) -> str:
    """With the digits that its interval supports, and without an interval that has no end.

    No end is rounded to 0 or 1, where a slope, a difference or a ratio changes its meaning.
    """
    numbers = estimate.value, estimate.low, estimate.high
    if estimate.low == -math.inf and estimate.high == math.inf:
        return format_number(estimate.value)
    if type(estimate) is not Estimate:
        return str(estimate)
    margin = min(estimate.value - estimate.low, estimate.high - estimate.value)
    if margin <= 0 or not all(abs(number) < 100 for number in numbers):
        return str(estimate)
    are_whole = all(number == round(number) for number in numbers)
    fewest = 0 if are_whole else max(0, -math.floor(math.log10(margin / 2)))
    for decimals in range(fewest, _MAX_DECIMALS + 1):
        if all(end in (0, 1) or round(end, decimals) not in (0, 1) for end in numbers[1:]):
            return "{:z.{n}f} [{:.{n}f}, {:.{n}f}]".format(*numbers, n=decimals)
    return str(estimate)
