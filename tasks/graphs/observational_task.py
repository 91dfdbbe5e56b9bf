"""The `observational` task: draw or read a dataset, learn a graph from it, and score that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.schema import Matrix, Measure, TaskDescription, Value
from metatransfer.tasks.common.dags import metrics
from metatransfer.tasks.core.backend import Backend, Floats, Ints
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import EdgeBeliefs, single_environment
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import GRAPH_LEARNERS, OBSERVATIONAL_SCMS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult
from metatransfer.tasks.graphs.description import with_variable_types
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner
from metatransfer.tasks.graphs.learners.sequential import SequentialLearner
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.graphs.scoring import acyclic_graph, edge_weights, is_finite
from metatransfer.tasks.graphs.sortability import Sortability
from metatransfer.tasks.graphs.sources.base import ObservationalDataset, ObservationalSource
from metatransfer.tasks.graphs.sources.sampled import source_of


class StandardisationSettings(Settings):
    standardised: bool = Field(
        False, description="whether each column is given mean 0 and variance 1"
    )


class ObservationalTask(GroupedTask):
    """Learns a graph from rows with no intervention, and scores it against the true one."""

    choices = (OBSERVATIONAL_SCMS, GRAPH_LEARNERS)
    per_run = frozenset[str]()
    description = TaskDescription(
        measures=(
            Measure(
                "shd",
                "int",
                "pairs",
                "lower",
                meaning="the pairs that are joined wrongly; a reversed or an undirected edge "
                "counts 1",
            ),
            Measure(
                "sid",
                "int",
                "ordered pairs",
                "lower",
                meaning="the structural intervention distance; for a class, of its worst member",
            ),
            Measure(
                "sid_best",
                "int",
                "ordered pairs",
                "lower",
                meaning="the same of its best member. Both are null if a part of the class "
                "has over 50,000",
            ),
            Measure(
                "precision",
                "float",
                "share",
                "higher",
                meaning="the share of the learnt directed edges that are true; null with none",
            ),
            Measure(
                "recall",
                "float",
                "share",
                "higher",
                meaning="the share of the true edges that were learnt; null with none",
            ),
            Measure(
                "cycles",
                "int",
                "edges dropped",
                meaning="edges dropped, weakest first, to leave no cycle. The other measures "
                "are of what is left",
            ),
            Measure("learnt_edges", "int", "edges", meaning="the pairs that are joined"),
            Measure("true_edges", "int", "edges", meaning="the SHD of the empty graph"),
            Measure(
                "varsortability",
                "float",
                "share of paths",
                meaning="how often the variance rises along a directed path, in the rows that "
                "the learner saw",
            ),
            Measure(
                "r2_sortability",
                "float",
                "share of paths",
                meaning="the same for a variable's R² on all the others; also null if that is 1",
            ),
            Measure("observational_samples", "int", "samples", meaning="the rows"),
            Measure("interventional_samples", "int", "samples", meaning="always 0"),
        ),
        objective="shd",
        shown=("sid", "true_edges", "varsortability"),
        tables={
            "edges": {
                "source": "str",
                "target": "str",
                "true_edge": "bool",
                "learnt_edge": "bool",
                "weight": "float",
                "true_weight": "float",
            }
        },
        meanings={
            "source": "where the edge starts",
            "target": "where it ends",
            "true_edge": "whether the true graph has this edge",
            "learnt_edge": "whether the result has this edge. An undirected one is held both ways",
            "weight": "the [method's own](observational.md#methods) strength of the edge, "
            "kept or not",
            "true_weight": "the coefficient of a linear SCM, in the units that the learner saw",
        },
        matrices=(Matrix("edges", None, "source", "target", "learnt_edge", "true_edge"),),
        data="rows of one distribution, with no intervention",
    )

    def compose(self, settings: Values) -> Composition:
        source = load_source(settings)
        method = choose_learner(settings, "notears", source.variable_types, "observations")
        chosen = {"scm": OBSERVATIONAL_SCMS.choose(settings), "method": method}
        models = [source.settings_model, load_learner(chosen).settings_model]
        return Composition(chosen, [StandardisationSettings, *models])

    def describe(self, runs: Sequence[Values]) -> TaskDescription:
        return with_variable_types(self.description, OBSERVATIONAL_SCMS, runs)

    def load(self, settings: Values, locate: Locate) -> InputFiles:
        return load_source(settings).load(settings, locate)

    def check(self, settings: Values) -> None:
        samples, variables = _size(settings)
        if samples <= variables + 1:
            raise SettingError(
                f"There are {samples} rows of {variables} variables, so a regression on the others "
                f"fits any one of them exactly. At least {variables + 2} rows are needed."
            )

    def is_vectorised(self, settings: Values) -> bool:
        return not issubclass(load_learner(settings), SequentialLearner)

    def preparation(self, settings: Values) -> str:
        return ""

    def footprint(self, settings: Values, backend: Backend) -> int:
        samples, variables = _size(settings)
        return 24 * samples * variables + _learner_cost(settings).memory

    def cost(self, settings: Values) -> Cost:
        samples, variables = _size(settings)
        total = _learner_cost(settings) + load_source(settings).cost(settings)
        memory = self.footprint(settings, Backend.on("cpu")) + 16 * min(5000, samples) ** 2
        return replace(total, memory=memory, disk=12 * variables**2)

    def gpu_cost(self, settings: Values) -> Cost | None:
        return self.cost(settings).on_gpu() if load_learner(settings).uses_gpu else None

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        settings = runs[0].settings
        source = load_source(settings)
        datasets = [source.draw(settings, run.replicate_id, run.contents) for run in runs]
        data = []
        for dataset in datasets:
            states = _states(dataset)[dataset.columns.argsort()]
            values = _scaled(dataset.observed, states, settings)
            data.append(single_environment(values, states, np.zeros(len(states), bool)))
        keys = [run.replicate_id.key("pretraining", "observational") for run in runs]
        learner = load_learner(settings)([settings] * len(runs), keys, context.backend)
        learner.fit(data)
        return list(map(_result, runs, datasets, learner.edge_beliefs()))


def load_source(settings: Values) -> type[ObservationalSource]:
    source = OBSERVATIONAL_SCMS.load(settings)
    return source_of(source) if issubclass(source, BatchedGraphSCM) else source


def _size(settings: Values) -> tuple[int, int]:
    return int(settings["samples"] or 0), int(settings["variables"] or 0)


def _learner_cost(settings: Values) -> Cost:
    return load_learner(settings).cost(settings, *_size(settings))


def _states(dataset: ObservationalDataset) -> Ints:
    return np.zeros(len(dataset.names), int) if dataset.states is None else dataset.states


def _scaled(rows: Floats, states: Ints, settings: Values) -> Floats:
    if StandardisationSettings.of(settings).standardised and not states.all():
        return np.where(states, rows, (rows - rows.mean(axis=0)) / rows.std(axis=0))
    return rows


def _result(run: RunInput, dataset: ObservationalDataset, learnt: EdgeBeliefs) -> RunResult:
    truth = dataset.edges
    node_order = np.ix_(dataset.columns, dataset.columns)
    edges, weights = learnt.graph[node_order], edge_weights(learnt)[node_order]
    rows = _scaled(dataset.rows, _states(dataset), run.settings)
    measures: dict[str, Value] = {m.name: None for m in ObservationalTask.description.measures}
    sortability = Sortability(truth, _states(dataset))
    sortability.add(rows)
    measures |= sortability.measures() | {
        "true_edges": int(truth.sum()),
        "observational_samples": len(rows),
        "interventional_samples": 0,
    }
    if not is_finite(learnt):
        return RunResult(dataset.id, "diverged", measures, 0.0)
    in_node_order = EdgeBeliefs(edges, weights, learnt.is_cpdag)
    kept, measures["sid_best"], measures["sid"] = acyclic_graph(truth, in_node_order)
    measures |= metrics.accuracy(truth, kept)
    measures["cycles"] = int(edges.sum() - kept.sum())
    measures["learnt_edges"] = int((kept | kept.T).sum()) // 2
    names = np.array(dataset.names)
    pairs = np.nonzero(~np.eye(len(truth), dtype=bool))
    table = {"source": names[pairs[0]], "target": names[pairs[1]], "true_edge": truth[pairs]}
    table |= {"learnt_edge": kept[pairs], "weight": weights[pairs]}
    if dataset.weights is not None:
        scales = np.sqrt(rows.var(axis=0) / dataset.rows.var(axis=0))
        table["true_weight"] = (dataset.weights * scales / scales[:, None])[pairs]
    return RunResult(dataset.id, "done", measures, 0.0, {} if run.objective else {"edges": table})
