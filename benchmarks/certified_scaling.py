"""The figure and tables of `scaling-certified`: `python -m benchmarks.certified_scaling DIR`."""

import sys
from collections.abc import Sequence

from matplotlib.axes import Axes

from metatransfer.analysis.cells.cells import CellResults, cells_of
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.figures.style import COLOURS, GREY, panels, style
from metatransfer.analysis.figures.ticks import plain_log_ticks
from metatransfer.analysis.laws.fitting.law import law_of, laws_of_optima
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.stats.estimates import percent
from metatransfer.analysis.tables.table import markdown

FIGURE = "docs/figures/scaling-certified.png"
PRIORS, TARGETS = ("dense", "sparse"), ("cause", "effect", "either")
LINES = {
    "certified": ({"method": "certified", "assume": "any"}, COLOURS[0], "o"),
    "certified, cause assumed": ({"assume": "cause"}, COLOURS[1], "s"),
    "Bayes-optimal yardstick": ({"method": "bayes_optimal"}, GREY, "^"),
}
LARGE = 40
"""The exponent is also fitted to the sizes from this one on."""


def having(cells: Sequence[CellResults], **settings: str) -> list[CellResults]:
    return [cell for cell in cells if settings.items() <= cell.record.settings.items()]


def size_of(cell: CellResults) -> int:
    return int(cell.record.settings["categories"] or 0)


def draw(panel: Axes, cells: Sequence[CellResults], name: str) -> None:
    _, colour, marker = LINES[name]
    medians = {size_of(cell): cell.headline for cell in cells if cell.headline}
    values, lows, highs = zip(*((m.value, m.low, m.high) for m in medians.values()), strict=True)
    panel.plot(list(medians), values, marker=marker, markersize=4, color=colour, label=name)
    panel.fill_between(list(medians), lows, highs, color=colour, alpha=0.2, linewidth=0)


def describe(cells: Sequence[CellResults]) -> dict[str, str]:
    """A series' medians, laws and outcomes."""
    measure = cells[0].task.headline
    series = Series(("categories",), {}, cells)
    large = Series(("categories",), {}, [cell for cell in cells if size_of(cell) >= LARGE])
    laws = {"all N": law_of(series, measure), f"N ≥ {LARGE}": law_of(large, measure)}
    laws |= {law.measure: law for law in laws_of_optima(series)}
    return {
        **{f"N = {size_of(cell)}": str(cell.headline) for cell in cells},
        **{name: f"{law.exponent}: {law.verdict.text}" for name, law in laws.items()},
        **{status: percent(laws["all N"].share(status) or 0) for status in ("wrong", "censored")},
    }


def main(folder: str) -> None:
    cells = cells_of(Results(Folder(folder)))
    problems = [(prior, target) for prior in PRIORS for target in TARGETS]
    rows = []
    with style():
        figure, axes = panels([f"{p} prior, {t} intervened on" for p, t in problems], (3, 2.7))
        for panel, (prior, target) in zip(axes, problems, strict=True):
            panel.set(xscale="log", yscale="log", ylim=(1, 1e5))
            for name, (settings, _, _) in LINES.items():
                if series := having(cells, prior=prior, intervention=target, **settings):
                    draw(panel, series, name)
                    rows.append({"series": f"{name}, {prior}, {target}", **describe(series)})
            plain_log_ticks(panel.xaxis)
            plain_log_ticks(panel.yaxis)
            panel.set(xlabel="categories N", ylabel="median transfer samples")
            panel.label_outer()
            panel.grid(color="0.92")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(FIGURE, dpi=130)
    print(markdown(rows))


if __name__ == "__main__":
    main(sys.argv[1])
