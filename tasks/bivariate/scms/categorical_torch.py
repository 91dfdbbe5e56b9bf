"""Draws episodes of the categorical SCM on any device, equal to those of the compiled sampler."""

from typing import NamedTuple

import torch
from torch import Tensor

from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.explicit import in_observed_order, intervention_masks
from metatransfer.tasks.common.draws_torch import philox_words
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.categorical import SAMPLES
from metatransfer.tasks.kernels.cpu.draws.philox import integer_below
from metatransfer.tasks.kernels.gpu.fallback import run_with_fallback
from metatransfer.tasks.kernels.gpu.urns import urn_draws


class DeviceSampler(NamedTuple):
    """Samples from the `alias` tables, `mass` and `cause` of a `CategoricalPair` on a device."""

    alias: Tensor
    mass: int
    cause: int

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Tensor:
        """Draw samples [episodes, 2, T], with the Triton kernel where that applies."""
        kind, length = transfer.kernel_codes, transfer.episode_length

        def with_triton(subset: slice) -> Tensor:
            from metatransfer.tasks.kernels.gpu import categorical

            streams = backend.tensor(categorical.streams([key], [self.cause]))
            model = self.alias[None], self.mass, *kind
            return categorical.sample(streams, episodes[subset], length, *model)[0]

        def with_torch(subset: slice) -> Tensor:
            return _sample(self, key, episodes[subset], transfer, backend)

        if backend.uses_triton(self.alias.shape[1], length):
            return run_with_fallback("The Triton sampler", kind, with_triton, with_torch)
        return with_torch(slice(None))


def _sample(
    scm: DeviceSampler, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
) -> Tensor:
    w0, w1, w2, w3 = philox_words(key, episodes, transfer.episode_length, SAMPLES, backend)
    on_cause, on_effect = intervention_masks(key, episodes, transfer, backend.device)
    alias, size = scm.alias, scm.alias.shape[1]
    zero = torch.zeros_like(w0)
    cause = _alias_draws(alias, zero, w0, w1)
    if transfer.intervention in ("cause", "either"):
        cause = urn_draws(zero, size, w0, integer_below(w1, size)).where(on_cause[:, None], cause)
    effect = _alias_draws(alias, 1 + cause, w2, w3)
    if transfer.intervention in ("effect", "either"):
        urn, mass = (zero, size) if transfer.intervention_kind == "hard" else (cause, scm.mass)
        redrawn = urn_draws(urn, mass, w2, integer_below(w3, size))
        effect = redrawn.where(on_effect[:, None], effect)
    return in_observed_order(cause, effect, scm.cause)


def _alias_draws(alias: Tensor, row: Tensor, coin_word: Tensor, column_word: Tensor) -> Tensor:
    """Draw from the given rows by the alias method, with two random 32-bit words for each draw."""
    column = integer_below(column_word, alias.shape[1])
    threshold, other = (alias[row, column].long() & 0xFFFFFFFF).unbind(-1)
    return column.where(coin_word < threshold, other)
