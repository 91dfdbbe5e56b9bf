"""What the report says: each task's table, figures and captions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from analysis.cells import Cell, axis_of, series_of
from analysis.estimates import number
from analysis.figures.curves import draw_curves
from analysis.figures.matrices import MOST_ROWS, draw_matrices
from analysis.figures.outcomes import MOST_BARS, draw_outcomes
from analysis.figures.scaling import draw_scaling
from analysis.figures.style import MOST_PANELS, words
from analysis.figures.surfaces import draw_surfaces


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    figure: Figure


def exhibits(cells: Sequence[Cell]) -> Iterator[Exhibit]:
    """The figures that one task's finished work allows."""
    if any(len(cell.runs) for cell in cells):
        yield from _evaluations(cells)
    if surfaces := draw_surfaces(cells):
        yield Exhibit(
            "search",
            "The searches",
            "Each dot is a trial, scored on the tuning SCMs, and the winner is marked in orange. "
            "Shading interpolates between trials. Where the objective is a time, a run that did "
            "not converge counts as ten times the largest budget. These scores flatter the "
            "winner; every other figure uses fresh SCMs."
            + _first(MOST_PANELS, sum(len(cell.trials) > 0 for cell in cells), "searched cells"),
            surfaces,
        )


def _evaluations(cells: Sequence[Cell]) -> Iterator[Exhibit]:
    task, axis = cells[0].task, axis_of(cells)
    measure, series = task.headline, series_of(cells, axis)
    cut = _first(MOST_PANELS, len(series), "groups of cells")
    caption = f"{measure.statistic.capitalize()}s over SCMs, with distribution-free 95% intervals."
    if measure.budget:
        caption += (
            " Runs that did not converge are marked at their budget, and count as slower than any"
            " that did."
        )
    if measure.floor:
        caption += (
            " The floor is what the meta-optimiser needs under perfect evidence, at the cell's own"
            " settings. A cell close to it measures the optimiser, not the problem."
        )
    if any(cell.record.search for cell in cells):
        caption += " The intervals leave out the noise of the search itself."
    title = words(measure.name).capitalize() + (f" against {words(axis)}" if axis else "")
    if any(cell.runs[measure.name].notna().any() or measure.budget for cell in cells):
        yield Exhibit(measure.name, title, caption + cut, draw_scaling(cells))
    longest = max(map(len, series.values()))
    for curve in task.curves:
        if figure := draw_curves(cells, curve):
            caption = "Medians over SCMs, with bands from the first to the third quartile."
            caption += f" The dotted line is the {words(curve.level)}." if curve.level else ""
            caption += cut + _first(MOST_PANELS, longest, "cells of a group")
            yield Exhibit(curve.y, curve.label[0].upper() + curve.label[1:], caption, figure)
    for matrix in task.matrices:
        drawn = {cell.label(): cell for cell in cells if len(cell.runs)}
        yield Exhibit(
            matrix.table,
            f"{words(matrix.value).capitalize()}s at three stages",
            f"Each cell's first SCM. The square in a {words(matrix.row)}'s row and a "
            f"{words(matrix.column)}'s column is darker the higher its {words(matrix.value)}. "
            "Orange dots mark the squares that are on the wrong side of one half."
            + _first(MOST_ROWS, len(drawn), "cells"),
            draw_matrices(drawn, matrix),
        )
    caption = "How the runs ended." + _first(MOST_BARS, len(cells), "cells")
    yield Exhibit("outcomes", "Outcomes", caption, draw_outcomes(cells))


def _first(shown: int, total: int, things: str) -> str:
    return f" Only the first {shown} of {total} {things} are drawn." if total > shown else ""


def shared_settings(cells: Sequence[Cell]) -> dict[str, str]:
    """The settings that are the same in every cell."""
    return {
        name: number(value) if value is None else str(value)
        for name, value in cells[0].record.settings.items()
        if all((name, value) in cell.record.settings.items() for cell in cells)
    }
