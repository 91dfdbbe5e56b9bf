"""Counts equal entries and draws from Pólya urns, by sorting and with no loop over the samples."""

import torch
from torch import Tensor

from metatransfer.tasks.kernels.cpu.draws.philox import integer_below


def earlier_occurrences(values: Tensor) -> Tensor:
    """Return how many earlier entries along the last axis equal each entry."""
    order, _, count = group_equal(values)
    return torch.empty_like(count).scatter_(-1, order, count)


def group_equal(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sort stably. Return the order, and each sorted entry's group start and offset from it."""
    values, order = values.contiguous().sort(dim=-1, stable=True)
    start = torch.searchsorted(values, values)
    return order, start, torch.arange(values.shape[-1], device=values.device) - start


def urn_draws(urn: Tensor, mass: int, repeat_word: Tensor, new_values: Tensor) -> Tensor:
    """Draw [episodes, T] from Pólya urns. Sample t of an episode comes from urn `urn[:, t]`.

    Sorted by urn, each draw points to itself or to an earlier one. Doubling the pointers reaches
    the new value at the end of every chain in log T rounds, with no loop over samples.
    """
    order, start, count = group_equal(urn)
    source = start + integer_below(repeat_word.gather(1, order), mass + count).minimum(count)
    for _ in range(urn.shape[1].bit_length()):
        source = source.gather(1, source)
    sorted_draws = new_values.gather(1, order.gather(1, source))
    return torch.empty_like(new_values).scatter_(1, order, sorted_draws)
