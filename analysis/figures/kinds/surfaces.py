"""A search's response surface: its trials' scores over one or two searched settings."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation

from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import measure_label, setting_label, short, words
from metatransfer.analysis.cells.tuning import stopping_steps
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, Request, draw_parts
from metatransfer.analysis.figures.layout import Layout, Palette, lay_out_apart
from metatransfer.analysis.figures.style import GREY
from metatransfer.analysis.figures.ticks import label_categories, log_scale, plain_log_ticks
from metatransfer.analysis.results.search_records import Choices, Range, SearchRecord
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.errors import InputError
from metatransfer.schema import Measure, Value

_WINNER: dict[str, Any] = {"marker": "*", "ms": 10, "c": "#D55E00", "mec": "white", "mew": 0.6}
_UNSCORED: dict[str, Any] = {"marker": "x", "ms": 3, "c": GREY, "mew": 0.7}
_STOPPED = _UNSCORED | {"marker": "o", "mfc": "white", "mew": 0.5}
_WIDEST_SHADING = 30
"""Times that are longer than the best by more than this factor all have the darkest shade."""


class Trials:
    """Holds a cell's trials. A time's score is a geometric mean, and NaN stands for no score."""

    def __init__(self, cell: CellResults) -> None:
        assert cell.record.search is not None
        self.cell = cell
        self.search: SearchRecord = cell.record.search
        self.objective: Measure = cell.task.measure(self.search.objective)
        self.values: list[dict[str, Value]] = [json.loads(text) for text in cell.trials["params"]]
        scores = cell.trials["score"].to_numpy(float)
        scores = np.where(np.isfinite(scores), scores, np.nan)
        self.scores = np.exp(scores) if self.objective.budget else scores
        self.stops = stopping_steps(cell.trials)

    @property
    def label(self) -> str:
        mean = "geometric mean" if self.objective.budget else "mean"
        return f"{mean} {measure_label(self.objective)}"

    @property
    def first_settings(self) -> list[str]:
        """Return the one or two searched settings to draw, with ranges before choices.

        One that only some trials have comes last.
        """
        space, conditions = self.search.space, self.search.conditions
        return sorted(space, key=lambda n: (n in conditions, isinstance(space[n], Choices)))[:2]

    @property
    def axes(self) -> str:
        """Return a text that is the same for searches which can share their axes and colours."""
        return repr((self.objective, [(n, self.search.space[n]) for n in self.first_settings]))

    def coordinates(self, name: str, points: Sequence[dict[str, Value]]) -> np.ndarray:
        """Return the points' values of a setting, with each choice replaced by its index."""
        span = self.search.space[name]
        values = [point.get(name) for point in points]
        if isinstance(span, Choices):
            values = [span.choices.index(v) if v in span.choices else None for v in values]
        return np.array(values, float)

    def tips(self, x: np.ndarray, y: np.ndarray) -> list[Tip]:
        tips = []
        for index, (point, score) in enumerate(zip(self.values, self.scores, strict=True)):
            settings = ", ".join(f"{words(name)} = {format_number(point[name])}" for name in point)
            result = "no score" if math.isnan(score) else f"score {format_number(float(score))}"
            if not math.isnan(step := self.stops[index]):
                result = f"stopped early at step {step:,.0f}"
            if not math.isnan(x[index]):
                tips.append(Tip(x[index], y[index], f"{settings}\n{result}"))
        return tips


def draw_surfaces(data: ReportData) -> Iterator[ReportFigure]:
    """Give each searched cell a panel, in a grid for each objective and ranges."""
    trials = {cell: Trials(cell) for cell in data.searched}
    groups = group_by(data.searched, lambda cell: trials[cell].axes)
    text = (
        "Each dot is a trial, scored on the tuning SCMs, and a star or a dashed line marks the "
        "winner. Shading interpolates between scored trials. A cross is a trial that was pruned "
        "or refused, or in which a run gave no result."
    )
    if any(trial.objective.budget for trial in trials.values()):
        text += " A run that did not converge counts as ten times the largest budget."
    if any(np.isfinite(trial.stops).any() for trial in trials.values()):
        text += " A ring is a trial that was stopped early, and so has no score."
    if any(len(cell.space) > 2 for cell in data.searched):
        text += " Only two of a search's settings are drawn."
    if any(trial.search.conditions.keys() & trial.first_settings for trial in trials.values()):
        text += " A trial is left out if a condition keeps it from having a setting that is drawn."
    for number, cells in enumerate(groups.values(), start=1):
        name = f"search-{number}" if number > 1 else "search"
        layouts = lay_out_apart(cells, data.palette)
        draw = partial(_draw_grid, trials, data.palette)
        yield from draw_parts(name, "The searches", text, layouts, draw)


def _draw_grid(trials: Mapping[CellResults, Trials], palette: Palette, layout: Layout) -> Figure:
    searches = [trials[cell] for cell in layout]
    settings, shading = searches[0].first_settings, _shading(searches)
    figure, stacks = layout.grid()
    for [panel], search in zip(stacks, searches, strict=True):
        _draw(panel, search, settings, shading, palette)
    if len(settings) > 1:
        _add_colour_bar(figure.axes, searches[0], shading)
    return figure


def plot_surface(request: Request, panel: Axes) -> bool:
    """Draw one cell's trials over a searched `x`, and either their score or a searched `y`."""
    x, y = request.x or "", request.y
    searches = [(c, c.record.search) for c in request.cells if c.record.search and x in c.space]
    if not any(y in ("score", search.objective, *search.space) for _, search in searches):
        return False
    with_both = [cell for cell, _ in searches if y in cell.space]
    cells = with_both or [cell for cell, _ in searches]
    if len(cells) > 1:
        raise InputError(
            f"A search's surface is of one cell, and {len(cells):,} are chosen. Pick one with "
            f"`where`, such as: {cell_name(cells[0])}."
        )
    if not len(cells[0].trials):
        raise InputError("No trial of this search has finished yet.")
    trials = Trials(cells[0])
    shading = _shading([trials])
    _draw(panel, trials, [x, y] if with_both else [x], shading, request.palette)
    if with_both:
        _add_colour_bar([panel], trials, shading)
    return True


def _shading(searches: Sequence[Trials]) -> ScalarMappable:
    """Return one scale of colours for several searches, on which better is lighter."""
    objective = searches[0].objective
    scores = np.concatenate([trials.scores for trials in searches])
    scores = scores[np.isfinite(scores)]
    low, high = (scores.min(), scores.max()) if len(scores) else (1, 1)
    if objective.budget:
        longest_best = max(np.fmin.reduce(trials.scores, initial=high) for trials in searches)
        high = np.clip(high, 1.1 * low, _WIDEST_SHADING * longest_best)
        return ScalarMappable(LogNorm(low, high), "viridis_r")
    norm = Normalize(low, high if high > low else low + 1)
    return ScalarMappable(norm, "viridis_r" if objective.better == "lower" else "viridis")


def _add_colour_bar(panels: list[Axes], trials: Trials, shading: ScalarMappable) -> None:
    bar = panels[0].figure.colorbar(shading, ax=panels, label=short(trials.label, 24), pad=0.02)
    bar.outline.set_visible(False)
    if trials.objective.budget:
        plain_log_ticks(bar.ax.yaxis)


def _draw(
    panel: Axes, trials: Trials, settings: Sequence[str], shading: ScalarMappable, palette: Palette
) -> None:
    for axis, name in zip((panel.xaxis, panel.yaxis), settings, strict=False):
        _set_axis(axis, name, trials.search.space[name])
    x, *others = (trials.coordinates(name, trials.values) for name in settings)
    winners = [trials.coordinates(name, trials.cell.winners) for name in settings]
    is_unscored, is_stopped = np.isnan(trials.scores), np.isfinite(trials.stops)
    unscored = (is_unscored & ~is_stopped, _UNSCORED), (is_stopped, _STOPPED)
    if others:
        [y] = others
        _shade(panel, np.column_stack([x, y]), trials.scores, shading)
        colours = shading.to_rgba(trials.scores[~is_unscored])
        dots = panel.scatter(x[~is_unscored], y[~is_unscored], 7, colours, ec="white", lw=0.35)
        for chosen, look in unscored:
            panel.plot(x[chosen], y[chosen], linestyle="", **look)
        panel.plot(*winners, linestyle="", zorder=4, clip_on=False, in_layout=False, **_WINNER)
        describe(dots, tips=trials.tips(x, y))
        return
    [marks] = panel.plot(x, trials.scores, "o", color=palette.colour(trials.cell), markersize=2.5)
    describe(marks, tips=trials.tips(x, trials.scores))
    for chosen, look in unscored:
        near_top = np.full(chosen.sum(), 0.98)
        panel.plot(x[chosen], near_top, ls="", transform=panel.get_xaxis_transform(), **look)
    for optimum in winners[0][np.isfinite(winners[0])]:
        panel.axvline(optimum, color="black", linewidth=0.7, linestyle="--")
    panel.set_ylabel(short(trials.label, 20))
    if trials.objective.budget:
        log_scale(panel.yaxis)


def _set_axis(axis: Axis, name: str, span: Range | Choices) -> None:
    axis.set_label_text(short(setting_label(name), 24))
    is_x = axis is axis.axes.xaxis
    set_limits = axis.axes.set_xlim if is_x else axis.axes.set_ylim
    if isinstance(span, Choices):
        label_categories(axis, [short(format_setting(choice), 12) for choice in span.choices])
        set_limits(-0.5, len(span.choices) - 0.5)
    elif span.log:
        log_scale(axis)
        margin = (span.high / span.low) ** 0.04
        set_limits(span.low / margin, span.high * margin)
    else:
        axis.set_major_locator(MaxNLocator("auto", integer=isinstance(span.low, int)))
        margin = (span.high - span.low) * 0.04
        set_limits(span.low - margin, span.high + margin)


def _shade(panel: Axes, points: np.ndarray, scores: np.ndarray, shading: ScalarMappable) -> None:
    """Interpolate between the trials, in the panel's own coordinates, if they span an area."""
    scored = np.isfinite(scores) & np.isfinite(points).all(axis=1)
    if scored.sum() < 3:
        return
    places = (panel.transScale + panel.transLimits).transform(points[scored])
    places, first = np.unique(places.round(6), axis=0, return_index=True)
    if np.linalg.matrix_rank(places - places[0], tol=1e-4) < 2:
        return
    levels = np.asarray(shading.norm(scores[scored][first])).clip(0, 1)
    mesh = Triangulation(*places.T)
    panel.tricontourf(
        mesh, levels, np.linspace(-1e-9, 1 + 1e-9, 9), cmap=shading.cmap, transform=panel.transAxes
    )
