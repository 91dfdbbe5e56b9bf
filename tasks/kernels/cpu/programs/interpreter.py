"""Runs a program of arithmetic instructions on many lanes at once, in float64.

An instruction is five integers: its operation, the slot of its result, and the slots of up to three
operands a, b and c. A slot holds one number for each lane, so the cost of reading an instruction is
shared by all lanes. No lane reads another, so their number changes no bit.
"""

import math
from typing import Any

import numpy as np
from numba import float32, int64, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.vectors import doubles
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    fma,
    if_equal,
    if_less,
    lane_max,
    maximum,
    read,
    sqrt,
    write,
    zeros_like,
)

ADD, SUBTRACT, MULTIPLY, DIVIDE, FMA, LESS, EQUAL, WHERE, MAXIMUM, SQRT, EXP, LOG = range(12)
SIN, COS, COPY, ADD_PRODUCT, GATHER, SCATTER, INDEX = range(12, 19)
"""`ADD_PRODUCT` adds a · b to its result's slot, and `SCATTER` to the slot that is c further on.
`GATHER` reads the slot that is c after a. `INDEX` passes a on, if it is from 0 to below b."""
POWER, FLOOR, ROUND, TO_FLOAT32, EXPM1, ATAN, ERF, ERFC, LGAMMA, DIGAMMA = range(19, 29)
"""These operations take one lane at a time."""


@inline
def _digamma(x: float) -> float:
    if x <= 0 and x == np.floor(x):
        return math.nan if x else -math.inf
    value = 0.0
    if x < 0:
        value, x = -math.pi / math.tan(math.pi * (x - np.rint(x))), 1 - x
    while x < 16:
        value, x = value - 1 / x, x + 1
    s = 1 / (x * x)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return value + math.log(x) - 0.5 / x - series


@inline
def _of_numbers(operation: int, a: float, b: float) -> float:
    if operation == POWER:
        return float(a**b)
    if operation == FLOOR:
        return float(np.floor(a))
    if operation == ROUND:
        return float(np.rint(a))
    if operation == TO_FLOAT32:
        return float(float32(a))
    if operation == EXPM1:
        return math.expm1(a)
    if operation == ATAN:
        return math.atan(a)
    if operation == ERF:
        return math.erf(a)
    if operation == ERFC:
        return math.erfc(a)
    return math.lgamma(a) if operation == LGAMMA else _digamma(a)


@inline
def _fill_sines(memory: NDArray[Any], out: int, a: int, lanes: int, shift: float) -> None:
    largest = zeros_like(read(memory, a))
    for at in range(0, lanes, WIDTH):
        x = read(memory, a + at)
        largest = maximum(x * x, largest)
        write(memory, out + at, doubles.sine(x, shift))
    if lane_max(largest) > doubles.MAX_ANGLE**2:
        for at in range(lanes):
            angle = memory[a + at]
            if abs(angle) > doubles.MAX_ANGLE:
                memory[out + at] = math.cos(angle) if shift else math.sin(angle)


@kernel
def execute(code: NDArray[Any], memory: NDArray[Any], lanes: int) -> bool:
    """Run the instructions on the flat `memory` [slots, lanes]. Return False for a bad index."""
    m = memory
    for row in range(len(code)):
        operation, out = code[row, 0], code[row, 1] * lanes
        a, b, c = code[row, 2] * lanes, code[row, 3] * lanes, code[row, 4] * lanes
        vectors = range(0, lanes, WIDTH)
        if operation == ADD:
            for i in vectors:
                write(m, out + i, read(m, a + i) + read(m, b + i))
        elif operation == SUBTRACT:
            for i in vectors:
                write(m, out + i, read(m, a + i) - read(m, b + i))
        elif operation == MULTIPLY:
            for i in vectors:
                write(m, out + i, read(m, a + i) * read(m, b + i))
        elif operation == DIVIDE:
            for i in vectors:
                write(m, out + i, read(m, a + i) / read(m, b + i))
        elif operation in (FMA, ADD_PRODUCT):
            term = c if operation == FMA else out
            for i in vectors:
                write(m, out + i, fma(read(m, a + i), read(m, b + i), read(m, term + i)))
        elif operation == LESS:
            for i in vectors:
                write(m, out + i, if_less(read(m, a + i), read(m, b + i), 1.0, 0.0))
        elif operation == EQUAL:
            for i in vectors:
                write(m, out + i, if_equal(read(m, a + i), read(m, b + i), 1.0, 0.0))
        elif operation == WHERE:
            for i in vectors:
                write(m, out + i, if_equal(read(m, a + i), 0.0, read(m, c + i), read(m, b + i)))
        elif operation == MAXIMUM:
            for i in vectors:  # As in PyTorch, a NaN on either side gives NaN.
                x = read(m, a + i)
                write(m, out + i, if_equal(x, x, maximum(x, read(m, b + i)), x))
        elif operation == SQRT:
            for i in vectors:
                write(m, out + i, sqrt(read(m, a + i)))
        elif operation == EXP:
            for i in vectors:
                write(m, out + i, doubles.exp(read(m, a + i)))
        elif operation == LOG:
            for i in vectors:
                write(m, out + i, doubles.log(read(m, a + i)))
        elif operation in (SIN, COS):
            _fill_sines(m, out, a, lanes, 0.5 * (operation == COS))
        elif operation == COPY:
            for i in vectors:
                write(m, out + i, read(m, a + i))
        elif operation == GATHER:
            for i in range(lanes):
                m[uint64(out + i)] = m[uint64(a + i + lanes * int64(m[uint64(c + i)]))]
        elif operation == SCATTER:
            for i in range(lanes):
                target = uint64(out + i + lanes * int64(m[uint64(c + i)]))
                m[target] += m[uint64(a + i)] * m[uint64(b + i)]
        elif operation == INDEX:
            for i in range(lanes):
                if not 0 <= m[a + i] < m[b + i]:
                    return False
                m[out + i] = m[a + i]
        else:
            for i in range(lanes):
                m[out + i] = _of_numbers(operation, m[a + i], m[b + i])
    return True
