"""Figure D.1. It samples an SCM, where every other reproduction reads stored results."""

from matplotlib.figure import Figure

from metatransfer.analysis.figures.style import COLOURS, panels
from metatransfer.analysis.papers.claims import Reproduction, Studies
from metatransfer.study.config.load import load_study
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.planning.sweep import expand
from metatransfer.tasks.core.random_streams import ReplicateId

_SPLINE = "direction-spline"


def _draw_samples(studies: Studies) -> Figure:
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
