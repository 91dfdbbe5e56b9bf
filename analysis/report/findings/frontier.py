"""What a frontier says in sentences, in a report and on the terminal."""

import numpy as np

from metatransfer.analysis.cells.series import format_group
from metatransfer.analysis.laws.frontier.frontier import (
    BOTH,
    ENVELOPE,
    SUM_LAW,
    WIDE_EXPONENT,
    Frontier,
    explain_no_envelope,
)
from metatransfer.analysis.report.findings.phrases import Finding, abridge
from metatransfer.analysis.stats.estimates import format_number


def state_frontier(frontier: Frontier) -> str:
    """Say how the best size grows with the cost, or why the runs do not tell."""
    columns, group = frontier.columns, format_group(frontier.series.group)
    where = f" ({group})" if group else ""
    if frontier.refusal:
        return f"The frontier of {columns.measure}{where} is not determined: {frontier.refusal}."
    size, data = (abridge(frontier.exponents[name][BOTH]) for name in frontier.series.axes)
    low, high = frontier.budgets[[0, -1]]
    return (
        f"For the best {columns.measure}{where} at {columns.cost} = {low:.3g} to {high:.3g}, the "
        f"exponent against {columns.cost} is {size} for {columns.size} and {data} for "
        f"{columns.data}."
    )


def compare_methods(frontier: Frontier) -> str:
    """Say which methods a frontier rests on, and whether they agree."""
    if frontier.refusal or not frontier.surface:
        return ""
    size = frontier.columns.size
    if not frontier.envelope:
        quoted = frontier.exponents[size][BOTH]
        doubt = "says little, and " if quoted.high - quoted.low > WIDE_EXPONENT else ""
        why = explain_no_envelope(frontier.surface)
        return f"That {doubt}rests on the sum law alone, since {why}."
    if not frontier.sum_law:
        why = "is too uncertain" if frontier.law_fits else "does not fit"
        return f"That rests on the envelope alone, since the sum law {why}."
    envelope, law = (abridge(frontier.exponents[size][each]) for each in (ENVELOPE, SUM_LAW))
    if not (budget := frontier.disputed_budget):
        doubt = "" if frontier.law_fits else ", but the sum law misfits, so the intervals span both"
        return f"The envelope, with {envelope}, and the sum law, with {law}, agree{doubt}."
    best = frontier.at(np.array([budget]))[0][size]
    return (
        f"The envelope, with {envelope}, and the sum law, with {law}, disagree: at "
        f"{frontier.columns.cost} = {budget:.3g} the envelope's best size is {best[ENVELOPE]}, and "
        f"the sum law's is {format_number(best[SUM_LAW].value)}. The envelope is quoted, and the "
        "intervals span both."
    )


def frontier_finding(frontier: Frontier) -> Finding:
    details = compare_methods(frontier), *frontier.caveats
    return Finding(state_frontier(frontier), " ".join(details).strip())
