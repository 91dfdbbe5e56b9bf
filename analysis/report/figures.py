"""The figures of one task, with their captions."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import MIN_SCMS
from metatransfer.analysis.cells.curves import has_samples, lengths_differ, runs_drawn
from metatransfer.analysis.cells.groups import (
    MAX_FACETS,
    MAX_LINES,
    Palette,
    cell_name,
    lay_out,
    only,
    split,
    varying,
)
from metatransfer.analysis.cells.labels import heading, words
from metatransfer.analysis.cells.quantities import Quantity, median_of, optimum_of
from metatransfer.analysis.cells.series import all_series, plot_axis
from metatransfer.analysis.figures.kinds.bars import draw_importances, draw_outcomes
from metatransfer.analysis.figures.kinds.choices import draw_choices
from metatransfer.analysis.figures.kinds.curves import draw_curves
from metatransfer.analysis.figures.kinds.dots import MAX_CELLS, Rows, draw_dots
from metatransfer.analysis.figures.kinds.front import draw_front, scored_points
from metatransfer.analysis.figures.kinds.incidence import draw_incidence
from metatransfer.analysis.figures.kinds.matrices import MAX_ROWS, MAX_SQUARES, draw_matrices
from metatransfer.analysis.figures.kinds.residuals import draw_residuals
from metatransfer.analysis.figures.kinds.scaling import draw_scaling, quantity_for
from metatransfer.analysis.figures.kinds.surfaces import draw_surfaces
from metatransfer.analysis.figures.kinds.trade_off import draw_trade_off, trade_off_lines
from metatransfer.analysis.figures.style import MAX_BARS, MAX_PANELS
from metatransfer.analysis.laws.fitting.law import Law, law_of
from metatransfer.analysis.laws.fitting.task_laws import MAX_SERIES, TaskLaws
from metatransfer.analysis.report.pages import ReportFigure
from metatransfer.analysis.searches.importances import time_measures
from metatransfer.analysis.tables.table import capitalised
from metatransfer.schema import Choices, Measure


def main_figure(cells: Sequence[CellResults]) -> Figure | None:
    """The first figure of one task's report. None if no run has a value yet."""
    measure = cells[0].task.headline
    candidates = list(all_series(cells))[:MAX_SERIES]
    laws = [law_of(series, measure) for series in candidates if series.axes == candidates[0].axes]
    figures = headline_figures(TaskLaws(cells, [measure], laws, [], 0), Palette(cells))
    return next((found.figure for found in figures), None)


def headline_figures(task_laws: TaskLaws, palette: Palette) -> Iterator[ReportFigure]:
    """The objective against each axis, and then in any cells that lie on none."""
    cells, measure = task_laws.cells, task_laws.measures[0]
    if not any(len(cell.values(measure.name)) or cell.failed.any() for cell in cells):
        return
    with_errors = cells[0].task.decision is not None
    by_axis = task_laws.by_axis(measure.name)
    for suffix, laws in _with_suffixes(by_axis):
        quantity = quantity_for(measure, laws)
        yield _law_figure(measure.name + suffix, laws, quantity, palette, with_errors)
    shown = {id(cell) for laws in by_axis.values() for law in laws for cell in law.series.cells}
    if len(shown) < len(cells) and not task_laws.omitted:
        name = f"{measure.name}-cells" if by_axis else measure.name
        yield cells_figure(name, cells, measure, palette, with_errors)


def cells_figure(
    name: str, cells: Sequence[CellResults], measure: Measure, palette: Palette, with_errors: bool
) -> ReportFigure:
    """A measure in every cell, with no law: along a swept number if there is one."""
    quantity, axis = median_of(measure), plot_axis(cells)
    caption = _caption(quantity, cells, with_errors)
    if axis:
        layout = lay_out(cells, palette, axis)
        figure = draw_scaling(layout, quantity, axis, [], with_errors)
        title = f"{heading(measure.name)} against {words(axis)}"
        return ReportFigure(name, title, caption + layout.omitted, figure)
    drawn = cells[:MAX_CELLS]
    overlaid = palette.overlaid(drawn)
    rows = Rows.of(drawn, overlaid)
    figure = draw_dots(palette.lines(drawn, overlaid), rows, quantity, with_errors)
    caption += only(MAX_CELLS, len(cells), "cells")
    return ReportFigure(name, f"{heading(measure.name)} in each cell", caption, figure)


def front_figures(cells: Sequence[CellResults], palette: Palette) -> Iterator[ReportFigure]:
    """One for each pair of objectives."""
    by_objectives: dict[tuple[str, str | None], list[CellResults]] = {}
    for cell in cells:
        if (search := cell.record.search) and scored_points(cell):
            by_objectives.setdefault((search.objective, search.second_objective), []).append(cell)
    caption = (
        "The trials of the Pareto front, run again on fresh SCMs, with 95% intervals. A hollow "
        "point is beaten there in both objectives. Each is a mean or, for a time, a geometric mean."
    )
    for number, members in enumerate(by_objectives.values(), start=1):
        layout = lay_out(members, palette)
        name = f"front-{number}" if number > 1 else "front"
        yield ReportFigure(name, "The Pareto front", caption + layout.omitted, draw_front(layout))


def law_figures(task_laws: TaskLaws, palette: Palette) -> Iterator[ReportFigure]:
    """The objective's residuals, and the laws of other measures and of tuned settings."""
    headline, *others = task_laws.measures
    for suffix, laws in _with_suffixes(task_laws.by_axis(headline.name)):
        if compared := [law for law in laws if law.fit and law.fit.models]:
            caption = (
                "Each cell's own fitted value, with its 95% interval, and each rival form at its"
                " best. Under a power law the cells scatter about 1 with no trend."
            )
            caption += only(MAX_FACETS, len(compared), "lines")
            title = f"Residuals against {words(laws[0].axis)}"
            figure = draw_residuals(compared[:MAX_FACETS], palette)
            yield ReportFigure("residuals" + suffix, title, caption, figure)
    measures = {measure.name: measure for measure in others}
    for name in dict.fromkeys(law.measure for law in task_laws.laws):
        for suffix, laws in _with_suffixes(task_laws.by_axis(name)):
            if name == headline.name or not any(law.fit for law in laws):
                continue
            if name in measures:
                quantity = quantity_for(measures[name], laws)
            else:
                quantity = optimum_of(name.removeprefix("best_"))
            yield _law_figure(name + suffix, laws, quantity, palette)


def _with_suffixes(by_axis: dict[str, list[Law]]) -> Iterator[tuple[str, list[Law]]]:
    """Each axis's laws, after a suffix for their figure's name. The first axis has none."""
    for index, (axis, laws) in enumerate(by_axis.items()):
        yield f"-{axis}" if index else "", laws


def _law_figure(
    name: str, laws: Sequence[Law], quantity: Quantity, palette: Palette, with_errors: bool = False
) -> ReportFigure:
    axis = laws[0].axis
    layout = lay_out([cell for law in laws for cell in law.series.cells], palette, axis)
    figure = draw_scaling(layout, quantity, axis, laws, with_errors)
    caption = _caption(quantity, layout.cells, with_errors)
    if any(line.get_linestyle() == ":" for panel in figure.axes for line in panel.lines):
        caption += " Dotted lines only join the points."
    title = f"{heading(laws[0].measure)} against {words(axis)}"
    return ReportFigure(name, title, caption + layout.omitted, figure)


def _caption(quantity: Quantity, cells: Sequence[CellResults], with_errors: bool) -> str:
    if quantity.measure is None:
        return "The winner of each search. Of several, the geometric mean and the range are drawn."
    caption = f"{quantity.statistic.capitalize()}s over SCMs, with 95% intervals."
    if quantity.statistic == "median" and any(0 < cell.finished < MIN_SCMS for cell in cells):
        caption += f" With under {MIN_SCMS} SCMs, a bar spans the runs instead."
    if any(failures([cell], *quantity.names) for cell in cells):
        caption += " A cross on the edge marks a cell in which runs gave no result"
        caption += (
            ". Its mean, if drawn, is of the others." if quantity.statistic == "mean" else "."
        )
    if with_errors:
        caption += " The strip has the share of runs that end wrong"
        caption += ", which count against the median." if quantity.is_time else "."
    return caption


def run_figures(cells: Sequence[CellResults], palette: Palette) -> Iterator[ReportFigure]:
    """How the runs went, and how they ended."""
    task = cells[0].task
    started = [cell for cell in cells if cell.finished]
    if not started:
        return
    layout = lay_out(started, palette)
    if task.headline.budget:
        caption = (
            "Cumulative incidence, by Kaplan and Meier's product. Wrong and failed runs never "
            "converge, so they lower the level at which a curve ends. A tick marks censored runs."
        )
        incidence = draw_incidence(layout, task.headline)
        yield ReportFigure("incidence", "Time to converge", caption + layout.omitted, incidence)
    for curve in task.curves:
        in_samples = has_samples(started, curve) and lengths_differ(started)
        if figure := draw_curves(layout, curve, in_samples):
            caption = "Medians over SCMs, with bands from the first to the third quartile."
            if in_samples:
                caption += " Episodes differ in length, so the x axis counts their samples."
            if curve.level and task.decision and not all(cell.has_hold for cell in started):
                caption += (
                    " A sequential test is traced only at the end of each episode, so it decides "
                    "earlier than its curve shows."
                )
            most_runs = max(cell.finished for cell in started)
            caption += layout.omitted + only(runs_drawn(len(layout.cells)), most_runs, "SCMs")
            yield ReportFigure(curve.y, capitalised(curve.label), caption, figure)
    pictured = [cell for cell in started if not cell.failed[0]]
    if task.choices and pictured:
        yield from _choices_figure(pictured, task.choices, palette)
    for matrix in task.matrices if pictured else ():
        yield ReportFigure(
            matrix.table,
            f"{heading(matrix.value)}s" + (" at three stages" if matrix.stage else ""),
            f"Each cell's first SCM. The square in a {words(matrix.row)}'s row and a "
            f"{words(matrix.column)}'s column is dark where an edge is believed. Orange dots mark "
            f"the squares that are wrong. Beyond {MAX_SQUARES} variables, a square has the highest "
            "value of a block." + only(min(MAX_ROWS, len(pictured)), len(started), "cells"),
            draw_matrices({cell_name(cell): cell for cell in pictured}, matrix),
        )
    caption = "How the runs ended." + only(MAX_BARS, len(cells), "cells")
    yield ReportFigure("outcomes", "Outcomes", caption, draw_outcomes(cells[:MAX_BARS]))


def _choices_figure(
    cells: Sequence[CellResults], choices: Choices, palette: Palette
) -> Iterator[ReportFigure]:
    """Of the rivals in the last setting of the other keys that has the most."""
    groups = split(cells, varying(cells, without=palette.overlaid(cells, plot_axis(cells))))
    drawn = max(reversed(groups.values()), key=len)[:MAX_LINES]
    if figure := draw_choices({cell_name(cell): cell for cell in drawn}, choices, palette):
        caption = "Each cell's first SCM. A dashed line marks where the run converged."
        caption += only(len(drawn), len(cells), "cells")
        yield ReportFigure("choices", choices.title, caption, figure)


def search_figures(cells: Sequence[CellResults], palette: Palette) -> Iterator[ReportFigure]:
    if times := time_measures(cells[0].task):
        lines = trade_off_lines(cells, times, palette)
        if figure := draw_trade_off(lines[:MAX_LINES], times):
            caption = (
                "Longer episodes mean fewer of them, but often more samples. From a search, a line "
                "joins the trials that no other beats in both, of those in which every tuning run "
                "converged. From a sweep, it joins the cells' medians."
            )
            caption += only(MAX_LINES, len(lines), "lines")
            title = f"{times[0].unit.capitalize()} against {times[1].unit}"
            yield ReportFigure("trade-off", title, caption, figure)
    searched = [cell for cell in cells if len(cell.trials)]
    if not searched:
        return
    caption = (
        "Each dot is a trial, scored on the tuning SCMs, and a star or a dashed line marks the "
        "winner. Shading interpolates between trials. Where the objective is a time, a run that "
        "did not converge counts as ten times the largest budget. A cross is a trial that was "
        "pruned or refused, or in which a run gave no result."
    )
    caption += only(MAX_PANELS, len(searched), "searched cells")
    if any(len(cell.record.search.space) > 2 for cell in searched if cell.record.search):
        caption += " Only two of a search's settings are drawn."
    surfaces = draw_surfaces(searched[:MAX_PANELS], palette)
    yield ReportFigure("search", "The searches", caption, surfaces)
    if figure := draw_importances(searched[:MAX_BARS]):
        caption = "The rest of the variance is noise, interaction, or shared between settings."
        caption += only(MAX_BARS, len(searched), "searched cells")
        yield ReportFigure("importances", "Which settings matter", caption, figure)
