"""The adapter from a user's `metatransfer.Method` to `ScoreMethod`."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from metatransfer.errors import SettingError
from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch
from metatransfer.tasks.bivariate.methods.base import Evidence, ScoreMethod
from metatransfer.tasks.bivariate.scms.base import Domain, TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.registry import CPDS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.plugins.returns import ContractError, as_floats, describe
from metatransfer.tasks.plugins.scm import settings_of

_ASSUMED_WIDTH = 64
"""How many numbers a continuous CPD is taken to compute for each sample."""


class MethodAdapter(ScoreMethod):
    """Makes a new instance of the user's class for each call, and gives it copies of the data."""

    setting = "method"
    user_class: ClassVar[type[public.Method]]
    settings_model: ClassVar[type[Settings]]
    domain: ClassVar[Domain | None]

    @staticmethod
    def declarations(user_class: type[public.Method]) -> dict[str, object]:
        return {"settings_model": settings_of(user_class), "domain": user_class.domain}

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        if cls.domain not in (None, cpd.domain):
            raise SettingError(
                f"method: {cls.__name__} scores {cls.domain}, but the scm gives {cpd.domain}. "
                f"Choose an scm of {cls.domain}, or change {cls.__name__}.domain."
            )
        inner = [cpd.inner_model] if cls.user_class.adapts else []
        return [*inner, cls.user_class.Settings]

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        """Guess a run's cost: one inner loop, and the frozen log-likelihoods."""
        length = TransferSettings.of(settings).episode_length
        is_categorical = CPDS.load(settings).domain == "categories"
        width = CategorySettings.of(settings).categories if is_categorical else _ASSUMED_WIDTH
        sample = Cost(seconds=5e-7, memory=400 + 32 * width)
        if backend.compiled and settings["cpd"] == "tabular":  # A kernel looks the entries up.
            sample = Cost(seconds=2e-8, memory=128)
        return single + sample.scaled(length, length)

    @classmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        # A user may declare a setting, such as `inner_lr`, that differs between a batch's runs.
        runs_by_settings = defaultdict(list)
        for run, values in enumerate(batch.settings):
            runs_by_settings[cls.settings_model.of(values)].append(run)
        delta = np.empty((len(batch.models), len(batch.samples[0])))
        for settings, runs in runs_by_settings.items():
            delta[runs] = cls._score(cls.user_class(settings), batch, runs)
        return Evidence(delta)

    @classmethod
    def _score(cls, method: public.Method, batch: EpisodeBatch, runs: list[int]) -> Floats:
        heartbeat()
        samples = batch.backend.stack([batch.samples[run] for run in runs]).contiguous()
        name, shape = f"{cls.__name__}.score", tuple(samples.shape[:2])
        models = PretrainedModels(batch, runs, cls.user_class.adapts, name)
        scores = method.score(models, samples if samples.is_floating_point() else samples.long())
        expected = f"a tensor or array [runs, episodes], here {shape}"
        return as_floats(
            scores, shape, name, expected, "Keep those two axes, and reduce all others."
        )


class PretrainedModels(public.Models):
    """The `Models` that a user's method gets. Of the settings it keeps only the inner loop's."""

    def __init__(self, batch: EpisodeBatch, runs: Sequence[int], adapts: bool, caller: str) -> None:
        self._caller = caller
        self._models = [batch.models[run] for run in runs]
        self._cpd, self._backend = batch.cpd, batch.backend
        self._inner_loops = [
            InnerLoopSettings.of(batch.settings[run]).model_dump() for run in runs if adapts
        ]
        drawn = batch.backend.tensor(batch.samples[0])
        self._dtype = drawn.dtype
        self._value_shape = tuple(drawn.shape[3:])

    def log_likelihood(self, samples: Tensor) -> Tensor:
        return self._score(samples, self._cpd.frozen_scores, is_by_sample=True)

    def online_log_likelihood(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        gains = self._gains(lr_factor)
        return self._score(samples, lambda batch: gains(batch) + self._cpd.frozen_totals(batch))

    def adaptation_gain(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        return self._score(samples, self._gains(lr_factor))

    def _gains(self, lr_factor: float) -> Callable[[EpisodeBatch], Floats]:
        if not self._inner_loops:
            raise ContractError(
                f"{self._caller} lets the models adapt. Write `adapts = True` in your class, which "
                "brings the settings inner_lr, inner_optimizer and batch_size."
            )
        if not 0 <= lr_factor < math.inf:
            raise self._refuse(lr_factor, "lr_factor must be a finite number of at least 0.")
        return partial(self._cpd.gains, lr_factor=float(lr_factor))

    def _score(
        self, samples: Tensor, score: Callable[[EpisodeBatch], Array], is_by_sample: bool = False
    ) -> Tensor:
        # Some CPDs adapt by autograd, which the user may have turned off.
        with torch.inference_mode(False), torch.enable_grad(), np.errstate(invalid="ignore"):
            data = self._check_samples(samples)
            if not data.numel():
                shape = (*data.shape[:2], 2, 2, *data.shape[3 : 3 + is_by_sample])
                return data.new_zeros(shape, dtype=torch.float64)
            batch = EpisodeBatch(self._models, data.unbind(), self._inner_loops, self._backend)
            return self._backend.tensor(score(batch), torch.float64)

    def _refuse(self, value: object, rule: str) -> ContractError:
        return ContractError(f"{self._caller} gave the models {describe(value)}. {rule}")

    def _check_samples(self, samples: Tensor) -> Tensor:
        """Check samples and copy them for the kernels, which check no bounds themselves."""
        heartbeat()
        data = samples.detach() if isinstance(samples, Tensor) else torch.tensor(np.array(samples))
        runs, shape = len(self._models), tuple(data.shape)
        if len(shape) < 4 or (shape[0], shape[2], shape[4:]) != (runs, 2, self._value_shape):
            expected = ", ".join(map(str, (runs, "episodes", 2, "T", *self._value_shape)))
            raise self._refuse(
                samples,
                f"They need samples of shape ({expected}). Slice or reorder them along the "
                "episodes and T alone, and keep every axis.",
            )
        if self._models[0].domain == "categories":
            size = self._models[0].categories
            low, high = data.aminmax() if data.numel() else (0, 0)
            if data.is_floating_point() or low < 0 or high >= size:
                found = f"{data.dtype} from {low:g} to {high:g}"
                raise self._refuse(
                    samples, f"It must hold integers from 0 to {size - 1}, not {found}."
                )
        return data.to(
            self._backend.device, self._dtype, copy=True, memory_format=torch.contiguous_format
        )
