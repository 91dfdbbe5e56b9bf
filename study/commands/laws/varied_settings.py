"""A setting that varies within a size is no noise: its best value is kept, or else it is named."""

import shlex
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.laws.fitting.screening import describe_sizes
from metatransfer.analysis.laws.fitting.table_laws import Runs
from metatransfer.analysis.laws.fitting.verdict import Verdict
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.analysis.stats.survival import Floats
from metatransfer.names import list_in_words, quoted_list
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
    cells, found = _number_sizes(runs), {}
    if cells.max() + 1 == len(cells):
        return pd.DataFrame()
    varying = _varying(columns, cells)
    if runs.names is not None:  # What changes as a run goes on was logged, as a schedule's rate is.
        logged = _varying(columns[varying], cells * (runs.names.max() + 1) + runs.names)
        if progress := [name for name in logged if roles.has_word(name, roles.PROGRESS)]:
            varying = [name for name in varying if name not in logged or name in progress]
    for name in (name for name in varying if roles.may_be_setting(name, False)):
        column = read_setting(columns[name], point)
        is_flag = column.dropna().astype("str").str.lower().isin(TRUE + FALSE).all()
        if not roles.may_be_setting(name, is_flag or is_numeric(column)):
            continue
        if not _varying(column, cells):
            continue  # It differs only in its spelling.
        sizes_of_values = pd.Series(cells).groupby(column).nunique()
        needed = max(2, (cells.max() + 1) / 2 * is_numeric(column))
        is_reused = sizes_of_values.mean() >= needed and len(sizes_of_values) <= _MAX_LABELS
        is_reused &= bool(_varying(pd.Series(runs.values), column))  # Else it restates the measure.
        is_known = is_numeric(column) and roles.has_word(name, f"{roles.TUNED} {roles.PROGRESS}")
        if is_reused or is_known or roles.is_marked_as_setting(name):
            found[name] = column
    return pd.DataFrame(found)


def judge_settings(
    settings: pd.DataFrame, runs: Runs, measure: str, averaged: Collection[str]
) -> tuple[Verdict | None, list[str]]:
    """Withhold the law if a setting that is not `averaged` moves the measure. Name the others."""
    judged = [name for name in settings.columns if name not in averaged]
    movers = [name for name in judged if _moves(name, settings[name], runs, len(judged))]
    if not movers:
        noise = f"The runs of a size differ in {quoted_list(settings.columns)}, taken for noise."
        return None, [noise] if len(settings.columns) else []
    name = shlex.quote(movers[0][:60])
    tuned = [shlex.quote(each[:60]) for each in movers if roles.has_word(each, roles.TUNED)]
    axis = f", --axis {name}" if is_numeric(settings[movers[0]]) and runs.sizes.shape[1] < 2 else ""
    reason = (
        f"'{measure}' depends on {quoted_list(movers)}. Give --best-over "
        f"{' --best-over '.join(tuned or [name])} for the best at each size, or else --by "
        f"{name}{axis} or --average-over {name}"
    )
    rest = [each for each in settings.columns if each not in movers]
    caveats = [f"They also differ in {quoted_list(rest)}."] if rest else []
    return Verdict(MIXED, reason), caveats


def choose_direction(measure: str, runs: Runs, given: str | None) -> tuple[str, str]:
    """Return which way a measure is better, and a sentence that says why."""
    if given:
        return given, f"{given.title()} '{measure}' is better, as asked."
    better, why = roles.direction_of(measure), "by its name"
    if not better:
        line = np.column_stack([np.ones(len(runs.values)), np.log(runs.sizes)])
        rises = np.linalg.lstsq(line, pd.Series(runs.values).rank(na_option="bottom"))[0][1:].sum()
        is_score = rises > 0 and np.nanmax(runs.values) <= 1
        better = "higher" if is_score else "lower"
        why = "as for a score that rises to 1" if is_score else "as for a loss or a cost"
    return better, f"{better.title()} '{measure}' is taken for better, {why}. --better sets that."


def keep_best(
    settings: pd.DataFrame, runs: Runs, failed: np.ndarray, better: str, axes: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Flag the runs of the `settings` with the best median at each size, and say which those are.

    Settings lose if most of their runs have `failed`. A censored run counts as the longest.
    """
    cells, sign = _number_sizes(runs), -1 if better == "higher" else 1
    choices = settings.groupby(list(settings.columns), dropna=False).ngroup().to_numpy()
    losses = np.where(failed, np.nan, sign * np.where(runs.censored, np.inf, runs.values))
    rows = pd.DataFrame({"cell": cells, "choice": choices, "loss": losses, "failed": failed})
    tried = rows.assign(row=rows.index, censored=runs.censored).groupby(["cell", "choice"])
    scores = tried.agg({"failed": "mean", "loss": "median", "censored": "mean", "row": "first"})
    ranked = scores.assign(failed=scores["failed"] > 0.5).sort_values(
        ["failed", "loss", "censored"]
    )
    winners = ranked.groupby("cell")["row"].first().to_numpy()
    values = [", ".join(map(_show, row)) for row in settings.to_numpy(object)[winners]]
    listed = list_in_words(values, 30, "; ", "; ")
    caveats = [
        f"Each size keeps the runs of its best {quoted_list(settings.columns)}, by their median. "
        f"In the order of {' and then '.join(axes)}, those are {listed}."
    ]
    for name in (name for name in settings.columns if is_numeric(settings[name])):
        ends, best = settings[name].groupby(cells), settings[name].to_numpy()[winners]
        if len(edges := winners[(best == ends.min()) | (best == ends.max())]):
            caveats.append(
                f"The best '{name}' is at an end of those tried, so a better one may lie beyond, "
                f"at {first_few(describe_sizes(axes, runs.sizes[row]) for row in edges)}."
            )
    return choices == choices[winners][cells], caveats


def _show(value: object) -> str:
    return format_number(None if pd.isna([value])[0] else value)[:60]


def _number_sizes(runs: Runs) -> Ints:
    return np.unique(runs.sizes, axis=0, return_inverse=True)[1]


def _varying(columns: pd.DataFrame | pd.Series, within: Ints | pd.Series) -> list[str]:
    """Return the columns that have several values for some value of `within`."""
    frame = pd.DataFrame(columns)
    hashable = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == np.object_], "str"))
    counts = hashable.groupby(within).nunique(dropna=False).max()
    return list(counts.index[counts > 1])


def _moves(name: str, setting: pd.Series, runs: Runs, tests: int) -> bool:
    """Tell whether a setting moves the measure within sizes both beyond doubt and by much.

    Rows that share a size, a seed and the setting count as one, and so do all of one run.
    """
    cells, values = _number_sizes(runs), pd.Series(runs.values)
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
    rows = pd.concat([logs, terms, trends], axis=1, ignore_index=True)
    rows -= rows.groupby(cells).transform("mean")
    seeds = 0 if runs.replicates is None else runs.replicates
    run = cells if runs.names is None else runs.names
    keys = pd.DataFrame({"run": run, "seed": seeds, "setting": setting})
    units = rows.groupby(keys.groupby(list(keys), dropna=False).ngroup()).mean().to_numpy()
    dof = len(units) - min(cells.max() + 1, len(np.unique(run)))
    if (pd.Series(cells).groupby(run).nunique() > 1).any():
        dof = len(units) - 1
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
