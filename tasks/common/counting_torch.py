"""Counts equal entries by sorting, with no loop over them."""

import torch
from torch import Tensor


def earlier_occurrences(values: Tensor) -> Tensor:
    """Return how many earlier entries along the last axis equal each entry."""
    order, _, count = group_equal(values)
    return torch.empty_like(count).scatter_(-1, order, count)


def group_equal(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sort stably. Return the order, and each sorted entry's group start and offset from it."""
    values, order = values.contiguous().sort(dim=-1, stable=True)
    start = torch.searchsorted(values, values)
    return order, start, torch.arange(values.shape[-1], device=values.device) - start
