"""These functions choose which laws to fit, for a report and for `fit` and `predict`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import NoReturn

from metatransfer.analysis.cells.cells import SECONDS, CellResults, by_task, cells_of, group_by
from metatransfer.analysis.cells.convergence import ConvergenceRule, RecomputedConvergence
from metatransfer.analysis.cells.measured_axes import (
    along,
    axis_caveats,
    describe_followed,
    is_size,
)
from metatransfer.analysis.cells.series import all_series, law_series
from metatransfer.analysis.laws.fitting.contrasts import Contrast, contrasts
from metatransfer.analysis.laws.fitting.law import BEST, Law, law_of, laws_of_optima
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, suggest
from metatransfer.schema import Measure

THRESHOLDS = (0.8, 0.9, 0.95, 0.99)
MAX_SERIES = 200
"""Only this many groups of cells get laws, so that a report's time has a bound."""


@dataclass(frozen=True)
class TaskLaws:
    """A report shows these laws and contrasts for one task.

    Attributes:
        cells: The task's cells, with their convergence decided under the report's rule.
        measures: The measures that have laws, with the headline first.
        omitted: The number of series beyond `MAX_SERIES`.
        sizes: The measures that have no laws because they describe what was run.
    """

    cells: Sequence[CellResults]
    measures: Sequence[Measure]
    laws: Sequence[Law] = ()
    contrasts: Sequence[Contrast] = ()
    omitted: int = 0
    sizes: Sequence[str] = ()

    def by_axis(self, measure: str) -> dict[str, list[Law]]:
        """Return a measure's laws against one axis at a time, by that axis."""
        laws = (law for law in self.laws if law.measure == measure and len(law.series.axes) == 1)
        return group_by(laws, lambda law: law.axis)


def fit_task_laws(
    cells: Sequence[CellResults], rule: ConvergenceRule, extra: Sequence[str] = ()
) -> TaskLaws:
    """Fit a report's laws and contrasts, for the task's own measures and for any `extra` ones."""
    task = cells[0].task
    asked, known = (task.headline.name, *extra), cells[0].numeric_measures
    sizes = [n for n in task.laws if n in known and n not in asked and is_size(cells, n)]
    names = dict.fromkeys([task.headline.name, *task.laws, *extra])
    measures = [cells[0].measure(name) for name in names if name in known and name not in sizes]
    recomputed = _recompute(cells, rule)
    if recomputed and rule.changes:
        cells = [recomputed.under(cell, rule) or _refuse_thin_traces(cell) for cell in cells]

    candidates = list(all_series(cells))
    kept = candidates[:MAX_SERIES]
    headline = [_add_thresholds(law_of(series, measures[0]), recomputed, rule) for series in kept]
    laws = [
        *headline,
        *(law_of(series, measure) for measure in measures[1:] for series in kept),
        *(law for series in kept for law in laws_of_optima(series)),
    ]
    on_first_axis = [series for series in kept if series.axes == kept[0].axes]
    compared = on_first_axis or list(law_series(cells, ()))
    differences = list(contrasts(compared[:MAX_SERIES], headline, measures[0]))
    laws = [law.with_other_axis_free() for law in laws]
    return TaskLaws(cells, measures, laws, differences, len(candidates) - len(kept), sizes)


def folder_laws(
    results: Results,
    measure: str | None,
    axes: Sequence[str],
    request: Request | None = None,
    as_reported: bool = False,
) -> list[Law]:
    """Fit a law of `measure` for each group of a folder's cells that differ in `axes` alone.

    An axis is a swept setting or a measure. `as_reported` gives the report's laws instead. They
    have exponents under other thresholds, and include those that allow for a second axis. No `axes`
    then means every swept one.
    """
    name, axes = canonical_name(measure or ""), list(map(canonical_name, axes))
    if name and not name.startswith(BEST):
        known_measures([name], [results])
    if name in axes:
        raise InputError(f"'{name[:60]}' is named twice, as the measure and as an axis.")
    tasks = by_task(cells_of(results)).values()

    def fit_against(axes: Sequence[str]) -> list[Law]:
        return [
            replace(law, caveats=[*law.caveats, *axis_caveats(law.series, cells)])
            for cells in (along(members, axes) for members in tasks)
            for law in _fit_measure(cells, name, axes, request, as_reported)
        ]

    if laws := fit_against(axes):
        return sorted(laws, key=lambda law: axes.index(law.axis)) if axes else laws
    swept = dict.fromkeys(axis for cell in results.manifest.cells for axis in cell.swept)
    if valid := ", ".join(axis for axis in swept if fit_against([axis])):
        asked = " and ".join(f"'{axis[:60]}'" for axis in axes)
        placed = [cell for cells in tasks for cell in along(cells, axes)]
        measured = [axis for axis in axes if any(axis in cell.follows for cell in placed)]
        why = "".join(f", since {describe_followed(placed, axis)}" for axis in measured[:1])
        raise InputError(
            f"There is no law against {asked}{why}. The axes are {valid}. A measure serves too, "
            "if it is above 0 and changes with a swept setting."
        )
    raise InputError(
        f"{results.folder} has no law of {measure or 'its objective'}: a law needs a "
        "sweep over a positive number. Where settings change only together, name a measure that "
        "follows them as the axis, such as a count of parameters."
    )


def known_measures(measures: Sequence[str], studies: Sequence[Results]) -> list[str]:
    """Return the names of `measures` as the columns spell them. Refuse one that no task has."""
    tasks = [task for results in studies for task in results.manifest.tasks.values()]
    numeric = [m.name for task in tasks for m in task.measures if m.kind != "str"]
    valid = dict.fromkeys([*numeric, SECONDS.name])
    names = list(map(canonical_name, measures))
    if unknown := [name for name in names if name not in valid]:
        raise InputError(f"There is no measure '{unknown[0][:60]}'. {suggest(unknown[0], valid)}")
    return names


def _fit_measure(
    cells: Sequence[CellResults],
    name: str,
    axes: Sequence[str],
    request: Request | None,
    as_reported: bool,
) -> list[Law]:
    """Fit one task's part of `folder_laws`. An empty `name` stands for its headline measure."""
    orders = permutations(axes) if as_reported else [tuple(axes)]
    given = (series for order in orders for series in law_series(cells, order))
    found = all_series(cells) if as_reported and len(axes) < 2 else given
    chosen = [s for s in islice(found, MAX_SERIES) if set(s.axes[: len(axes)]) == set(axes)]
    headline = cells[0].task.headline
    if name and name not in cells[0].numeric_measures:
        return [law for series in chosen for law in laws_of_optima(series) if law.measure == name]
    measure, rule = cells[0].measure(name or headline.name), ConvergenceRule()
    recomputed = _recompute(cells, rule) if chosen and as_reported and measure == headline else None
    return [
        _add_thresholds(law_of(series, measure, request), recomputed, rule) for series in chosen
    ]


def _recompute(cells: Sequence[CellResults], rule: ConvergenceRule) -> RecomputedConvergence | None:
    """Decide the runs again from their traces, under `rule` and under each of `THRESHOLDS`."""
    if not (decision := cells[0].task.decision):
        return None
    has_hold, rules = any(cell.has_hold for cell in cells), [rule] if rule.changes else []
    if rules and not has_hold:
        raise InputError(
            "--threshold and --hold do not apply to a sequential test, which decides within an "
            "episode. Sweep threshold in the study instead."
        )
    if decision.rule == "first" and has_hold and any(all_series(cells)):
        rules += [replace(rule, threshold=threshold) for threshold in THRESHOLDS]
    return RecomputedConvergence(cells, decision, rules) if rules else None


def _refuse_thin_traces(cell: CellResults) -> NoReturn:
    assert cell.task.decision
    thinning = cell.task.decision.thinning
    raise InputError(
        f"--threshold and --hold need every episode of every run in the traces, and the cell "
        f"'{cell.label() or 'all'}' of {cell.results.folder} has {thinning} = "
        f"{cell.record.settings.get(thinning)} or lacks rows. Run it with {thinning}: 1."
    )


def _add_thresholds(
    law: Law, recomputed: RecomputedConvergence | None, rule: ConvergenceRule
) -> Law:
    """Give the law of a time its exponent under each of `THRESHOLDS`, if its traces are whole."""
    series, first = law.series, law.series.cells[0]
    decision = first.task.decision
    is_time = decision and decision.rule == "first" and law.measure in decision.times
    if not (recomputed and is_time and law.exponent and len(series.axes) == 1 and first.has_hold):
        return law
    exponents = {}
    for threshold in THRESHOLDS:
        cells = [recomputed.under(c, replace(rule, threshold=threshold)) for c in series.cells]
        if all(cells):
            again = replace(series, cells=list(filter(None, cells)))
            exponents[threshold] = law_of(again, first.measure(law.measure)).exponent
    return replace(law, by_threshold=exponents)
