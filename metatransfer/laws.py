"""`fit` and `predict` take a results folder or a table of runs, and give its scaling laws.

A results folder needs only `analysis`, so it opens whatever has become of the code that filled it.
Reading a user's table and writing a study file need more, which is imported where they happen.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.groups import value_of, varying_keys
from metatransfer.analysis.cells.measured_axes import along
from metatransfer.analysis.laws.fitting.export import laws_frame
from metatransfer.analysis.laws.fitting.forms import SUM
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.request import BoundsOption, Request
from metatransfer.analysis.laws.fitting.task_laws import folder_laws
from metatransfer.analysis.laws.predicting.forecast import (
    Forecast,
    forecasts,
    prediction_frame,
    require_predictable,
)
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.frame_cells import number_groups
from metatransfer.analysis.results.frames import described_measures
from metatransfer.analysis.results.manifest import MANIFEST
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.selection import cells_of_all
from metatransfer.errors import InputError
from metatransfer.names import as_list
from metatransfer.reading import Reading, Words, expand_sizes

Source = Location | pd.DataFrame
Targets = Mapping[str, float | str | Iterable[float | str]] | pd.DataFrame
_MAX_TARGETS = 5000


def fit(
    folder: Source,
    measure: str | None = None,
    axis: str | Sequence[str] | None = None,
    form: str | None = None,
    *,
    by: str | Sequence[str] = (),
    statistic: str | None = None,
    bounds: BoundsOption = None,
    best_over: str | Sequence[str] = (),
    average_over: str | Sequence[str] = (),
    better: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    finished: str | Sequence[str] = (),
    unfinished: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Fit scaling laws, and return a row for each law and axis with the keys of `fits.json`.

    Args:
        folder: A results folder, or a DataFrame or a file with one row for each run.
        measure: A measure, or `best_` and a searched setting. The default is the task's objective.
        axis: A swept setting or a measure such as `parameters`, or two to fit together. A folder's
            default is every swept setting.
        form: `power`, `power plus floor`, `broken` or `sum`, whose exponent is then given whether
            or not it holds. A sum's exponent is the α of E + A/x^α + B/y^β.
        by: Columns of a table, each of whose combinations gets a law of its own.
        statistic: `geometric mean`, `mean` or `median`: what the law is of, among a size's runs.
        bounds: The least and the greatest possible value, or `"none"`. By default a measure that
            looks like a share is taken for one.
        best_over: Columns of settings, of which each size keeps only the best values.
        average_over: Columns of settings that count as noise, even if they move the measure.
        better: `lower` or `higher`, for `best_over`. The default is from the measure's name.
        decimal: The decimal mark, `.` or `,`, if the table leaves it open.
        sheet: The sheet of a workbook.
        finished: Words of a status column that stand for a finished run.
        unfinished: Words of a status column whose runs are left out.

    Examples:
        >>> runs = pd.DataFrame({"size": [4, 16, 64, 256, 1024], "time": [21, 39, 82, 158, 322]})
        >>> laws = metatransfer.fit(runs, "time", "size")
        >>> laws[["exponent", "low", "high"]].round(2)
           exponent   low  high
        0      0.49  0.47  0.52
    """
    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    request = Request.read(form, statistic, bounds)
    return laws_frame(fit_laws(folder, measure, axis, by, request, reading))


def predict(
    source: Source,
    measure: str | None = None,
    at: Targets | None = None,
    *,
    by: str | Sequence[str] = (),
    statistic: str | None = None,
    bounds: BoundsOption = None,
    best_over: str | Sequence[str] = (),
    average_over: str | Sequence[str] = (),
    better: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    finished: str | Sequence[str] = (),
    unfinished: str | Sequence[str] = (),
    check: str | PathLike[str] | None = None,
) -> pd.DataFrame:
    """Predict a measure at other sizes, in a row for each group and size.

    The prediction is in `estimate`, `low` and `high`. The columns `backtest_*` show how the smaller
    sizes predict the largest. A results folder also gives `run_seconds`, and if tuned
    `search_seconds` and `best_` with each searched setting. The arguments from `best_over` to
    `unfinished` say how to read a table, as for `fit`.

    Args:
        source: A results folder, or a DataFrame or a file with one row for each run.
        measure: The column to predict. A folder's default is its task's objective.
        at: The sizes, such as 2000 or `"70M"`, for one axis or two, which are settings or
            measures. Two axes are crossed, unless a DataFrame pairs them.
        by: Columns of a table, each of whose combinations is predicted on its own.
        statistic: `geometric mean`, `mean` or `median`: what the law is of, among a size's runs.
        bounds: The least and the greatest possible value, or `"none"`. By default a measure that
            looks like a share is taken for one.
        check: Where to write a study file that runs these sizes, to check the prediction.

    Examples:
        >>> rows = metatransfer.predict("results/demo", at={"categories": [80, 160]})
        >>> rows[["categories", "measure"]]
           categories              measure
        0          80  samples_to_converge
        1         160  samples_to_converge
    """
    reading = Reading(decimal, sheet, finished, unfinished, best_over, average_over, better)
    request = Request.read(None, statistic, bounds)
    return prediction_frame(make_forecasts(source, measure, at, by, request, check, reading))


def fit_laws(
    source: Source, measure: str | None, axis: Words, by: Words, request: Request, reading: Reading
) -> list[Law]:
    """Do the work of `fit`, and return the laws themselves."""
    axes = _read_axes(axis)
    if request.form == SUM and len(axes) != 2:
        raise InputError("The form 'sum' needs two axes.")
    if results := results_at(source, by, reading):
        laws = folder_laws(results, measure, axes, request, as_reported=True)
        laws = [law.with_form(request.form) for law in laws]
    else:
        from metatransfer.study.commands.laws.run_table import table_laws

        source, by = _place_runs(source, axes, by, reading)
        laws = table_laws(source, measure, list(permutations(axes)), by, request, reading)
    return [law.with_other_axis_free() for law in laws]


def make_forecasts(
    source: Source,
    measure: str | None,
    at: Targets | None,
    by: Words,
    request: Request,
    check: str | PathLike[str] | None,
    reading: Reading,
) -> list[Forecast]:
    """Do the work of `predict`, and return the forecasts themselves."""
    axes, sizes = read_targets(at)
    if results := results_at(source, by, reading):
        laws = folder_laws(results, measure, axes, request)
    elif check:
        raise InputError("Only a results folder has the settings to write a study file from.")
    else:
        from metatransfer.study.commands.laws.run_table import table_laws

        source, by = _place_runs(source, axes, by, reading)
        laws = table_laws(source, measure, [axes], by, request, reading)
    require_predictable(laws)
    made = [forecast for law in laws for forecast in forecasts(law, sizes)]
    if check and results:
        from metatransfer.study.commands.laws.study_files import checking_study, write_study

        comment = f"Checks the prediction of {laws[0].measure} from {results.folder}."
        runnable = [forecast.against_settings() for forecast in made]
        write_study(checking_study(results.manifest, runnable), Path(check), comment)
    return made


def results_at(source: Source, by: Words = (), reading: Reading | None = None) -> Results | None:
    """Open the results folder that `source` names. Return None for a table."""
    if isinstance(source, pd.DataFrame):
        return None
    folder = Folder(source)
    path = folder.local
    if path and not path.exists():
        raise InputError(f"{folder} is not a results folder or a table: it does not exist.")
    if path and (path.is_file() or any(path.glob("*.parquet"))) and not folder.has(MANIFEST):
        return None
    results = Results(folder)
    if as_list(by):
        raise InputError("`by` is for tables. A folder's groups are its arms and swept settings.")
    if given := [name for name, value in vars(reading or Reading()).items() if as_list(value)]:
        raise InputError(
            f"`{given[0]}` is for tables. To use it here, give the folder's table of runs, "
            f"{folder.location('runs')}, and name the measure and the axis."
        )
    return results


def _place_runs(
    source: Source, axes: list[str], by: Words, reading: Reading
) -> tuple[Source, Words]:
    """Give the runs from `load` their cells' values of any measure among `axes`, as a folder does.

    Also return `by`, which by default is what still tells their series apart.
    """
    if not isinstance(source, pd.DataFrame) or not set(axes) & described_measures(source):
        return source, by
    from metatransfer.paper import open_sources

    cells = along(cells_of_all(open_sources(source)), axes)
    if {cell.record.cell_id for cell in cells} != set(source["cell_id"]):
        return source, by  # Some rows are of controls, or of several folders.
    runs = source.copy()
    for axis in cells[0].follows:
        sizes = {cell.record.cell_id: value_of(cell, axis) for cell in cells}
        runs[axis] = runs["cell_id"].map(sizes).astype(float)
    if any(map(as_list, (by, reading.best_over, reading.average_over))):
        return runs, by
    by = varying_keys(cells, without=axes)
    return runs.assign(cell_id=number_groups(runs, [*by, *axes])), by


def read_targets(at: Targets | None) -> tuple[list[str], Floats]:
    """Read `at` into the names of the axes, and the sizes to predict [targets, axes]."""
    if not isinstance(at, Mapping | pd.DataFrame) or not len(at.keys()):
        raise InputError("Say where to predict, as in --at categories=2000.")
    axes, is_paired = _read_axes(list(map(str, at))), isinstance(at, pd.DataFrame)
    columns = [_read_sizes(str(axis), values) for axis, values in at.items()]
    if (count := len(at) if is_paired else math.prod(map(len, columns))) > _MAX_TARGETS:
        raise InputError(f"That is {count:,} sizes, and the limit is {_MAX_TARGETS:,}.")
    return axes, np.column_stack(columns) if is_paired else np.array(list(product(*columns)))


def _read_sizes(axis: str, values: Any) -> Floats:
    try:
        given = pd.Series([values] if np.isscalar(values) else list(values), dtype=object)
        sizes = expand_sizes(given.astype("str").str.strip()).to_numpy(float)
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.ndim != 1 or not sizes.size or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"The sizes of '{axis[:60]}' must be numbers above 0, as in 2000 or 70M.")
    return sizes


def _read_axes(names: Words) -> list[str]:
    axes = as_list(names)
    if len(axes) > 2 or len(set(axes)) < len(axes):
        raise InputError(f"A law has one axis or two different ones, not {', '.join(axes)}.")
    return axes
