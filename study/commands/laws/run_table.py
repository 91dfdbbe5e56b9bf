"""A user's table, with one row for each run, gets a law for each of its groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.table_laws import Runs, screen_runs, table_law
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES
from metatransfer.analysis.laws.fitting.verdict import FEW_RUNS, Verdict
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.errors import InputError
from metatransfer.names import as_list, match_name, quoted_list
from metatransfer.reading import Reading, Words
from metatransfer.schema import FAILED_STATUSES, Value
from metatransfer.statuses import NO_RESULT, UNFINISHED, count_left_out
from metatransfer.study.commands.laws import varied_settings
from metatransfer.study.commands.laws.best_settings import Tuning
from metatransfer.study.commands.laws.run_rows import RunRows, read_rows
from metatransfer.tasks.files.tables import UserTable, drop_totals, read_table
from metatransfer.tasks.files.values import as_labels, as_text


def table_laws(
    source: Location | pd.DataFrame,
    measure: str | None,
    orders: Sequence[Sequence[str]],
    by: Words,
    request: Request,
    reading: Reading,
) -> list[Law]:
    """Fit a law for each group of rows and each of `orders`, which all list the same axes."""
    path = source if isinstance(source, pd.DataFrame) else Folder(source).local or Path()
    expected = list(filter(None, [measure, *orders[0]]))
    table = drop_totals(read_table(path, expected, sheet=reading.sheet))
    columns = list(table.cells.columns)
    if not measure or not orders[0]:
        raise InputError(f"Name the measure and the axis. The columns are {quoted_list(columns)}.")
    [measure], by, best_over, average_over, *orders = (
        [match_column(name, columns) for name in as_list(names)]
        for names in (measure, by, reading.best_over, reading.average_over, *orders)
    )
    axes = orders[0]
    names = [measure, *axes, *by, *best_over, *average_over]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The column '{twice[0]}' is named twice.")
    reading = replace(reading, best_over=best_over, average_over=average_over)
    chooser = Chooser(table, read_rows(table, measure, axes, by, reading), reading)
    request = bound_percents(request, table.cells[measure], chooser.read.runs)
    laws = []
    for group, rows in group_rows(table, by):
        if not chooser.is_usable[rows].any() and all(value is None for value in group.values()):
            continue  # such as a row of units
        runs, overruled, caveats, outcomes = chooser.choose_runs(rows)
        tuning = chooser.rank_settings(rows)
        for order in orders:
            series, places = Series(tuple(order), group, ()), list(map(axes.index, order))
            law = Law(measure, series, overruled=overruled)
            if not overruled:
                turned = replace(runs, sizes=runs.sizes[:, places])
                law = table_law(measure, series, turned, request)
                law = tuning.add_laws(law, places) if tuning else law
            laws.append(replace(law, caveats=[*law.caveats, *caveats], table_outcomes=outcomes))
    return laws


class Chooser:
    """Chooses the runs to fit in each group of a table's rows, and says what it leaves out."""

    def __init__(self, table: UserTable, read: RunRows, reading: Reading) -> None:
        self.table, self.read, self.reading, runs = table, read, reading, read.runs
        has_size = (runs.sizes > 0).all(axis=1)
        self.has_failed = np.isin(read.outcomes, FAILED_STATUSES)
        self.is_lost = np.isin(read.outcomes, NO_RESULT)
        has_no_result = self.is_lost | (read.outcomes == "wrong")
        has_value = runs.censored | ~np.isnan(runs.values)
        self.is_usable = has_value & has_size & ~has_no_result
        self.is_run = self.is_usable | has_no_result
        self.has_our_words = bool(read.words.isin(OUTCOMES).all())
        if not (self.is_usable | self.has_failed & self.has_our_words).any():
            lost = count_left_out(read.words[self.is_lost], len(runs.values))
            row = f"{lost[0]} No other row" if lost else "No row"
            names = quoted_list([read.measure, *read.axes])
            raise InputError(f"{row} has a number in each of {names}.")

    def choose_runs(self, rows: Ints) -> tuple[Runs, Verdict | None, list[str], Counter[str]]:
        """Return a group's runs, any verdict in place of a fit, caveats, and counts of outcomes."""
        read, caveats = self.read, self._count_skipped(rows)
        rows = rows[self.is_run[rows]]
        lost = count_left_out(read.words.iloc[rows[self.is_lost[rows]]], len(rows))
        if tuning := self.rank_settings(rows):
            rows = rows[read.outcomes[rows] != UNFINISHED][tuning.is_best]
            caveats += tuning.caveats(read.axes)
        kept = rows[self.is_usable[rows]]
        self._refuse_mixed_cells(kept)
        ended = np.where(read.runs.censored, "censored", "done")
        outcomes = Counter(np.where(self.is_usable, ended, read.outcomes)[rows].tolist())
        if outcomes["wrong"]:
            caveats.append(f"Wrong runs are left out: {outcomes['wrong']:,}.")
        runs, overruled = read.runs.select(kept), None
        if self.has_our_words and self.has_failed[rows].any():
            runs, screening = screen_runs(
                read.runs.select(rows), read.outcomes[rows], read.axes, read.is_time
            )
            caveats, overruled = [*screening.caveats, *caveats], screening.overruled
        else:
            caveats += lost
            overruled = None if len(kept) else Verdict(FEW_RUNS, "no run has a value")
        if not overruled and len(valued := kept[~np.isnan(read.runs.values[kept])]):
            judged, others = read.runs.select(valued), self.table.cells[read.others].iloc[valued]
            settings = varied_settings.find_settings(others, judged, read.point)
            overruled, notes = varied_settings.judge_settings(
                settings, judged, read.measure, as_list(self.reading.average_over)
            )
            caveats += notes
        return runs, overruled, caveats, outcomes

    def rank_settings(self, rows: Ints) -> Tuning | None:
        """Rank the settings of `best_over` among a group's runs that have ended, if it has any."""
        read, rows = self.read, rows[self.is_run[rows] & (self.read.outcomes[rows] != UNFINISHED)]
        if not (self.reading.best_over and self.is_usable[rows].any()):
            return None
        usable = read.runs.select(self.is_usable)
        better, why = varied_settings.choose_direction(read.measure, usable, self.reading.better)
        columns = self.table.cells[as_list(self.reading.best_over)].iloc[rows]
        settings = columns.apply(varied_settings.read_setting, point=read.point)
        return Tuning(settings, read.runs.select(rows), ~self.is_usable[rows], better, why)

    def _count_skipped(self, rows: Ints) -> list[str]:
        at_zero = (self.read.runs.sizes[rows] == 0).any(axis=1).sum()
        blank = (~self.is_run[rows]).sum() - at_zero
        counts = {
            "Rows without a finite value": blank + self.table.short_rows,
            f"Rows where {' or '.join(self.read.axes)} is 0 have no logarithm, and": at_zero,
        }
        sentences = [f"{rows} are left out: {count:,}." for rows, count in counts.items() if count]
        return [*sentences, *self.table.notes]

    def _refuse_mixed_cells(self, rows: Ints) -> None:
        """Refuse to pool runs of one size that a folder's own table puts in different cells."""
        cells, sizes = self.read.cells, np.unique(self.read.runs.sizes[rows], axis=0)
        if cells is not None and cells.iloc[rows].nunique() > len(sizes):
            raise InputError(
                "These runs have several values of 'cell_id' at one size. Name the results folder "
                "instead, or with `by` or `best_over` the columns that tell them apart, such as "
                "'arm'."
            )


def match_column(name: str, columns: Sequence[str]) -> str:
    """Return the column that a user means. The nested `config/lr` may be typed as `config.lr`."""
    nested = str(name).replace(".", "/")
    return match_name(
        nested if name not in columns and nested in columns else name, columns, "column"
    )


def bound_percents(request: Request, column: pd.Series, runs: Runs) -> Request:
    """Give a measure that is typed with `%` the bounds 0 and 100, if its values allow that."""
    is_share = not (runs.censored | (runs.values < 0) | (runs.values > 100)).any()
    if request.bounds is None and is_share and as_text(column).str.contains("%").any():
        return replace(request, bounds=(0.0, 100.0))
    return request


def group_rows(table: UserTable, by: Sequence[str]) -> list[tuple[dict[str, Value], np.ndarray]]:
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
