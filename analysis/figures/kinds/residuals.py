"""How far the cells, and the rival forms, stray from a power law."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, draw_parts
from metatransfer.analysis.figures.kinds.scaling import laws_by_figure
from metatransfer.analysis.figures.layout import Layout, lay_out_apart
from metatransfer.analysis.figures.points import add_caveats, error_bars
from metatransfer.analysis.figures.style import shared_legend
from metatransfer.analysis.figures.ticks import label_axis, log_scale
from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.fitting.forms import POWER
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.stats.estimates import Estimate

_DASHES = (":", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (2, 3)), (0, (8, 2)))
_SHADES = ("#555555", "#999999")


def draw_residuals(data: ReportData) -> Iterator[ReportFigure]:
    """Draw a panel for each of the objective's laws that has rival forms, by axis."""
    for name, along in laws_by_figure(data.task_laws, data.measure.name, "residuals"):
        if laws := [law for law in along if law.fit and law.fit.models]:
            text = (
                "Each cell's own fitted value, with its 95% interval, and each rival form at its "
                "best. Under a power law the cells scatter about 1 with no trend."
            )
            cells, axis = [cell for law in laws for cell in law.series.cells], laws[0].axis
            layouts, draw = lay_out_apart(cells, data.palette, axis), partial(_draw_multiples, laws)
            yield from draw_parts(name, f"Residuals against {words(axis)}", text, layouts, draw)


def _draw_multiples(all_laws: Sequence[Law], layout: Layout) -> Figure:
    """Draw each cell, and each rival form, as a multiple of the power law."""
    by_cell = {cell: law for law in all_laws for cell in law.series.cells}
    lines = [lines[0] for lines in layout.panels.values()]
    laws = [by_cell[line.cells[0]] for line in lines]
    fits = [law.fit for law in laws if law.fit]
    rivals = list(dict.fromkeys(name for fit in fits for name in fit.models if name != POWER))
    figure, stacks = layout.grid((1.6,))
    sizes = [size for fit in fits for size in fit.sizes.tolist()]
    largest_factor = 1.0
    for [panel], line, law, fit in zip(stacks, lines, laws, fits, strict=True):
        _draw_forms(panel, fit, rivals)
        ratios = _ratios(fit)
        x, values, lows, highs = error_bars(fit.sizes.tolist(), ratios)
        [points] = panel.plot(x, values, linestyle="", zorder=4, **line.markers)
        panel.vlines(x, lows, highs, line.colour, linewidth=0.8)
        tips = [
            Tip(size, ratio.value, f"{cell_name(cell)}\n{ratio} times the power law")
            for cell, size, ratio in zip(law.fitted, fit.sizes, ratios, strict=True)
            if ratio
        ]
        describe(points, tips=tips)
        add_caveats(panel, line)
        largest_factor = max(largest_factor, *highs, *(1 / np.maximum(lows, 1e-9)))
        label_axis(panel, law.axis, sizes, log=True)
        log_scale(panel.yaxis)
        panel.set_ylabel(f"{'odds over' if fit.scale.has_odds else 'multiple of'} the\npower law")
    limit = np.clip(largest_factor**1.2, 1.1, 100)
    stacks[0][0].set_ylim(1 / limit, limit)
    shared_legend(figure)
    return figure


def _draw_forms(panel: Axes, fit: Fit, rivals: Sequence[str]) -> None:
    panel.axhline(1, color="black", linewidth=0.8, label=POWER)
    for index, name in enumerate(rivals):
        if name in fit.models:
            multiples = np.exp(fit.models[name].centres - fit.models[POWER].centres)
            shade, dashes = _SHADES[index % len(_SHADES)], _DASHES[index % len(_DASHES)]
            [artist] = panel.plot(fit.sizes, multiples, c=shade, ls=dashes, lw=0.9, label=name)
            describe(artist, name)


def _ratios(fit: Fit) -> list[Estimate | None]:
    """Return each cell's own fitted value over the power law's."""
    design = fit.sample.design.local
    log_ratios = fit.saturated.centres - fit.models[POWER].centres
    return [design.exp_estimate(draws) if np.isfinite(draws[0]) else None for draws in log_ratios.T]
