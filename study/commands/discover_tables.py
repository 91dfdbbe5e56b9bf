"""From a learner's beliefs about a dataset to the tables of a `Discovery`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metatransfer.analysis.discovery.result import DECIDED, LIKELY, Discovery
from metatransfer.tasks.common.dags.metrics import accuracy
from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.discovery.dataset import Dataset
from metatransfer.tasks.discovery.unexplained import dependent_pairs, shifts_without_path


def directed_and_joined(beliefs: EdgeBeliefs, data: Data) -> tuple[Floats, Floats]:
    """The belief in each edge, and in an edge either way, given what the user knows."""
    directed = 1.0 * beliefs.probability
    if beliefs.is_cpdag:
        directed[beliefs.graph & beliefs.graph.T] /= 2
    joined = (directed + directed.T).clip(max=1) if beliefs.adjacency is None else beliefs.adjacency
    if data.required is None or data.forbidden is None:
        return directed, joined
    given_no_reverse = (directed / np.maximum(1 - directed.T, 1e-9)).clip(max=1)
    directed = np.where(data.forbidden.T, given_no_reverse, directed) * ~data.forbidden
    directed[data.required] = 1
    return directed, np.where(data.forbidden | data.forbidden.T, directed + directed.T, joined)


def discovery_of(
    dataset: Dataset,
    method: str,
    beliefs: EdgeBeliefs,
    unaided: Floats | None,
    truth: Flags | None,
) -> Discovery:
    """`unaided` is the belief in each edge if none is required."""
    data, names = dataset.data, np.array(dataset.variables)
    directed, joined = (matrix.round(2) for matrix in directed_and_joined(beliefs, data))
    confounded = np.nan if beliefs.confounded is None else beliefs.confounded.round(2)
    matrices = {"belief": directed, "joined": joined, "true_edge": truth, "confounded": confounded}
    if unaided is not None:
        matrices |= {"required": data.required, "belief_from_data": unaided.round(2)}
    source, target = np.nonzero(~np.eye(len(names), dtype=bool))
    edges = pd.DataFrame({"source": names[source], "target": names[target]})
    for name, matrix in matrices.items():
        if matrix is not None:
            edges[name] = np.broadcast_to(matrix, directed.shape)[source, target]
    discovery = Discovery(
        edges=edges.sort_values("belief", ascending=False, kind="stable", ignore_index=True),
        targets=_targets(dataset, beliefs),
        columns=dataset.columns,
        environments=dataset.environments,
        notes=tuple(dataset.notes),
        scores=None if truth is None else _scores(directed, truth),
        method=method,
    )
    possible = (joined > LIKELY) & (directed.T <= DECIDED)
    is_explained = np.broadcast_to(confounded, directed.shape) > LIKELY
    return replace(discovery, unexplained=_unexplained(dataset, possible, is_explained))


def _targets(dataset: Dataset, beliefs: EdgeBeliefs) -> pd.DataFrame:
    levels: Any = [list(dataset.environments)[1:], dataset.variables]
    pairs = pd.MultiIndex.from_product(levels, names=["environment", "variable"]).to_frame(False)
    # What the baseline intervenes on differs in every other environment.
    given = dataset.data.targets[1:] | dataset.data.targets[0]
    changed = np.full(given.shape, np.nan) if beliefs.targets is None else 1.0 * beliefs.targets[1:]
    return pairs.assign(belief=changed.ravel().round(2), given=given.ravel())


def _scores(directed: Floats, truth: Flags) -> pd.DataFrame:
    graphs = {f"beliefs above {cutoff}": directed > cutoff for cutoff in (LIKELY, DECIDED)}
    graphs["empty"] = np.zeros_like(truth)
    return pd.DataFrame(
        {"graph": name, "edges": int(graph.sum()), **accuracy(truth, graph)}
        for name, graph in graphs.items()
    )


def _unexplained(dataset: Dataset, possible: Flags, is_explained: Flags) -> pd.DataFrame:
    names, environments = dataset.variables, list(dataset.environments)
    correlations = np.triu(dependent_pairs(dataset.data, possible) * ~is_explained)
    pairs = sorted(np.argwhere(correlations).tolist(), key=lambda p: -correlations[p[0], p[1]])
    rows = [(names[a], "depends on", names[b]) for a, b in pairs]
    for environment, variable in shifts_without_path(dataset.data, possible):
        rows.append((names[variable], "moves in", environments[environment]))
    return pd.DataFrame(rows, columns=["variable", "finding", "other"])
