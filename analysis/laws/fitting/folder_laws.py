"""The laws of a results folder, chosen by measure and axes."""

from collections.abc import Sequence

from metatransfer.analysis.cells.cells import SECONDS, by_task, cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule
from metatransfer.analysis.cells.series import law_series
from metatransfer.analysis.laws.fitting.law import Law, law_of, laws_of_optima
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES, fit_task_laws, known_measures
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError

_BEST = "best_"


def reported_laws(results: Results, measure: str | None, axes: Sequence[str]) -> list[Law]:
    """The report's laws against one axis, against two together, or with no `axes` all of them."""
    name, axes = _known(measure, results), list(map(_spelt, axes))
    extra = [name] if name and not name.startswith(_BEST) else []
    laws = []
    for cells in by_task(cells_of(results)).values():
        task_laws = fit_task_laws(cells, ConvergenceRule(), extra)
        wanted = name or task_laws.measures[0].name
        laws += [law for law in task_laws.laws if law.measure == wanted]
    if not laws:
        raise _no_law(results, measure)
    if len(axes) > 1:
        chosen = [law for law in laws if set(law.series.axes) == set(axes)]
        chosen.sort(key=lambda law: axes.index(law.axis))
    else:
        chosen = [law for law in laws if not axes or law.axis == axes[0]]
    if not chosen:
        raise _no_axes(axes, [law.axis for law in laws])
    return chosen


def laws_along(results: Results, measure: str | None, axes: Sequence[str]) -> list[Law]:
    """One law for each group of cells that differ in `axes` alone."""
    name, axes = _known(measure, results), list(map(_spelt, axes))
    every_cell = cells_of(results)
    laws = []
    has_series = False
    for cells in by_task(every_cell).values():
        task = cells[0].task
        measures = {m.name: m for m in (*task.measures, SECONDS)}
        for series in list(law_series(cells, tuple(axes)))[:MAX_SERIES]:
            has_series = True
            if chosen := measures.get(name or task.headline.name):
                laws.append(law_of(series, chosen))
            else:
                laws += [law for law in laws_of_optima(series) if law.measure == name]
    if laws:
        return laws
    swept = dict.fromkeys(axis for cell in every_cell for axis in cell.record.swept)
    valid = [axis for axis in swept if any(law_series(every_cell, (axis,)))]
    raise _no_axes(axes, valid) if valid and not has_series else _no_law(results, measure)


def _spelt(name: str) -> str:
    """As the columns spell it."""
    return name.strip().casefold().replace("-", "_")


def _known(measure: str | None, results: Results) -> str | None:
    if not measure or _spelt(measure).startswith(_BEST):
        return measure and _spelt(measure)
    return known_measures([measure], [results])[0]


def _no_law(results: Results, measure: str | None) -> InputError:
    return InputError(
        f"{results.folder} has no law of {measure or 'its objective'}: a law needs a "
        "sweep over a positive number."
    )


def _no_axes(axes: Sequence[str], valid: Sequence[str]) -> InputError:
    asked = " and ".join(f"'{axis[:60]}'" for axis in axes)
    listed = ", ".join(dict.fromkeys(valid))
    return InputError(f"There is no law against {asked}. The axes are {listed}.")
