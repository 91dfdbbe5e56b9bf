"""Tests the direction with a guaranteed error rate. docs/method.md has the construction.

The modules' likelihood ratios are e-values against each factorisation, and the test bets on them.
By Ville's inequality, the wealth against the true one ever reaches 1/α with probability at most α.
The guarantee is thus of the direction rejected. Deciding for the other assumes that one variable
causes the other: with a hidden common cause, the test still decides.
"""

import math
from collections.abc import Sequence
from typing import Literal, cast
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field

from metatransfer.errors import SettingError
from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.methods.base import SequentialTest
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.registry import CPDS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition
from metatransfer.tasks.kernels.cpu.decisions import e_values
from metatransfer.tasks.kernels.cpu.tabular import e_values as tabular_e_values

_frozen_tables: WeakKeyDictionary[BatchedCPD, e_values.FrozenTables] = WeakKeyDictionary()


class AssumptionSettings(Settings):
    assume: Literal["any", "cause"] = Field(
        "any", description="which variable [the test](method.md#certified) allows a change in"
    )


class ReferenceSettings(Settings):
    references: int = Field(
        2,
        ge=0,
        le=1000,
        description="k, the fresh observational samples for each transfer sample, and 2dk more an "
        "episode for vectors. Exact modules take none, and others need at least 1",
    )


class Certified(SequentialTest):
    """Bets on the adapting modules' e-values, and rejects at a wealth of 1 / (1 − `threshold`)."""

    revision = 2
    stakes = (0.95, 0.8, 0.3)  # chosen by hand; any stakes keep the guarantee
    rejection_is_final = True

    @classmethod
    def pair_parts(cls, pair: Composition) -> Sequence[type[Settings]]:
        """Refuse the SCMs and CPDs for which the error rate is not proved."""
        scm, cpd = pair.chosen["scm"], pair.chosen["cpd"]
        if CPDS.load(pair.chosen).domain != "categories" and not scm == cpd == "gaussian":
            raise SettingError(
                "method: 'certified' has a proof only for categories and for linear Gaussians, and "
                f"none for scm '{scm}' with cpd '{cpd}'. Use method 'sparse_shift', which works on "
                "any but has no guaranteed error rate."
            )
        return pair.parts

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        return [cpd.inner_model, AssumptionSettings, ReferenceSettings]

    @classmethod
    def references(cls, settings: Values) -> int:
        """Return k T, or k (T + 2d) for vectors, since 2d samples only determine a regression."""
        if CPDS.load(settings).is_exact(settings):
            return 0
        if not (k := ReferenceSettings.of(settings).references):
            raise SettingError(
                "references: 'certified' has no proof for fitted modules without references. Set "
                "at least 1, or use method 'sparse_shift', which has no guaranteed error rate."
            )
        return k * (TransferSettings.of(settings).episode_length + _coordinates(settings))

    @classmethod
    def uses_gpu(cls, settings: Values) -> bool:
        """Return True only for exact Gaussians. The CPU does the others, unless `is_fused`."""
        return CPDS.load(settings).domain != "categories" and not cls.references(settings)

    @classmethod
    def is_fused(cls, settings: Values) -> bool:
        return cls.references(settings) == 0

    @classmethod
    def is_guaranteed(cls, settings: Values) -> bool:
        """Return False only where the episodes break `assume: cause`, as a control's do."""
        changes_effect = TransferSettings.of(settings).intervention in ("effect", "either")
        return not (changes_effect and assumes_cause(settings))

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        length, references = TransferSettings.of(settings).episode_length, cls.references(settings)
        if width := _coordinates(settings):
            seconds = width * (references * (5e-8 + 2e-10 * width) + length * (5e-7 + 1e-9 * width))
            residuals = Cost(seconds=seconds, memory=width * (64 * references + 96 * length))
            return single.scaled(2, 2) + residuals if references else single
        size = CategorySettings.of(settings).categories
        memory = 32 * length + 16 * references
        if not _has_own_kernel(settings, backend):
            memory += 48 * length * (size + 8) + (0 if backend.compiled else 128 * size**2)
        seconds = (length + references) * (2e-8 + 3e-10 * size)
        return single + Cost(seconds=seconds, memory=memory, retained_memory=16 * size**2)

    @staticmethod
    def level(threshold: float) -> float:
        return 1 / (1 - threshold)

    @staticmethod
    def belief(wealths: Floats, peaks: Floats) -> Floats:
        """Return one minus the anytime p-value of the hypothesis that is nearer to rejection."""
        p_values = 1 / np.maximum(peaks, 2)
        return np.where(peaks[:, 1] >= peaks[:, 0], 1 - p_values[:, 1], p_values[:, 0])

    @staticmethod
    def delta(log_e_values: Floats) -> Floats:
        return log_e_values[:, 1] - log_e_values[:, 0]

    @classmethod
    def e_values(cls, batch: EpisodeBatch) -> list[Floats]:
        if batch.cpd.domain == "categories":
            return _after_each_sample(batch)
        return _after_each_episode(batch)


def assumes_cause(settings: Values) -> bool:
    return AssumptionSettings.of(settings).assume == "cause"


def _coordinates(settings: Values) -> int:
    """Return how many coordinates the two variables have together: 2d, or 0 for categories."""
    return 2 * cast(int, settings["dimensions"]) if settings["cpd"] == "gaussian" else 0


def _has_own_kernel(settings: Values, backend: Backend) -> bool:
    is_plain = InnerLoopSettings.of(settings).is_single_sample_sgd
    return backend.compiled and is_plain and CPDS.load(settings) is Tabular


def _after_each_episode(batch: EpisodeBatch) -> list[Floats]:
    """Return e-values from the exponentials of the modules' gains. A diverged module has 0."""
    from metatransfer.tasks.bivariate.methods.recursive_residuals import residual_gains

    gains = residual_gains(batch) if batch.references else batch.cpd.gains(batch)
    gains = np.where(np.isfinite(gains), gains, -np.inf).clip(max=math.log(e_values.MAX_E_VALUE))
    against = gains[..., 1] if assumes_cause(batch.settings[0]) else gains.min(axis=-1)
    return list(np.exp(against)[..., None])


def _after_each_sample(batch: EpisodeBatch) -> list[Floats]:
    shared, backend = batch.settings[0], batch.backend
    conditional_only, learning_rates = assumes_cause(shared), batch.learning_rates()
    logits = None if _has_own_kernel(shared, backend) else batch.cpd.online_logits(batch)
    results = []
    for run, model in enumerate(batch.models):
        heartbeat()
        if model not in _frozen_tables:
            _frozen_tables[model] = e_values.frozen_tables(model.frozen_log_tables(backend))
        references = backend.to_numpy(batch.references[run]) if batch.references else None
        data = _frozen_tables[model], backend.to_numpy(batch.samples[run]), references
        if logits is None:
            results.append(tabular_e_values.from_sgd(*data, learning_rates[run], conditional_only))
        else:
            results.append(e_values.from_logits(*data, logits[run], conditional_only))
    return results
