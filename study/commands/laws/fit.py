"""Fitting scaling laws to a results folder or to any table of runs."""

import json
from collections.abc import Sequence
from itertools import permutations

import pandas as pd

from metatransfer.analysis.laws.fitting.export import fits_json
from metatransfer.analysis.laws.fitting.folder_laws import reported_laws
from metatransfer.analysis.laws.fitting.forms import SUM
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.verdict import LAWS
from metatransfer.errors import InputError
from metatransfer.study.commands.laws.run_table import Source, results_at, table_laws


def fit(
    folder: Source,
    measure: str | None = None,
    axis: str | Sequence[str] | None = None,
    form: str | None = None,
    *,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Scaling laws, a row for each law and axis, with the keys of `fits.json`. Nothing is written.

    Args:
        folder: A results folder, or a DataFrame, CSV or Parquet file with one row for each run.
        measure: A measure, or `best_` and a searched setting. The default is the task's objective.
        axis: A swept setting, or two to fit together. A folder's default is every one.
        form: `power`, `power plus floor`, `broken` or `sum`, whose exponent is then given whether
            or not it holds. That of a sum is the α of E + A/x^α + B/y^β.
        by: Columns of a table, each of whose combinations gets a law of its own.
    """
    return laws_frame(fit_laws(folder, measure, axis, form, by))


def laws_frame(laws: Sequence[Law]) -> pd.DataFrame:
    return pd.DataFrame(json.loads(fits_json(laws)))


def fit_laws(
    source: Source,
    measure: str | None,
    axis: str | Sequence[str] | None,
    form: str | None,
    by: str | Sequence[str],
) -> list[Law]:
    axes, groups = as_names(axis), as_names(by)
    check_axes(axes)
    form = _known_form(form, axes)
    if results := results_at(source):
        refuse_groups(groups)
        return [law.with_form(form) for law in reported_laws(results, measure, axes)]
    return table_laws(source, measure, list(permutations(axes)), groups, form)


def as_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def check_axes(axes: Sequence[str]) -> None:
    if len(axes) > 2 or len(set(axes)) < len(axes):
        raise InputError(f"A law has one axis or two different ones, not {', '.join(axes)}.")


def refuse_groups(groups: Sequence[str]) -> None:
    if groups:
        raise InputError("`by` is for tables. A folder's groups are its arms and swept settings.")


def _known_form(form: str | None, axes: Sequence[str]) -> str | None:
    if form is None:
        return None
    name = " ".join(form.casefold().replace("_", " ").replace("-", " ").split())
    if name not in LAWS:
        raise InputError(f"There is no form '{form[:60]}'. The forms are {', '.join(LAWS)}.")
    if name == SUM and len(axes) != 2:
        raise InputError("The form 'sum' needs two axes.")
    return name
