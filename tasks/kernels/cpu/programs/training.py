"""Scores and trains a module whose log-density is a program, with an episode in each lane.

A program's first slots are `PARENT`, `CHILD` and `FACTOR`, and then its parameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import SGD, StepRule, corrections, update
from metatransfer.tasks.kernels.cpu.programs.interpreter import execute
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, aligned, padded, read, write

PARENT, CHILD, FACTOR, FIRST_PARAMETER = range(4)
_MAX_LANES, _CACHED_NUMBERS = 64, 2**15
"""A program gets as many lanes as keep its slots near the core. Both were chosen by hand."""
_INSTRUCTIONS_PER_CALL = 2**26


class Program(NamedTuple):
    """Holds the instructions for one sample.

    Attributes:
        forward: They leave the sample's log-density in the slot `score`.
        backward: They follow `forward`, and compute the gradient.
        ascent: They follow `backward`, and add `FACTOR` times the gradient to the parameters.
        constants: The value with which each slot starts.
        name: What an error calls the program.
    """

    forward: NDArray[Any]
    backward: NDArray[Any]
    ascent: NDArray[Any]
    constants: NDArray[Any]
    score: int
    name: str = ""


class _Lanes(NamedTuple):
    """Holds a program at work. Arrays of numbers are flat, with the lane as their last axis.

    Attributes:
        width: The number of lanes.
        start: The parameters with which each episode begins. It is empty if they never change.
        state: [3, parameters × lanes]. The end of `memory`, with a minibatch's gradient and the
            optimiser's two moments. It is empty if each sample moves the parameters at once.
    """

    code: NDArray[Any]
    memory: NDArray[Any]
    width: int
    score: int
    start: NDArray[Any]
    state: NDArray[Any]


class Trainer:
    """Runs a program under one `rule`, or with None leaves its parameters as they are.

    `on_progress` is called at least every few seconds.
    """

    def __init__(
        self, program: Program, rule: StepRule | None, on_progress: Callable[[], None]
    ) -> None:
        self._program, self._on_progress = program, on_progress
        self._adapts, self._rule = rule is not None, rule or StepRule(SGD, 0.0, 1)
        self._accumulates = (self._rule.optimizer, self._rule.batch_size) != (SGD, 1)
        self._code = program.forward
        if self._adapts:
            ascent = program.ascent.copy()
            ascent[:, 1] += self._accumulates * (len(program.constants) - FIRST_PARAMETER)
            self._code = np.concatenate([program.forward, program.backward, ascent])
        fitting = _CACHED_NUMBERS // len(program.constants)
        self._max_lanes = min(_MAX_LANES, padded(1 + fitting, WIDTH))

    def likelihoods(
        self, parameters: NDArray[Any], parents: NDArray[Any], children: NDArray[Any]
    ) -> NDArray[Any]:
        """Return the online log-likelihood of each episode [episodes, T], from `parameters`."""
        episodes, length = parents.shape
        lanes, totals = self._lay_out(parameters[None], episodes), np.zeros(episodes)
        rates = np.full(-(-length // self._rule.batch_size), self._rule.lr)
        # Episodes so long that `_advance` cuts their steps into calls get a lane each.
        per_call = lanes.width * (1 + _INSTRUCTIONS_PER_CALL // (len(self._code) * length))
        for first in range(0, episodes, per_call):
            part = slice(first, first + per_call)
            self._advance(lanes, parents[part], children[part], rates, length, totals[part])
        return totals

    def fit(
        self,
        parameters: NDArray[Any],
        parents: NDArray[Any],
        children: NDArray[Any],
        rates: NDArray[Any],
    ) -> None:
        """Train each row of `parameters` in place, on minibatches that cycle through its data."""
        for first in range(0, len(parameters), self._max_lanes):
            part = slice(first, first + self._max_lanes)
            count, size = parameters[part].shape
            lanes, length = (
                self._lay_out(parameters[part], count),
                len(rates) * self._rule.batch_size,
            )
            self._advance(lanes, parents[part], children[part], rates, length, np.zeros(count))
            slots = lanes.memory.reshape(-1, lanes.width)
            parameters[part] = slots[FIRST_PARAMETER : FIRST_PARAMETER + size, :count].T

    def _lay_out(self, parameters: NDArray[Any], count: int) -> _Lanes:
        """Give each lane its row of `parameters`, or else the last row."""
        constants, size = self._program.constants, parameters.shape[1]
        lanes = padded(-(-count // -(-count // self._max_lanes)), WIDTH)
        slots = aligned((len(constants) + 3 * size * self._accumulates, lanes), np.float64)
        slots[: len(constants)] = constants[:, None]
        own = slots[FIRST_PARAMETER : FIRST_PARAMETER + size]
        own[:] = parameters[np.arange(lanes).clip(max=len(parameters) - 1)].T
        start, state = own[: size * self._adapts].flatten(), slots[len(constants) :].reshape(3, -1)
        return _Lanes(self._code, slots.ravel(), lanes, self._program.score, start, state)

    def _advance(
        self,
        lanes: _Lanes,
        parents: NDArray[Any],
        children: NDArray[Any],
        rates: NDArray[Any],
        length: int,
        totals: NDArray[Any],
    ) -> None:
        data = np.ascontiguousarray(parents, float), np.ascontiguousarray(children, float)
        per_call = 1 + _INSTRUCTIONS_PER_CALL // (len(self._code) * self._rule.batch_size)
        for first in range(0, len(rates), per_call):
            self._on_progress()
            some_rates = rates[first : first + per_call]
            if not _take_steps(lanes, *data, self._rule, some_rates, first, length, totals):
                raise IndexError(f"{self._program.name} has used an index that is out of range")


@inline
def _ascend(lanes: _Lanes, optimizer: int, rate: float, step: int) -> None:
    """Take an optimiser's step on the minibatch's gradient, and clear that."""
    parameters = lanes.memory[FIRST_PARAMETER * lanes.width :]
    gradient, mean, square = lanes.state[0], lanes.state[1], lanes.state[2]
    correction = corrections(step + 1)
    for j in range(len(gradient)):
        move, mean[j], square[j] = update(optimizer, gradient[j], mean[j], square[j], correction)
        parameters[j] += rate * move
        gradient[j] = 0


@kernel
def _take_steps(
    lanes: _Lanes,
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: StepRule,
    rates: NDArray[Any],
    first_step: int,
    length: int,
    totals: NDArray[Any],
) -> bool:
    """Take a step at each of the `rates`. From a later `first_step`, all episodes need a lane."""
    code, memory, width, score, start, state = lanes
    batch, accumulates = rule.batch_size, state.shape[1] > 0
    for first in range(0, len(parents), width):
        if first_step == 0:
            for at in range(0, len(start), WIDTH):
                write(memory, FIRST_PARAMETER * width + at, read(start, at))
            state[:] = 0
        in_use = min(width, len(parents) - first)
        for step in range(first_step, first_step + len(rates)):
            rate = rates[step - first_step]
            memory[FACTOR * width : (FACTOR + 1) * width] = 1 / batch if accumulates else rate
            for sample in range(step * batch, min(length, (step + 1) * batch)):
                t = sample % parents.shape[1]
                for lane in range(width):  # Spare lanes repeat the last episode.
                    episode = uint64(first + min(lane, in_use - 1))
                    memory[uint64(PARENT * width + lane)] = parents[episode, uint64(t)]
                    memory[uint64(CHILD * width + lane)] = children[episode, uint64(t)]
                if not execute(code, memory, width):
                    return False
                for lane in range(in_use):
                    totals[uint64(first + lane)] += memory[uint64(score * width + lane)]
            if accumulates:
                _ascend(lanes, rule.optimizer, rate, step)
    return True
