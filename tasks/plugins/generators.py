"""Makes many of NumPy's generators at once, since seeding one takes as long as a user's method."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

_POOL = 4


class _Seed(ISeedSequence):
    def __init__(self, state: NDArray[np.uint64]) -> None:
        self._state = state

    def generate_state(self, *_: Any, **__: Any) -> NDArray[np.uint64]:
        return self._state


def generators(prefix: Sequence[int], numbers: range) -> Callable[[int], Generator]:
    """Return a function that gives `default_rng([*prefix, numbers[index]])`, which cannot spawn.

    The words have 32 bits, and `prefix` has four or more. The constants are `SeedSequence`'s.
    """
    if len(numbers) == 1:  # So an episode that is drawn alone checks the others' seeds.
        return lambda _: np.random.default_rng([*prefix, *numbers])

    def hashed(words: NDArray[Any], start: int, factor: int, steps: range) -> NDArray[Any]:
        powers = [
            start * pow(factor, step, 2**32) % 2**32 for step in range(steps.start, steps.stop + 1)
        ]
        keys = np.array(powers, np.uint32)
        words = (words ^ keys[:-1]) * keys[1:]
        return words ^ words >> 16

    done = _POOL * len(prefix)
    last = hashed(
        np.array(numbers, np.uint32)[:, None], 0x43B0D7E5, 0x931E8875, range(done, done + _POOL)
    )
    pools = SeedSequence(prefix).pool * np.uint32(0xCA01F9DD) - last * np.uint32(0x4973F715)
    words = hashed(np.tile(pools ^ pools >> 16, 2), 0x8B51F9DD, 0x58F38DED, range(2 * _POOL))
    states = list(words.view(np.uint64))
    return lambda index: Generator(PCG64(_Seed(states[index])))  # type: ignore[arg-type]
