"""A user's table, with one row for each run or checkpoint, gets a frontier for each group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.frontier.columns import Columns
from metatransfer.analysis.laws.frontier.frontier import Frontier, Loss, frontier_of
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.errors import InputError
from metatransfer.names import as_list, fold_case, quoted_list
from metatransfer.reading import Reading, Words
from metatransfer.study.commands.laws import column_roles as roles
from metatransfer.study.commands.laws import run_table
from metatransfer.study.commands.laws.run_rows import read_rows
from metatransfer.study.commands.laws.varied_settings import choose_direction
from metatransfer.tasks.files.tables import drop_totals, read_table


def table_frontiers(
    source: Location | pd.DataFrame,
    measure: str | None,
    given: Mapping[str, str],
    by: Words,
    request: Request,
    reading: Reading,
) -> Iterator[Frontier]:
    """Yield a frontier for each group of rows. `given` names the size, the cost or the data."""
    path = source if isinstance(source, pd.DataFrame) else Folder(source).local or Path()
    expected = list(filter(None, [measure, given.get("size"), given.get("data")]))
    table = drop_totals(read_table(path, expected, sheet=reading.sheet))
    names = list(table.cells.columns)
    [measure], by, best_over, average_over = (
        [run_table.match_column(name, names) for name in as_list(each)]
        for each in (measure or _guess_measure(names), by, reading.best_over, reading.average_over)
    )
    is_derived = "flops" not in map(fold_case, names)
    given = {
        role: name
        if is_derived and (role, fold_case(name)) == ("cost", "flops")
        else run_table.match_column(name, names)
        for role, name in given.items()
    }
    settings = (*by, *best_over, *average_over)
    named = [measure, *given.values(), *settings]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"The column '{twice[0]}' is named twice.")
    columns = Columns.choose(measure, given, [name for name in names if name not in settings])
    reading = replace(reading, best_over=best_over, average_over=average_over)
    read = read_rows(table, measure, columns.read, by, reading)
    sizes, costs = columns.complete(read.runs.sizes)
    runs = replace(read.runs, sizes=sizes, costs=costs)
    axes = columns.size, columns.data
    chooser = run_table.Chooser(table, replace(read, runs=runs, axes=axes), reading)
    request = run_table.bound_percents(request, table.cells[measure], runs)
    better, why = choose_direction(measure, runs.select(chooser.is_usable), reading.better)
    is_plain = best_over or reading.better or roles.direction_of(measure)
    for group, rows in run_table.group_rows(table, by):
        if not chooser.is_usable[rows].any() and all(value is None for value in group.values()):
            continue  # such as a row of units
        kept, overruled, caveats, _ = chooser.choose_runs(rows)
        series, loss = Series(axes, group, ()), Loss(measure, better == "higher")
        frontier = Frontier(columns, series, loss, caveats if is_plain else [why, *caveats])
        yield frontier_of(frontier, kept, request, overruled)


def _guess_measure(names: Sequence[str]) -> str:
    """Return the column `loss`, or else the only one that is named like a loss."""
    losses = [name for name in names if roles.has_word(name, "loss perplexity ppl error")]
    found = roles.columns_named(names, ["loss"]) or losses
    if len(found) != 1:
        raise InputError(f"Name the measure with --measure. There are {quoted_list(names)}.")
    return found[0]
