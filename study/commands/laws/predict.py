"""Predicting a measure, the best settings and the compute at sizes that were not run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.series import log_points
from metatransfer.analysis.laws.fitting.folder_laws import laws_along
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.predicting.forecast import (
    Forecast,
    forecasts,
    obstacle,
    prediction_caveats,
)
from metatransfer.analysis.laws.predicting.prediction import predictor_of
from metatransfer.analysis.results.manifest import Manifest
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.table import sentence
from metatransfer.errors import InputError
from metatransfer.study.commands.laws.fit import as_names, check_axes, refuse_groups
from metatransfer.study.commands.laws.run_table import Source, results_at, table_laws
from metatransfer.study.commands.laws.study_files import (
    Study,
    fixed_settings,
    study_of,
    write_study,
)

Targets = Mapping[str, float | Iterable[float]] | pd.DataFrame
MAX_TARGETS = 5000
_HEADROOM = 2
"""A run that checks a prediction may take this many times the top of its interval."""
_Row = dict[str, object]


def predict(
    source: Source,
    measure: str | None = None,
    at: Targets | None = None,
    *,
    by: str | Sequence[str] = (),
    check: str | PathLike[str] | None = None,
) -> pd.DataFrame:
    """A measure at other sizes: a row for each group and size, with `estimate`, `low` and `high`.

    The columns `backtest_*` show how the smaller sizes predict the largest. A results folder also
    gives `run_seconds`, and if tuned `search_seconds` and `best_` with each searched setting.

    Args:
        source: A results folder, or a DataFrame, CSV or Parquet file with one row for each run.
        measure: For a folder, the default is the task's objective.
        at: The sizes, for one axis or two. Those of two axes are crossed, unless they are the
            rows of a DataFrame.
        by: Columns of a table, each of whose combinations is predicted on its own.
        check: Where to write a study file that runs these sizes, to check the prediction.
    """
    return prediction_frame(make_forecasts(source, measure, at, by, check))


def make_forecasts(
    source: Source,
    measure: str | None,
    at: Targets | None,
    by: str | Sequence[str],
    check: str | PathLike[str] | None,
) -> list[Forecast]:
    axes, sizes = read_targets(at)
    if results := results_at(source):
        refuse_groups(as_names(by))
        laws = folder_laws(results, measure, axes)
    elif check:
        raise InputError("Only a results folder has the settings to write a study file from.")
    else:
        laws = _predictable(table_laws(source, measure, [axes], as_names(by)))
    made = [forecast for law in laws for forecast in forecasts(law, sizes)]
    if check and results:
        comment = f"Checks the prediction of {laws[0].measure} from {results.folder}."
        write_study(_checking_study(results.manifest, made), Path(check), comment)
    return made


def prediction_frame(made: Sequence[Forecast]) -> pd.DataFrame:
    rows = pd.DataFrame(map(_row, made))
    keys = dict.fromkeys(key for each in made for key in key_columns(each.law, each.sizes))
    return rows[[*keys, *(column for column in rows if column not in keys)]]


def read_targets(at: Targets | None) -> tuple[list[str], Floats]:
    """The axes, and the sizes [targets, axes]."""
    if not isinstance(at, Mapping | pd.DataFrame) or not len(at.keys()):
        raise InputError("Say where to predict, as in --at categories=2000.")
    axes, is_paired = list(map(str, at)), isinstance(at, pd.DataFrame)
    check_axes(axes)
    columns = [_sizes(str(axis), values) for axis, values in at.items()]
    if (count := len(at) if is_paired else math.prod(map(len, columns))) > MAX_TARGETS:
        raise InputError(f"That is {count:,} sizes, and the limit is {MAX_TARGETS:,}.")
    return axes, np.column_stack(columns) if is_paired else np.array(list(product(*columns)))


def folder_laws(results: Results, measure: str | None, axes: Sequence[str]) -> list[Law]:
    """A law for each group of cells, of which one at least can be predicted."""
    return _predictable(laws_along(results, measure, axes))


def key_columns(law: Law, sizes: Floats) -> _Row:
    """The axes, each of the group's keys, and the whole group as `fit` gives it."""
    series = law.series
    own = dict(zip(series.axes, map(plain_size, sizes), strict=True)) | series.group
    # A user's column keeps out of the way of those that every prediction has.
    taken = ("group", "measure", "estimate", "low", "high", "form", "statement", "caveats")
    renamed = {f"{name}_" if name in taken else name: value for name, value in own.items()}
    return {**renamed, "group": series.group}


def plain_size(size: float) -> int | float:
    """A whole number as an integer, so that an integer setting takes it."""
    rounded = float(f"{size:.14g}")
    return int(rounded) if rounded.is_integer() and rounded < 2**53 else float(size)


def _sizes(axis: str, values: Any) -> Floats:
    try:
        sizes = np.array([values] if np.isscalar(values) else list(values), float)
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.ndim != 1 or not sizes.size or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"The sizes of '{axis[:60]}' must be numbers above 0.")
    return sizes


def _predictable(laws: list[Law]) -> list[Law]:
    if not any(map(predictor_of, laws)):
        reasons = " ".join([obstacle(laws[0]), *prediction_caveats(laws[0])])
        raise InputError(f"Nothing can be predicted. {reasons}")
    return laws


def _row(forecast: Forecast) -> _Row:
    law, test = forecast.law, forecast.back_test
    row = {
        **key_columns(law, forecast.sizes),
        "measure": law.measure,
        **_columns(("estimate", "low", "high"), forecast.estimate),
        "form": law.verdict.form,
        "statement": sentence(law.statement),
        "backtest_from": _size_or_pair(test.nearest) if test else None,
        "backtest_at": _size_or_pair(test.sizes) if test else None,
        **_columns(
            ("backtest_estimate", "backtest_low", "backtest_high"), test.predicted if test else None
        ),
        "backtest_measured": test.measured if test else math.nan,
    }
    for name, setting in forecast.settings.items():
        row |= _columns([f"best_{name}{end}" for end in ("", "_low", "_high")], setting.estimate)
        row[f"best_{name}"] = setting.value
    for name, seconds in forecast.seconds.items():
        row |= _columns([f"{name}_seconds{end}" for end in ("", "_low", "_high")], seconds)
    return row | {"caveats": forecast.caveats}


def _columns(names: Sequence[str], estimate: Estimate | None) -> _Row:
    values = (estimate.value, estimate.low, estimate.high) if estimate else [math.nan] * 3
    return dict(zip(names, values, strict=True))


def _size_or_pair(sizes: Floats) -> object:
    return plain_size(sizes[0]) if len(sizes) == 1 else tuple(map(plain_size, sizes))


def _checking_study(manifest: Manifest, made: Sequence[Forecast]) -> Study:
    """An arm for each group and size, with the predicted settings in place of a search."""
    arms: dict[str, Study] = {}
    for forecast in made:
        series = forecast.law.series
        if not forecast.estimate:
            continue
        sizes = dict(zip(series.axes, map(plain_size, forecast.sizes), strict=True))
        distances = abs(log_points(series.cells, series.axes) - np.log(forecast.sizes)).sum(axis=1)
        nearest = series.cells[distances.argmin()]
        for axis, size in sizes.items():
            if isinstance(nearest.record.settings[axis], int) and not isinstance(size, int):
                raise InputError(f"{axis} is a whole number, so no study can run it at {size}.")
        settings = fixed_settings([cell.record for cell in series.cells], manifest)
        settings |= {name: setting.value for name, setting in forecast.settings.items()}
        settings |= _longer_budget(forecast, nearest.record.settings | settings)
        where = ", ".join(f"{axis} = {size}" for axis, size in sizes.items())
        name = ", ".join(filter(None, [series.label[:150], where]))
        sweep = {axis: [size] for axis, size in sizes.items()}
        arms[name] = {"name": name, "settings": settings, "sweep": sweep}
        if nearest.record.time_limit:
            arms[name]["time_limit"] = nearest.record.time_limit
    return study_of(manifest, f"{manifest.name[:190]}-check", list(arms.values()))


def _longer_budget(forecast: Forecast, settings: Mapping[str, Any]) -> dict[str, int]:
    """More steps for runs that end at their first decision, if the prediction needs them."""
    task = forecast.law.series.cells[0].task
    budget = next((m.budget for m in task.measures if m.name == forecast.law.measure), ())
    if not (budget and forecast.estimate and task.decision and task.decision.rule == "first"):
        return {}
    steps, *per_step = (settings[name] for name in budget)
    top = min(forecast.estimate.high, 10 * forecast.estimate.value)
    needed = math.ceil(_HEADROOM * top / math.prod(per_step))
    return {budget[0]: needed} if needed > steps else {}
