"""Which variable each episode intervenes on, for SCMs that sample with PyTorch."""

import torch
from torch import Tensor

from tasks.kernels.categorical import hits_effect
from tasks.scms.base import Transfer
from tasks.streams import Key


def targets(key: Key, episodes: range, transfer: Transfer, device: str) -> tuple[Tensor, Tensor]:
    """Two masks [episodes]: the cause is intervened on, and the effect is."""
    numbers = torch.arange(episodes.start, episodes.stop, device=device)
    if transfer.intervention == "either":
        effect = hits_effect(key, numbers)
        return ~effect, effect
    always = torch.ones_like(numbers, dtype=torch.bool)
    return always & (transfer.intervention == "cause"), always & (transfer.intervention == "effect")


def observed(cause: Tensor, effect: Tensor, position: int) -> Tensor:
    """Two variables [episodes, T, ...] as [episodes, 2, T, ...], with the cause at `position`."""
    return torch.stack((effect, cause) if position else (cause, effect), dim=1)
