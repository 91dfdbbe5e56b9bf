"""Implements the paper's score."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch, EpochSettings
from metatransfer.tasks.bivariate.methods.base import Evidence, ScoreMethod, evidence_from_gains
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values


class MarginalSettings(Settings):
    marginals: Literal["adapted", "refitted"] = Field(
        "adapted",
        description="`refitted` fits the marginals to each episode by EM, as the authors' code "
        "does, instead of adapting them",
    )


class MetaTransfer(ScoreMethod):
    """Scores an episode by the difference of the two online log-likelihoods of equation 3."""

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        parts: list[type[Settings]] = [cpd.inner_model, EpochSettings]
        return [*parts, MarginalSettings] if cpd.can_refit else parts

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        epochs = EpochSettings.of(settings).inner_epochs
        return single.scaled(epochs, epochs)

    @classmethod
    def is_fused(cls, settings: Values) -> bool:
        return EpochSettings.of(settings).inner_epochs == 1

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        epochs = EpochSettings.of(batch.settings[0]).inner_epochs
        repeated = batch
        if epochs > 1:
            indices = np.tile(np.arange(batch.samples[0].shape[2]), epochs)
            repeated = replace(batch, samples=[samples[:, :, indices] for samples in batch.samples])
        gains = batch.cpd.gains(repeated)
        if MarginalSettings.of(batch.settings[0]).marginals == "refitted":
            gains[..., 0] = epochs * batch.cpd.refit_gains(batch)
        return evidence_from_gains(epochs * batch.cpd.frozen_log_ratio(batch), gains)
