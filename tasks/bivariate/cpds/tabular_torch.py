"""Adapts tabular modules on any device, batched over replicates and episodes, in float64."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.modules import Module
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.common.optimizers import Optimizer
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.kernels.gpu import fallback


class TabularModule(Module):
    """Adapts logits [batch, rows, N] in place. No step waits for the device."""

    def __init__(
        self, logits: Tensor, learning_rates: Tensor, optimizer: str, is_conditional: bool
    ) -> None:
        self._logits = logits
        self._learning_rates = learning_rates
        self._is_conditional = is_conditional
        self._optimizer = Optimizer([logits], optimizer)
        self._is_sgd = optimizer == "sgd"
        self._batch_index = torch.arange(len(logits), device=logits.device)[:, None]

    def score(self, parents: Tensor, children: Tensor) -> Tensor:
        return self._logits.log_softmax(dim=-1).flatten(1).gather(1, self._cells(parents, children))

    def step(self, parents: Tensor, children: Tensor) -> Tensor:
        if self._is_sgd and parents.shape[1] == 1:
            return self._step_one_row(parents, children)
        cells = self._cells(parents, children)
        log_p = self._logits.log_softmax(dim=-1)
        scores = log_p.flatten(1).gather(1, cells)
        frequencies = torch.zeros_like(log_p)
        frequencies.flatten(1).scatter_add_(1, cells, torch.full_like(scores, 1 / cells.shape[1]))
        gradient = frequencies - frequencies.sum(dim=-1, keepdim=True) * log_p.exp()
        self._optimizer.step([gradient], self._learning_rates)
        return scores

    def _step_one_row(self, parents: Tensor, children: Tensor) -> Tensor:
        """Take a step of plain SGD on one sample, which moves a single row and costs O(N)."""
        outcome = (children if self._is_conditional else parents).long()
        row = (self._batch_index, parents) if self._is_conditional else (slice(None), slice(1))
        logits = self._logits[row][:, 0]
        learning_rates = self._learning_rates[:, None]
        log_p = logits.log_softmax(dim=-1)
        moved = (logits - learning_rates * log_p.exp()).scatter_add_(1, outcome, learning_rates)
        self._logits[row] = moved[:, None]
        return log_p.gather(1, outcome)

    def _cells(self, parents: Tensor, children: Tensor) -> Tensor:
        if self._is_conditional:
            return parents.long() * self._logits.shape[2] + children
        return parents.long()


def fastest_gains(
    tables: Tensor,
    samples: Tensor,
    learning_rates: Sequence[float],
    inner: InnerLoopSettings,
    backend: Backend,
) -> Tensor:
    """Return the `gains`, from the Triton kernel where that applies."""
    size, length = tables.shape[3], samples.shape[3]
    if inner.is_single_sample_sgd and backend.uses_triton(size, length):
        from metatransfer.tasks.kernels.gpu import tabular

        check = partial(check_triton_gains, tables[0], backend)
        if fallback.is_trusted("The Triton episode", (size - 1).bit_length(), check):
            runs = backend.tensor(
                np.array([(run, length, lr) for run, lr in enumerate(learning_rates)], float)
            )
            out = tables.new_empty((*samples.shape[:2], 2, 2), dtype=torch.float32)
            inputs = tables.float(), samples.int().contiguous(), runs, runs
            tabular.fill_gains(*inputs, range(samples.shape[1]), out)
            return out.double()
    return gains(tables, samples.long(), learning_rates, inner)


def check_triton_gains(tables: Tensor, backend: Backend) -> None:
    """Raise unless the kernel has the `gains` of planted samples, under tables [2, N + 1, N]."""
    from metatransfer.tasks.kernels.gpu import planted, tabular

    samples = planted.samples(tables.shape[2])
    actual = planted.launch(tabular.fill_gains, tables, samples, (2,), torch.float32, backend)
    copies = len(planted.RATES), -1, -1, -1
    inputs = (
        tables.double().expand(copies).contiguous(),
        backend.tensor(samples).long().expand(copies),
    )
    expected = gains(*inputs, planted.RATES, InnerLoopSettings.of({}))
    np.testing.assert_allclose(
        actual, backend.to_numpy(expected), fallback.TOLERANCE, fallback.TOLERANCE
    )


def gains(
    tables: Tensor, samples: Tensor, learning_rates: Sequence[float], inner: InnerLoopSettings
) -> Tensor:
    """Return online minus frozen log-likelihood: [replicates, episodes, 2, 2].

    An episode visits at most min(T, N) rows of a conditional, so it gets that many slots instead
    of a copy of the table.

    Args:
        tables: Log-probabilities [replicates, 2, N + 1, N].
        samples: [replicates, episodes, 2, T].
    """
    replicates, episodes, _, length = samples.shape
    size = tables.shape[-1]
    # One batch element for each replicate, episode and hypothesis.
    first_row = torch.arange(2 * replicates, device=tables.device).view(-1, 1, 2, 1) * (size + 1)
    first_row = first_row.expand(-1, episodes, -1, -1).reshape(-1, 1)
    batch_lrs = tables.new_tensor(learning_rates).repeat_interleave(2 * episodes)
    parents, children = samples.reshape(-1, length), samples.flip(2).reshape(-1, length)
    slots, visited = _slots(parents, min(length, size))
    module_gains = []
    for is_conditional, rows, inputs in ((False, 0, parents), (True, 1 + visited, slots)):
        logits = tables.view(-1, size)[first_row + rows]
        module = TabularModule(logits, batch_lrs, inner.inner_optimizer, is_conditional)
        frozen = module.score(inputs, children)
        online = module.online(inputs, children, inner.batch_size)
        module_gains.append((online - frozen).sum(dim=1))
    return torch.stack(module_gains, dim=-1).view(replicates, episodes, 2, 2)


def _slots(parents: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Number each episode's distinct values. Return each sample's slot, and each slot's value."""
    values, order = parents.sort(dim=1)
    ranks = (values.diff(dim=1, prepend=values[:, :1]) != 0).cumsum(dim=1)
    slots = torch.empty_like(ranks).scatter_(1, order, ranks)
    return slots, parents.new_zeros(len(parents), count).scatter_(1, ranks, values)
