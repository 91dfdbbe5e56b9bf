"""`recommend` says where to spend more time, so that a prediction gets narrower."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.measured_axes import describe_followed
from metatransfer.analysis.laws.fitting.law import BEST, INTERIM_RUNS, Law
from metatransfer.analysis.laws.fitting.task_laws import folder_laws
from metatransfer.analysis.laws.predicting.allocation import best_design
from metatransfer.analysis.laws.predicting.forecast import (
    key_columns,
    obstacle,
    plain_size,
    prediction_caveats,
    require_predictable,
)
from metatransfer.analysis.laws.predicting.prediction import predictor_of
from metatransfer.analysis.results.folder import Location
from metatransfer.errors import InputError
from metatransfer.laws import Targets, read_targets, results_at
from metatransfer.names import canonical_name
from metatransfer.study.commands.laws.study_files import Study, stored_study, write_study
from metatransfer.study.config.spec import parse_budget
from metatransfer.study.config.sweeps import values_by_setting

_MAX_TARGETS = 20


@dataclass(frozen=True)
class Recommendation:
    """A recommendation is more work for a results folder, with its cost and its expected gain.

    Attributes:
        sizes: The values that each axis's sweep gains.
        replicates: The number of replicates in every cell, old or new.
        seconds: The expected time on one worker. It is 0 if nothing within the budget would help.
        study: The study that does this work, as in `run(study, folder)`.
        predictions: A row for each group and target, with `estimate`, `low` and `high` as they are
            now, and with `expected_low` and `expected_high` about that estimate after the work.
        caveats: Sentences on any failed or interim runs that those predictions rest on.
    """

    sizes: dict[str, list[int | float]]
    replicates: int
    seconds: float
    study: Study
    predictions: pd.DataFrame
    caveats: list[str]


def recommend(
    folder: Location,
    measure: str | None = None,
    at: Targets | None = None,
    *,
    budget: float | str,
    out: str | PathLike[str] | None = None,
) -> Recommendation:
    """Choose the further sizes and replicates that narrow a prediction most within a budget.

    Args:
        measure: The column of `runs` to predict. The default is the task's objective.
        at: The sizes to predict at, as in `predict`.
        budget: The time to spend on one worker, in seconds or as text such as `10m`.
        out: Where to write the study file that extends the folder, unless nothing would help.

    Examples:
        >>> advice = metatransfer.recommend("results/demo", at={"categories": 80}, budget="1m")
        >>> advice.seconds <= 60
        True
        >>> list(advice.predictions.columns)
        ['categories', 'group', 'estimate', 'low', 'high', 'expected_low', 'expected_high']
    """
    axes, sizes = read_targets(at)
    if len(sizes) > _MAX_TARGETS:
        raise InputError(f"That is {len(sizes):,} sizes, and the limit here is {_MAX_TARGETS}.")
    seconds = parse_budget(budget)
    if not (results := results_at(folder)):
        raise InputError("A table has no costs or settings to plan from. Name a results folder.")
    if measure and canonical_name(measure).startswith(BEST):
        raise InputError(f"Replicates say nothing of {measure[:60]}. Name a measure of the runs.")
    every_law = folder_laws(results, measure, axes)
    cells = every_law[0].series.cells
    if measured := cells[0].follows:
        raise InputError(
            f"Only a setting can be swept, and {describe_followed(cells, *measured)}. "
            "`predict` gives the settings for a size."
        )
    require_predictable(every_law)
    predictors = [(law, predictor) for law in every_law if (predictor := predictor_of(law.fit))]
    laws, targets = [law for law, _ in predictors], np.log(sizes)
    design = best_design(cells_of(results), laws, targets, seconds)
    new_sizes = {axis: list(map(plain_size, new)) for axis, new in design.sizes.items() if new}

    study = stored_study(results.manifest)
    study["replicates"] = design.replicates
    for layer in study.get("arms", [study]):
        sweep = layer.get("sweep", {})
        for axis in new_sizes.keys() & values_by_setting(sweep).keys() - sweep.keys():
            raise InputError(f"{axis} is swept in listed combinations, so add its sizes yourself.")
        if all(len(sweep.get(axis, ())) > 1 for axis in laws[0].series.axes):
            sweep |= {axis: [*sweep[axis], *new] for axis, new in new_sizes.items()}
    if out and design.seconds:
        command = shlex.join(["metatransfer", "run", str(out), "--out", str(results.folder)])
        write_study(study, Path(out), f"Narrows the prediction of {laws[0].measure}:\n{command}")

    rows = []
    for (law, predictor), factors in zip(predictors, design.narrowing, strict=True):
        for size, now, factor in zip(sizes, predictor.at(targets), factors, strict=True):
            scale = replace(predictor.fit.scale, resolution=1e-12)  # a prediction is not rounded
            value, *ends = scale.logs(np.array([now.value, now.low, now.high]))[0]
            # Doubt about the form makes an interval lopsided, and goes as the interval narrows.
            centre = value + (np.mean(ends) - value) * factor**2
            low, high = scale.values(centre + np.array([-0.5, 0.5]) * np.ptp(ends) * factor)
            interval = {"estimate": now.value, "low": now.low, "high": now.high}
            expected = {"expected_low": low, "expected_high": high}
            rows.append(key_columns(law, size) | interval | expected)
    predictions, caveats = pd.DataFrame(rows), _caveats(every_law)
    return Recommendation(new_sizes, design.replicates, design.seconds, study, predictions, caveats)


def _caveats(laws: Sequence[Law]) -> list[str]:
    caveats = [INTERIM_RUNS] if any(law.is_interim for law in laws) else []
    for law in laws:
        if any(cell.failed.any() for cell in law.series.cells):
            own = [] if predictor_of(law.fit) else [obstacle(law)]
            own += [text for text in prediction_caveats(law) if text != INTERIM_RUNS]
            caveats.append(": ".join(filter(None, [law.series.label, " ".join(own)])))
    return caveats
