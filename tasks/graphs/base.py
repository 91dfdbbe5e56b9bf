"""The tasks `graph` and `observational` share this base class and these measures."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar, NamedTuple

import numpy as np

from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import (
    FAILED_STATUSES,
    FlagWarning,
    Measure,
    OwnMeasure,
    TaskDescription,
    Value,
)
from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, Problem
from metatransfer.tasks.core.loader import installed
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult, Tables
from metatransfer.tasks.graphs.learners.base import SequentialLearner
from metatransfer.tasks.graphs.learners.choice import load_learner
from metatransfer.tasks.graphs.own_measures import (
    compute_measure,
    match_arguments,
    reporting_faults,
)
from metatransfer.tasks.graphs.scoring import score_edges
from metatransfer.tasks.graphs.stored_edges import StoredEdges

share = partial(Measure, kind="float", unit="share", better="higher")
SHD_MEANING = "the pairs that are joined wrongly; a reversed or an undirected edge counts 1"
SHD = Measure("shd", "int", "pairs", "lower", meaning=SHD_MEANING)
AUPRC = share(
    "auprc",
    unit="area",
    meaning="the average precision of the [ranked](measures.md#built-in-measures) ordered pairs; "
    "null with no true edge",
)
BENCHMARK_MEASURES = (
    share("auroc", unit="area", meaning="the area under the ROC curve of the pairs of `auprc`"),
    share("f1", meaning="the F1 score of the directed edges; null if neither graph has one"),
    share("skeleton_f1", meaning="the F1 score of the joined pairs, whatever their direction"),
    replace(SHD, name="shd_cpdag", meaning="the SHD between the two graphs' equivalence classes"),
    Measure("is_cpdag", "bool", "share", meaning="whether the learner gave an equivalence class"),
)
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
    warning=FlagWarning(
        True,
        "The variances give the causal order away. Set standardised: true, and compare with the "
        "method sort_regress, which only sorts by them",
        above=0.9,
    ),
    meaning="how often the variance rises along a directed path, in all the rows that the learner "
    "saw; null with categories",
)
R2_SORTABILITY = replace(
    VARSORTABILITY,
    name="r2_sortability",
    warning=None,
    meaning="`varsortability` with each variable's R² on all the others in place of its variance; "
    "null if an R² is 1",
)
EDGE_MEANINGS = {
    "source": "the variable at which the edge starts",
    "target": "the variable at which the edge ends",
    "true_edge": "whether the true graph has this edge",
    "weight": "the [method's own](observational.md#methods) strength of the edge, kept or not; "
    "its belief if the method has none",
}
_ADJECTIVES = {"categorical": "categorical", "continuous": "real-valued"}


class Drawn(NamedTuple):
    """This holds a replicate as its learner met it. `data` is None if it was not asked for."""

    scm_id: str
    names: tuple[str, ...]
    truth: Flags
    data: Data | None


class GraphTask(GroupedTask):
    """A subclass is a task whose `method` is a graph learner. Its first choice is the SCM.

    A user's measure is computed from a run's rows alone, so it is the same when filled in later.
    """

    takes_own_measures = True
    scored_columns: ClassVar[tuple[str, str]]
    """The column of `edges` that gives the scored graph, and the one that ranks its pairs."""

    @abstractmethod
    def draw_again(self, run: RunInput, tables: Tables, with_data: bool) -> Drawn:
        """Draw a run's replicate with no learner. `tables` hold the run's rows, if it has any."""

    def run(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        results = []
        for run, result in zip(runs, super().run(runs, context), strict=True):
            row = {**run.settings, **result.measures}
            row |= {"scm_id": result.scm_id, "status": result.status}
            own = self.compute_own_measures(run, row, result.tables, context.debug)
            tables = {} if run.objective else result.tables
            results.append(replace(result, measures={**result.measures, **own}, tables=tables))
        return results

    def rescore(self, row: Values, tables: Tables) -> Values:
        edges = StoredEdges(row, tables["edges"])
        truth, kept, strengths = map(edges.matrix, ("true_edge", *self.scored_columns))
        return score_edges(truth > 0.5, kept > 0.5, abs(strengths), edges.is_cpdag(kept > 0.5))

    def compute_own_measures(
        self, run: RunInput, row: Values, tables: Tables, debug: bool = False
    ) -> Values:
        values: dict[str, Value] = {measure.name: None for measure in run.own_measures}
        if not values or row["status"] in FAILED_STATUSES:
            return values
        draw = cache(partial(self._draw_checked, run, row, tables))
        for measure in run.own_measures:
            with reporting_faults(measure, debug):
                function = installed(measure.reference)
                _, names, truth, data = draw("data" in match_arguments(function).values())
                beliefs, guessed = StoredEdges(row, tables["edges"], names).beliefs()
                arguments = {"truth": truth, "beliefs": beliefs, "data": data}
                values[measure.name] = compute_measure(function, arguments, guessed)
        return values

    def problem(self, run: RunInput, row: Values, tables: Tables) -> Problem:
        """Rebuild a stored run's problem, from its `row` of `runs` and its rows in other tables.

        The SCM is drawn again, so it must be installed if it is a user's. The learner need not be.
        """
        _, names, truth, data = self._draw_checked(run, row, tables, with_data=True)
        assert data
        if row["status"] in FAILED_STATUSES:
            return Problem(data, truth, None, names)
        beliefs, guessed = StoredEdges(row, tables["edges"], names).beliefs()
        if guessed:
            warnings.warn(
                f"The version that made this run did not store the learner's {' or '.join(guessed)}"
                ", so the beliefs hold only what its rows in `edges` show.",
                InputWarning,
                stacklevel=3,
            )
        return Problem(data, truth, beliefs, names)

    def _draw_checked(self, run: RunInput, row: Values, tables: Tables, with_data: bool) -> Drawn:
        """Draw a run's replicate again, and refuse one that is not what its rows describe."""
        drawn, edges = self.draw_again(run, tables, with_data), tables.get("edges", {})
        is_same = row["scm_id"] in (None, drawn.scm_id)
        if is_same and len(edges.get("source", ())):
            is_true, names = edges["true_edge"].astype(bool), np.array(drawn.names)
            stored = zip(edges["source"][is_true], edges["target"][is_true], strict=True)
            is_same = set(stored) == set(map(tuple, names[np.argwhere(drawn.truth)]))
        if not is_same:
            raise InputError(
                f"The SCM {run.settings['scm']} does not draw again what it drew for this run. Its "
                "code has changed, or it draws from something other than `random`."
            )
        return drawn

    def describe(
        self, runs: Sequence[Values], own_measures: Sequence[OwnMeasure] = ()
    ) -> TaskDescription:
        description = self.describe_builtin(runs)
        for each in own_measures:
            if any(each.name == measure.name for measure in description.measures):
                raise InputError(
                    f"measures: {each.reference} would fill the column '{each.name}', which holds "
                    "a built-in measure. Rename your function."
                )
        own = {each.name: Measure(each.name, "float", "", each.better) for each in own_measures}
        measures, shown = (*description.measures, *own.values()), (*own, *description.shown)
        return replace(description, measures=measures, shown=shown)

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
