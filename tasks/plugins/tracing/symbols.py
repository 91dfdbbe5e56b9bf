"""Arithmetic on symbols computes nothing, and records the instructions that would compute it.

A symbol is an array of slots. So slicing, reshaping and broadcasting it cost no instruction.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Flags, Ints
from metatransfer.tasks.kernels.cpu.programs import interpreter as op

MAX_SLOTS = 2**22
_NOWHERE = slice(0)


class UntraceableError(Exception):
    """The code does something that a program cannot do. The message completes "it ..."."""


class _Block(NamedTuple):
    """Holds like instructions [n, 5], and the slots among which their index may choose."""

    code: Ints
    source: slice = _NOWHERE
    target: slice = _NOWHERE


class Recording:
    """Hands out slots, and keeps the instructions in their order.

    Attributes:
        constants: The slot of each constant, by its value in hexadecimal digits.
        sparse: For an array of zeros into which values were scattered, by its first slot: the
            values' places at an index of 0, the values, and their offsets from there.
    """

    def __init__(self, inputs: int) -> None:
        self.size, self.blocks = inputs, list[_Block]()
        self.constants: dict[str, int] = {}
        self.sparse: dict[int, tuple[Ints, Symbol, Symbol]] = {}
        self.zero, self.one = self.symbol([0, 1]).slots

    def symbol(self, value: Any) -> Symbol:
        """Return `value` as a symbol, which for numbers is one of constants."""
        if isinstance(value, Symbol):
            return value
        distinct, places = np.unique(np.asarray(value, float), return_inverse=True)
        names = list(map(float.hex, distinct.tolist()))
        new = [name for name in names if name not in self.constants]
        self.constants |= zip(new, self.allocate(len(new)).tolist(), strict=True)
        slots = np.array([self.constants[name] for name in names], int)
        return Symbol(self, slots[places].reshape(np.shape(value)))

    def allocate(self, count: int) -> Ints:
        self.size += count
        if self.size > MAX_SLOTS:
            raise UntraceableError(f"computes more than {MAX_SLOTS:,} numbers for one sample")
        return np.arange(self.size - count, self.size)

    def add(self, operation: int, *columns: Any, **reach: slice) -> None:
        """Record an instruction for each entry of the columns: the results, and the operands."""
        columns = (operation, *columns, *[self.zero] * (4 - len(columns)))
        code = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.int32)
        self.blocks.append(_Block(code.reshape(-1, 5), **reach))

    def apply(self, operation: int, *operands: Any) -> Symbol:
        """Apply an operation to each entry, but leave out adding 0 and multiplying by 1."""
        inputs = np.broadcast_arrays(*(self.symbol(each).slots for each in operands))
        slots = np.full(inputs[0].shape, -1)
        if operation in (op.ADD, op.MULTIPLY):
            (a, b), neutral = inputs, self.zero if operation == op.ADD else self.one
            slots = np.where(a == neutral, b, np.where(b == neutral, a, slots))
        is_new = slots < 0
        slots[is_new] = self.allocate(int(is_new.sum()))
        self.add(operation, slots[is_new], *(each[is_new] for each in inputs))
        return Symbol(self, slots)

    def needed_code(self, is_needed: Flags) -> Ints:
        """Return the instructions that the marked slots need, and mark all that those read."""
        kept = [np.empty((0, 5), np.int32)]
        for code, source, target in reversed(self.blocks):
            if target == _NOWHERE:
                code = code[is_needed[code[:, 1]]]
            elif not is_needed[target].any():
                continue
            if len(code):
                is_needed[code[:, 2:]] = is_needed[source] = is_needed[target] = True
                kept.append(code)
        return np.concatenate(kept[::-1])


def _binary(operation: int, swapped: bool = False) -> Callable[[Symbol, Any], Symbol]:
    return lambda a, b: a.recording.apply(operation, *((b, a) if swapped else (a, b)))


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands for an array of numbers. Truth values are 0 and 1."""

    recording: Recording
    slots: Ints

    __add__ = __radd__ = _binary(op.ADD)
    __mul__ = __rmul__ = _binary(op.MULTIPLY)
    __sub__, __rsub__ = _binary(op.SUBTRACT), _binary(op.SUBTRACT, swapped=True)
    __truediv__, __rtruediv__ = _binary(op.DIVIDE), _binary(op.DIVIDE, swapped=True)
    __lt__, __gt__ = _binary(op.LESS), _binary(op.LESS, swapped=True)
    equals, maximum = _binary(op.EQUAL), _binary(op.MAXIMUM)

    def __neg__(self) -> Symbol:
        return self * -1

    def __getitem__(self, index: Any) -> Symbol:
        return self.arranged(lambda slots: slots[index])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.slots.shape

    def apply(self, operation: int, *others: Any) -> Symbol:
        return self.recording.apply(operation, self, *others)

    def choose(self, if_true: Any, if_false: Any) -> Symbol:
        return self.apply(op.WHERE, if_true, if_false)

    def arranged(self, arrange: Callable[..., Any], *arguments: Any) -> Symbol:
        """Return the entries as a function of NumPy's, such as `moveaxis`, arranges them."""
        return Symbol(self.recording, np.asarray(arrange(self.slots, *arguments)))

    def reduced(self, combine: Callable[[Symbol, Symbol], Symbol], axes: list[int]) -> Symbol:
        """Combine the entries along `axes` in pairs, and keep those axes with a length of 1."""
        moved = np.moveaxis(self.slots, axes, range(len(axes)))
        terms = moved.reshape(-1, *moved.shape[len(axes) :])
        while half := len(terms) // 2:
            pairs = (Symbol(self.recording, part) for part in (terms[:half], terms[-half:]))
            terms = np.concatenate([combine(*pairs).slots, terms[half:-half]])
        return Symbol(self.recording, np.expand_dims(terms[0], axes))

    def gathered(self, places: Ints, offsets: Symbol) -> Symbol:
        """Read the flat array at `places` plus `offsets`."""
        recording, flat = self.recording, self.slots.ravel()
        first = flat[0] if (np.diff(flat) == 1).all() else self.apply(op.COPY).slots.flat[0]
        places, shifts = np.broadcast_arrays(places, offsets.slots)
        slots, source = recording.allocate(places.size), slice(first, first + flat.size)
        slots = slots.reshape(places.shape)
        recording.add(op.GATHER, slots, first + places, recording.zero, shifts, source=source)
        return Symbol(recording, slots)

    def scattered(self, places: Ints, offsets: Symbol, values: Symbol) -> Symbol:
        """Return a copy with `values` added to the flat array at `places` plus `offsets`."""
        recording, copy = self.recording, self.apply(op.COPY)
        first = int(copy.slots.flat[0])
        columns = first + places, values.slots, recording.one, offsets.slots
        recording.add(op.SCATTER, *columns, target=slice(first, first + copy.slots.size))
        if (self.slots == recording.zero).all():
            recording.sparse[first] = places, values, offsets
        return copy
