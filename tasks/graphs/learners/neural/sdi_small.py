"""This runs SDI on few variables with few states, fast enough for its authors' 200,000 steps.

It makes the draws and the steps of `SDI`, and differs by rounding alone. But it works on counts of
rows, and between two stages of fitting it looks the frozen networks up in a table.
"""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import log_softmax

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.base import FIT_MASKS, FIT_ROWS
from metatransfer.tasks.graphs.learners.neural.masked_mlp import CompiledMaskedMLP
from metatransfer.tasks.graphs.learners.neural.sdi import SDI, SDISettings
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.kernels.cpu.graphs import masked_counts
from metatransfer.tasks.kernels.cpu.graphs.masked import LEAK

_STEPS_AT_ONCE = 250
"""The draws of this many steps stay in the processor's cache. The number was chosen by hand."""


class SmallSDI(SDI):
    model: CompiledMaskedMLP

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        settings = SDISettings.of(values)
        steps, fitted = settings.steps_and_fitted_samples(ScheduleSettings.of(values))
        fit_seconds = fitted / settings.fit_batch * variables * 1e-8 * settings.hidden_units
        return Cost(seconds=steps * 1e-4 + fit_seconds * settings.categories, overhead=steps * 7e-4)

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        self._place_values = int(self.states.max()) ** np.arange(self.variables)[::-1]
        self._tables: list[Floats] = []
        self.replace_observations(data)

    def replace_observations(self, data: Sequence[Data]) -> None:
        self._codes = np.array([rows.values @ self._place_values for rows in data], np.uint16)

    def fit_networks(
        self, until: int, probabilities: Floats, graphs: int, rows: int, nodes: Flags | None = None
    ) -> None:
        tables = _rows_and_projections(int(self.states.max()), self.variables)
        while self._steps_fitted < until:
            heartbeat()
            steps = range(self._steps_fitted, until)[:_STEPS_AT_ONCE]
            draws = self.draw_steps(steps, (self.settings.fit_batch,), FIT_ROWS)
            masks = self.draw_steps(steps, self.pairs.shape, FIT_MASKS) < probabilities[:, None]
            self.model.fit_counted(tables, self._codes, draws, masks, self.fit_rule(steps))
            self._steps_fitted, self._tables = steps.stop, []

    def score_batches(self, samples: Ints, rows: Ints, graphs: Flags) -> Floats:
        self._tables = self._tables or list(map(_table, self.model.weights(), self.states))
        scores = np.empty((*graphs.shape[:3], self.variables))
        for run, table in enumerate(self._tables):
            work = np.zeros((2, table.shape[2] + 1), np.int64), np.empty(table.shape[1])
            batches = samples[run], self._place_values, rows[run]
            masked_counts.score(table, *batches, graphs[run], *work, scores[run])
        return self.zero_diverged(scores)


@lru_cache(maxsize=4)
def _rows_and_projections(size: int, variables: int) -> tuple[Ints, Ints]:
    """Return the `tables` that `masked_counts.fit` takes: all rows, and their masked codes."""
    rows = np.array(list(itertools.product(range(size), repeat=variables)), np.int16)
    is_kept = np.arange(2**variables)[:, None] >> np.arange(variables) & 1
    place_values = size ** np.arange(variables)[::-1]
    return rows, ((is_kept * place_values) @ rows.T).astype(np.uint16)


@lru_cache(maxsize=4)
def _table_index(size: int, variables: int) -> Ints:
    """Return where `_table` finds each entry [d, sets of inputs, codes] among its outputs."""
    rows, _ = _rows_and_projections(size, variables)
    others = np.arange(variables - 1)
    is_input = np.arange(2 ** len(others))[:, None] >> others & 1
    digits = is_input * (size + 1) ** others
    per_node = (size + 1) ** len(others) * size
    inputs = [digits @ (np.delete(rows, node, axis=1) + 1).T for node in range(variables)]
    return np.stack([at * size + rows[:, node] + node * per_node for node, at in enumerate(inputs)])


def _table(weights: Floats, states: Ints) -> Floats:
    """Tabulate each possible row's log-probability in each network, under each set of inputs."""
    variables, _, size, hidden_units = weights.shape
    evaluated = np.zeros((variables, (size + 1) ** (variables - 1), size), np.float32)
    for node, blocks in enumerate(weights):
        hidden = blocks[node, :1]
        for block in np.delete(blocks[:-1], node, axis=0):  # An input is masked, or has a value.
            hidden = np.concatenate([hidden[None], hidden + block[:, None]])
            hidden = hidden.reshape(-1, hidden_units)
        logits = blocks[-1, : states[node]] @ np.maximum(hidden, LEAK * hidden).T
        evaluated[node, :, : states[node]] = log_softmax(logits, axis=0).T
    return evaluated.take(_table_index(size, variables))
