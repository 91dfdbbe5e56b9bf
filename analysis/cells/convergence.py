"""Recomputing the convergence of stored runs from their traces, under another threshold or hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.results.traces import Chunk, read_chunks
from metatransfer.errors import InputError
from metatransfer.schema import Decision

_CONVERGED, _WRONG, _CENSORED, _DIVERGED = map(
    OUTCOMES.index, ("converged", "wrong", "censored", "diverged")
)
_UNKNOWN = -1
_Outcomes = tuple[np.ndarray, np.ndarray]
"""This pair holds the code of each run's status, and its time in steps."""


@dataclass(frozen=True)
class ConvergenceRule:
    """A run converges by staying past `threshold` for `hold` steps. None keeps each run's value."""

    threshold: float | None = None
    hold: int | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0.5 < self.threshold < 1:
            raise InputError(f"--threshold must be between 0.5 and 1, not {self.threshold}.")
        if self.hold is not None and not (1 <= self.hold <= 10**9 and self.hold % 1 == 0):
            raise InputError(
                f"--hold must be a whole number of episodes from 1 on, not {self.hold}."
            )

    @property
    def changes(self) -> dict[str, float]:
        """Return the values that were given, by the names of their options."""
        return {name: value for name, value in vars(self).items() if value is not None}


class RecomputedConvergence:
    """Decides one task's runs under several rules, in one pass over the traces."""

    def __init__(
        self, cells: Sequence[CellResults], decision: Decision, rules: Sequence[ConvergenceRule]
    ) -> None:
        self._decision = decision
        self._steps_setting = cells[0].task.measure(decision.times[0]).budget[0]
        self._outcomes = {
            results: _scan(results, decision, self._steps_setting, rules)
            for results in {cell.results for cell in cells}
        }

    def under(self, cell: CellResults, rule: ConvergenceRule) -> CellResults | None:
        """Return a cell as if it had run under `rule`, or None if a trace is missing or thinned.

        A sequential test decides within an episode, which no trace shows. It stays as it ran,
        and so does a failed run without a trace.
        """
        if not cell.has_hold:
            return cell
        codes, steps = (part[cell.rows] for part in self._outcomes[cell.results][rule])
        stored = cell.stored or cell
        codes = np.where(stored.failed & (codes == _UNKNOWN), stored.column("status"), codes)
        if (codes == _UNKNOWN).any():
            return None
        times = np.where(codes == _CONVERGED, steps, np.nan)
        settings = {getattr(self._decision, name): value for name, value in rule.changes.items()}
        columns = {name: np.full(len(codes), float(value)) for name, value in settings.items()}
        if flag := self._decision.flag:
            columns[flag] = np.where(stored.failed, np.nan, codes == _WRONG)
        is_open = (codes == _WRONG) & (self._decision.rule == "last")
        columns["status"] = np.where(is_open, _CENSORED, codes)
        for name in self._decision.times:
            columns[name] = times * cell.budgets(name) / cell.column(self._steps_setting)
        if any((stored.column(name) != value).any() for name, value in settings.items()):
            columns |= dict.fromkeys(self._decision.lost, times * np.nan)
        record = cell.record.model_copy(update={"settings": cell.record.settings | settings})
        controls = {name: self.under(control, rule) for name, control in cell.controls.items()}
        recomputed = {name: control for name, control in controls.items() if control}
        if len(recomputed) < len(controls):
            return None
        return replace(cell, record=record, stored=stored, changed=columns, controls=recomputed)


def _scan(
    results: Results, decision: Decision, steps_setting: str, rules: Sequence[ConvergenceRule]
) -> dict[ConvergenceRule, _Outcomes]:
    """Return the outcomes under each rule, which are unknown for a run whose trace lacks a step."""
    budgets, statuses = results.column(steps_setting), results.column("status")
    outcomes = {
        rule: (np.full(len(budgets), _UNKNOWN, np.int8), np.zeros(len(budgets), np.int32))
        for rule in rules
    }
    for piece in read_chunks(
        results, decision.table, [decision.step, decision.value, decision.check]
    ):
        lengths, steps = piece.lengths, piece.columns[0]
        in_order = steps == np.arange(1, len(steps) + 1) - piece.starts.repeat(lengths)
        complete = (piece.runs >= 0) & np.logical_and.reduceat(in_order, piece.starts)
        complete[complete] = lengths[complete] == budgets[piece.runs[complete]]
        if not complete.any():
            continue
        for rule, (codes, times) in outcomes.items():
            names = {"threshold": decision.threshold, "hold": decision.hold}
            settings = {key: results.column(name)[piece.runs] for key, name in names.items()}
            settings |= {name: np.full(len(lengths), value) for name, value in rule.changes.items()}
            if decision.rule == "first":
                new_codes, new_times = _first_stretch(piece, **settings)
            else:
                new_codes, new_times = _last_stretch(piece, statuses[piece.runs], **settings)
            codes[piece.runs[complete]] = new_codes[complete]
            times[piece.runs[complete]] = new_times[complete]
    return outcomes


def _first_stretch(piece: Chunk, threshold: np.ndarray, hold: np.ndarray) -> _Outcomes:
    """Decide each run by its first `hold` steps on one side of the threshold, true or false."""
    _, belief, evidence = piece.columns
    level = threshold.repeat(piece.lengths)
    side = (belief >= level).view(np.int8) - (1 - belief >= level).view(np.int8)
    is_start = np.append(True, side[1:] != side[:-1])
    is_start[piece.starts] = True
    starts = np.flatnonzero(is_start)
    runs = piece.starts.searchsorted(starts, "right") - 1
    decisive = (side[starts] != 0) & (np.diff(starts, append=len(side)) >= hold[runs])
    decided, first = np.unique(runs[decisive], return_index=True)
    decided_at = piece.starts + piece.lengths
    decided_at[decided] = starts[decisive][first]
    codes = np.full(len(hold), _CENSORED)
    codes[decided] = np.where(side[decided_at[decided]] > 0, _CONVERGED, _WRONG)
    bad_rows = np.flatnonzero(~np.isfinite(evidence))
    bad_runs = piece.starts.searchsorted(bad_rows, "right") - 1
    codes[bad_runs[bad_rows < decided_at[bad_runs] + hold[bad_runs]]] = _DIVERGED
    return codes, decided_at - piece.starts + 1


def _last_stretch(
    piece: Chunk, stored_status: np.ndarray, threshold: np.ndarray, hold: np.ndarray
) -> _Outcomes:
    """Decide each run by its end: it has converged if its last `hold` steps have no mistake.

    A run that ends sure of a mistake gets the code of `wrong`, which only sets `Decision.flag`.
    """
    steps, mistakes, certainty = piece.columns
    last_mistake = np.maximum.reduceat(steps * (mistakes > 0), piece.starts)
    ends = piece.starts + piece.lengths - 1
    conditions = [
        stored_status == _DIVERGED,
        piece.lengths - last_mistake >= hold,
        (mistakes[ends] > 0) & (certainty[ends] >= threshold),
    ]
    return np.select(conditions, [_DIVERGED, _CONVERGED, _WRONG], _CENSORED), last_mistake + 1
