"""Every law and comparison that one task's cells allow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from metatransfer.analysis.cells.cells import SECONDS, CellResults
from metatransfer.analysis.cells.convergence import ConvergenceRule, RecomputedConvergence
from metatransfer.analysis.cells.series import all_series, law_series
from metatransfer.analysis.laws.fitting.contrasts import Contrast, contrasts
from metatransfer.analysis.laws.fitting.law import Law, law_of, laws_of_optima
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.schema import Measure

THRESHOLDS = (0.8, 0.9, 0.95, 0.99)
MAX_SERIES = 200
"""The groups of cells that get laws, so that a report's time has a bound."""


@dataclass(frozen=True)
class TaskLaws:
    """The laws and contrasts of one task.

    Attributes:
        cells: With their convergence under the report's rule.
        measures: The headline comes first.
        omitted: The number of series beyond `MAX_SERIES`.
    """

    cells: Sequence[CellResults]
    measures: Sequence[Measure]
    laws: Sequence[Law]
    contrasts: Sequence[Contrast]
    omitted: int

    def by_axis(self, measure: str) -> dict[str, list[Law]]:
        """A measure's laws against one axis at a time, by that axis."""
        by_axis: dict[str, list[Law]] = {}
        for law in self.laws:
            if law.measure == measure and len(law.series.axes) == 1:
                by_axis.setdefault(law.axis, []).append(law)
        return by_axis


def fit_task_laws(
    cells: Sequence[CellResults], rule: ConvergenceRule, extra: Sequence[str] = ()
) -> TaskLaws:
    """`extra` names measures to fit besides the task's own choice."""
    task = cells[0].task
    decision = task.decision
    by_name = {measure.name: measure for measure in (*task.measures, SECONDS)}
    names = dict.fromkeys([task.headline.name, *task.laws, *extra])
    measures = [by_name[name] for name in names if name in by_name]
    other_rules = []
    has_hold = any(cell.has_hold for cell in cells)
    if decision and rule.changes and not has_hold:
        raise InputError(
            "--threshold and --hold do not apply to a sequential test, which decides within an "
            "episode. Sweep threshold in the study instead."
        )
    if decision and decision.rule == "first" and has_hold and any(all_series(cells)):
        other_rules = [replace(rule, threshold=value) for value in THRESHOLDS]
    rules = [*other_rules, rule] if rule.changes else other_rules
    recomputed = RecomputedConvergence(cells, decision, rules) if decision and rules else None
    if recomputed and rule.changes:
        cells = [recomputed.under(cell, rule) or _no_traces(cell) for cell in cells]

    candidates = list(all_series(cells))
    fitted = candidates[:MAX_SERIES]
    headline = [law_of(series, measures[0]) for series in fitted]
    if recomputed and decision and measures[0].name in decision.times:
        headline = [_with_thresholds(law, measures[0], recomputed, other_rules) for law in headline]
    laws = [
        *headline,
        *(law_of(series, measure) for measure in measures[1:] for series in fitted),
        *(law for series in fitted for law in laws_of_optima(series)),
    ]
    on_first_axis = [series for series in fitted if series.axes == fitted[0].axes]
    compared = on_first_axis or list(law_series(cells, ()))
    differences = list(contrasts(compared[:MAX_SERIES], headline, measures[0]))
    return TaskLaws(cells, measures, laws, differences, len(candidates) - len(fitted))


def known_measures(measures: Sequence[str], studies: Sequence[Results]) -> list[str]:
    """The names as the columns spell them. One that no task has is an error."""
    tasks = [task for results in studies for task in results.manifest.tasks.values()]
    numeric = [m.name for task in tasks for m in task.measures if m.kind != "str"]
    valid = dict.fromkeys([*numeric, SECONDS.name])
    names = [name.strip().casefold().replace("-", "_") for name in measures]
    if unknown := [name for name in names if name not in valid]:
        raise InputError(
            f"There is no measure '{unknown[0][:60]}'. The choices are {', '.join(valid)}."
        )
    return names


def _no_traces(cell: CellResults) -> CellResults:
    raise InputError(
        f"--threshold and --hold need every episode of every run in the traces, and the cell "
        f"'{cell.label() or 'all'}' of {cell.results.folder} has trace_every = "
        f"{cell.record.settings.get('trace_every')} or lacks rows. Run it with trace_every: 1."
    )


def _with_thresholds(
    law: Law, measure: Measure, recomputed: RecomputedConvergence, rules: Sequence[ConvergenceRule]
) -> Law:
    """The law, with its exponent under each rule for which all of its traces are complete."""
    if not law.exponent or len(law.series.axes) != 1 or not law.series.cells[0].has_hold:
        return law
    exponents = {}
    for rule in rules:
        cells = list(filter(None, (recomputed.under(cell, rule) for cell in law.series.cells)))
        if rule.threshold and len(cells) == len(law.series.cells):
            exponents[rule.threshold] = law_of(replace(law.series, cells=cells), measure).exponent
    return replace(law, by_threshold=exponents)
