"""Each cell's outcomes, headline measure and tuned values."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.searches.edges import edge_settings
from metatransfer.analysis.searches.selection import Selection, stored_selections
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.estimates import Estimate, format_number, median, share
from metatransfer.analysis.stats.precision import replicates_wanted
from metatransfer.analysis.stats.survival import Floats, Times
from metatransfer.schema import FAILED_STATUSES, Measure, TaskDescription, Value

SECONDS = Measure("seconds", "float", "seconds", "lower")
"""The measure that every task has."""
_NEAR_FLOOR = 1.5
_FAILED_CODES = [OUTCOMES.index(status) for status in FAILED_STATUSES]


@dataclass(frozen=True)
class CellResults:
    """One cell with its stored runs and trials.

    Take a statistic of a measure from `ranked`, `values`, `times` or `estimate`, in which a run
    that gave no result is the worst. In a `column` it is merely absent.

    Attributes:
        rows: Where its runs are in `results.runs`.
        study: Names its folder, where several are compared.
        stored: The cell as it was run, if this one's convergence was recomputed under another rule.
        changed: The recomputed columns.
        controls: The runs of its winning settings under each of the task's controls, by name.
        front: With two objectives, the runs of the front's further points. The cell is point 0.
        parent: For a control or such a point, the cell whose winners it runs.
    """

    record: CellRecord
    results: Results
    rows: slice
    trials: pd.DataFrame
    study: str | None = None
    stored: "CellResults | None" = None
    changed: Mapping[str, Floats] = field(default_factory=dict)
    controls: Mapping[str, "CellResults"] = field(default_factory=dict)
    front: Sequence["CellResults"] = ()
    parent: "CellResults | None" = field(default=None, repr=False, compare=False)

    @property
    def finished(self) -> int:
        """The number of its runs, however they ended."""
        return self.rows.stop - self.rows.start

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Its rows as stored. Unlike `column`, this ignores recomputed convergence."""
        return self.results.runs.iloc[self.rows]

    @property
    def task(self) -> TaskDescription:
        return self.results.manifest.tasks[self.record.task]

    @cached_property
    def planned_runs(self) -> int:
        """As far as is known: a precision may ask for more, and a front may have more points."""
        if self.parent and self.record.front_of:
            search, point = self.parent.record.search, self.record.front_point or 0
            assert search
            return sum(
                len(range(repeat, self.parent.planned_runs, search.repeats))
                for repeat, selection in self.parent.selections.items()
                if point < len(selection.outcome.winners)
            )
        if other := self.parent or self.stored:
            return other.planned_runs
        manifest = self.results.manifest
        if not manifest.precision:
            return self.record.replicates or manifest.replicates
        values = self.column(self.task.headline.name)
        return replicates_wanted(manifest, self.record, self.units.replicates, values)

    @property
    def all_planned_runs(self) -> int:
        """With those of its controls and of its front."""
        followers = *self.controls.values(), *self.front
        return self.planned_runs + sum(cell.all_planned_runs for cell in followers)

    @property
    def is_tuning(self) -> bool:
        """Whether any of its searches has trials or a race left to run."""
        return bool(self.record.search and len(self.selections) < self.record.search.repeats)

    @cached_property
    def is_interim(self) -> bool:
        """Whether some of its runs are of the leader of a search that has not ended."""
        searched = self.parent or self
        repeats = np.unique(self.units.searches) if searched.is_tuning else ()
        return any(repeat not in searched.selections for repeat in repeats)

    @property
    def planned_trials(self) -> int:
        search = self.record.search
        return search.trials * search.repeats if search else 0

    @cached_property
    def outcomes(self) -> dict[str, int]:
        counts = np.bincount(self.column("status").astype(int), minlength=len(OUTCOMES))
        return dict(zip(OUTCOMES, counts.tolist(), strict=True))

    @cached_property
    def failed(self) -> NDArray[np.bool_]:
        """Whether each run diverged, failed or timed out."""
        return np.isin(self.column("status"), _FAILED_CODES)

    @cached_property
    def headline(self) -> Estimate | None:
        return self.estimate(self.task.headline.name)

    @cached_property
    def false_decisions(self) -> dict[str, Estimate | None]:
        """Their share under each control, in which a failed run counts as one.

        A cell that is a control already stands for itself.
        """
        shares = {}
        for control in self.task.controls if self.controls else ():
            runs = self.controls.get(control.name, self)
            false_codes = [OUTCOMES.index(status) for status in control.false_statuses]
            shares[control.name] = share(np.isin(runs.column("status"), false_codes) | runs.failed)
        return shares

    @property
    def has_hold(self) -> bool:
        """Whether a stretch of its trace decides a run. A sequential test decides on its own."""
        search = self.record.search
        return "hold" in self.record.settings or bool(search and "hold" in search.space)

    @cached_property
    def floors(self) -> list[float]:
        return self.floors_of(self.task.headline)

    def floors_of(self, measure: Measure) -> list[float]:
        """The median of a measure under perfect evidence, for each search that has one."""
        if not measure.floor:
            return []
        floors = np.nan_to_num(self.column(measure.floor), nan=math.inf)[~self.failed]
        searches = self.units.searches[~self.failed]
        medians = (median(floors[searches == search]) for search in np.unique(searches))
        return [floor.value for floor in medians if floor]

    def is_at_floor(self, measure: Measure) -> bool:
        """Whether most runs are near their floors, which only the rule that was run has."""
        if not measure.floor:
            return False
        stored = self.stored or self
        is_near = stored.column(measure.name) <= _NEAR_FLOOR * stored.column(measure.floor)
        return bool(is_near.any() and is_near.mean() >= 0.5)

    @cached_property
    def units(self) -> Units:
        replicates = np.nan_to_num(self.column("replicate")).astype(int)
        searches = np.nan_to_num(self.column("repeat")).astype(int)
        return Units(self.results.manifest.seed, self.record.cell_id, replicates, searches)

    def measure(self, name: str) -> Measure:
        return SECONDS if name == SECONDS.name else self.task.measure(name)

    def column(self, name: str) -> Floats:
        """A column of `runs`, with NaN for null."""
        if name in self.changed:
            return self.changed[name]
        values = self.results.column(name)[self.rows]
        if name == "status" and self._has_own_task and self.task.objective:
            # Earlier releases stored a run whose objective was not finite as `done`.
            is_lost = np.isnan(self.column(self.task.objective)) & ~np.isin(values, _FAILED_CODES)
            return np.where(is_lost, OUTCOMES.index("diverged"), values)
        return values

    @property
    def _has_own_task(self) -> bool:
        """Whether its task is a user's, which stores null for a value that is not finite."""
        return self.record.settings.get("task") in self.record.code

    def ranked(self, name: str) -> Floats:
        """A measure in each run, infinitely bad where the run gave no result, and NaN if undefined.

        A time is infinite in every run that did not converge. With no better direction, no value
        is the worst, so such a measure stays as it is stored.
        """
        measure, values = self.measure(name), self.column(name)
        if not measure.better:
            return values
        is_null_worst = bool(measure.budget) or self._has_own_task
        is_worst = self.failed | (np.isnan(values) & is_null_worst)
        return np.where(is_worst, math.inf if measure.better == "lower" else -math.inf, values)

    def values(self, name: str) -> Floats:
        """Those of `ranked` that are defined."""
        values = self.ranked(name)
        return values[~np.isnan(values)]

    def lost(self, name: str) -> NDArray[np.bool_]:
        """Whether a mean of a measure would leave each run out because it gave no result."""
        values = self.ranked(name)
        return np.isinf(values) | (np.isnan(values) & self.failed)

    def budgets(self, name: str) -> Floats:
        """The value of a time measure at which each run was stopped."""
        return np.prod([self.column(setting) for setting in self.task.measure(name).budget], axis=0)

    def times(self, name: str) -> Times:
        """A measure with a budget, as censored times. The budget must also cover `hold` steps."""
        values, limits = np.where(self.failed, np.nan, self.column(name)), self.budgets(name)
        if (decision := self.task.decision) and self.has_hold:
            steps = self.budgets(decision.times[0])
            limits = limits / steps * np.maximum(1, steps - self.column("hold") + 1)
        failed = self.failed | (self.column("status") == OUTCOMES.index("wrong"))
        return Times(values, limits, failed & np.isnan(values))

    def estimate(self, name: str) -> Estimate | None:
        """A measure's median over the runs, or its share if it is true or false."""
        measure = self.measure(name)
        if measure.budget:
            return self.times(name).median()
        values = self.values(name)
        return share(values > 0) if measure.kind == "bool" else median(values)

    @cached_property
    def selections(self) -> dict[int, Selection]:
        """The choice among the trials of each finished search, by repeat."""
        if not self.record.search or self.trials.empty:
            return {}
        return stored_selections(self.results, self.record, self.trials)

    @cached_property
    def winning_trials(self) -> pd.DataFrame:
        """The best trial of each finished search that has one, with its score after the race."""
        scores = {
            (repeat, selection.winner): selection.final_score(selection.winner)
            for repeat, selection in self.selections.items()
            if selection.has_best
        }
        is_winner = [
            key in scores for key in zip(self.trials["repeat"], self.trials["trial"], strict=True)
        ]
        return self.trials.loc[is_winner].assign(score=list(scores.values()))

    @cached_property
    def winners(self) -> list[dict[str, Value]]:
        """The tuned values of each finished search that has a best trial."""
        selections = self.selections.values()
        return [dict(s.trials[s.winner].params) for s in selections if s.has_best]

    def optima(self, name: str) -> Floats:
        """A setting's tuned value in each finished search."""
        return np.array([winner[name] for winner in self.winners], float)

    @cached_property
    def edges(self) -> list[str]:
        """The settings for which a wider range may hold a better value, in any search."""
        return edge_settings(self)

    def tuned(self, name: str) -> str:
        """A setting's optimum in each search, starred if one is on the edge of the range."""
        values = ", ".join(format_number(winner[name]) for winner in self.winners if name in winner)
        return values + ("*" if name in self.edges else "")

    def label(self, without: Collection[str] = ()) -> str:
        """What tells this cell from the study's others, leaving out some swept settings."""
        swept = [name for name in self.record.swept if name not in without]
        values = [f"{name} = {format_setting(self.record.settings.get(name))}" for name in swept]
        values = [value for value in values if value not in (self.record.arm or "").split(", ")]
        label = ", ".join(filter(None, [self.study, self.record.arm, *values]))
        return f"{label} (oracle)".lstrip() if self.is_oracle else label

    @property
    def is_oracle(self) -> bool:
        return bool(self.record.search and self.record.search.oracle)


def format_setting(value: Value) -> str:
    """A setting's value, with the digits that tell it from any other that a user would type."""
    return f"{value:.12g}" if isinstance(value, float) else format_number(value)


def cells_of(results: Results, study: str | None = None) -> list[CellResults]:
    """Every planned cell in the study's order, with whatever has finished, controls and front."""
    run_rows, trial_rows = _rows_by_cell(results.runs), _rows_by_cell(results.trials)
    no_trials = results.trials.iloc[:0]
    cells: dict[str, CellResults] = {}
    controls: defaultdict[str, dict[str, CellResults]] = defaultdict(dict)
    fronts: defaultdict[str, list[CellResults]] = defaultdict(list)
    for record in results.manifest.cells:
        key, parent = record.cell_id, record.follows
        cells[key] = CellResults(
            record,
            results,
            run_rows.get(key, slice(0, 0)),
            results.trials.iloc[trial_rows[key]] if key in trial_rows else no_trials,
            study,
            controls=controls[key],
            front=fronts[key],
            parent=cells[parent] if parent else None,
        )
        if parent and record.control:
            controls[parent][record.control] = cells[key]
        elif parent:
            fronts[parent].append(cells[key])
    return [cell for cell in cells.values() if not cell.parent]


def _rows_by_cell(table: pd.DataFrame) -> dict[object, slice]:
    groups = table.groupby("cell_id", observed=True).indices
    return {cell: slice(int(rows[0]), int(rows[-1]) + 1) for cell, rows in groups.items()}


def by_task(cells: Sequence[CellResults]) -> dict[str, list[CellResults]]:
    names = dict.fromkeys(cell.record.task for cell in cells)
    return {name: [cell for cell in cells if cell.record.task == name] for name in names}
