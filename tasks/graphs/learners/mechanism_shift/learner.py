"""Beliefs about edges and targets, averaged over random halves of the rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.graphs.learners.mechanism_shift import skeleton
from metatransfer.tasks.graphs.learners.mechanism_shift.causal_orders import Family, draw_orders
from metatransfer.tasks.graphs.learners.mechanism_shift.shifts import invariance_p_values
from metatransfer.tasks.graphs.learners.mechanism_shift.variables import Variable, normal_scores
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings

CHANGE_ODDS = 0.01
"""The factor by which each clearly changed mechanism lowers the weight of a causal order."""
EPISODE_ROWS, RESAMPLE_ROWS = 1000, 10_000
"""The limits on the rows that a resample takes from one environment, and from all."""
_CHANGE_LEVEL, _MAX_FALSE_CHANGES = 0.01, 0.2
"""The p-value below which a change is likely, lowered to limit a resample's false changes."""


class MechanismShiftSettings(Settings):
    resamples: int = Field(
        40, ge=10, le=10_000, description="random halves of the rows that are judged"
    )


class MechanismShift(BatchedGraphLearner):
    """If no mechanism has changed, both directions of an edge are equally likely."""

    settings_model = MechanismShiftSettings
    variable_types = ("continuous", "categorical")
    interventions = "required"
    min_rows = 30

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        environments = rows / ScheduleSettings.of(settings).episode_length
        resample_seconds = 2e-3 * variables * environments
        seconds = MechanismShiftSettings.of(settings).resamples * resample_seconds
        return Cost(seconds=seconds, memory=16 * rows * variables)

    def fit(self, data: Sequence[Data]) -> None:
        self._beliefs = list(map(self._mean_beliefs, data, self.keys))

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return self._beliefs

    def _mean_beliefs(self, data: Data, key: Key) -> EdgeBeliefs:
        count = MechanismShiftSettings.of(self.run_settings[0]).resamples
        halves = self.track(_resample(data, count, key), "Resampling", count)
        adjacent, directed, changed = (np.mean(part, axis=0) for part in zip(*halves, strict=True))
        probability = directed if (changed > 0.5).any() else adjacent / 2
        targets = np.pad(changed, [(1, 0), (0, 0)])
        return EdgeBeliefs(probability, adjacency=adjacent, targets=targets)


class _HalfBeliefs(NamedTuple):
    """The probabilities from one half of the rows.

    Attributes:
        adjacent: [d, d]. That there is an edge either way.
        directed: [d, d]. That there is this edge.
        changed: [environments after the baseline, d]. That the mechanism differs there.
    """

    adjacent: Floats
    directed: Floats
    changed: Floats


def _resample(data: Data, count: int, key: Key) -> Iterator[_HalfBeliefs]:
    """The beliefs from each of `count` halves. No half holds a row twice."""
    values = [
        column.astype(np.int16) if states else normal_scores(column)
        for column, states in zip(data.values.T, data.states, strict=True)
    ]
    # What the baseline intervenes on differs in every other environment.
    targets = data.targets[1:] | data.targets[0]
    rows_by_environment = [np.flatnonzero(data.environment == e) for e in range(len(data.targets))]
    baseline_rows, *shifted_rows = rows_by_environment
    max_shifted_rows = min(EPISODE_ROWS, RESAMPLE_ROWS // len(rows_by_environment))
    sizes = [min(len(baseline_rows) // 2, EPISODE_ROWS)]
    sizes += [min(len(rows) // 2, max_shifted_rows) for rows in shifted_rows]
    spans = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    for index in range(count):
        heartbeat()
        random = np.random.default_rng([key[0], key[1] + index])
        halves = [
            random.choice(rows, size, replace=False)
            for rows, size in zip(rows_by_environment, sizes, strict=True)
        ]
        chosen = np.concatenate(halves)
        yield _beliefs([Variable.of(column[chosen]) for column in values], spans, targets, random)


def _beliefs(
    variables: Sequence[Variable],
    environments: Sequence[slice],
    targets: Flags,
    random: np.random.Generator,
) -> _HalfBeliefs:
    """Find the skeleton, and orient it by causal orders under which few mechanisms change."""
    pair_p_values = skeleton.max_p_values(variables, environments)
    level = min(_CHANGE_LEVEL, _MAX_FALSE_CHANGES / targets.size)
    families = []
    changes = []  # for each node, the probability of a change [parent sets, environments]
    for node, child in enumerate(variables):
        neighbours = skeleton.neighbours(pair_p_values[node])
        parent_sets = (
            [variables[n] for bit, n in enumerate(neighbours) if mask >> bit & 1]
            for mask in range(2 ** len(neighbours))
        )
        p_values = [invariance_p_values(child, parents, environments) for parents in parent_sets]
        changes.append(level / (level + np.array(p_values)))
        log_weights = np.log1p((CHANGE_ODDS - 1) * changes[-1]) * ~targets[:, node]
        families.append(Family(node, neighbours, log_weights.sum(axis=1)))
    positions = draw_orders(families, random)
    changed = [changes[f.node][f.parent_mask(positions)].mean(axis=0) for f in families]
    adjacent = pair_p_values < skeleton.ADJACENCY_LEVEL
    precedes = (positions[:, None] < positions).mean(axis=2)
    return _HalfBeliefs(adjacent * 1.0, adjacent * precedes, np.transpose(changed))
