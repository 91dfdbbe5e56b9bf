"""The device and kernels that compute a batch, and the array types that tasks share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.gpus import gpu_fault

if TYPE_CHECKING:
    import torch

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = "NDArray[Any] | torch.Tensor"
_MAX_PINNED_BYTES = 2**28


@dataclass(frozen=True)
class Backend:
    """A device, and whether compiled CPU kernels replace PyTorch where they exist.

    Attributes:
        workspace: Bytes of temporary arrays that one slice of a batch may hold.
        triton: Whether Triton kernels replace PyTorch where they exist.
    """

    device: str
    compiled: bool
    workspace: int
    triton: bool = False

    @classmethod
    def on(cls, device: str) -> Backend:
        """Return the fastest backend for `cpu` or `cuda`."""
        if device == "cpu":
            return cls(device, compiled=True, workspace=2**25)
        import torch

        if fault := gpu_fault():
            raise RuntimeError(fault)
        _, total_bytes = torch.cuda.mem_get_info(device)  # What is free would vary between runs.
        has_triton = find_spec("triton") is not None
        return cls(device, compiled=False, workspace=total_bytes // 8, triton=has_triton)

    def uses_triton(self, categories: int, length: int) -> bool:
        """Tell whether tables of this size go to Triton, which holds a row in registers."""
        return self.triton and max(categories, length) <= 4096

    def is_healthy(self) -> bool:
        """Tell whether the device still works. Some CUDA errors break it for the whole process."""
        if self.device == "cpu":
            return True
        import torch

        try:
            return bool(torch.ones((), device=self.device))
        except RuntimeError:
            return False

    def tensor(
        self, array: Array | Sequence[float], dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Return `array` on this device, without a copy where it is there already."""
        import torch

        tensor = torch.as_tensor(array, dtype=dtype)
        if self.device == "cuda" and tensor.is_cpu and tensor.nbytes <= _MAX_PINNED_BYTES:
            # From other memory, the copy would wait for all that the GPU has yet to do.
            return tensor.contiguous().pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def stack(self, arrays: Sequence[Array]) -> torch.Tensor:
        """Stack `arrays` along a new first axis, on this device."""
        import torch

        tensors = [torch.as_tensor(array) for array in arrays]
        if all(tensor.is_cpu for tensor in tensors):
            return self.tensor(torch.stack(tensors))
        return torch.stack([self.tensor(tensor) for tensor in tensors])

    @staticmethod
    def to_numpy(array: Array) -> NDArray[Any]:
        """Return `array` as a NumPy array in main memory."""
        return array if isinstance(array, np.ndarray) else array.numpy(force=True)
