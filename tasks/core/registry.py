"""The components by name. Each is imported on first use, since some need PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from metatransfer.tasks.core import public
from metatransfer.tasks.core.components import Registry

if TYPE_CHECKING:
    from metatransfer.tasks.bivariate.cpds.base import BatchedCPD
    from metatransfer.tasks.bivariate.methods.base import BatchedDirectionMethod
    from metatransfer.tasks.bivariate.scms.base import BatchedSCM
    from metatransfer.tasks.core.task import BatchedTask
    from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner, BuiltinLearner
    from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
    from metatransfer.tasks.graphs.sources.base import ObservationalSource
    from metatransfer.tasks.invariance.methods.base import InvarianceMethod
    from metatransfer.tasks.invariance.sources.base import EnvironmentSource

TASKS: Registry[BatchedTask] = Registry(
    "task",
    public.Task,
    direction="metatransfer.tasks.bivariate.direction.task:DirectionTask",
    adaptation="metatransfer.tasks.bivariate.adaptation:AdaptationTask",
    identifiability="metatransfer.tasks.bivariate.identifiability:IdentifiabilityTask",
    encoder="metatransfer.tasks.bivariate.encoder.task:EncoderTask",
    graph="metatransfer.tasks.graphs.interventional_task:InterventionalTask",
    observational="metatransfer.tasks.graphs.observational_task:ObservationalTask",
    invariance="metatransfer.tasks.invariance.task:InvarianceTask",
)
SCMS: Registry[BatchedSCM] = Registry(
    "scm",
    public.SCM,
    categorical="metatransfer.tasks.bivariate.scms.categorical:CategoricalPair",
    neural="metatransfer.tasks.bivariate.scms.neural:NeuralPair",
    leaky_neural="metatransfer.tasks.bivariate.scms.neural:LeakyNeuralPair",
    spline="metatransfer.tasks.bivariate.scms.spline:SplinePair",
    gaussian="metatransfer.tasks.bivariate.scms.gaussian:GaussianPair",
)
CPDS: Registry[BatchedCPD] = Registry(
    "cpd",
    public.CPD,
    tabular="metatransfer.tasks.bivariate.cpds.tabular:Tabular",
    mlp="metatransfer.tasks.bivariate.cpds.mlp:MLP",
    leaky_mlp="metatransfer.tasks.bivariate.cpds.leaky_mlp:LeakyMLP",
    mdn="metatransfer.tasks.bivariate.cpds.mdn:MDN",
    gaussian="metatransfer.tasks.bivariate.cpds.gaussian:LinearGaussian",
)
DIRECTION_METHODS: Registry[BatchedDirectionMethod] = Registry(
    "method",
    public.Method,
    meta_transfer="metatransfer.tasks.bivariate.methods.meta_transfer:MetaTransfer",
    sparse_shift="metatransfer.tasks.bivariate.methods.sparse_shift:SparseShift",
    certified="metatransfer.tasks.bivariate.methods.certified:Certified",
    bayes_optimal="metatransfer.tasks.bivariate.methods.bayes_optimal:BayesOptimal",
    frozen="metatransfer.tasks.bivariate.methods.baselines:Frozen",
    counts="metatransfer.tasks.bivariate.methods.baselines:Counts",
    entropy="metatransfer.tasks.bivariate.methods.baselines:Entropy",
)
ADAPTATION_METHODS: Registry[Any] = Registry(
    "method",
    causal="metatransfer.tasks.bivariate.adaptation:CausalAdaptation",
    anticausal="metatransfer.tasks.bivariate.adaptation:AnticausalAdaptation",
)
GRAPH_SCMS: Registry[BatchedGraphSCM] = Registry(
    "scm",
    public.GraphSCM,
    categorical="metatransfer.tasks.graphs.scms.categorical:CategoricalGraph",
    neural="metatransfer.tasks.graphs.scms.neural:NeuralGraph",
    sdi_neural="metatransfer.tasks.graphs.scms.neural:SDINeuralGraph",
    bif="metatransfer.tasks.graphs.scms.bif:BifGraph",
    linear="metatransfer.tasks.graphs.scms.continuous:LinearGraph",
    additive="metatransfer.tasks.graphs.scms.continuous:AdditiveGraph",
    general="metatransfer.tasks.graphs.scms.continuous:GeneralGraph",
    equal_strength="metatransfer.tasks.graphs.scms.equal_strength:EqualStrengthGraph",
)
GRAPH_LEARNERS: Registry[BatchedGraphLearner | BuiltinLearner] = Registry(
    "method",
    public.GraphLearner,
    oriented="metatransfer.tasks.graphs.learners.neural.oriented:Oriented",
    meta_transfer="metatransfer.tasks.graphs.learners.neural.meta_transfer:GraphMetaTransfer",
    sdi="metatransfer.tasks.graphs.learners.neural.sdi:SDI",
    enco="metatransfer.tasks.graphs.learners.neural.enco:ENCO",
    notears="metatransfer.tasks.graphs.learners.observational.notears:Notears",
    gran_dag="metatransfer.tasks.graphs.learners.observational.gran_dag:GranDag",
    dag_gnn="metatransfer.tasks.graphs.learners.observational.dag_gnn:DagGnn",
    cam="metatransfer.tasks.graphs.learners.observational.cam:Cam",
    gsf="metatransfer.tasks.graphs.learners.observational.gsf:Gsf",
    random="metatransfer.tasks.graphs.learners.observational.baselines:Random",
    empty="metatransfer.tasks.graphs.learners.observational.baselines:Empty",
    sort_regress="metatransfer.tasks.graphs.learners.observational.baselines:SortRegress",
    order_search="metatransfer.tasks.graphs.learners.order_search.learner:OrderSearch",
    model_averaging="metatransfer.tasks.graphs.learners.model_averaging.learner:ModelAveraging",
    certified="metatransfer.tasks.graphs.learners.certified.learner:Certified",
)
OBSERVATIONAL_SCMS: Registry[ObservationalSource | BatchedGraphSCM] = Registry(
    "scm",
    public.GraphSCM,
    gp="metatransfer.tasks.graphs.sources.additive_noise:GaussANM",
    linear="metatransfer.tasks.graphs.sources.additive_noise:LinearANM",
    file="metatransfer.tasks.graphs.sources.file:FileSource",
    additive="metatransfer.tasks.graphs.scms.continuous:AdditiveGraph",
    general="metatransfer.tasks.graphs.scms.continuous:GeneralGraph",
)
INVARIANCE_SCMS: Registry[EnvironmentSource] = Registry(
    "scm",
    linear="metatransfer.tasks.invariance.sources.linear:LinearSource",
    context="metatransfer.tasks.invariance.sources.context:ContextSource",
    colored_mnist="metatransfer.tasks.invariance.sources.mnist:ColoredMnist",
)
INVARIANCE_METHODS: Registry[InvarianceMethod] = Registry(
    "method",
    irm="metatransfer.tasks.invariance.methods.penalised:IRM",
    erm="metatransfer.tasks.invariance.methods.penalised:ERM",
    oracle="metatransfer.tasks.invariance.methods.penalised:Oracle",
    icp="metatransfer.tasks.invariance.methods.icp:ICP",
    mm_rex="metatransfer.tasks.invariance.methods.penalised:MinimaxREx",
    v_rex="metatransfer.tasks.invariance.methods.penalised:VarianceREx",
    separating_set="metatransfer.tasks.invariance.methods.subsets:SeparatingSet",
    feature_selection="metatransfer.tasks.invariance.methods.subsets:FeatureSelection",
)
