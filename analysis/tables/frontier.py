"""A frontier has a table of its exponents, and one of its best choices at each budget."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from metatransfer.analysis.laws.frontier.frontier import (
    BOTH,
    ENVELOPE,
    SUM_LAW,
    Estimates,
    Frontier,
)
from metatransfer.analysis.report.findings.frontier import compare_methods, state_frontier
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.table import Row, Table, align_rows

_METHODS = {BOTH: "", ENVELOPE: "envelope", SUM_LAW: "sum law"}


def exponents_table(frontiers: Sequence[Frontier]) -> Table:
    rows = [
        {**each.series.group, "quantity": name}
        | {title or "exponent": estimates.get(method) for method, title in _METHODS.items()}
        for each in frontiers
        if not each.refusal
        for name, estimates in each.exponents.items()
    ]
    return Table("frontier", "The frontier's exponents against the cost", align_rows(rows))


def budgets_table(frontiers: Sequence[Frontier], budgets: Floats | None = None) -> Table:
    """Tabulate the `budgets`, or else those of the runs."""
    rows: list[Row] = []
    for each in frontiers:
        for budget, best in _by_budget(each, budgets):
            cost = float(f"{budget:.6g}")
            rows.append({**each.series.group, each.columns.cost: cost})
            rows[-1] |= {name: estimates.get(BOTH) for name, estimates in best.items()}
            size = each.columns.size
            rows[-1] |= {f"{size}, {_METHODS[m]}": best[size].get(m) for m in (ENVELOPE, SUM_LAW)}
    return Table("budgets", "The best choice at each budget", align_rows(rows))


def exponents_frame(frontiers: Sequence[Frontier]) -> pd.DataFrame:
    """Return a row for each group and quantity. A group without a frontier has NaN."""
    rows = []
    for each in frontiers:
        ends = [np.nan] * 2 if each.refusal else each.budgets[[0, -1]].tolist()
        names = *each.series.axes, each.loss.name
        for name, estimates in ({x: {} for x in names} if each.refusal else each.exponents).items():
            numbers = _spread(estimates, ("exponent", "low", "high"))
            span = {"least_cost": ends[0], "greatest_cost": ends[1]}
            rows.append({**each.series.group, "quantity": name} | numbers | span | _words(each))
    return pd.DataFrame(rows)


def budgets_frame(frontiers: Sequence[Frontier], budgets: Floats | None) -> pd.DataFrame:
    rows = []
    for each in frontiers:
        for budget, best in list(_by_budget(each, budgets)) or [(np.nan, {})]:
            numbers: dict[str, object] = {each.columns.cost: budget}
            for name, estimates in best.items():
                numbers |= _spread(estimates, (name, f"{name}_low", f"{name}_high"))
            rows.append({**each.series.group, **numbers, **_words(each)})
    return pd.DataFrame(rows)


def _by_budget(frontier: Frontier, budgets: Floats | None) -> Iterator[tuple[float, Estimates]]:
    if not frontier.refusal:
        costs = frontier.budgets if budgets is None else budgets
        yield from zip(costs.tolist(), frontier.at(costs), strict=True)


def _spread(estimates: dict[str, Estimate], names: Sequence[str]) -> dict[str, float]:
    """Give each method's estimate three columns, with the method's name before the `names`."""
    blank = Estimate(np.nan, np.nan, np.nan)
    return {
        f"{method}_{name}" if method else name: number
        for method in _METHODS
        for name, number in zip(names, astuple(estimates.get(method, blank)), strict=False)
    }


def _words(frontier: Frontier) -> dict[str, object]:
    statement = f"{state_frontier(frontier)} {compare_methods(frontier)}".strip()
    return {"agree": frontier.agree, "statement": statement, "caveats": list(frontier.caveats)}
