"""What a frontier says in sentences, in a report and on the terminal."""

import numpy as np

from metatransfer.analysis.cells.series import format_group
from metatransfer.analysis.laws.frontier.frontier import BOTH, ENVELOPE, SUM_LAW, Frontier
from metatransfer.analysis.report.findings.phrases import Finding, abridge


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
    if frontier.refusal:
        return ""
    if not frontier.envelope:
        return (
            "That rests on the sum law alone, since fewer than two budgets have a clear best size "
            "between those that were run."
        )
    if not frontier.sum_law:
        return "That rests on the envelope alone, since the runs do not determine the sum law."
    size = frontier.columns.size
    envelope, law = (abridge(frontier.exponents[size][each]) for each in (ENVELOPE, SUM_LAW))
    if frontier.agree:
        doubt = "" if frontier.law_fits else ", but the sum law misfits, so the intervals span both"
        return f"The envelope, with {envelope}, and the sum law, with {law}, agree{doubt}."
    middle = np.exp(np.log(frontier.budgets).mean(keepdims=True))
    [best] = (row[size] for row in frontier.at(middle))
    return (
        f"The envelope and the sum law disagree. Their exponents are {envelope} and {law}, and at "
        f"{frontier.columns.cost} = {middle[0]:.3g} their best sizes are "
        f"{best[ENVELOPE].value:.3g} and {best[SUM_LAW].value:.3g}. The envelope is quoted, and "
        "the intervals span both."
    )


def frontier_finding(frontier: Frontier) -> Finding:
    details = compare_methods(frontier), *frontier.caveats
    return Finding(state_frontier(frontier), " ".join(details).strip())
