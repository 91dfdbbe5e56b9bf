"""The components by name. Each is imported on first use, since some need PyTorch."""

from __future__ import annotations

import pkgutil
import reprlib
from typing import TYPE_CHECKING, Generic, TypeVar

from tasks.plugins import loader
from tasks.settings import SettingError, Values, nearest, spelling

if TYPE_CHECKING:
    from tasks.adaptation import Causal
    from tasks.contract import Task
    from tasks.cpds.base import CPD
    from tasks.direction.method import Method
    from tasks.graph.methods.base import Learner
    from tasks.graph.scms.base import GraphSCM
    from tasks.invariance.methods.base import Method as Predictor
    from tasks.invariance.sources.base import Source as Environments
    from tasks.observational.methods.base import Learner as RowLearner
    from tasks.observational.sources.base import Source
    from tasks.scms.base import SCM

T = TypeVar("T")


class Registry(Generic[T]):
    """The classes that one setting chooses between. The first is the default.

    One that `is_open` also takes a user's class, as `path/to/file.py:Class`.
    """

    def __init__(self, setting: str, is_open: bool = False, **paths: str) -> None:
        self.setting = setting
        self.is_open = is_open
        self.paths = paths

    def choose(self, given: Values, default: str | None = None) -> str:
        """The name that `given` selects."""
        value = given.get(self.setting, default or next(iter(self.paths)))
        if (name := spelling(str(value))) in self.paths:
            return name
        if ".py" in name:
            return self._own(str(value))
        raise SettingError(
            f"{self.setting}: there is no {reprlib.repr(value)}. Did you mean "
            f"'{nearest(name, self.paths)}'? The choices are {', '.join(self.paths)}."
        )

    def load(self, given: Values) -> type[T]:
        """The class that `given` selects."""
        path = self.paths.get(name := self.choose(given))
        return pkgutil.resolve_name(path) if path else loader.installed(name)

    def _own(self, reference: str) -> str:
        if not self.is_open:
            raise SettingError(
                f"{self.setting}: here it must be one of {', '.join(self.paths)}. Your own class "
                "can be a task, or the scm or cpd of the tasks direction and adaptation."
            )
        if not loader.split(reference):
            raise SettingError(f"{self.setting}: name your class as path/to/file.py:Class.")
        if (setting := loader.installed(reference).setting) != self.setting:
            raise SettingError(f"{self.setting}: {reference} belongs under {setting}.")
        return reference


TASKS: Registry[Task] = Registry(
    "task",
    is_open=True,
    direction="tasks.direction.task:Direction",
    adaptation="tasks.adaptation:Adaptation",
    identifiability="tasks.identifiability:Identifiability",
    encoder="tasks.encoder.task:Encoder",
    graph="tasks.graph.task:Graph",
    observational="tasks.observational.task:Observational",
    invariance="tasks.invariance.task:Invariance",
)
SCMS: Registry[SCM] = Registry(
    "scm",
    is_open=True,
    categorical="tasks.scms.categorical:Categorical",
    neural="tasks.scms.neural:Neural",
    spline="tasks.scms.spline:Spline",
    gaussian="tasks.scms.gaussian:Gaussian",
)
CPDS: Registry[CPD] = Registry(
    "cpd",
    is_open=True,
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
OBSERVATIONAL_SCMS: Registry[Source] = Registry(
    "scm",
    gp="tasks.observational.sources.generated:GaussANM",
    linear="tasks.observational.sources.generated:LinearGaussian",
    file="tasks.observational.sources.file:File",
)
OBSERVATIONAL_METHODS: Registry[RowLearner] = Registry(
    "method",
    notears="tasks.observational.methods.notears:Notears",
    gran_dag="tasks.observational.methods.gran_dag:GranDag",
    dag_gnn="tasks.observational.methods.dag_gnn:DagGnn",
    cam="tasks.observational.methods.cam:Cam",
    gsf="tasks.observational.methods.gsf:Gsf",
    random="tasks.observational.methods.baselines:Random",
    empty="tasks.observational.methods.baselines:Empty",
    sort_regress="tasks.observational.methods.baselines:SortRegress",
)
INVARIANCE_SCMS: Registry[Environments] = Registry(
    "scm",
    linear="tasks.invariance.sources.linear:Linear",
    context="tasks.invariance.sources.context:Context",
    colored_mnist="tasks.invariance.sources.mnist:ColoredMnist",
)
INVARIANCE_METHODS: Registry[Predictor] = Registry(
    "method",
    irm="tasks.invariance.methods.penalised:IRM",
    erm="tasks.invariance.methods.penalised:ERM",
    oracle="tasks.invariance.methods.penalised:Oracle",
    icp="tasks.invariance.methods.icp:ICP",
    mm_rex="tasks.invariance.methods.penalised:MinimaxREx",
    v_rex="tasks.invariance.methods.penalised:VarianceREx",
    separating_set="tasks.invariance.methods.subsets:SeparatingSet",
    feature_selection="tasks.invariance.methods.subsets:FeatureSelection",
)
