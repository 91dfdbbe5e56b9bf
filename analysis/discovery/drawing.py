"""Drawing the joined pairs of a discovery, with its variables on a ring."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse.csgraph import shortest_path

from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.discovery.graph import LIKELY, LearntGraph, adjacent_pairs, pairs_above
from metatransfer.analysis.figures.style import COLOURS, GREY
from metatransfer.analysis.stats.survival import Floats

_STROKES = {
    "decided": (COLOURS[0], 1.8, "-", "-|>"),
    "leaning": (COLOURS[5], 1.1, "-", "-|>"),
    "undecided": (GREY, 0.9, "--", "-"),
    "confounded": (COLOURS[1], 1.4, ":", "-"),
}
"""Each state of an edge has a colour, a line width, a line style and an arrow style."""
_CROWDED = 16


def draw_graph(discovery: LearntGraph) -> Figure:
    confounded = pairs_above(discovery, "confounded").assign(state="confounded")
    pairs = pd.concat([adjacent_pairs(discovery), confounded])
    names = _ring_order(sorted(set(discovery.edges["source"])), pairs)
    angles = np.pi - 2 * np.pi * np.arange(len(names)) / len(names)
    points = dict(zip(names, np.stack([np.cos(angles), np.sin(angles)], axis=1), strict=True))
    side = min(9.0, 4.4 + 0.12 * len(names))
    dot = min(10, 1200 / len(names))
    height, y_limit = (side, 1.15) if len(names) > 2 else (1.5, 0.25)
    figure = Figure((side + 1.2, height), layout="constrained")
    panel = figure.add_subplot(aspect="equal", xlim=(-1.15, 1.15), ylim=(-y_limit, y_limit))
    panel.set_axis_off()
    changed = set(discovery.targets["variable"][discovery.targets["belief"] > LIKELY])
    for name, (x, y) in points.items():
        panel.plot(x, y, "o", ms=dot, mec="black", mfc=COLOURS[4] if name in changed else "white")
        _label_node(panel, short(name, 18), x, y, radial=len(names) > _CROWDED)
    for source, target, state in pairs[["source", "target", "state"]].to_numpy():
        colour, width, dashes, head = _STROKES[state]
        ends = points[source], points[target]
        arrow = FancyArrowPatch(*ends, arrowstyle=head, shrinkA=0.6 * dot, shrinkB=0.6 * dot)
        arrow.set(
            color=colour, linewidth=width * dot / 10, linestyle=dashes, mutation_scale=1.3 * dot
        )
        if len(names) > _CROWDED:
            arrow.set_connectionstyle("arc3", rad=_inward_bend(*ends))
        panel.add_patch(arrow)
    keys = [
        Line2D([], [], color=colour, lw=width, ls=dashes, label=state)
        for state, (colour, width, dashes, _) in _STROKES.items()
    ]
    changes = Line2D([], [], ls="", marker="o", ms=8, mec="black", mfc=COLOURS[4], label="changes")
    figure.legend(handles=[*keys, changes], loc="outside lower center", ncols=5)
    return figure


def _inward_bend(start: Floats, end: Floats) -> float:
    """Return the curvature that keeps an arrow from hiding behind the points of a crowded ring."""
    length = np.linalg.norm(end - start)
    turns_left = start[0] * end[1] > start[1] * end[0]
    return float((-1 if turns_left else 1) * 0.08 * (2 - length) / length)


def _label_node(panel: Axes, text: str, x: float, y: float, radial: bool) -> None:
    """Write a name outside the ring: horizontally, or along the radius if `radial`."""
    points_right = x > 1e-9 or (x > -1e-9 and y > 0)
    alignment = "left" if points_right else "right"
    rotation = 0
    if radial:
        rotation = np.degrees(np.arctan(y / x)) if abs(x) > 1e-9 else 90
    elif abs(x) < 0.2:
        alignment = "center"
    offset = (10 * x, (10 if radial else 16) * y)
    label = panel.annotate(text, (x, y), offset, textcoords="offset points")
    label.set(ha=alignment, va="center", rotation=rotation, rotation_mode="anchor")


def _ring_order(names: list[str], pairs: pd.DataFrame) -> list[str]:
    """Order the variables so that joined ones stand near each other."""
    adjacency = np.zeros((len(names), len(names)))
    for source, target in pairs[["source", "target"]].to_numpy():
        adjacency[names.index(source), names.index(target)] = 1
    path_lengths = np.minimum(shortest_path(adjacency, directed=False), len(names))
    distances = path_lengths[np.triu_indices(len(names), k=1)]
    return [names[i] for i in leaves_list(linkage(distances, "average", optimal_ordering=True))]
