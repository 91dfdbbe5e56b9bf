"""Summaries of a search's trials: the tuning gap, importances, and steps against samples."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.manifest import Choices, Range
from metatransfer.analysis.searches.edges import length_settings
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.log_moments import means
from metatransfer.schema import Measure, TaskDescription

_TRIALS_FOR_EACH_TERM = 3
"""Importances need this many trials for each coefficient of their model. Chosen by hand."""


class Gap(NamedTuple):
    """Sets the winners' mean score on the tuning SCMs beside the same score on the fresh ones.

    For a time both are geometric means, with the search's penalty for not converging, and `change`
    is the fresh score over the tuning score. Otherwise it is their difference.
    """

    tuning: float
    fresh: Estimate
    change: Estimate


def tuning_gap(cell: CellResults) -> Gap | None:
    """Return the gap of a finished cell that has a winner, no failed run and its own rule."""
    search = cell.record.search
    if not search or cell.stored or cell.finished < cell.planned_runs or cell.is_tuning:
        return None
    if not cell.winners or cell.failed.any():
        return None
    values = cell.column(search.objective)
    tuning = float(cell.winning_trials["score"].mean())
    if search.penalty:
        values = np.log(np.nan_to_num(values, nan=search.penalty))
    if not np.isfinite(np.append(values, tuning)).all():
        return None
    draws, design = means(values, cell.units), cell.units.design
    if search.penalty:
        return Gap(
            float(np.exp(tuning)), design.exp_estimate(draws), design.exp_estimate(draws - tuning)
        )
    return Gap(tuning, design.estimate(draws), design.estimate(draws - tuning))


def importances(cell: CellResults) -> dict[str, float]:
    """Return the share of the variance in the trials' ranks that only each setting explains.

    The model adds a parabola for each range and a level for each choice, and its shares are
    adjusted for its size. It is empty with too few trials. Refused points are no trials here.
    """
    search = cell.record.search
    trials = cell.trials[cell.trials["refused"].isna()] if "refused" in cell.trials else cell.trials
    if not search or not len(trials):
        return {}
    values = pd.DataFrame([json.loads(text) for text in trials["params"]])
    terms = {name: _terms(values[name], span) for name, span in search.space.items()}
    scores = trials.groupby("repeat")["score"]
    ranks = ((scores.rank() - 0.5) / scores.transform("size")).to_numpy()
    coefficients = 1 + sum(columns.shape[1] for columns in terms.values())
    if len(ranks) < _TRIALS_FOR_EACH_TERM * coefficients or not np.ptp(ranks):
        return {}
    full_model = _unexplained(ranks, list(terms.values()))
    return {
        name: max(0.0, _unexplained(ranks, [c for n, c in terms.items() if n != name]) - full_model)
        for name in terms
    }


def _terms(values: "pd.Series[float]", span: Range | Choices) -> np.ndarray:
    if isinstance(span, Choices):
        return pd.get_dummies(values.map(repr), drop_first=True).to_numpy(float)
    numbers = values.to_numpy(float)
    scaled = np.log(numbers) if span.log else numbers / (span.high - span.low)
    return (scaled - scaled.mean())[:, None] ** [1, 2]


def _unexplained(ranks: np.ndarray, terms: Sequence[np.ndarray]) -> float:
    """Return 1 less the adjusted R². The cap at 1 keeps useless terms from doing harm."""
    basis = np.column_stack([np.ones(len(ranks)), *terms])
    solution, _, rank, _ = np.linalg.lstsq(basis, ranks)
    variance = ((ranks - basis @ solution) ** 2).sum() / (len(ranks) - rank)
    return min(1.0, float(variance / ranks.var(ddof=1)))


def time_measures(task: TaskDescription) -> tuple[Measure, Measure] | None:
    """Return a task's time in steps, such as episodes, and in what they use, such as samples."""
    times = task.decision.times if task.decision else ()
    return (task.measure(times[0]), task.measure(times[1])) if len(times) > 1 else None


def trade_off(cell: CellResults, clocks: tuple[Measure, Measure]) -> pd.DataFrame:
    """Return both times, as `steps` and `spent`, of the trials in which every run converged.

    `front` marks the Pareto front: the trials that no other trial beats in both.
    """
    search = cell.record.search
    assert search is not None
    trials = cell.trials[cell.trials["converged"] == search.replicates]
    spent_per_step = trials[length_settings(cell.task)].astype(float).prod(axis=1)
    step_counts = np.exp(trials["score"].astype(float))
    if search.objective == clocks[1].name:
        step_counts /= spent_per_step
    points = pd.DataFrame({"steps": step_counts, "spent": step_counts * spent_per_step})
    points = points.sort_values(["steps", "spent"])
    return points.assign(front=points["spent"] <= points["spent"].cummin())
