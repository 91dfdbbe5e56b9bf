"""Takes tabular runs from their samples to their decisions on a GPU. The host waits only once.

The runs may differ in their rates and T. Those on one SCM share its samples, since a shorter
episode is the start of a longer one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.bivariate.base import PreparedPair
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.cpds.tabular_torch import check_triton_gains
from metatransfer.tasks.bivariate.direction.belief import DirectionBeliefs
from metatransfer.tasks.bivariate.direction.rejections import Rejections
from metatransfer.tasks.bivariate.direction.tracker import (
    CONVERGENCE_TIMES,
    DecisionSettings,
    Tracker,
)
from metatransfer.tasks.bivariate.methods.base import SequentialTest
from metatransfer.tasks.bivariate.methods.certified import assumes_cause
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategoricalPair
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Flags
from metatransfer.tasks.core.registry import DIRECTION_METHODS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.kernels.gpu import belief, betting, categorical, e_values, planted, tabular
from metatransfer.tasks.kernels.gpu.fallback import TOLERANCE

_FIRST_EPISODES, _GROWTH = 64, 16
"""A tuning run can first stop after `_FIRST_EPISODES`, and then each time that their number has
grown by the factor `_GROWTH`. Both were chosen by hand."""
_PROBE: Values = {
    "hold": 1,
    "trace_every": 1,
    "inner_lr": 0.05,
    "meta_lr": 0.05,
    "evidence_scale": 0.1,
}
"""Under these settings a belief moves gently, so that it does not magnify rounding."""
_LEAST_E_VALUE = 1e-12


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
            e_values.fill_e_values(*inputs, states, episodes, values, assumes_cause(shared))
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


def check(
    run: RunInput,
    pair: PreparedPair,
    compute: Callable[[Sequence[RunInput], Backend], Sequence[RunResult]],
    backend: Backend,
) -> None:
    """Raise unless the kernels agree with the CPU's, on planted samples and through a whole run."""
    model, cpu = cast(Tabular, pair.model), Backend.on("cpu")
    tables, method = backend.tensor(model.log_tables), DIRECTION_METHODS.load(run.settings)
    if not issubclass(method, SequentialTest):
        check_triton_gains(tables, backend)
    else:
        samples = planted.samples(model.categories)
        for assume in ("any", "cause"):  # The first hides the larger of two scores.
            settings = [
                {**run.settings, "inner_lr": rate, "assume": assume} for rate in planted.RATES
            ]
            batch = EpisodeBatch([model] * len(settings), [samples] * len(settings), settings, cpu)
            fill = partial(e_values.fill_e_values, conditional_only=assumes_cause(settings[0]))
            actual = planted.launch(
                fill, tables, samples, samples.shape[2:], torch.float64, backend
            )
            logs = np.log(np.stack([actual, np.stack(method.e_values(batch))]).clip(_LEAST_E_VALUE))
            np.testing.assert_allclose(logs[0], logs[1], TOLERANCE, 10 * TOLERANCE)
    size = {"episodes": _FIRST_EPISODES + 2, "episode_length": planted.LENGTH}
    probe = RunInput({**run.settings, **_PROBE, **size}, run.replicate_id)
    # Beside a run that may stop, the episodes come in two slices.
    probes = probe, replace(probe, objective=CONVERGENCE_TIMES[0])
    ours, theirs = (compute(probes, each)[0].tables["traces"] for each in (backend, cpu))
    for column, values in theirs.items():
        np.testing.assert_allclose(ours[column], values, TOLERANCE, 10 * TOLERANCE)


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
