"""Appendix E, and the slides' pictures of learnt edges."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.figures.kinds.matrices import draw_matrices
from metatransfer.analysis.papers.claims import Check, Claim, Reproduction, Studies, failed_runs
from metatransfer.analysis.stats.estimates import format_number

_SDI_DIFFERENCES = (
    "They draw new observational samples for every step of fitting. We draw from a fixed number.",
    "They guess the target from 1,000 pairs of a batch and a mask. We score the whole episode "
    "under 20 masks.",
    "Adam moves an input's weights only in steps that use it. The output layer has no bias, "
    "and the initial weights are normal, not orthogonal.",
)
_NETWORK_DIFFERENCES = (
    "Their README gives commands for generated graphs alone, and we use those settings. Their "
    "code can also flatten a network's rare probabilities by a temperature, which is off by "
    "default and here.",
    "An intervention draws each row of a table from Dirichlet(1), and theirs as the softmax "
    "of uniform logits within ±2.5.",
)


def median_of(cell: CellResults, name: str = "shd") -> float:
    """A measure's median over the runs, or infinity if it has none. Failures make it the worst."""
    estimate = cell.estimate(name)
    is_lowest = cell.failed.any() and cell.measure(name).better == "higher"
    return estimate.value if estimate else -np.inf if is_lowest else np.inf


def shd_list(cell: CellResults) -> str:
    return ", ".join(format_number(float(value)) for value in cell.values("shd"))


def _recovers(cell: CellResults, control: bool = False) -> Check:
    measured = {
        "SHD of each SCM": shd_list(cell),
        "true edges": format_number(median_of(cell, "true_edges")),
        "learnt edges": format_number(median_of(cell, "learnt_edges")),
        "dropped to break cycles": format_number(median_of(cell, "cycles")),
        "AUPRC": format_number(median_of(cell, "auprc")),
    }
    return Check(
        cell.label(), measured | failed_runs(cell), None if control else median_of(cell) == 0
    )


def _draw_stages(preset: str, studies: Studies) -> Figure:
    cells = studies.cells(preset)
    return draw_matrices({cell.label(): cell for cell in cells}, cells[0].task.matrices[0])


def _slide_claims(preset: str, graphs: str, studies: Studies) -> Iterator[Claim]:
    cells = studies.cells(preset)
    checks = [_recovers(cell, control=cell.record.settings["method"] != "sdi") for cell in cells]
    yield Claim(f"SDI recovers {graphs}.", "the median SHD is 0", checks)


def _slide(figure: int, graphs: str, differences: Sequence[str], *choices: str) -> Reproduction:
    preset = f"slides-{figure}"
    return Reproduction(
        f"The slides' Figure {figure}: learnt edges of {graphs}",
        {preset: {"replicates": 50}},
        partial(_draw_stages, preset),
        partial(_slide_claims, preset, graphs),
        choices,
        basis="their code",
        differences=(*differences, *_SDI_DIFFERENCES),
    )


SLIDES_2 = _slide(
    2,
    "chain and full graphs of 4 variables",
    (),
    "SDI has its authors' budget and the settings of their README: 2,000 rounds, each of "
    "10,000 steps of fitting and 100 interventions of 500 samples.",
    "The variables are binary, and all mechanisms are drawn anew in each round, as in their "
    "code. That matters, since an edge that is weak in one draw is strong in others. "
    "`oriented` sees the first draw alone, with 4,000 samples for each variable, so it is no "
    "rival on equal terms.",
)
_AS_BEFORE = "SDI has the same budget, with 100,000 observations. `oriented` has its defaults."
_README_ONLY = (
    "The verdict is about the README's settings: we do not know those behind their figure."
)
SLIDES_3 = _slide(
    3,
    "the Earthquake network",
    _NETWORK_DIFFERENCES,
    _AS_BEFORE,
    f"{_README_ONLY} An edge that is believed in both directions counts as one mistake.",
)
SLIDES_4 = _slide(
    4,
    "the Asia network",
    _NETWORK_DIFFERENCES,
    _AS_BEFORE,
    f"{_README_ONLY} We tried eight variants on one SCM of seed 7, for 15,000 steps each: their "
    "interventions, a temperature of 2, known targets, and stronger penalties. Each ended with an "
    "SHD of 4 to 8.",
)


def _appendix_claims(studies: Studies) -> Iterator[Claim]:
    checks = list(map(_recovers, studies.cells("appendix-e")))
    yield Claim("Appendix E recovers a graph.", "the median SHD is 0", checks)


APPENDIX_E = Reproduction(
    "Appendix E: more than two variables",
    {"appendix-e": {"replicates": 100}},
    partial(_draw_stages, "appendix-e"),
    _appendix_claims,
    (
        "The paper reports no experiment. We use 6 variables, 20 sampled graphs, 750 episodes with "
        "T = 32, and SGD at rate 1. A known target's own term is left out of the regret.",
        "A child predicts its parent well, so as written the method keeps both directions of an "
        "edge, and its graph tends to the Markov blankets. The penalties are 0.1 for sparsity and "
        "3 for cycles, and were not tuned.",
    ),
    basis="the paper's description",
    differences=(
        "An earlier commit of their repository has code for many variables, and the last has "
        "none. It redraws all mechanisms between rounds, adapts to one batch several times, and "
        "can penalise edges and sure beliefs. We have not followed it, so the verdict is about the "
        "paper's description.",
    ),
)
