"""The built-in components by name. Each is imported on first use, since some need PyTorch."""

from __future__ import annotations

import pkgutil
import reprlib
from typing import TYPE_CHECKING, Generic, TypeVar

from tasks.settings import SettingError, Values, nearest, spelling

if TYPE_CHECKING:
    from tasks.adaptation import Causal
    from tasks.contract import Task
    from tasks.cpds.base import CPD
    from tasks.direction.method import Method
    from tasks.graph.methods.base import Learner
    from tasks.graph.scms.base import GraphSCM
    from tasks.scms.base import SCM

T = TypeVar("T")


class Registry(Generic[T]):
    """The classes that one setting chooses between. The first is the default."""

    def __init__(self, setting: str, **paths: str) -> None:
        self.setting = setting
        self.paths = paths

    def choose(self, given: Values, default: str | None = None) -> str:
        """The name that `given` selects."""
        value = given.get(self.setting, default or next(iter(self.paths)))
        name = spelling(str(value))
        if name not in self.paths:
            raise SettingError(
                f"{self.setting}: there is no {reprlib.repr(value)}. Did you mean "
                f"'{nearest(name, self.paths)}'? The choices are {', '.join(self.paths)}."
            )
        return name

    def load(self, given: Values) -> type[T]:
        """The class that `given` selects."""
        return pkgutil.resolve_name(self.paths[self.choose(given)])


TASKS: Registry[Task] = Registry(
    "task",
    direction="tasks.direction.task:Direction",
    adaptation="tasks.adaptation:Adaptation",
    identifiability="tasks.identifiability:Identifiability",
    encoder="tasks.encoder.task:Encoder",
    graph="tasks.graph.task:Graph",
)
SCMS: Registry[SCM] = Registry(
    "scm",
    categorical="tasks.scms.categorical:Categorical",
    neural="tasks.scms.neural:Neural",
    spline="tasks.scms.spline:Spline",
    gaussian="tasks.scms.gaussian:Gaussian",
)
CPDS: Registry[CPD] = Registry(
    "cpd",
    tabular="tasks.cpds.tabular:Tabular",
    mlp="tasks.cpds.mlp:MLP",
    mdn="tasks.cpds.mdn:MDN",
    gaussian="tasks.cpds.gaussian:LinearGaussian",
)
DIRECTION_METHODS: Registry[Method] = Registry(
    "method",
    meta_transfer="tasks.direction.meta_transfer:MetaTransfer",
    sparse_shift="tasks.direction.sparse_shift:SparseShift",
    frozen="tasks.direction.baselines:Frozen",
    counts="tasks.direction.baselines:Counts",
    entropy="tasks.direction.baselines:Entropy",
)
ADAPTATION_METHODS: Registry[Causal] = Registry(
    "method", causal="tasks.adaptation:Causal", anticausal="tasks.adaptation:Anticausal"
)
GRAPH_SCMS: Registry[GraphSCM] = Registry(
    "scm",
    categorical="tasks.graph.scms.categorical:Categorical",
    neural="tasks.graph.scms.neural:Neural",
    bif="tasks.graph.scms.bif:Bif",
)
GRAPH_METHODS: Registry[Learner] = Registry(
    "method",
    oriented="tasks.graph.methods.oriented:Oriented",
    meta_transfer="tasks.graph.methods.meta_transfer:MetaTransfer",
    sdi="tasks.graph.methods.sdi:SDI",
    enco="tasks.graph.methods.enco:ENCO",
)
