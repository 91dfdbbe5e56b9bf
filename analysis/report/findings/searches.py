"""What a reader must be told of one task's searches, in plain sentences.

The levels from which a warning is given were chosen by hand.
"""

import json
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.caveats import failures, first_few, with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.tuning import (
    ConstraintCheck,
    constraint_checks,
    front_points,
    importances,
    mean_estimate,
    scored_values,
)
from metatransfer.analysis.report.findings.phrases import Finding
from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.analysis.results.search_records import Constraint
from metatransfer.analysis.searches.selection import Selection
from metatransfer.analysis.stats.estimates import format_number, percent, share
from metatransfer.analysis.stats.precision import is_precise
from metatransfer.schema import Value

MAX_SEARCHES = 500
"""A report sets the tuning score beside the fresh one for at most this many cells."""
_MAX_NAMED = 4
_MAX_LETTERS = 120
_MAX_WEIGHED = 200
_OFTEN_WRONG = 0.05
_FLAT_SHARE = 0.05
"""Scores count as flat if they lie within this share of the standard deviation between SCMs."""
_MUCH_SLOWER = 1.5
_MUCH_WORSE_DEVIATIONS = 0.5
_ROUNDING = 1e-9
_MATTERS = 0.05
_UNFINISHED = "The search is unfinished, so these runs are of an interim winner."
_SEE_FAILURES = "The table `failures` has the errors."
_ANY = "The fresh runs are of an arbitrary trial."
_LONGER = " Try a larger budget, or another range."
_MORE_SCMS = "More `search.replicates` would help."
_MORE_RUNS = "More `replicates` would allow it."
_CONSTRAIN = "`search.constraints: {wrong_share: {max: 0.05}}` would forbid that."
_OTHER_SEED = "Another seed may name either."
_UNSURE = " An interval reaches past the bound: more `replicates` would settle it."


def search_warnings(cells: Sequence[CellResults]) -> Iterator[Finding]:
    """Warn of each way in which a search, or a precision, has gone wrong in some of the cells."""
    by_cell = list(map(_troubles, cells))
    for lead, advice in by_cell[0] if cells else ():
        entries = [
            (cell.label() if len(cells) > 1 else "", found if isinstance(found, str) else "")
            for cell, troubles in zip(cells, by_cell, strict=True)
            if (found := troubles[lead, advice])
        ]
        if entries:
            yield Finding(lead, f"{_list_cells(entries)} {advice}".strip())
    yield from _troubled_trials(cells, _failing, "trials had runs that gave no result")


def _troubles(cell: CellResults) -> dict[tuple[str, str], str | bool | None]:
    """Map each warning, with its advice, to whether it applies to a cell, or to what was found."""
    searches = cell.selections.values()
    is_unscored = any(not s.has_score for s in searches)
    is_starved = any(s.has_score and not s.has_converged for s in searches)
    is_tied = any(s.has_score and s.has_converged and not s.has_best for s in searches)
    is_infeasible = any(s.violation(s.winner, s.last_stage(s.winner)) > 0 for s in searches)
    return {
        (_UNFINISHED, "Run the study again to go on."): cell.is_interim,
        ("Every trial failed with an error.", _SEE_FAILURES): _all_raised(cell),
        ("Every trial failed: none has a score, so there is no best value.", _ANY): is_unscored,
        ("No tuning run converged, so there is no best value.", _ANY + _LONGER): is_starved,
        ("The objective is flat: all trials tie, so there is no best value.", _ANY): is_tied,
        ("The objective is nearly flat, so the tuned values mean little.", ""): _nearly_flat(cell),
        ("No trial met the constraints in tuning.", "The nearest one was run."): is_infeasible,
        ("A constraint did not hold on fresh SCMs.", _MORE_SCMS): _broken(cell),
        ("The tuned settings are often wrong.", _CONSTRAIN): _often_wrong(cell),
        ("Fresh SCMs did much worse than tuning ones.", _MORE_SCMS): _much_worse(cell),
        ("Two far-apart optima are close in score.", _OTHER_SEED): _two_optima(cell),
        (f"The precision{_of_objective(cell)} was not reached.", _MORE_RUNS): _imprecise(cell),
    }


def search_checks(cells: Sequence[CellResults], with_dropped: bool = True) -> Iterator[Finding]:
    """Report the constraints that held, the fronts, the refused points and the dropped settings."""
    checks = [check for cell in cells for check in constraint_checks(cell)]
    for rule in dict.fromkeys(bounds_text(check.name, check.constraint) for check in checks):
        same = [check for check in checks if bounds_text(check.name, check.constraint) == rule]
        if held := [check for check in same if check.held]:
            where = "" if len(held) == len(same) else f", in {len(held):,} of {len(same):,} cells"
            entries = [(runs_label(c.runs) if len(same) > 1 else "", _measured(c)) for c in held]
            unsure = "" if all(check.is_clear for check in held) else _UNSURE
            lead = f"The constraint {rule} held on fresh SCMs{where}."
            yield Finding(lead, _list_cells(entries) + unsure)
    if fronts := [points for cell in cells if (points := front_points(cell))]:
        kept = sum(not point.is_dominated for points in fronts for point in points)
        total = sum(map(len, fronts))
        yield Finding(
            f"Of {total:,} trials on the Pareto front, {kept:,} stay on it on fresh SCMs.",
            "A cell's own row is the end of its front that is best in the first objective.",
        )
    yield from _troubled_trials(cells, _refused, "trials were skipped, as the settings refuse them")
    if with_dropped:
        yield from dropped_settings([(cell.record, cell.label()) for cell in cells])


def search_findings(cells: Sequence[CellResults]) -> Iterator[Finding]:
    """Yield all that is no warning: `search_checks`, what mattered, and the precision reached."""
    yield from search_checks(cells)
    yield from _what_mattered(cells)
    if not (precision := cells[0].results.manifest.precision):
        return
    if counts := sorted(cell.finished for cell in cells if _is_precise(cell, precision)):
        span = " to ".join(dict.fromkeys(f"{count:,}" for count in (counts[0], counts[-1])))
        where = f"{len(counts):,} of {len(cells):,} cells"
        lead = f"The interval{_of_objective(cells[0])} is within {percent(precision)} in {where}."
        yield Finding(lead, f"They took {span} replicates.")


def dropped_settings(cells: Sequence[tuple[CellRecord, str]]) -> Iterator[Finding]:
    """Name each searched setting that some cells ignore. Each cell comes with its label."""
    for name in dict.fromkeys(name for record, _ in cells for name in record.dropped):
        entries = [(label, "") for record, label in cells if name in record.dropped]
        where = "That is so in every cell." if len(entries) == len(cells) else _list_cells(entries)
        yield Finding(f"{name} was dropped from the search where it has no effect.", where)


def bounds_text(name: str, constraint: Constraint) -> str:
    """Write a constraint as in `wrong_share ≤ 0.05`."""
    if constraint.max is None:
        return f"{name} ≥ {constraint.min:g}"
    lower = "" if constraint.min is None else f"{constraint.min:g} ≤ "
    return f"{lower}{name} ≤ {constraint.max:g}"


def runs_label(runs: CellResults) -> str:
    """Return a cell's label, with its place on a front."""
    point = runs.record.front_point
    return ", ".join(filter(None, [runs.label(), "" if point is None else f"front point {point}"]))


def point_text(params: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {format_number(value)}" for name, value in params.items())


def score_in_units(selection: Selection, number: int, stage: int) -> float:
    score = selection.score(number, stage)
    return math.exp(score) if selection.search.penalty else score


def _list_cells(entries: Sequence[tuple[str, str]]) -> str:
    """Make a sentence of the first few pairs of a cell's label and a text. Either may be empty."""
    parts = [f"{text} in {label}" if text and label else text or label for label, text in entries]
    opening = "Found: " if any(text for _, text in entries) else "That is so in: "
    return f"{opening}{first_few(filter(None, parts))}." if any(parts) else ""


def _troubled_trials(
    cells: Sequence[CellResults],
    troubles: Callable[[CellResults], Iterable[tuple[str, str]]],
    what: str,
) -> Iterator[Finding]:
    """Count the trials whose `params` and error `troubles` gives, and name the first few."""
    named = [
        point_text(json.loads(params))
        + (f" in {cell.label()}" if len(cells) > 1 else "")
        + f" ({textwrap.shorten(text, _MAX_LETTERS, placeholder='…').removesuffix('.')})"
        for cell in cells
        if len(cell.trials) and "refused" in cell.trials  # An old folder may lack it.
        for params, text in troubles(cell)
    ]
    if named:
        total = sum(len(cell.trials) for cell in cells)
        yield Finding(f"{len(named):,} of {total:,} {what}.", f"They are: {first_few(named)}.")


def _failing(cell: CellResults) -> Iterable[tuple[str, str]]:
    """Give each trial in which a run failed, be it in the race, with its first error."""
    tables = cell.trials, cell.results.races_of(cell.record.cell_id)
    failing = [t[t["failed"] > 0] for t in tables if t is not None and t["failed"].any()]
    if not failing:
        return ()
    firsts = pd.concat(failing).groupby(["repeat", "trial"])[["params", "failure"]].first()
    return zip(firsts["params"], firsts["failure"].fillna("diverged"), strict=True)


def _refused(cell: CellResults) -> Iterable[tuple[str, str]]:
    pairs = zip(cell.trials["params"].tolist(), cell.trials["refused"].tolist(), strict=True)
    return ((params, reason) for params, reason in pairs if isinstance(reason, str))


def _all_raised(cell: CellResults) -> bool:
    """Tell whether every trial so far has raised an error, which stops a search before its end."""
    has_raised = cell.is_tuning and cell.record.cell_id in cell.results.failed_cells
    return has_raised and not np.isfinite(cell.trials["score"].to_numpy(float)).any()


def _nearly_flat(cell: CellResults) -> str | None:
    search = cell.record.search
    if not search or not cell.winners or search.metrics or search.trials < 2 or cell.finished < 2:
        return None
    noise = np.std(scored_values(search, cell, search.objective), ddof=1)
    scores = [[t.score for t in s.trials.values()] for s in cell.selections.values()]
    is_flat = all(max(each) - min(each) <= _FLAT_SHARE * noise for each in scores)
    return "trials differ far less than SCMs do" if is_flat else None


def _broken(cell: CellResults) -> str | None:
    texts = [
        f"{_measured(check)} against {bounds_text(check.name, check.constraint)}"
        + (f" at front point {check.runs.record.front_point}" if cell.front else "")
        for check in constraint_checks(cell)
        if not check.held
    ]
    return ", ".join(texts[:_MAX_NAMED]) or None


def _measured(check: ConstraintCheck) -> str:
    if check.fresh:
        return with_caveat(str(check.fresh), [check.runs])
    return failures([check.runs]) or "a run without a value"


def _often_wrong(cell: CellResults) -> str | None:
    search = cell.record.search
    if not search or not cell.winners:
        return None
    if any(constraint.status == "wrong" for constraint in search.constraints.values()):
        return None
    wrong = share(cell.ended("wrong"))
    if not wrong or wrong.low <= _OFTEN_WRONG:
        return None
    return f"{cell.outcomes['wrong']:,} of {cell.finished:,} runs"


def _much_worse(cell: CellResults) -> str | None:
    """Say if fresh runs are clearly worse: by half for a time, else by half a deviation."""
    search = cell.record.search
    if not search or not cell.winners or cell.is_tuning or cell.finished < 2:
        return None
    tuning = fmean(cell.winning_scores)
    if cell.failed.any() or not math.isfinite(tuning):
        return None
    values = scored_values(search, cell, search.objective)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return f"only {len(values)} of {cell.finished:,} fresh runs with a value"
    loss = mean_estimate(cell.task.measure(search.objective).sign * (values - tuning))
    much = math.log(_MUCH_SLOWER) if search.penalty else _MUCH_WORSE_DEVIATIONS * values.std()
    if loss.value < much or loss.low <= _ROUNDING * abs(tuning):
        return None
    fresh, tuned = (math.exp(x) if search.penalty else float(x) for x in (values.mean(), tuning))
    return f"a score of {format_number(fresh)} against {format_number(tuned)}"


def _two_optima(cell: CellResults) -> str | None:
    for selection in cell.selections.values():
        if (rival := selection.rival) is not None:
            stage = selection.last_stage(rival)
            return " and ".join(
                f"{format_number(score_in_units(selection, number, stage))} at "
                f"({point_text(selection.trials[number].params)})"
                for number in (selection.winner, rival)
            )
    return None


def _imprecise(cell: CellResults) -> bool:
    manifest = cell.results.manifest
    if not manifest.precision or cell.finished < manifest.replicates:
        return False
    return not _is_precise(cell.stored or cell, manifest.precision)


def _is_precise(cell: CellResults, precision: float) -> bool:
    return is_precise(cell.estimate(cell.task_objective.name), precision)


def _of_objective(cell: CellResults) -> str:
    """Name the measure on which a precision stops, if another one leads."""
    name = cell.task_objective.name
    return "" if name == cell.task.headline.name else f" of {name}"


def _what_mattered(cells: Sequence[CellResults]) -> Iterator[Finding]:
    weighed = [cell for cell in cells if cell.winners][:_MAX_WEIGHED]
    by_cell = [shares for cell in weighed if (shares := importances(cell))]
    means = pd.DataFrame(by_cell).mean().to_dict()
    ranked = sorted(means, key=lambda name: -means[name])
    if len(ranked) < 2:
        return
    lead = f"Of the searched settings, {ranked[0]} mattered most."
    if means[ranked[0]] < _MATTERS:
        lead = "No searched setting clearly mattered on its own."
    listed = ", ".join(f"{name} {means[name]:.0%}" for name in ranked)
    detail = f"The share of the variance in the trials' ranks that only it explains: {listed}."
    yield Finding(lead, detail)
