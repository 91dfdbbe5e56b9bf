"""A GPU's fast paths are checked at first use, and give way to PyTorch with a warning."""

import warnings
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from metatransfer.errors import FallbackWarning

PROBE_EPISODES, TOLERANCE = 16, 1e-3
_trusted: dict[Hashable, bool] = {}

Implementation = Callable[[slice], Tensor]
"""This computes the result for a slice of the episodes."""


def is_trusted(name: str, variant: Hashable, check: Callable[[], None]) -> bool:
    """Return whether this variant of a fast path has passed its `check`, which runs once."""
    if (name, variant) not in _trusted:
        try:
            check()
            _trusted[name, variant] = True
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            _trusted[name, variant] = False
            fall_back(name, error)
    return _trusted[name, variant]


def run_with_fallback(
    name: str, variant: Hashable, fast: Implementation, plain: Implementation
) -> Tensor:
    """Compute all episodes by `fast` if it has agreed with `plain` on a few, or else by `plain`."""

    def check() -> None:
        expected = plain(slice(PROBE_EPISODES))
        actual = fast(slice(PROBE_EPISODES)).to(expected.dtype)
        rtol = TOLERANCE if expected.is_floating_point() else 0.0
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=TOLERANCE)

    compute = fast if is_trusted(name, variant, check) else plain
    return compute(slice(None))


def fall_back(name: str, error: Exception) -> None:
    """Warn that the fast path `name` is given up because of `error`."""
    reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    warnings.warn(
        f"{name} is not used, and plain PyTorch is ({reason})", FallbackWarning, stacklevel=2
    )
