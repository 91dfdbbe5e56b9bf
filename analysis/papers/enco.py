"""ENCO beside its authors' figures, and our method `oriented` beside it on as many samples."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.figures.style import COLOURS, panels, shared_legend
from metatransfer.analysis.papers.claims import Check, Claim, Reproduction, Studies, failed_runs
from metatransfer.analysis.papers.drawing import count_failures
from metatransfer.analysis.papers.edges import shd_list
from metatransfer.analysis.stats.estimates import format_number

_PRESET = "graph-rivals"
_GENERATED = {"bidiag": 2.2, "chain": 1.7, "collider": 1.6, "full": 9.2, "jungle": 1.7, "er4": 4.6}
_NETWORKS = {"asia": 0.0, "sachs": 0.0, "child": 0.0, "alarm": 1.0}
_PUBLISHED_SHD = _GENERATED | _NETWORKS


def _cell(studies: Studies, method: str, problem: str) -> CellResults:
    setting = "network" if problem in _NETWORKS else "graph"
    [cell] = studies.cells(_PRESET, None, method=method, **{setting: problem})
    return cell


def _mean_shd(cell: CellResults) -> float:
    return float(cell.values("shd").mean())


def _claims(studies: Studies) -> Iterator[Claim]:
    as_published, compared = [], []
    for problem, published in _PUBLISHED_SHD.items():
        enco, ours = (_cell(studies, method, problem) for method in ("enco", "oriented"))
        condition = f"{problem} ({enco.record.settings['variables']})"
        measured = {
            "mean SHD": format_number(_mean_shd(enco)),
            "published": f"{published:g}",
            "SHD of each SCM": shd_list(enco),
        }
        measured |= failed_runs(enco)
        as_published.append(Check(condition, measured, _mean_shd(enco) <= published + 2))
        measured = {
            "mean SHD of `oriented`": format_number(_mean_shd(ours)),
            "on each SCM": shd_list(ours),
            "less that of `enco`": format_number(_mean_shd(ours) - _mean_shd(enco)),
        }
        is_close = not ours.failed.any() and _mean_shd(ours) <= _mean_shd(enco) + 1
        compared.append(Check(condition, measured | failed_runs(ours, enco), is_close))
    yield Claim(
        "`enco` is as good as published.",
        "the mean SHD is at most 2 above the published mean",
        as_published,
    )
    yield Claim(
        "`oriented` is within 1 of `enco`, on as few samples as its authors use.",
        "mean SHD on the same SCMs, with as many samples of the same interventions",
        compared,
    )


def _draw(studies: Studies) -> Figure:
    groups = {"25 variables": _GENERATED, "named networks": _NETWORKS}
    figure, axes = panels(list(groups), (4.4, 2.8))
    for panel, published in zip(axes, groups.values(), strict=True):
        places = range(len(published))
        for side, method in enumerate(("enco", "oriented")):
            cells = {problem: _cell(studies, method, problem) for problem in published}
            count_failures(panel, {f"{method}, {name}": [cell] for name, cell in cells.items()})
            shds = [cell.values("shd") for cell in cells.values()]
            x = [place + 0.3 * side - 0.15 for place in places for _ in shds[place]]
            y = [shd for values in shds for shd in values]
            panel.plot(x, y, "os"[side], c=COLOURS[side], ms=4, alpha=0.7, label=method)
        at_enco, label = [place - 0.15 for place in places], "ENCO's published mean"
        panel.plot(at_enco, list(published.values()), "_", c="black", ms=13, label=label)
        panel.set_xticks(places, list(published))
        panel.set_yscale("symlog", linthresh=2)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.set(ylabel="SHD of each SCM", ylim=(-0.3, 300), yticks=[0, 1, 2, 5, 20, 100])
    shared_legend(figure)
    return figure


ENCO = Reproduction(
    "ENCO with its authors' settings, and `oriented` on as many samples",
    {_PRESET: {"replicates": 25}},
    _draw,
    _claims,
    (
        "Each variable is a target once, and is then uniform. The generated graphs have 5,000 "
        "observational samples and 200 for each target, and the networks 50,000 and 512.",
        "`oriented` is told the targets too, and has its defaults. It reads each sample once, in "
        "short episodes, while ENCO goes over them for 30 or 100 epochs. With 4,000 samples for "
        "each variable [it makes almost no mistake](ours.md#graph-recovery).",
        "The published means are those of the paper's Tables 1 and 2 as we recall them. We had its "
        "code, and no copy of its text to check them against.",
    ),
    basis="their code",
    differences=(
        "The SCMs are drawn as theirs are, and are not their files. Their random graphs join a "
        "pair with probability 0.3, and `er4` with ⅓.",
        "A mask serves 8 samples while fitting, and not one. Adam moves an input's weights only in "
        "steps that use it. The output layer has no bias, and its initial weights are normal.",
        "Batches are drawn with replacement, and the targets take turns in a fixed order.",
    ),
)
