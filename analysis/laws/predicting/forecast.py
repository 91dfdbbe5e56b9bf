"""All that is predicted of one group at one size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from metatransfer.analysis.laws.fitting.law import ONE_SEARCH, Law
from metatransfer.analysis.laws.predicting.costs import run_seconds, search_seconds, time_limits
from metatransfer.analysis.laws.predicting.prediction import MIN_SIZES, BackTest, predictor_of
from metatransfer.analysis.laws.predicting.table_laws import FROM_SCATTER
from metatransfer.analysis.laws.predicting.tuned import BestSetting, best_settings
from metatransfer.analysis.stats.estimates import Estimate, Undetermined, format_number, percent
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.table import sentence

_OFTEN_WRONG = 0.05


@dataclass(frozen=True)
class Forecast:
    """A law's measure at `sizes`, one for each axis. There is no estimate if cells are too few.

    Attributes:
        seconds: On one worker, of one `run` and of the cell's `search`.
        limit: The value at which the study's runs would be censored there.
    """

    law: Law
    sizes: Floats
    estimate: Estimate | None = None
    back_test: BackTest | None = None
    settings: Mapping[str, BestSetting] = field(default_factory=dict)
    seconds: Mapping[str, Estimate] = field(default_factory=dict)
    limit: float = np.inf

    @property
    def caveats(self) -> list[str]:
        return [*self._own_caveats(), *prediction_caveats(self.law)]

    def _own_caveats(self) -> Iterator[str]:
        if self.estimate is None:
            yield obstacle(self.law)
            return
        if isinstance(self.estimate, Undetermined):
            yield "These sizes do not determine a prediction so far away."
        if self.back_test is None:
            yield f"A back-test needs {MIN_SIZES + 1} sizes."
        elif not self.back_test.holds:
            yield "The back-test misses, so this interval may be too narrow as well."
        if self.estimate.high > self.limit:
            yield f"The study's budget would stop runs there at about {format_number(self.limit)}."
        time_limit = next((cell.record.time_limit for cell in self.law.series.cells), None)
        if time_limit and "run" in self.seconds and self.seconds["run"].high > time_limit:
            yield f"Runs there may pass the study's time limit of {time_limit:,g} s."
        if (wrong := self.law.share("wrong") or 0) >= _OFTEN_WRONG:
            yield f"It is for runs that do not end wrong, as {percent(wrong)} did."
        for name, setting in self.settings.items():
            if setting.is_clipped:
                yield f"The best {name} leaves the search's range, whose end is given instead."


def forecasts(law: Law, sizes: Floats) -> list[Forecast]:
    """One for each row of `sizes` [targets, axes]."""
    if not (predictor := predictor_of(law)):
        return [Forecast(law, row) for row in sizes]
    targets, series = np.log(sizes), law.series
    estimates, back_test = predictor.at(targets), predictor.back_test(targets)
    settings, limits = best_settings(series, targets), time_limits(series, law.measure, targets)
    times = {"run": run_seconds(series, targets), "search": search_seconds(series, targets)}
    made = []
    for i, row in enumerate(sizes):
        seconds = {name: each[i] for name, each in times.items() if each}
        limit = float(limits[i])
        made.append(Forecast(law, row, estimates[i], back_test, settings[i], seconds, limit))
    return made


def prediction_caveats(law: Law) -> list[str]:
    """A prediction allows for the scatter between cells, whatever causes it."""
    return [text for text in law.caveats if text not in (ONE_SEARCH, FROM_SCATTER)]


def obstacle(law: Law) -> str:
    """Why a law has no prediction."""
    if not law.fit:
        return sentence(f"{law.verdict.text}: {law.verdict.reason}")
    fit = law.fit
    if fit.most_sizes < MIN_SIZES:
        ended = "" if fit.informative.all() else " at which a quarter of the runs ended in time"
        return f"A prediction needs {MIN_SIZES} sizes{ended}, not {fit.most_sizes}."
    if fit.coefficients is None:
        return "The two axes do not vary apart. Predict against one of them."
    return "These runs are too few to judge their noise."
