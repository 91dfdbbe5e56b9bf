"""Provides scores that take no gradient step, to show what adapting adds."""

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch, frozen_log_likelihoods
from metatransfer.tasks.bivariate.methods.base import Evidence, ScoreMethod, evidence_from_gains
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values


class Frozen(ScoreMethod):
    """Compares the pretrained models' log-likelihoods, which differ only where their fits do."""

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        return Evidence(batch.cpd.frozen_log_ratio(batch))


class Entropy(ScoreMethod):
    """Calls the variable with the lower training entropy the cause, and ignores the samples.

    Δ is T times the difference, which is what the two marginals' log-likelihoods would differ by.
    """

    @classmethod
    def uses_gpu(cls, settings: Values) -> bool:
        return False

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        episodes, _, length = batch.samples[0].shape[:3]
        gaps = np.array([[model.entropies[1] - model.entropies[0]] for model in batch.models])
        return Evidence(np.repeat(length * gaps, episodes, axis=1))


class CountsSettings(Settings):
    count_strength: float = Field(
        1.0, ge=1e-9, le=1e9, description="a pretrained row is worth N times this many samples"
    )


class Counts(ScoreMethod):
    """Updates each row exactly, from a Dirichlet prior whose mean is the pretrained row."""

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        if cpd.domain != "categories":
            raise SettingError("method: 'counts' needs categorical variables.")
        return [CountsSettings]

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        length = TransferSettings.of(settings).episode_length
        return single + Cost(seconds=5e-7 * length, memory=400 * length)

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        import torch

        from metatransfer.tasks.kernels.gpu.urns import earlier_occurrences

        size = CategorySettings.of(batch.settings[0]).categories
        strength = size * CountsSettings.of(batch.settings[0]).count_strength
        parents = batch.backend.stack(batch.samples).long()
        rows = torch.stack((torch.zeros_like(parents), parents), dim=3)
        outcomes = torch.stack((parents, parents.flip(2)), dim=3)
        # The prediction is (strength * p + cell's count) / (strength + row's count). Divided by the
        # frozen p, that is (1 + cell_counts / p) / (1 + row_counts), in units of `strength`.
        row_counts = earlier_occurrences(rows).double() / strength
        cell_counts = earlier_occurrences(rows * size + outcomes).double() / strength
        log_p = frozen_log_likelihoods(batch.models, batch.samples, batch.backend)
        log_ratio = cell_counts.log() - log_p
        log_numerator = torch.zeros_like(log_ratio).logaddexp(log_ratio)
        gains = batch.backend.to_numpy(log_numerator - row_counts.log1p()).sum(axis=-1)
        return evidence_from_gains(batch.cpd.frozen_log_ratio(batch), gains)
