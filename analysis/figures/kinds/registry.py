"""Every kind of figure, in the order in which a report's parts show them and `plot` asks them."""

from functools import partial

from metatransfer.analysis.figures.kind import LAWS, OPENING, RUNS, SEARCHES, FigureKind
from metatransfer.analysis.figures.kinds.bars import draw_importances, draw_outcomes
from metatransfer.analysis.figures.kinds.curves import draw_curves, plot_curve
from metatransfer.analysis.figures.kinds.dots import draw_each_cell, plot_quantity
from metatransfer.analysis.figures.kinds.first_runs import draw_choices, draw_learnt_matrices
from metatransfer.analysis.figures.kinds.frontier import draw_frontiers, plot_frontier
from metatransfer.analysis.figures.kinds.fronts import draw_fronts, draw_trade_off
from metatransfer.analysis.figures.kinds.incidence import draw_incidence, plot_incidence
from metatransfer.analysis.figures.kinds.reported import draw_reported, plot_reported
from metatransfer.analysis.figures.kinds.residuals import draw_residuals
from metatransfer.analysis.figures.kinds.scaling import draw_objective_laws, draw_other_laws
from metatransfer.analysis.figures.kinds.surfaces import draw_surfaces, plot_surface
from metatransfer.analysis.figures.kinds.two_axes import draw_best_settings, draw_two_axes

KINDS = (
    FigureKind(RUNS, partial(draw_reported, tuning=False, is_opening=False), plot_reported),
    FigureKind(SEARCHES, partial(draw_reported, tuning=True, is_opening=False)),
    FigureKind(OPENING, partial(draw_reported, tuning=False, is_opening=True)),
    FigureKind(OPENING, partial(draw_reported, tuning=True, is_opening=True)),
    FigureKind(SEARCHES, draw_trade_off),
    FigureKind(SEARCHES, draw_surfaces, plot_surface),
    FigureKind(SEARCHES, draw_importances),
    FigureKind(RUNS, draw_incidence, plot_incidence),
    FigureKind(RUNS, draw_curves, plot_curve),
    FigureKind(RUNS, draw_choices),
    FigureKind(RUNS, draw_learnt_matrices),
    FigureKind(RUNS, draw_outcomes),
    FigureKind(OPENING, draw_two_axes),
    FigureKind(OPENING, draw_frontiers, plot_frontier),
    FigureKind(OPENING, draw_objective_laws),
    FigureKind(OPENING, draw_each_cell, plot_quantity),
    FigureKind(OPENING, draw_fronts),
    FigureKind(LAWS, draw_residuals),
    FigureKind(LAWS, draw_best_settings),
    FigureKind(LAWS, draw_other_laws),
)
