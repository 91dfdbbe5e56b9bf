"""The tasks `graph` and `observational` share this base class and these measures."""

from collections.abc import Sequence
from dataclasses import replace

from metatransfer.schema import Measure, OwnMeasure, TaskDescription, Value
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Problem
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunInput, Tables
from metatransfer.tasks.graphs.learners.base import SequentialLearner
from metatransfer.tasks.graphs.learners.choice import load_learner

SHD_MEANING = "the pairs that are joined wrongly; a reversed or an undirected edge counts 1"
SHD = Measure("shd", "int", "pairs", "lower", meaning=SHD_MEANING)
SID = Measure(
    "sid",
    "int",
    "ordered pairs",
    "lower",
    meaning="the structural intervention distance (by gadjid), after dropping `cycles`; for an "
    "equivalence class, that of its worst member",
)
CYCLES = Measure(
    "cycles", "int", "edges dropped", meaning="the edges dropped, weakest first, to leave no cycle"
)
LEARNT_EDGES = Measure(
    "learnt_edges", "int", "edges", meaning="the learnt graph's edges; an undirected one counts 1"
)
TRUE_EDGES = Measure("true_edges", "int", "edges", meaning="the SHD of the empty graph")
VARSORTABILITY = Measure(
    "varsortability",
    "float",
    "share of paths",
    meaning="how often the variance rises along a directed path, in all the rows that the learner "
    "saw; null with categories",
)
R2_SORTABILITY = replace(
    VARSORTABILITY,
    name="r2_sortability",
    meaning="`varsortability` with each variable's R² on all the others in place of its variance; "
    "null if an R² is 1",
)
EDGE_MEANINGS = {
    "source": "the variable at which the edge starts",
    "target": "the variable at which the edge ends",
    "true_edge": "whether the true graph has this edge",
}
_ADJECTIVES = {"categorical": "categorical", "continuous": "real-valued"}


class GraphTask(GroupedTask):
    """A subclass is a task whose `method` is a graph learner. Its first choice is the SCM."""

    takes_own_measures = True

    def describe(
        self, runs: Sequence[Values], own_measures: Sequence[OwnMeasure] = ()
    ) -> TaskDescription:
        description = self.describe_builtin(runs)
        own = {each.name: Measure(each.name, "float", "", each.better) for each in own_measures}
        measures, shown = (*description.measures, *own.values()), (*description.shown, *own)
        return replace(description, measures=measures, shown=shown)

    def problem(self, run: RunInput, row: Values, tables: Tables) -> Problem:
        """Rebuild a stored run's problem, from its `row` of `runs` and its rows in other tables.

        The SCM is drawn again, so it must be installed if it is a user's. The learner need not be.
        """
        raise NotImplementedError

    def describe_builtin(self, runs: Sequence[Values]) -> TaskDescription:
        """Return the description, whose `data` begins with the types of the SCMs' variables."""
        scms = [self.choices[0].load({"scm": name}) for name in {run["scm"] for run in runs}]
        types = {kind for scm in scms for kind in scm.variable_types}
        adjectives = " or ".join(_ADJECTIVES[kind] for kind in sorted(types))
        return replace(self.description, data=f"{adjectives} {self.description.data}")

    def is_vectorised(self, settings: Values) -> bool:
        return not issubclass(load_learner(settings), SequentialLearner)

    def gpu_cost(self, settings: Values) -> Cost | None:
        return self.cost(settings).on_gpu() if load_learner(settings).uses_gpu else None

    def pick_measures(self, values: Values) -> dict[str, Value]:
        """Return each measure that the task declares, which is null if `values` lacks it."""
        return {measure.name: values.get(measure.name) for measure in self.description.measures}
