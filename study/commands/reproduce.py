"""`reproduce` runs presets as ordinary studies, to redraw published figures and judge claims."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.figures.style import COLOURS, panels, style
from metatransfer.analysis.papers import (
    adaptation,
    continuous,
    discrete,
    encoder,
    extensions,
    graphs,
    invariance,
    observational,
    sources,
)
from metatransfer.analysis.papers.claims import Reproduction, Studies
from metatransfer.analysis.papers.page import (
    PAGE,
    Catalogue,
    files_of,
    gathered_files,
    looks_ours,
    save_findings,
    write_pages,
)
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, suggest
from metatransfer.outputs import OwnFiles
from metatransfer.study.commands.run import run
from metatransfer.study.config.load import load_study
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.planning.sweep import expand
from metatransfer.tasks.core.random_streams import ReplicateId

_OPTIONAL = re.compile(r"^fig(ure)?|[\W_]")
"""A reproduction's name may be typed with or without these parts."""
_SPLINE = "direction-spline"


def _draw_samples(studies: Studies) -> Figure:
    """Draw Figure D.1. It alone samples an SCM, which nothing in `analysis` may do."""
    from metatransfer.tasks.bivariate.scms.spline import SplinePair

    study = load_study(_SPLINE)
    settings = expand(study, Resolver())[0].corners[0].values
    figure, axes = panels([f"replicate {replicate}" for replicate in range(3)], (3.2, 2.8))
    for replicate, panel in enumerate(axes):
        scm = SplinePair(settings, ReplicateId(study.seed, "evaluation", replicate))
        for mean, colour in zip((-4, 4, 0), (*COLOURS[1:3], COLOURS[0]), strict=True):
            label = f"transfer, μ = {mean}" if mean else "training, μ = 0"
            cause, effect = scm.at_mean(mean, 1000).numpy()
            panel.scatter(cause, effect, s=4, color=colour, alpha=0.5, linewidths=0, label=label)
        panel.set(xlabel="A, the cause", ylabel="B", xlim=(-10, 10), ylim=(-15, 15))
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, markerscale=3)
    return figure


FIGURE_D1 = Reproduction(
    "Figure D.1: samples from the spline SCM",
    {},
    _draw_samples,
    choices=(
        f"These are the first three reported SCMs of `{_SPLINE}`. Beyond the outer knots, which "
        "the paper leaves open, the spline's first and last polynomials go on.",
    ),
)
BY_PAPER: Catalogue = {
    sources.META_TRANSFER: {
        "figure-1": adaptation.FIGURE_1,
        "figure-2": discrete.FIGURE_2,
        "proposition-3": discrete.PROPOSITION_3,
        "figure-4": encoder.FIGURE_4,
        "figure-4-authors": encoder.FIGURE_4_AUTHORS,
        "figure-b1": discrete.FIGURE_B1,
        "figure-d1": FIGURE_D1,
        "figure-d2": continuous.FIGURE_D2,
        "figure-d2-authors": continuous.FIGURE_D2_AUTHORS,
        "figure-d3": continuous.FIGURE_D3,
        "appendix-e": graphs.APPENDIX_E,
    },
    sources.SDI: {
        "slides-2": graphs.SLIDES_2,
        "slides-3": graphs.SLIDES_3,
        "slides-4": graphs.SLIDES_4,
    },
    sources.ENCO: {"enco": graphs.ENCO},
    sources.GRAN_DAG: {
        "table-1": observational.TABLE_1,
        "table-1-authors": observational.TABLE_1_AUTHORS,
        "table-2": observational.TABLE_2,
        "table-2-scale-free": observational.TABLE_2_SCALE_FREE,
    },
    sources.NOTEARS: {"notears-weights": observational.NOTEARS_WEIGHTS},
    sources.IRM: {
        "irm-linear": invariance.IRM_LINEAR,
        "colored-mnist-authors": invariance.COLORED_MNIST_AUTHORS,
        "colored-mnist": invariance.COLORED_MNIST,
        "colored-mnist-redrawn": invariance.REDRAWN,
    },
    sources.SEPARATING_SETS: {"separating-sets": invariance.SEPARATING_SETS},
    sources.OURS: {
        "baselines": extensions.BASELINES,
        "sparse-shift": extensions.SPARSE_SHIFT,
        "sparse-shift-spline": extensions.SPARSE_SHIFT_SPLINE,
        "sparse-shift-gaussian": extensions.SPARSE_SHIFT_GAUSSIAN,
        "graph-recovery": graphs.GRAPH_RECOVERY,
        "graph-adaptation": graphs.GRAPH_ADAPTATION,
    },
}
CATALOGUE = {name: entry for entries in BY_PAPER.values() for name, entry in entries.items()}


@dataclass(frozen=True)
class Reproduced:
    """`reproduce` returns where its page and figures are, and what it found.

    Attributes:
        verdicts: The verdict on each claim, by its statement.
        failures: Errors that left a reproduction without a figure or a verdict, by its name.
    """

    page: Path | str
    figures: dict[str, Path | str]
    verdicts: dict[str, str]
    failures: dict[str, str]


def reproduce(
    *names: str,
    out: Location | None = None,
    full: bool = False,
    data: str | PathLike[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Reproduced:
    """Draw published figures and judge their claims. With no names, do all of them.

    Args:
        out: The folder for the studies, the figures and `replication.md`. The default is
            `results/reproduce`, or `results/reproduce-full`.
        full: Use the paper's full sizes, with more SCMs and longer searches.
        data: The folder of outside data. "All" leaves out what needs data that are not there.

    The other arguments are those of `run`.

    Examples:
        >>> reproduced = metatransfer.reproduce("figure-d1", progress=False)
        >>> reproduced.figures["figure-d1"].name, reproduced.page.name
        ('figure-d1.png', 'replication.md')
    """
    possible = [name for name, entry in CATALOGUE.items() if _has_data(entry, data)]
    chosen = list(dict.fromkeys(map(_catalogue_name, names or possible)))
    if lacking := [name for name in chosen if name not in possible]:
        raise InputError(
            f"{lacking[0]} needs data that do not come with metatransfer. Give --data a folder "
            f"that holds them in {CATALOGUE[lacking[0]].data_folder}/. See docs/commands.md."
        )
    folder = Folder(out or f"results/reproduce{'-full' if full else ''}")
    outputs = OwnFiles(folder, looks_ours)
    outputs.check(chain(gathered_files(folder, BY_PAPER, chosen), *map(files_of, chosen)))
    figures, failures = {}, {}
    verdicts: dict[str, str] = {}
    for name in chosen:
        reproduction = CATALOGUE[name]
        data_overrides: Mapping[str, Any] = {}
        if data and reproduction.data_folder:
            data_overrides = reproduction.with_data(Path(data, reproduction.data_folder))
        cells = {}
        for preset, full_overrides in reproduction.presets.items():
            subfolder = name if data_overrides else preset
            status = run(
                preset,
                folder.subfolder(subfolder),
                overrides={**data_overrides, **(full_overrides if full else {})},
                workers=workers,
                address=address,
                device=device,
                progress=progress,
            )
            if status.failures:
                first_error = next(iter(status.failures))
                failures[name] = f"{first_error} (see {folder.location(f'{subfolder}/failures')})"
            cells[preset] = cells_of(Results(Folder(folder.subfolder(subfolder))))
        if name in failures:
            continue
        studies = Studies(cells)
        claims = list(reproduction.claims(studies))
        verdicts |= {claim.statement: claim.verdict for claim in claims}
        scms = {preset: preset_cells[0].planned_runs for preset, preset_cells in cells.items()}
        findings, figure = files_of(name)
        image = _png(reproduction, studies)
        with outputs.writing([findings, figure]):
            save_findings(folder, name, reproduction, claims, scms)
            folder.write(figure, image)
        figures[name] = folder.location(figure)
    with outputs.writing(gathered_files(folder, BY_PAPER)):
        write_pages(folder, BY_PAPER)
    return Reproduced(folder.location(PAGE), figures, verdicts, failures)


def _has_data(reproduction: Reproduction, data: str | PathLike[str] | None) -> bool:
    subfolder = reproduction.data_folder
    return subfolder is None or bool(data and Path(data, subfolder).is_dir())


def _png(reproduction: Reproduction, studies: Studies) -> bytes:
    image = io.BytesIO()
    with style():
        reproduction.draw(studies).savefig(image, format="png", dpi=120)
    return image.getvalue()


def _catalogue_name(name: str) -> str:
    """Return the catalogue's name for a reproduction, also if typed as `D.2` or `Figure 2`."""

    typed, *known = (_OPTIONAL.sub("", canonical_name(text)) for text in (name, *CATALOGUE))
    if typed in known:
        return list(CATALOGUE)[known.index(typed)]
    raise InputError(f"There is nothing called '{name}' to reproduce. {suggest(name, CATALOGUE)}")
