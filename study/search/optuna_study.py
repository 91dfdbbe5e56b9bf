"""Scored trials become an Optuna study, for a sampler to learn from or for optuna-dashboard."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from metatransfer.analysis.results.search_records import Choices, Range, SearchRecord
from metatransfer.analysis.searches.selection import Trial
from metatransfer.schema import TaskDescription
from metatransfer.study.search.space import point_at, real_ends

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.storages import BaseStorage

_MAX_EXCESS = 1e12
_latest = threading.local()


class _BuiltStudy(NamedTuple):
    study: Study
    kind: object
    history: list[Trial]


def sampler_study(search: SearchRecord, task: TaskDescription, history: Sequence[Trial]) -> Study:
    """Return a study of `history`, in which a list of numbers is searched by their ranks."""
    kind = search, _are_maximised(search, task), bool(history)
    is_lasting = search.sampler != "gp"  # which gets ranks, and every new trial changes those
    study, known = (is_lasting and _reuse_latest(kind, history)) or (_create_study(search, task), 0)
    _latest.built = _BuiltStudy(study, kind, list(history))
    history = history[known:]
    scores = _scores(search, task, history)
    if search.sampler == "gp" and history:
        scores = _normal_scores(scores)
    ordered = {
        name: domain.values
        for name, domain in search.space.items()
        if isinstance(domain, Choices) and domain.is_ordered
    }
    # Optuna's Gaussian process models only the settings that every trial has.
    middle = point_at(search, [0.5] * len(search.space)) if search.sampler == "gp" else {}
    trials = []
    for trial in history:
        point = {**middle, **trial.params}
        ranks = {k: float(values.index(point[k])) for k, values in ordered.items() if k in point}
        trials.append(trial._replace(params=point | ranks))
    _add_trials(study, search, trials, scores, distributions(search, real=True, by_rank=True))
    return study


def _reuse_latest(kind: object, history: Sequence[Trial]) -> tuple[Study, int] | None:
    """Return the latest study and its number of scores, if `history` extends it. Adding is slow."""
    from optuna.trial import TrialState

    latest: _BuiltStudy | None = getattr(_latest, "built", None)
    if not latest or (latest.kind, latest.history) != (kind, history[: len(latest.history)]):
        return None
    for proposal in latest.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        latest.study.tell(proposal.number, state=TrialState.FAIL)  # which samplers ignore
    return latest.study, len(latest.history)


def write_study(
    search: SearchRecord,
    task: TaskDescription,
    history: Sequence[Trial],
    storage: BaseStorage,
    name: str,
) -> None:
    """Add a search to a storage, with its values and scores as they are."""
    study = _create_study(search, task, storage=storage, study_name=name)
    _add_trials(study, search, history, _scores(search, task, history), distributions(search))


def distributions(
    search: SearchRecord, real: bool = False, by_rank: bool = False
) -> dict[str, BaseDistribution]:
    """Return the space as Optuna's. Samplers get `real` numbers: TPE is 6 times as slow on ints."""
    return {key: _distribution(span, real, by_rank) for key, span in sorted(search.space.items())}


def _distribution(domain: Range | Choices, real: bool, by_rank: bool) -> BaseDistribution:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(domain, Choices):
        if by_rank and domain.is_ordered:
            return FloatDistribution(-0.5, domain.size - 0.5)
        return CategoricalDistribution(domain.choices)
    if real:
        return FloatDistribution(*real_ends(domain), log=domain.log)
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return IntDistribution(domain.low, domain.high, log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _are_maximised(search: SearchRecord, task: TaskDescription) -> list[bool]:
    return [task.measure(name).better == "higher" for name in search.objectives]


def _create_study(search: SearchRecord, task: TaskDescription, **options: Any) -> Study:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    up, down = optuna.study.StudyDirection.MAXIMIZE, optuna.study.StudyDirection.MINIMIZE
    directions = [up if is_maximised else down for is_maximised in _are_maximised(search, task)]
    return optuna.create_study(directions=directions, **options)


def _add_trials(
    study: Study,
    search: SearchRecord,
    trials: Sequence[Trial],
    scores: np.ndarray,
    space: dict[str, BaseDistribution],
) -> None:
    from optuna.trial import create_trial

    study.add_trials(
        create_trial(
            params=dict(trial.params),
            distributions={name: each for name, each in space.items() if name in trial.params},
            values=values,
            constraints={
                key: min(constraint.excess(trial.metrics[key]), _MAX_EXCESS)
                for key, constraint in search.constraints.items()
            },
        )
        for trial, values in zip(trials, scores.tolist(), strict=True)
    )


def _scores(search: SearchRecord, task: TaskDescription, history: Sequence[Trial]) -> np.ndarray:
    """Return the scores [trial, objective]. Times are on a log scale, and no value is the worst."""
    columns = [[trial.score for trial in history]]
    if name := search.second_objective:
        worst = -math.inf if _are_maximised(search, task)[1] else math.inf
        values = [trial.metrics[name] for trial in history]
        scale = math.log if name in search.penalties else float
        columns.append([worst if value is None else scale(value) for value in values])
    return np.array(columns).T


def _normal_scores(scores: np.ndarray) -> np.ndarray:
    """Return ranks as normal quantiles, so that a few diverged trials do not flatten the others."""
    from scipy.stats import norm, rankdata

    return norm.ppf((rankdata(scores, axis=0) - 0.5) / len(scores))
