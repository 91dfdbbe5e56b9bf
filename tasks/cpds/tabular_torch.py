"""The tabular inner loop on any device, batched over replicates and episodes, in float64.

An episode visits at most min(T, N) rows of a conditional, so it gets that many slots instead of a
copy of the table. The loop over steps never waits for the device.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tasks.cpds.base import InnerLoop
from tasks.kernels import optimizers


def gains(tables: Tensor, samples: Tensor, rates: Sequence[float], inner: InnerLoop) -> Tensor:
    """Online minus frozen log-likelihood.

    Args:
        tables: Log-probabilities [replicates, 2, N + 1, N].
        samples: [replicates, episodes, 2, T].

    Returns:
        [replicates, episodes, 2, 2].
    """
    replicates, episodes, _, length = samples.shape
    size = tables.shape[-1]
    # One lane for each replicate, episode and hypothesis.
    first_row = torch.arange(2 * replicates, device=tables.device).view(-1, 1, 2, 1) * (size + 1)
    first_row = first_row.expand(-1, episodes, -1, -1).reshape(-1, 1)
    rate = tables.new_tensor(rates).repeat_interleave(2 * episodes).view(-1, 1, 1)
    parents, children = samples.reshape(-1, length), samples.flip(2).reshape(-1, length)
    rows = tables.view(-1, size)
    slots, visited = _slots(parents, min(length, size))
    marginal = _adapt(rows[first_row], torch.zeros_like(slots), parents, rate, inner)
    conditional = _adapt(rows[first_row + 1 + visited], slots, children, rate, inner)
    return torch.stack((marginal, conditional), dim=-1).view(replicates, episodes, 2, 2)


def _slots(parents: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Number each lane's distinct values: a slot for each sample, and each slot's value."""
    values, order = parents.sort(dim=1)
    ranks = (values.diff(dim=1, prepend=values[:, :1]) != 0).cumsum(dim=1)
    slots = torch.empty_like(ranks).scatter_(1, order, ranks)
    return slots, parents.new_zeros(len(parents), count).scatter_(1, ranks, values)


def _adapt(
    logits: Tensor, slots: Tensor, outcomes: Tensor, rate: Tensor, inner: InnerLoop
) -> Tensor:
    """One module's gain in each lane. `logits` [lanes, slots, N] is overwritten."""
    lanes, _, size = logits.shape
    lane = torch.arange(lanes, device=logits.device)[:, None]
    optimizer = optimizers.CODES[inner.inner_optimizer]
    frozen = logits.log_softmax(dim=-1)[lane, slots, outcomes]
    online = torch.empty_like(frozen)
    mean = square = logits.new_zeros(())
    # Plain SGD on one sample moves one row. Any other step may move every slot.
    by_row = optimizer == optimizers.SGD and inner.batch_size == 1
    for step, start in enumerate(range(0, slots.shape[1], inner.batch_size), start=1):
        batch = slice(start, start + inner.batch_size)
        slot, outcome = slots[:, batch], outcomes[:, batch]
        active, place = (logits[lane, slot], slot * 0) if by_row else (logits, slot)
        log_p = active.log_softmax(dim=-1)
        online[:, batch] = log_p[lane, place, outcome]
        shares = torch.zeros_like(log_p)
        shares.view(lanes, -1).scatter_add_(
            1, place * size + outcome, torch.full_like(frozen[:, batch], 1 / slot.shape[1])
        )
        gradient = shares - shares.sum(dim=-1, keepdim=True) * log_p.exp()
        move, mean, square = optimizers.update(
            optimizer, gradient, mean, square, optimizers.corrections(step)
        )
        active.addcmul_(rate, move)
        if by_row:
            logits[lane, slot] = active
    return (online - frozen).sum(dim=1)
