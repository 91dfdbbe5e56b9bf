"""A setting that varies within a size is no noise, so it is named, and may withhold the law."""

import shlex
from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from metatransfer.analysis.laws.fitting.table_laws import Runs
from metatransfer.analysis.laws.fitting.verdict import Verdict
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.names import quoted_list
from metatransfer.statuses import FALSE, TRUE
from metatransfer.study.commands.laws import column_roles as roles
from metatransfer.tasks.files.values import as_labels, is_numeric, parse_numbers

MIXED = "the runs of a size differ in a setting"
_SIGNIFICANCE = 0.001
_MATERIAL = 0.1
"""A setting matters if it moves the logarithms by this part of what the size does, or by this."""
_MAX_LABELS = 50


def read_setting(column: pd.Series, point: str) -> pd.Series:
    """Return a column as numbers if it holds nothing else, and otherwise as labels."""
    numbers, others = parse_numbers(column, point)
    return (as_labels(column) if len(others) else pd.Series(numbers)).reset_index(drop=True)


def find_settings(columns: pd.DataFrame, runs: Runs, point: str) -> pd.DataFrame:
    """Return the columns that vary within a size and are settings, by their names or values."""
    cells = runs.cells
    names = [name for name in columns.columns if roles.may_be_setting(name, False)]
    names = [name for name in names if _varies(columns[name], cells)]
    if runs.names is not None:  # What changes as a run goes on was logged, as a schedule's rate is.
        parts = cells * (runs.names.max() + 1) + runs.names
        logged = [name for name in names if _varies(columns[name], parts)]
        if progress := [name for name in logged if roles.has_word(name, roles.PROGRESS)]:
            names = [name for name in names if name not in logged or name in progress]
    read = {name: read_setting(columns[name], point) for name in names}
    return pd.DataFrame({n: read[n] for n in names if _is_setting(n, read[n], runs.values, cells)})


def _is_setting(name: str, column: pd.Series, values: Floats, cells: Ints) -> bool:
    is_number = is_numeric(column) or column.dropna().str.lower().isin(TRUE + FALSE).all()
    if not roles.may_be_setting(name, bool(is_number)) or not _varies(column, cells):
        return False
    is_known = is_numeric(column) and roles.has_word(name, f"{roles.TUNED} {roles.PROGRESS}")
    if is_known or roles.is_marked_as_setting(name):
        return True
    codes, distinct = pd.factorize(column)
    if len(distinct) > _MAX_LABELS or not _varies(pd.Series(values), codes):
        return False  # It is too fine for a setting, or only restates the measure.
    # The rounded values of a metric recur too, but only at neighbouring sizes.
    needed = max(2, (cells.max() + 1) / 2) if is_numeric(column) else 2
    return bool(pd.Series(cells).groupby(column).nunique().mean() >= needed)


def judge_settings(
    settings: pd.DataFrame, runs: Runs, measure: str, averaged: Collection[str]
) -> tuple[Verdict | None, list[str]]:
    """Withhold the law if a setting that is not `averaged` moves the measure. Name the others."""
    judged = [name for name in settings.columns if name not in averaged]
    movers = [name for name in judged if _moves(name, settings[name], runs, len(judged))]
    if not movers:
        varied = (
            f"Settings that vary within a size count as noise: {quoted_list(settings.columns)}."
        )
        return None, [varied] if len(settings.columns) else []
    name = shlex.quote(movers[0][:60])
    tuned = [shlex.quote(each[:60]) for each in movers if roles.has_word(each, roles.TUNED)]
    axis = f", --axis {name}" if is_numeric(settings[movers[0]]) and runs.sizes.shape[1] < 2 else ""
    reason = (
        f"'{measure}' depends on {quoted_list(movers)}. Give --best-over "
        f"{' --best-over '.join(tuned or [name])} for the best at each size, or else --by "
        f"{name}{axis} or --average-over {name}"
    )
    return Verdict(MIXED, reason), []


def choose_direction(measure: str, runs: Runs, given: str | None) -> tuple[str, str]:
    """Return which way a measure is better, and a sentence that says why."""
    if given:
        return given, f"{given.title()} '{measure}' is better, as asked."
    better, why = roles.direction_of(measure), "by its name"
    if not better:
        line = np.column_stack([np.ones(len(runs.values)), np.log(runs.sizes)])
        rises = np.linalg.lstsq(line, pd.Series(runs.values).rank(na_option="bottom"))[0][1:].sum()
        if rises > 0 and np.nanmax(runs.values) > 1:
            raise InputError(
                f"'{measure}' may be a cost or a score. Give --better lower or higher."
            )
        better, why = ("higher", "as it rises to 1") if rises > 0 else ("lower", "as it falls")
    return better, f"{better.title()} '{measure}' is taken for better, {why}. --better sets that."


def _varies(column: pd.Series, within: Ints) -> bool:
    """Tell whether a column has several values for some value of `within`."""
    codes = pd.Series(pd.factorize(column.astype("str") if column.dtype == object else column)[0])
    return bool((codes != codes.groupby(within).transform("first")).any())


def _moves(name: str, setting: pd.Series, runs: Runs, tests: int) -> bool:
    """Tell whether a setting moves the measure within sizes both beyond doubt and by much.

    Rows that share a size, a seed and the setting count as one, and so do all of one run.
    """
    cells, values = runs.cells, pd.Series(runs.values)
    if is_numeric(setting):
        ends = setting.groupby(cells)
        if roles.has_word(name, roles.PROGRESS) and not (ends.max() > 2 * ends.min()).any():
            return False  # These are the last checkpoints of a run.
        ranks = setting.rank(method="dense", na_option="top", pct=True)
        terms = pd.DataFrame({"line": ranks, "bend": ranks**2})
    else:
        common = setting.where(setting.isin(setting.value_counts().index[:_MAX_LABELS]))
        terms = pd.get_dummies(common, dtype=float)
    logs = pd.Series(np.log(values) if values.min() > 0 else values / values.abs().mean())
    material = _MATERIAL * min(1, logs.groupby(cells).mean().std())
    place = np.log(runs.sizes).sum(axis=1)
    trends = terms.mul(place - place.mean(), axis=0)
    rows = pd.DataFrame(np.column_stack([logs, terms, trends]))
    rows -= rows.groupby(cells).transform("mean")
    seeds = 0 if runs.replicates is None else runs.replicates
    run = cells if runs.names is None else runs.names
    keys = pd.DataFrame({"run": run, "seed": seeds, "setting": setting})
    units = rows.groupby(keys.groupby(list(keys), dropna=False).ngroup()).mean().to_numpy()
    dof = len(units) - (1 if _varies(pd.Series(cells), run) else cells.max() + 1)
    # Ranks show an effect that a few diverged runs would drown, and trends one that turns.
    ranked = pd.Series(units[:, 0]).rank().to_numpy()
    designs = units[:, 1 : 1 + terms.shape[1]], units[:, 1:]
    tried = [_regress(y, x, dof) for y in (units[:, 0], ranked - ranked.mean()) for x in designs]
    return min(p for p, _ in tried) * tests < _SIGNIFICANCE and tried[1][1] > material


def _regress(values: Floats, terms: Floats, dof: int) -> tuple[float, float]:
    """Return the p-value of the F test of `terms`, and the root mean square that they explain."""
    terms = terms * (abs(terms).max(axis=0) > 1e-9)
    weights, _, rank, _ = np.linalg.lstsq(terms, values, rcond=1e-9)
    explained, left = np.sum((terms @ weights) ** 2), np.sum((values - terms @ weights) ** 2)
    if not 0 < rank < dof:
        return 1.0, float(np.sqrt(explained / len(values)))
    ratio = explained / rank / max(left / (dof - rank), 1e-300)
    return float(fdtrc(rank, dof - rank, ratio)), float(np.sqrt(explained / len(values)))
