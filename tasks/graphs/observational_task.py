"""The task `observational` draws or reads a dataset, learns a graph from it, and scores that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.schema import Lead, Matrix, Measure, TaskDescription
from metatransfer.tasks.core.backend import Backend, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs, single_environment
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import GRAPH_LEARNERS, OBSERVATIONAL_SCMS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult, Tables
from metatransfer.tasks.graphs import base
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.graphs.scoring import (
    Sortability,
    edge_weights,
    is_finite,
    score_edges,
    score_graph,
)
from metatransfer.tasks.graphs.sources.base import (
    ObservationalDataset,
    ObservationalSource,
    source_of,
)


class StandardisationSettings(Settings):
    standardised: bool = Field(
        False, description="whether each column is scaled to mean 0 and variance 1"
    )


_CLASS_RETURNED = Lead(
    "shd_cpdag",
    "Some learners return an equivalence class, and the SHD counts its undirected edges as wrong.",
    "is_cpdag",
)
_CLASS_IDENTIFIED = Lead(
    "shd_cpdag",
    "Standardised rows of a linear Gaussian SCM identify only the graph's equivalence class.",
)
_MEASURES = (
    base.SHD,
    base.SID,
    replace(
        base.SID,
        name="sid_best",
        meaning="the SID of an equivalence class's best member. It and `sid` are null if a part of "
        "the class has over 50,000 members",
    ),
    base.share(
        "precision", meaning="the share of learnt directed edges that are true; null with none"
    ),
    base.share("recall", meaning="the share of true edges that were learnt; null with none"),
    base.AUPRC,
    *base.BENCHMARK_MEASURES,
    replace(base.CYCLES, meaning=f"{base.CYCLES.meaning}. The other measures are of what is left"),
    base.LEARNT_EDGES,
    base.TRUE_EDGES,
    base.VARSORTABILITY,
    base.R2_SORTABILITY,
    Measure("observational_samples", "int", "samples", meaning="the rows that the learner saw"),
    Measure("interventional_samples", "int", "samples", meaning="always 0"),
)


class ObservationalTask(base.GraphTask):
    """Learn a causal graph from rows of one distribution, with no intervention.

    The rows are generated, or read from your file. A run measures how far the learnt graph is from
    the true one.
    """

    choices = (OBSERVATIONAL_SCMS, GRAPH_LEARNERS)
    problem_tables = ("edges",)
    scored_columns = ("learnt_edge", "weight")
    description = TaskDescription(
        measures=_MEASURES,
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
                "belief": "float",
            }
        },
        meanings={
            **base.EDGE_MEANINGS,
            "learnt_edge": "whether the result has this edge. An undirected one is held both ways",
            "belief": "the learner's belief in this edge, before `cycles` are dropped",
            "true_weight": "the coefficient of a linear SCM, in the units that the learner saw",
        },
        matrices=(Matrix("edges", None, "source", "target", "learnt_edge", "true_edge"),),
        data="rows of one distribution, with no intervention",
        lead=_CLASS_RETURNED,
    )

    def describe_builtin(self, runs: Sequence[Values]) -> TaskDescription:
        description = super().describe_builtin(runs)
        if any(map(_identifies_only_class, runs)):
            return replace(description, lead=_CLASS_IDENTIFIED)
        return description

    def compose(self, settings: Values) -> Composition:
        source = load_source(settings)
        method = choose_learner(settings, "notears", source.variable_types, "observations")
        chosen = {"scm": OBSERVATIONAL_SCMS.choose(settings), "method": method}
        models = [source.settings_model, load_learner(chosen).settings_model]
        return Composition(chosen, [StandardisationSettings, *models])

    def load(self, settings: Values, locate: Locate) -> InputFiles:
        return load_source(settings).load(settings, locate)

    def check(self, settings: Values) -> None:
        samples, variables = _size(settings)
        if samples <= variables + 1:
            raise SettingError(
                f"There are {samples} rows of {variables} variables, so a regression on the others "
                f"fits any one of them exactly. At least {variables + 2} rows are needed."
            )

    def footprint(self, settings: Values, backend: Backend) -> int:
        samples, variables = _size(settings)
        return 24 * samples * variables + _learner_cost(settings).memory

    def cost(self, settings: Values) -> Cost:
        samples, variables = _size(settings)
        total = _learner_cost(settings) + load_source(settings).cost(settings)
        memory = self.footprint(settings, Backend.on("cpu")) + 16 * min(5000, samples) ** 2
        return replace(total, memory=memory, disk=12 * variables**2)

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        settings = runs[0].settings
        source = load_source(settings)
        datasets = [source.draw(settings, run.replicate_id, run.contents) for run in runs]
        keys = [run.replicate_id.key("pretraining", "observational") for run in runs]
        learner = load_learner(settings)([settings] * len(runs), keys, context.backend)
        learner.fit([_data_of(dataset, settings) for dataset in datasets])
        return list(map(self._result, runs, datasets, learner.edge_beliefs()))

    def _result(
        self, run: RunInput, dataset: ObservationalDataset, learnt: EdgeBeliefs
    ) -> RunResult:
        """Score the beliefs, which are about the shuffled columns that the learner saw."""
        truth, rows = dataset.edges, _rescale(dataset.rows, dataset.states, run.settings)
        sortability = Sortability(truth, dataset.states)
        sortability.add(rows)
        measures = sortability.measures() | {"true_edges": int(truth.sum())}
        measures |= {"observational_samples": len(rows), "interventional_samples": 0}
        if not is_finite(learnt):
            return RunResult(dataset.id, "diverged", self.pick_measures(measures), 0.0)
        node_order = np.ix_(dataset.columns, dataset.columns)
        weights = edge_weights(learnt)[node_order].astype(float)
        in_node_order = EdgeBeliefs(learnt.graph[node_order], weights, learnt.is_cpdag)
        graph, scores = score_graph(truth, in_node_order, drops_cycles=True)
        scores |= score_edges(truth, graph, abs(weights), learnt.is_cpdag)
        names, pairs = np.array(dataset.names), np.nonzero(~np.eye(len(truth), dtype=bool))
        table = {"source": names[pairs[0]], "target": names[pairs[1]], "true_edge": truth[pairs]}
        table |= {"learnt_edge": graph[pairs], "weight": weights[pairs]}
        table["belief"] = learnt.probability[node_order][pairs].astype(float)
        if dataset.weights is not None:
            scales = np.sqrt(rows.var(axis=0) / dataset.rows.var(axis=0))
            table["true_weight"] = (dataset.weights * scales / scales[:, None])[pairs]
        measures = self.pick_measures(measures | scores)
        return RunResult(dataset.id, "done", measures, 0.0, {"edges": table})

    def draw_again(self, run: RunInput, tables: Tables, with_data: bool) -> base.Drawn:
        source = load_source(run.settings)
        draw = source.draw if with_data else source.draw_graph
        dataset = draw(run.settings, run.replicate_id, run.contents)
        nodes = dataset.columns.argsort()
        names, truth = tuple(dataset.names[i] for i in nodes), dataset.edges[np.ix_(nodes, nodes)]
        data = _data_of(dataset, run.settings) if with_data else None
        return base.Drawn(dataset.id, names, truth, data)


def _data_of(dataset: ObservationalDataset, settings: Values) -> Data:
    """Return the rows as the learner sees them."""
    states = dataset.states[dataset.columns.argsort()]
    values = _rescale(dataset.observed, states, settings)
    return single_environment(values, states, np.zeros(len(states), bool))


def _identifies_only_class(settings: Values) -> bool:
    """Tell whether the rows are linear and Gaussian, without the equal variances of their noise."""
    is_gaussian = settings["scm"] == "linear" and settings.get("noise", "gaussian") == "gaussian"
    return is_gaussian and bool(settings["standardised"])


def load_source(settings: Values) -> type[ObservationalSource]:
    source = OBSERVATIONAL_SCMS.load(settings)
    return source_of(source) if issubclass(source, BatchedGraphSCM) else source


def _size(settings: Values) -> tuple[int, int]:
    return int(settings["samples"] or 0), int(settings["variables"] or 0)


def _learner_cost(settings: Values) -> Cost:
    return load_learner(settings).cost(settings, *_size(settings))


def _rescale(rows: Floats, states: Ints, settings: Values) -> Floats:
    """Give the continuous columns mean 0 and variance 1, if the settings ask for that."""
    if StandardisationSettings.of(settings).standardised and not states.all():
        return np.where(states, rows, (rows - rows.mean(axis=0)) / rows.std(axis=0))
    return rows
