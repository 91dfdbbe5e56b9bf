"""A user's table, with one row for each run, is read into the arrays that laws are fitted to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.caveats import failure_counts
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.table_laws import Runs, screen_runs, table_law
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.names import fold_case, match_name, quoted_list
from metatransfer.schema import FAILED_STATUSES, Value
from metatransfer.tasks.files.tables import UserTable, read_table, table_from_frame
from metatransfer.tasks.files.values import (
    as_labels,
    as_numbers,
    as_text,
    as_text_or_gap,
    decimal_point,
)

_TRUE = ("1", "1.0", "true", "t", "yes", "y")
_FALSE = ("0", "0.0", "false", "f", "no", "n")
_TOTALS = ("total", "totals", "grand total", "sum")


def table_laws(
    source: Location | pd.DataFrame,
    measure: str | None,
    orders: Sequence[Sequence[str]],
    by: Sequence[str],
    request: Request,
) -> list[Law]:
    """Fit a law for each group of rows and each of `orders`, which all list the same axes."""
    if isinstance(source, pd.DataFrame):
        table = table_from_frame(source)
    else:
        table = read_table(Folder(source).local or Path(), [measure or "", *orders[0]])
    columns = list(table.cells.columns)
    if not measure or not orders[0]:
        raise InputError(f"Name the measure and the axis. The columns are {quoted_list(columns)}.")
    measure = match_name(measure, columns, "column")
    orders = [[match_name(name, columns, "column") for name in order] for order in orders]
    by = [match_name(name, columns, "column") for name in by]
    names = [measure, *orders[0], *by]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The column '{twice[0]}' is named twice.")
    if has_totals := _ends_with_totals(table):
        table = replace(table, cells=table.cells.iloc[:-1])
    runs, statuses, is_time = _runs(table, measure, orders[0])
    has_size, has_failed = ~np.isnan(runs.sizes).any(axis=1), np.isin(statuses, FAILED_STATUSES)
    is_left_out = has_failed | (statuses == "wrong")
    is_usable = (runs.censored | ~np.isnan(runs.values)) & has_size & ~is_left_out
    is_ours = np.isin(statuses, OUTCOMES).all()
    if not (is_usable | has_failed & has_size).any():
        raise InputError(f"No row has a number in each of {quoted_list([measure, *orders[0]])}.")
    laws = []
    for group, rows in _groups(table, by):
        kept = rows[is_usable[rows]]
        if not len(kept) and all(value is None for value in group.values()):
            continue  # such as a row of units
        _refuse_mixed_cells(table, runs, kept)
        left_out = Counter(statuses[rows[is_left_out[rows]]].tolist())
        outcomes = Counter(np.where(runs.censored[kept], "censored", "done").tolist()) + left_out
        skipped = len(rows) - outcomes.total() + table.short_rows
        caveats = [f"Rows without a finite value are left out: {skipped:,}."] if skipped else []
        caveats += ["The last row holds totals, and is left out."] if has_totals else []
        caveats += _unknown_statuses(statuses[kept])
        caveats += [f"Wrong runs are left out: {left_out['wrong']:,}."] if left_out["wrong"] else []
        group_runs, overruled = runs.select(kept), None
        if is_ours and has_failed[rows].any():
            counted = rows[((is_usable | is_left_out) & has_size)[rows]]
            group_runs, screening = screen_runs(
                runs.select(counted), statuses[counted], orders[0], is_time
            )
            caveats, overruled = [*screening.caveats, *caveats], screening.overruled
        elif counts := failure_counts(outcomes, outcomes.total()):
            caveats.append(f"Runs that gave no result are left out: {counts}.")
        for order in orders:
            series = Series(tuple(order), group, ())
            sizes = group_runs.sizes[:, [orders[0].index(axis) for axis in order]]
            law = Law(measure, series, overruled=overruled)
            if not overruled:
                law = table_law(measure, series, replace(group_runs, sizes=sizes), request)
            laws.append(replace(law, caveats=[*law.caveats, *caveats], table_outcomes=outcomes))
    return laws


def _ends_with_totals(table: UserTable) -> bool:
    """Tell whether the last row, and no other, is labelled as a spreadsheet's sums."""
    for _, column in table.cells.items():
        if len(column) > 1 and str(column.iloc[-1]).strip(" :").casefold() in _TOTALS:
            return int((column == column.iloc[-1]).sum()) == 1
    return False


def _unknown_statuses(statuses: np.ndarray) -> list[str]:
    """Return a caveat if runs differ in a status that means nothing here, such as `crashed`."""
    words = sorted(set(statuses.tolist()) - {"censored", "converged", "done"})
    if len(words) < 2 and not (words and np.isin(statuses, ("converged", "done")).any()):
        return []
    return [f"Runs count as finished if their status is {quoted_list(words)}."]


def _runs(table: UserTable, measure: str, axes: Sequence[str]) -> tuple[Runs, np.ndarray, bool]:
    """Return the runs, with NaN for no number, their outcomes, and whether `measure` is a time."""
    point = decimal_point(replace(table, cells=table.cells[[measure, *axes]]))
    values = _numbers(table, measure, point)
    sizes = np.column_stack([_numbers(table, axis, point, positive=True) for axis in axes])
    statuses = _statuses(table)
    # In a results folder's table `runs`, a time is a count that the converged runs alone have.
    is_time = np.isnan(values[statuses != "converged"]).all() and not (values % 1 > 0).any()
    is_stored = _special(table, "cell_id") is not None and _special(table, "run_id") is not None
    through_means = is_stored and not is_time
    if through_means:
        # A user's task stores null for what is not finite, and may do so in a run that is `done`.
        if (tasks := _special(table, "task")) is not None:
            is_own = as_text(tasks).str.contains(":", regex=False, na=False).to_numpy(bool)
            statuses = np.where(
                is_own & np.isnan(values) & (statuses == "done"), "diverged", statuses
            )
        statuses = np.where(np.isin(statuses, FAILED_STATUSES), statuses, "done")
    censored = statuses == "censored"
    if censored.any() and (values <= 0).any():
        raise InputError(f"'{measure}' has censored runs, so it must be above 0 in every run.")
    replicates = _codes(_special(table, "replicate", "seed"))
    searches = _codes(_special(table, "repeat") if is_stored else None)
    searches = np.zeros(len(values), int) if searches is None else searches
    names = None if is_stored else _codes(_special(table, "run", "run_id", "name"))
    runs = Runs(sizes, values, censored, replicates, searches, names, through_means)
    return runs, statuses, bool(is_time or censored.any())


def _codes(column: "pd.Series | None") -> Ints | None:
    """Number a column's distinct values, in a way that does not depend on the order of the rows."""
    return None if column is None else pd.factorize(as_text(column).fillna(""), sort=True)[0]


def _refuse_mixed_cells(table: UserTable, runs: Runs, rows: Ints) -> None:
    """Refuse to pool runs of one size that a folder's own table puts in different cells."""
    cells = _special(table, "cell_id")
    if cells is not None and cells.iloc[rows].nunique() > len(np.unique(runs.sizes[rows], axis=0)):
        raise InputError(
            "These runs have several values of 'cell_id' at one size. Name the results folder "
            "instead, or with `by` the columns that tell them apart, such as 'arm'."
        )


def _numbers(table: UserTable, name: str, point: str, positive: bool = False) -> Floats:
    numbers, others = as_numbers(table.cells[name], point)
    if len(others) and np.isnan(numbers).all() and others.str.lower().isin(_TRUE + _FALSE).all():
        numbers[others.index] = others.str.lower().isin(_TRUE)
        others = others.iloc[:0]
    if len(others):
        raise InputError(
            f"The column '{name}' must hold numbers, and has '{others.iloc[0][:60]}' in row "
            f"{int(others.index[0]) + 1:,} below the header."
        )
    if positive and (rows := np.flatnonzero(numbers <= 0)).size:
        raise InputError(
            f"Sizes must be above 0, and '{name}' is {numbers[rows[0]]:g} in row {rows[0] + 1:,} "
            "below the header."
        )
    return numbers


def _special(table: UserTable, *names: str) -> "pd.Series | None":
    """Return the first of the columns `names` that the table has, in any case."""
    columns = {fold_case(column): column for column in table.cells}
    return next((table.cells[columns[name]] for name in names if name in columns), None)


def _statuses(table: UserTable) -> np.ndarray:
    """Return each run's outcome, from a column `censored` or else `status`."""
    if (flags := _special(table, "censored")) is not None:
        words = as_text_or_gap(flags).str.lower().fillna(_FALSE[0])
        if len(unknown := words[~words.isin([*_TRUE, *_FALSE])]):
            raise InputError(
                f"The column 'censored' must be true or false, not '{unknown.iloc[0][:60]}'."
            )
        return np.where(words.isin(_TRUE), "censored", "done")
    if (statuses := _special(table, "status")) is not None:
        return as_text_or_gap(statuses).str.lower().fillna("done").to_numpy(str)
    return np.full(len(table.cells), "done")


def _groups(table: UserTable, by: Sequence[str]) -> list[tuple[dict[str, Value], np.ndarray]]:
    """Return each group's values of `by`, and its rows, in the order of the table."""
    cells = table.cells
    if not by:
        return [({}, np.arange(len(cells)))]
    keys = cells[by].apply(as_labels) if table.separator else cells[by]
    codes = keys.groupby(list(by), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    if codes.max() >= MAX_SERIES:
        raise InputError(f"There are {codes.max() + 1:,} groups, and the limit is {MAX_SERIES}.")
    members = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    firsts = keys.iloc[[rows[0] for rows in members]].to_dict("records")
    return [
        ({str(name): _plain(value) for name, value in first.items()}, rows)
        for first, rows in zip(firsts, members, strict=True)
    ]


def _plain(value: object) -> Value:
    if pd.isna([value])[0]:
        return None
    return value if isinstance(value, bool | int | float) else str(value)
