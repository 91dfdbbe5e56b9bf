"""A batch in which the two variables have swapped places, in the samples and in the models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from metatransfer.tasks.bivariate.cpds.base import AdaptationStart, BatchedCPD, TrainingData
from metatransfer.tasks.bivariate.cpds.modules import Module
from metatransfer.tasks.bivariate.methods.base import EpisodeBatch
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values


def mirror_model(batch: EpisodeBatch) -> EpisodeBatch:
    """Exchange a model's hypotheses. Pretraining on swapped data would start from other weights."""
    family = type("Mirrored", (_Mirrored,), {"domain": batch.models[0].domain})
    models = [family(model) for model in batch.models]
    return replace(batch, models=models, samples=_swapped(batch.samples, batch.backend))


def _swapped(samples: Sequence[Array], backend: Backend) -> list[Array]:
    return [backend.tensor(episodes).flip(1) for episodes in samples]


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
    def gains(
        cls,
        models: Sequence[Self],
        samples: Sequence[Array],
        learning_rates: Sequence[float],
        inner: InnerLoopSettings,
        backend: Backend,
    ) -> Floats:
        originals, data = [model.original for model in models], _swapped(samples, backend)
        gains = originals[0].gains(originals, data, learning_rates, inner, backend)
        return gains[:, :, [1, 0]]

    @classmethod
    def frozen_log_ratio(
        cls, models: Sequence[Self], samples: Sequence[Array], backend: Backend
    ) -> Floats:
        originals = [model.original for model in models]
        return -originals[0].frozen_log_ratio(originals, _swapped(samples, backend), backend)
