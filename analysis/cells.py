"""Each cell's outcomes, headline measure and tuned values."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.estimates import Estimate, median, number, share
from analysis.manifest import CellRecord, Measure, Range, TaskRecord, Value
from analysis.results import Results

OUTCOMES = ("converged", "wrong", "censored", "diverged", "done")


def best_trial(scores: Iterable[tuple[int, float]], objective: Measure) -> int:
    """The winner among (trial, score) pairs. The earliest wins a tie."""
    sign = -1 if objective.better == "higher" else 1
    return min(scores, key=lambda entry: (sign * entry[1], entry[0]))[0]


@dataclass(frozen=True)
class Cell:
    """One cell with its rows. `study` names its folder where several are compared."""

    record: CellRecord
    results: Results
    runs: pd.DataFrame
    trials: pd.DataFrame
    study: str | None = None

    @property
    def task(self) -> TaskRecord:
        return self.results.manifest.tasks[self.record.task]

    @property
    def planned_runs(self) -> int:
        return self.results.manifest.replicates

    @property
    def planned_trials(self) -> int:
        search = self.record.search
        return search.trials * search.repeats if search else 0

    @cached_property
    def outcomes(self) -> dict[str, int]:
        counts = self.runs["status"].value_counts()
        return {outcome: int(counts.get(outcome, 0)) for outcome in OUTCOMES}

    @cached_property
    def headline(self) -> Estimate | None:
        return self.estimate(self.task.headline.name)

    @property
    def floor(self) -> float | None:
        """The median, over the runs, of the headline measure under perfect evidence."""
        name = self.task.headline.floor
        least = median(self.runs[name].astype(float).fillna(math.inf)) if name else None
        return least.value if least else None

    def values(self, name: str) -> "pd.Series[float]":
        """A measure in each run that has it. A time is infinite in a run that did not converge."""
        values = self.runs[name].astype(float)
        return values.fillna(math.inf) if self.task.measure(name).budget else values.dropna()

    def estimate(self, name: str) -> Estimate | None:
        """A measure's median over the runs, or its share if it is true or false."""
        return (share if self.task.measure(name).kind == "bool" else median)(self.values(name))

    @cached_property
    def winners(self) -> list[dict[str, Value]]:
        """The tuned values of each finished search."""
        search, found = self.record.search, []
        for _, trials in self.trials.groupby("repeat"):
            if search and len(trials) == search.trials:
                scores = zip(trials["trial"], trials["score"], strict=True)
                best = best_trial(scores, self.task.measure(search.objective))
                found.append(json.loads(trials.loc[trials["trial"] == best, "params"].item()))
        return found

    @property
    def edges(self) -> list[str]:
        """The settings whose optimum, in any search, lies on the edge of its range."""
        space = self.record.search.space if self.record.search else {}
        return [
            name
            for name, span in space.items()
            if isinstance(span, Range)
            and any(span.is_edge(float(winner[name] or 0)) for winner in self.winners)
        ]

    def tuned(self, name: str) -> str:
        """A setting's optimum in each search, starred if one is on the edge of the range."""
        values = ", ".join(number(winner[name]) for winner in self.winners if name in winner)
        return values + ("*" if name in self.edges else "")

    def label(self, without: str | None = None) -> str:
        """What tells this cell from the study's others, leaving out one swept setting."""
        swept = [name for name in self.record.swept if name != without]
        values = [f"{name} = {number(self.record.settings.get(name))}" for name in swept]
        label = ", ".join(filter(None, [self.study, self.record.arm, *values]))
        return f"{label} (oracle)".lstrip() if self.is_oracle else label

    @property
    def is_oracle(self) -> bool:
        return bool(self.record.search and self.record.search.oracle)


def cells_of(results: Results, study: str | None = None) -> list[Cell]:
    """Every planned cell in the study's order, with whatever has finished."""
    runs, trials = (table.groupby("cell_id").indices for table in (results.runs, results.trials))
    return [
        Cell(
            record,
            results,
            results.runs.take(list(runs.get(record.cell_id, []))),
            results.trials.take(list(trials.get(record.cell_id, []))),
            study,
        )
        for record in results.manifest.cells
    ]


def by_task(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    names = dict.fromkeys(cell.record.task for cell in cells)
    return {name: [cell for cell in cells if cell.record.task == name] for name in names}


def axis_of(cells: Sequence[Cell]) -> str | None:
    """The setting to plot against: the first swept number that every cell has, and that varies."""
    for name in dict.fromkeys(name for cell in cells for name in cell.record.swept):
        values = {cell.record.settings.get(name) for cell in cells}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            return name
    return None


def series_of(cells: Sequence[Cell], axis: str | None) -> dict[str, list[Cell]]:
    """The cells that differ in `axis` alone, in its order. With no axis, those of an arm."""
    if axis is None:
        arms: dict[str, list[Cell]] = {}
        for cell in cells:
            arms.setdefault(", ".join(filter(None, [cell.study, cell.record.arm])), []).append(cell)
        return arms if len(arms) < len(cells) else {"": list(cells)}
    series: dict[object, list[Cell]] = {}
    for cell in cells:
        others = [cell.record.settings.get(name) for name in cell.record.swept if name != axis]
        series.setdefault((cell.study, cell.record.arm, *others), []).append(cell)
    named: dict[str, list[Cell]] = {}
    for members in series.values():
        label = members[0].label(without=axis)
        while label in named:
            label += "′"
        named[label] = sorted(members, key=lambda cell: position(cell, axis))
    return named


def position(cell: Cell, axis: str) -> float:
    return float(cell.record.settings[axis] or 0)
