"""Implements the tabular CPDs of equation 9, with a row of logits for each value of the parent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from pydantic import Field

from metatransfer.tasks.bivariate.cpds.base import (
    AdaptationStart,
    BatchedCPD,
    EpisodeBatch,
    PretrainingSettings,
    TrainingData,
    step_rule,
)
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.kernels.cpu.networks.optimizers import StepRule
from metatransfer.tasks.kernels.cpu.tabular import adaptive, frozen, general, sgd

if TYPE_CHECKING:
    from metatransfer.tasks.bivariate.cpds.modules import Module


class TabularSettings(PretrainingSettings):
    pretrain_smoothing: float = Field(
        1.0, ge=1e-9, le=1e9, description="pseudo-samples for each value, spread over its N cells"
    )


class Tabular(BatchedCPD):
    """Holds both factorisations of one joint table.

    Attributes:
        log_tables: [2, N + 1, N]. For each hypothesis, row 0 is the marginal and row 1 + x the
            conditional given x.
    """

    settings_model = TabularSettings
    domain = "categories"
    has_logit_kernel = True
    can_be_exact = True

    def __init__(self, joint: Floats) -> None:
        self.categories, self.log_tables = len(joint), frozen.factorise(joint)
        self._device_tables: dict[str, Array] = {}
        self.entropies = [-float(np.exp(row) @ row) for row in self.log_tables[:, 0]]

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        size = CategorySettings.of(settings).categories
        length = TransferSettings.of(settings).episode_length
        inner = InnerLoopSettings.of(settings)
        pretrain_samples = TabularSettings.of(settings).pretrain_samples or 0
        rows = min(size, length)  # that an episode can visit
        steps = length / inner.batch_size
        if inner.is_single_sample_sgd:
            seconds = length * (25e-9 + 0.4e-9 * size)
        elif inner.batch_size == 1:
            seconds = length * (100e-9 + 4e-9 * size)
        else:
            idle = 0 if inner.inner_optimizer == "sgd" else steps * rows * rows / size
            seconds = length * 200e-9 + size * (15e-9 * min(length, steps * rows) + 4e-9 * idle)
        uses_triton = backend.uses_triton(size, length) and inner.is_single_sample_sgd
        torch_memory = 16 * length if uses_triton else 160 * length + 128 * rows * size
        return Cost(
            preparation_seconds=1e-4 + 2e-8 * size**2 + 4e-8 * pretrain_samples,
            preparation_memory=24 * size**2 + 48 * pretrain_samples,
            retained_memory=32 * size**2 + 2**12,
            seconds=seconds + 1e-7,
            memory=200 if backend.compiled else 200 + torch_memory,
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        return [cls(log_joint(training, settings, backend)) for training in data]

    @classmethod
    def modules(
        cls, starts: Sequence[AdaptationStart[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        from metatransfer.tasks.bivariate.cpds.tabular_torch import TabularModule

        tables = backend.stack([start.model.log_tables[start.hypothesis] for start in starts])
        learning_rates = tables.new_tensor([start.learning_rate for start in starts])
        learning_rates = learning_rates.repeat_interleave(copies)
        return [
            TabularModule(
                rows.repeat_interleave(copies, 0), learning_rates, optimizer, is_conditional
            )
            for rows, is_conditional in ((tables[:, :1], False), (tables[:, 1:], True))
        ]

    @classmethod
    def gains(cls, batch: EpisodeBatch, lr_factor: float = 1.0) -> Floats:
        models, samples, backend = cast(Sequence[Self], batch.models), batch.samples, batch.backend
        inner, learning_rates = batch.inner, batch.learning_rates(lr_factor)
        if not backend.compiled:
            from metatransfer.tasks.bivariate.cpds.tabular_torch import fastest_gains

            tables = backend.stack([model._tables_on(backend) for model in models])
            stacked = backend.stack(samples)
            return backend.to_numpy(fastest_gains(tables, stacked, learning_rates, inner, backend))
        gains = np.zeros((len(models), len(samples[0]), 2, 2))
        for index, (model, episodes) in enumerate(zip(models, samples, strict=True)):
            data = np.ascontiguousarray(np.asarray(episodes), np.int32)
            rule = step_rule(inner, learning_rates[index])
            if inner.is_single_sample_sgd:
                sgd.gains(model._packed_tables, data, rule.lr, gains[index])
            elif inner.batch_size == 1:
                adaptive.add_gains(model.log_tables, data, rule, gains[index])
            else:
                gains[index] = general.gains(model.log_tables, data, rule)
        return gains

    @classmethod
    def frozen_scores(cls, batch: EpisodeBatch) -> Array:
        if not batch.backend.compiled:
            return super().frozen_scores(batch)
        return cls._look_up(batch, batch.samples[0].shape[2])

    @classmethod
    def frozen_totals(cls, batch: EpisodeBatch) -> Floats:
        if not batch.backend.compiled:
            return super().frozen_totals(batch)
        return cls._look_up(batch, 1)[..., 0]

    @classmethod
    def _look_up(cls, batch: EpisodeBatch, width: int) -> Floats:
        out = np.empty((len(batch.models), len(batch.samples[0]), 2, 2, width))
        for model, samples, scores in zip(batch.models, batch.samples, out, strict=True):
            data = np.ascontiguousarray(np.asarray(samples), np.int32)
            frozen.fill_scores(cast(Self, model).log_tables, data.view(np.uint32), scores)
        return out

    @classmethod
    def frozen_log_ratio(cls, batch: EpisodeBatch) -> Floats:
        # Two factorisations of one joint give every sample the same probability (Appendix B).
        return np.zeros((len(batch.models), len(batch.samples[0])))

    def frozen_log_tables(self, backend: Backend) -> Floats:
        return self.log_tables

    def fill_logits(self, samples: Ints, rule: StepRule, out: Floats) -> None:
        general.gains(self.log_tables, np.ascontiguousarray(samples, np.int32), rule, out)

    def _tables_on(self, backend: Backend) -> Array:
        """Return the tables on a device, where they stay for later calls."""
        if backend.device not in self._device_tables:
            self._device_tables[backend.device] = backend.tensor(self.log_tables)
        return self._device_tables[backend.device]

    @cached_property
    def _packed_tables(self) -> sgd.PackedTables:
        return sgd.pack_tables(self.log_tables)


def log_joint(training: TrainingData, settings: Values, backend: Backend) -> Floats:
    """Return the exact joint's log-probabilities, or those of the smoothed counts."""
    if training.samples is None:
        assert isinstance(training.exact, np.ndarray)
        return training.exact
    size = CategorySettings.of(settings).categories
    x, y = backend.to_numpy(training.samples)
    counts = np.bincount(x * size + y, minlength=size**2).reshape(size, size)
    smoothed = counts + TabularSettings.of(settings).pretrain_smoothing / size
    return np.log(smoothed / smoothed.sum())
