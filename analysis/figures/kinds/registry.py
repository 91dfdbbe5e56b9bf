"""Every kind of figure, in the order in which a report's parts show them and `plot` asks them."""

from typing import Any

from metatransfer.analysis.figures.kind import FigureKind
from metatransfer.analysis.figures.kinds.bars import Importances, Outcomes
from metatransfer.analysis.figures.kinds.choices import ChoicesMade
from metatransfer.analysis.figures.kinds.curves import Curves
from metatransfer.analysis.figures.kinds.dots import EachCell
from metatransfer.analysis.figures.kinds.front import Fronts
from metatransfer.analysis.figures.kinds.incidence import Incidence
from metatransfer.analysis.figures.kinds.matrices import Matrices
from metatransfer.analysis.figures.kinds.residuals import Residuals
from metatransfer.analysis.figures.kinds.scaling import ObjectiveLaws, OtherLaws
from metatransfer.analysis.figures.kinds.surfaces import Surfaces
from metatransfer.analysis.figures.kinds.trade_off import TradeOff

KINDS: tuple[type[FigureKind[Any]], ...] = (
    TradeOff,
    Surfaces,
    Importances,
    Incidence,
    Curves,
    ChoicesMade,
    Matrices,
    Outcomes,
    ObjectiveLaws,
    EachCell,
    Fronts,
    Residuals,
    OtherLaws,
)
