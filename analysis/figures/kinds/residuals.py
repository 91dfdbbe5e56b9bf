"""How far the cells, and the rival forms, stray from a power law."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.groups import Palette, cell_name, keys_of, own_label
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.points import add_caveats, error_bars
from metatransfer.analysis.figures.style import grid, shared_legend
from metatransfer.analysis.figures.ticks import label_axis, log_scale
from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.fitting.forms import POWER
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.stats.estimates import Estimate

_DASHES = (":", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (2, 3)), (0, (8, 2)))
_SHADES = ("#555555", "#999999")


def draw_residuals(laws: Sequence[Law], palette: Palette) -> Figure:
    """Each cell, and each rival form, as a multiple of the power law. All laws have models."""
    fits = [law.fit for law in laws if law.fit]
    rivals = list(dict.fromkeys(name for fit in fits for name in fit.models if name != POWER))
    firsts = [law.series.cells[0] for law in laws]
    keys = [key for key in keys_of(firsts) if key != laws[0].axis]
    figure, stacks = grid([own_label(cell, keys) for cell in firsts], (1.6,))
    sizes = [size for fit in fits for size in fit.sizes.tolist()]
    largest_factor = 1.0
    for [panel], law, fit in zip(stacks, laws, fits, strict=True):
        _draw_forms(panel, fit, rivals)
        ratios = _ratios(fit)
        x, values, lows, highs = error_bars(fit.sizes.tolist(), ratios)
        [line] = palette.lines(law.series.cells, [])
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
        panel.set_ylabel("multiple of the\npower law")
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
    """Each cell's own fitted value over the power law's."""
    design = fit.sample.design.local
    log_ratios = fit.saturated.centres - fit.models[POWER].centres
    return [design.exp_estimate(draws) if np.isfinite(draws[0]) else None for draws in log_ratios.T]
