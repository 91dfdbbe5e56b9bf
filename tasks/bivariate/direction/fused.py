"""Takes tabular runs from their samples to their decisions on a GPU. The host waits only once.

The runs may differ in their rates and T. Those on one SCM share its samples, since a shorter
episode is the start of a longer one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from torch import Tensor

from metatransfer.tasks.bivariate.base import PreparedPair
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.direction.belief import DirectionBeliefs
from metatransfer.tasks.bivariate.direction.rejections import Rejections
from metatransfer.tasks.bivariate.direction.tracker import DecisionSettings, Tracker
from metatransfer.tasks.bivariate.methods.certified import assumes_cause
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategoricalPair
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.kernels.gpu import belief, betting, categorical, e_values, tabular

_FIRST_EPISODES, _GROWTH = 64, 16
"""A tuning run can first stop after `_FIRST_EPISODES`, and then each time that their number has
grown by the factor `_GROWTH`. Both were chosen by hand."""


@dataclass(frozen=True)
class _Pairs:
    """Holds some SCMs and their models on the device, for all the rounds of a search."""

    streams: Tensor
    alias: Tensor
    tables: Tensor

    @property
    def nbytes(self) -> int:
        return self.alias.nbytes + self.tables.nbytes


def advance_to_end(
    tracker: Tracker,
    runs: Sequence[RunInput],
    pairs: Sequence[PreparedPair],
    may_stop: Flags,
    context: RunContext,
) -> None:
    """Take a new `tracker` through all episodes. A run that `may_stop` ends once it is decided."""
    shared, backend = runs[0].settings, context.backend
    transfer, budget = TransferSettings.of(shared), DecisionSettings.of(shared).episodes
    distinct = {pair.scm.id: pair for pair in pairs}
    numbers = {scm_id: number for number, scm_id in enumerate(distinct)}
    lengths = [TransferSettings.of(run.settings).episode_length for run in runs]
    rates = [InnerLoopSettings.of(run.settings).inner_lr for run in runs]
    columns = [numbers[pair.scm.id] for pair in pairs], lengths, rates, may_stop, tracker.rules
    table = backend.tensor(np.column_stack(columns))
    stacked = _on_device(list(distinct.values()), context)
    model = stacked.alias, cast(CategoricalPair, pairs[0].scm).mass, *transfer.kernel_codes
    samples = categorical.sample(stacked.streams, range(budget), max(lengths), *model)
    slices = _slices(budget) if may_stop.any() else [range(budget)]
    kept = 0 if may_stop.all() else tracker.episodes_needed(budget)
    inputs = stacked.tables, samples, table
    if isinstance(tracker, Rejections):
        states = table.new_empty((len(runs), betting.HISTORY + 6 * kept))
        values = table.new_empty((len(runs), *samples.shape[1:]))
        for episodes in slices:
            e_values.fill_e_values(*inputs, states, episodes, assumes_cause(shared), values)
            betting.bet(values, table, states, episodes)
        result = backend.to_numpy(states)
        histories = result[:, betting.HISTORY :].reshape(len(runs), kept, 2, 3)
        tracker.take_over(result[:, betting.REJECTIONS], np.flatnonzero(~may_stop), histories)
    else:
        states = table.new_empty((len(runs), belief.HISTORY + 2 * kept))
        gains = stacked.tables.new_empty((len(runs), budget, 2, 2))
        for episodes in slices:
            tabular.fill_gains(*inputs, states, episodes, gains)
            belief.scan(gains, table, states, episodes)
        fields, history = np.hsplit(backend.to_numpy(states), [belief.HISTORY])
        cast(DirectionBeliefs, tracker).take_over(fields[:, 1:], history[:, ::2], history[:, 1::2])


def _slices(budget: int) -> Iterator[range]:
    start, stop = 0, _FIRST_EPISODES
    while start < budget:
        yield range(start, min(stop, budget))
        start, stop = stop, stop * _GROWTH


def _on_device(pairs: Sequence[PreparedPair], context: RunContext) -> _Pairs:
    key = tuple(pair.key for pair in pairs)
    if key in context.cache:
        return context.cache[key]
    scms, tensor = [cast(CategoricalPair, pair.scm) for pair in pairs], context.backend.tensor
    streams = categorical.streams(
        [scm.key("episodes") for scm in scms], [scm.cause for scm in scms]
    )
    alias = np.stack([scm.alias for scm in scms]).view(np.int32)
    tables = np.stack([cast(Tabular, pair.model).log_tables for pair in pairs], dtype=np.float32)
    stacked = context.cache[key] = _Pairs(tensor(streams), tensor(alias), tensor(tables))
    return stacked
