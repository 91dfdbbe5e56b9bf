"""Repeats a step without launching each of its operations from Python again."""

import os
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch

from metatransfer.tasks.core.gpus import NO_GRAPHS
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.gpu.fallback import fall_back

Step = Callable[[], None]
_MIN_STEPS = 64
"""Recording waits for the GPU and empties PyTorch's caches. That is guessed to cost as much as this
many steps save."""


def repeat(step: Step, count: int, device: torch.device) -> None:
    """Call `step` `count` times. It must keep all its state in tensors, changed in place."""
    if count >= _MIN_STEPS and can_record(device):
        step = record(step)
        count -= 1
    for _ in range(count):
        heartbeat()
        step()


class Recordings:
    """Replays steps that recur between others. Each is recorded at its first call."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._replays: dict[Hashable, Step] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy record anew, since a CUDA graph is tied to its tensors' memory."""
        return Recordings, (self._device,)

    def call(self, name: Hashable, step: Step) -> None:
        """Take a `step`, which must keep its state in tensors and be the same for each `name`."""
        heartbeat()
        if name in self._replays:
            self._replays[name]()
        elif can_record(self._device):
            if (replay := record(step)) is not step:
                self._replays[name] = replay
        else:
            step()


def can_record(device: torch.device) -> bool:
    return device.type == "cuda" and NO_GRAPHS not in os.environ


def record(step: Step) -> Step:
    """Take one step, and return a CUDA graph that takes the next. If that fails, return `step`."""
    side_stream, graph = _side_stream(), torch.cuda.CUDAGraph()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        step()
    torch.cuda.current_stream().wait_stream(side_stream)
    try:
        # After a failed capture, `graph` alone would leave its stream as the current one.
        with torch.cuda.stream(side_stream), torch.cuda.graph(graph, stream=side_stream):
            step()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        os.environ[NO_GRAPHS] = "1"
        fall_back("A CUDA graph", error)
        return step
    return graph.replay


@cache
def _side_stream() -> torch.cuda.Stream:
    """Return one stream for all recordings, since each stream gets a workspace of its own."""
    return torch.cuda.Stream()
