"""What the sentences of a report are made of: findings, names, and numbers with few digits."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metatransfer.analysis.stats.estimates import Estimate, format_number

MAX_NAMED = 3
"""A sentence names up to this many rivals or lines."""
MAX_FINDINGS = 24
"""A report lists this many findings of one kind, and then says where the others are."""
_MAX_DECIMALS = 5


class Finding(NamedTuple):
    """Holds one sentence, and the smaller print that follows it."""

    lead: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.lead} {self.detail}".strip()


def limit_findings(findings: Sequence[Finding], table: str) -> Iterator[Finding]:
    """Yield the findings that have room, and then point to the table that has the others."""
    yield from findings[:MAX_FINDINGS]
    if len(findings) > MAX_FINDINGS:
        yield Finding(f"The table of {table} has {len(findings) - MAX_FINDINGS:,} more of these.")


def quote(name: str) -> str:
    return f"“{name}”"


def abridge(estimate: Estimate) -> str:
    """Write an estimate with the digits that its interval supports, and no endless interval.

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
