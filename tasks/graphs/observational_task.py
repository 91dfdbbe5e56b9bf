"""The task `observational` draws or reads a dataset, learns a graph from it, and scores that."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.schema import Matrix, Measure, TaskDescription
from metatransfer.tasks.core.backend import Backend, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import EdgeBeliefs, single_environment
from metatransfer.tasks.core.inputs import InputFiles, Locate
from metatransfer.tasks.core.registry import GRAPH_LEARNERS, OBSERVATIONAL_SCMS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult
from metatransfer.tasks.graphs import base
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.graphs.scoring import Sortability, edge_weights, is_finite, score_graph
from metatransfer.tasks.graphs.sources.base import (
    ObservationalDataset,
    ObservationalSource,
    source_of,
)


class StandardisationSettings(Settings):
    standardised: bool = Field(
        False, description="whether each column is scaled to mean 0 and variance 1"
    )


_share = partial(Measure, kind="float", unit="share", better="higher")
_MEASURES = (
    base.SHD,
    base.SID,
    replace(
        base.SID,
        name="sid_best",
        meaning="the SID of an equivalence class's best member. It and `sid` are null if a part of "
        "the class has over 50,000 members",
    ),
    _share("precision", meaning="the share of learnt directed edges that are true; null with none"),
    _share("recall", meaning="the share of true edges that were learnt; null with none"),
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
            }
        },
        meanings={
            **base.EDGE_MEANINGS,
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
        data = []
        for dataset in datasets:
            states = dataset.states[dataset.columns.argsort()]
            values = _rescale(dataset.observed, states, settings)
            data.append(single_environment(values, states, np.zeros(len(states), bool)))
        keys = [run.replicate_id.key("pretraining", "observational") for run in runs]
        learner = load_learner(settings)([settings] * len(runs), keys, context.backend)
        learner.fit(data)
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
        weights = edge_weights(learnt)[node_order]
        in_node_order = EdgeBeliefs(learnt.graph[node_order], weights, learnt.is_cpdag)
        graph, scores = score_graph(truth, in_node_order, drops_cycles=True)
        names, pairs = np.array(dataset.names), np.nonzero(~np.eye(len(truth), dtype=bool))
        table = {"source": names[pairs[0]], "target": names[pairs[1]], "true_edge": truth[pairs]}
        table |= {"learnt_edge": graph[pairs], "weight": weights[pairs]}
        if dataset.weights is not None:
            scales = np.sqrt(rows.var(axis=0) / dataset.rows.var(axis=0))
            table["true_weight"] = (dataset.weights * scales / scales[:, None])[pairs]
        tables = {} if run.objective else {"edges": table}
        return RunResult(dataset.id, "done", self.pick_measures(measures | scores), 0.0, tables)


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
