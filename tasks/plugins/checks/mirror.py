"""A batch in which the two variables have swapped places, in the samples and in the models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, cast

from metatransfer.tasks.bivariate.cpds.base import (
    AdaptationStart,
    BatchedCPD,
    EpisodeBatch,
    TrainingData,
)
from metatransfer.tasks.bivariate.cpds.modules import Module
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values


def mirror_batch(batch: EpisodeBatch) -> EpisodeBatch:
    """Swap the variables in samples and models. Pretraining anew would start from other weights."""
    family = type("Mirrored", (_Mirrored,), {"domain": batch.cpd.domain})
    return _swap_samples(batch, [family(model) for model in batch.models])


def _swap_samples(batch: EpisodeBatch, models: Sequence[BatchedCPD]) -> EpisodeBatch:
    samples = [batch.backend.tensor(episodes).flip(1) for episodes in batch.samples]
    return replace(batch, models=models, samples=samples)


def _unmirror(batch: EpisodeBatch) -> EpisodeBatch:
    return _swap_samples(batch, [cast(_Mirrored, model).original for model in batch.models])


class _Mirrored(BatchedCPD):
    """A pretrained model with its two hypotheses exchanged."""

    def __init__(self, original: BatchedCPD) -> None:
        self.original = original
        self.entropies = original.entropies[::-1]
        if original.domain == "categories":
            self.categories = original.categories

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        raise TypeError("a mirrored model is in no study")

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        raise TypeError("a mirrored model is made from a pretrained one")

    @classmethod
    def modules(
        cls, starts: Sequence[AdaptationStart[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        originals = [
            AdaptationStart(start.model.original, 1 - start.hypothesis, start.learning_rate)
            for start in starts
        ]
        return originals[0].model.modules(originals, copies, optimizer, backend)

    @classmethod
    def gains(cls, batch: EpisodeBatch, lr_factor: float = 1.0) -> Floats:
        original = _unmirror(batch)
        return original.cpd.gains(original, lr_factor)[:, :, [1, 0]]

    @classmethod
    def frozen_log_ratio(cls, batch: EpisodeBatch) -> Floats:
        original = _unmirror(batch)
        return -original.cpd.frozen_log_ratio(original)
