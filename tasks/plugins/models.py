"""The pretrained CPDs as a user's `metatransfer.Method` sees them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch, frozen_log_likelihoods
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core import public
from metatransfer.tasks.core.heartbeat import heartbeat


class PretrainedModels(public.Models):
    """The `Models` that a user's method gets. Of the settings it keeps only the inner loop's."""

    def __init__(self, batch: EpisodeBatch, runs: Sequence[int], adapts: bool) -> None:
        self._models = [batch.models[run] for run in runs]
        self._backend = batch.backend
        self._inner_loops = [
            InnerLoopSettings.of(batch.settings[run]).model_dump() for run in runs if adapts
        ]
        drawn = batch.backend.tensor(batch.samples[0])
        self._dtype = drawn.dtype
        self._value_shape = tuple(drawn.shape[3:])

    def log_likelihood(self, samples: Tensor) -> Tensor:
        data = self._check_samples(samples)
        if not data.numel():
            return self._zeros(data, data.shape[3])
        return frozen_log_likelihoods(self._models, data.unbind(), self._backend)

    def online_log_likelihood(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        return self.adaptation_gain(samples, lr_factor) + self.log_likelihood(samples).sum(dim=-1)

    def adaptation_gain(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        if not self._inner_loops:
            raise TypeError(
                "The models adapt only for a method that says so. Write `adapts = True` in your "
                "class, which brings the settings inner_lr, inner_optimizer and batch_size."
            )
        if not 0 <= lr_factor < math.inf:
            raise ValueError(f"lr_factor must be a finite number of at least 0, not {lr_factor}.")
        # Some CPDs adapt by autograd, which the user may have turned off.
        with torch.inference_mode(False), torch.enable_grad():
            data = self._check_samples(samples)
            if not data.numel():
                return self._zeros(data)
            batch = EpisodeBatch(self._models, data.unbind(), self._inner_loops, self._backend)
            return self._backend.tensor(batch.cpd.gains(batch, float(lr_factor)), torch.float64)

    def _zeros(self, data: Tensor, *trailing: int) -> Tensor:
        return data.new_zeros((*data.shape[:2], 2, 2, *trailing), dtype=torch.float64)

    def _check_samples(self, samples: Tensor) -> Tensor:
        """Check samples and copy them for the kernels, which check no bounds themselves."""
        heartbeat()
        data = samples.detach() if isinstance(samples, Tensor) else torch.tensor(samples.copy())
        runs, shape = len(self._models), tuple(data.shape)
        if len(shape) < 4 or (shape[0], shape[2], shape[4:]) != (runs, 2, self._value_shape):
            expected = ", ".join(map(str, (runs, "episodes", 2, "T", *self._value_shape)))
            raise ValueError(
                f"The models need samples of shape ({expected}), not {shape}. Slice or reorder "
                "them along the episodes and T alone, and keep every axis."
            )
        if self._models[0].domain == "categories":
            size = self._models[0].categories
            if data.is_floating_point() or ((data < 0) | (data >= size)).any():
                raise ValueError(f"Categorical samples must be integers from 0 to {size - 1}.")
        return data.to(
            self._backend.device, self._dtype, copy=True, memory_format=torch.contiguous_format
        )
