"""Provides the vector instructions that kernels call, which are listed at the end.

Loads give eight lanes on every processor, since a sum across lanes depends on their number.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from metatransfer.tasks.kernels.cpu.vectors.lanes import (
    INT,
    Lanes,
    call,
    choice,
    compare,
    constant,
    converter,
    emit_load,
    emit_store,
    instruction,
    lanewise,
    pointer,
    reader,
    repeater,
    shuffle,
)

WIDTH = 8
Width = tuple[int, ...]
_LANES = Lanes(WIDTH)
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151266, 0.00132647269)
"""This minimax polynomial of 2^x on [-1/2, 1/2] is exact at 0, and errs by less than 1e-7."""


def width_of(lanes: int) -> Width:
    """Return a width for `load_row`. It is a tuple, so that each length has its own compilation."""
    return (0,) * (lanes // WIDTH)


def padded(size: int, multiple: int) -> int:
    """Round `size` up to a `multiple`."""
    return -(-size // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an array of zeros that starts on a cache line."""
    buffer = np.zeros(math.prod(shape) + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)


def _fma(builder: Any, *terms: Any) -> Any:
    return call(builder, "fma", *terms)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, ">", a, b), a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, "<", a, b), a, b)


def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    return Lanes(WIDTH, array.dtype)(array, types.intp, types.intp), emit_load


def _row_pointer(context: Any, builder: Any, kind: Any, values: Any, lanes: Lanes) -> Any:
    """Point to a row. It is as wide as the vector, so its stride is known at compile time."""
    assert kind.layout == "C"
    matrix, row = values[:2]
    data = context.make_array(kind)(context, builder, matrix).data
    start = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    return builder.bitcast(start, lanes.vector.as_pointer())


def _load_row(typing: Any, array: Any, row: Any, width: Any) -> Any:
    lanes = Lanes(WIDTH * len(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, array, values, lanes), align=4)

    return lanes(array, types.intp, width), emit


def _store_row(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row_pointer(context, builder, array, values, lanes), align=4)

    return types.void(array, types.intp, lanes), emit


def _store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    return types.void(array, types.intp, types.intp, lanes), emit_store


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    wide = ir.VectorType(ir.IntType(64), a.type.count)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, constant(32, wide)), a.type)


def _add_to(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = pointer(context, builder, array, values[0], values[1:2], lanes.width)
        sums = builder.load(address, align=8)
        builder.store(builder.fadd(sums, builder.fpext(values[2], sums.type)), address, align=8)

    return types.void(array, types.intp, lanes), emit


def _interleave(typing: Any, a: Any, b: Any) -> Any:
    order = [side * a.width + lane for lane in range(a.width) for side in range(2)]
    result = Lanes(2 * a.width, a.dtype)
    return instruction(result, lambda builder, x, y: shuffle(builder, x, order, y), a, a)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        width = min(value.type.count, 2 * WIDTH)
        starts = range(0, value.type.count, width)
        parts = [shuffle(builder, value, range(start, start + width)) for start in starts]
        while len(parts) > 1:
            parts = [*parts[2:], combine(builder, *parts[:2])]
        [value] = parts
        for step in range(1, width.bit_length()):
            partners = shuffle(builder, value, (lane ^ (width >> step) for lane in range(width)))
            value = combine(builder, value, partners)
        return builder.extract_element(value, INT(0))

    return intrinsic(lambda typing, lanes: instruction(lanes.dtype, emit, lanes))


def _group_sums(typing: Any, lanes: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        # Pairs are added within halves of eight lanes first, which is what processors do cheaply.
        within_halves = (0, 2, 8, 10, 4, 6, 12, 14), 1
        across_halves = (0, 1, 2, 3, 8, 9, 10, 11), 4
        for first, gap in (within_halves, within_halves, across_halves):
            left = [start + at for start in range(0, value.type.count, 2 * WIDTH) for at in first]
            right = (lane + gap for lane in left)
            value = builder.fadd(shuffle(builder, value, left), shuffle(builder, value, right))
        return value

    return instruction(_LANES, emit, Lanes(WIDTH * WIDTH))


def _partial_dot(width: int, start: float) -> Any:
    result = Lanes(width)

    def emit(builder: Any, *rows: Any) -> Any:
        value = constant(start, result.vector)
        for at in range(0, rows[0].type.count, width):
            parts = (shuffle(builder, row, range(at, at + width)) for row in rows)
            value = _fma(builder, *parts, value)
        return value

    return intrinsic(lambda typing, a, b: instruction(result, emit, a, a))


def _if_positive(builder: Any, sign: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(compare(builder, ">", sign, constant(0, sign.type)), then, otherwise)


def _exp2(builder: Any, x: Any, largest: float | None) -> Any:
    ints, number = ir.VectorType(INT, x.type.count), partial(constant, vector=x.type)
    x = _maximum(builder, x, number(-80))
    if largest is not None:
        x = _minimum(builder, x, number(largest))
    # Adding 1.5 * 2^23 rounds x to an integer, and leaves that integer in the low bits.
    rounded = builder.fadd(x, number(1.5 * 2**23))
    fraction = builder.fsub(x, builder.fsub(rounded, number(1.5 * 2**23)))
    power = number(_EXP2[-1])
    for coefficient in reversed(_EXP2[:-1]):
        power = _fma(builder, power, fraction, number(coefficient))
    exponent = builder.shl(builder.bitcast(rounded, ints), constant(23, ints))
    return builder.bitcast(builder.add(builder.bitcast(power, ints), exponent), x.type)


def _log2(builder: Any, x: Any) -> Any:
    ints, number = ir.VectorType(INT, x.type.count), partial(constant, vector=x.type)
    # x is a power of two times m, with m within a factor of √2 of 1.
    bits, shift = builder.bitcast(x, ints), constant(23, ints)
    power = builder.ashr(builder.sub(bits, constant(0x3F3504F3, ints)), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), x.type)
    s = builder.fdiv(builder.fsub(m, number(1)), builder.fadd(m, number(1)))
    square = builder.fmul(s, s)
    series = number(2 / 9 / math.log(2))
    for odd in (7, 5, 3, 1):
        series = _fma(builder, series, square, number(2 / odd / math.log(2)))
    # x - x is 0, unless x is infinite or NaN.
    integer_part = builder.fadd(builder.sitofp(power, x.type), builder.fsub(x, x))
    return _fma(builder, series, s, integer_part)


def _transpose(typing: Any, source: Any, starts: Any, out: Any, index: Any, stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = [
            builder.load(pointer(context, builder, source, values[0], [at], WIDTH), align=4)
            for at in cgutils.unpack_tuple(builder, values[1])
        ]
        # With more than eight starts, several 8 × 8 blocks lie side by side in the vectors.
        while len(rows) > WIDTH:
            pairs = zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True)
            rows = [shuffle(builder, a, range(2 * a.type.count), b) for a, b in pairs]
        width = len(starts)
        # Each stage swaps one bit of the row's number with that bit of the column's.
        for bit in (1, 2, 4):
            low = [j - bit + width if j & bit else j for j in range(width)]
            for k in (k for k in range(WIDTH) if not k & bit):
                a, b = rows[k], rows[k + bit]
                rows[k] = shuffle(builder, a, low, b)
                rows[k + bit] = shuffle(builder, a, [j + bit for j in low], b)
        for k, lanes in enumerate(rows):
            at = builder.add(values[3], builder.mul(values[4], values[4].type(k)))
            builder.store(lanes, pointer(context, builder, out, values[2], [at], width), align=4)

    return types.void(source, starts, out, types.intp, types.intp), emit


load = intrinsic(_load)
"""`load(array, row, column)` reads eight consecutive entries in a row of a matrix."""
load_row = intrinsic(_load_row)
"""`load_row(array, row, width)` reads a whole row, whose width comes from `width_of`."""
store_row = intrinsic(_store_row)
"""`store_row(array, row, lanes)` writes a whole row."""
store = intrinsic(_store)
"""`store(array, row, column, lanes)` writes consecutive entries in a row of a matrix."""
read = reader(WIDTH)
"""`read(array, index)` reads eight consecutive entries of a flat array."""
write = intrinsic(
    lambda typing, array, index, lanes: (types.void(array, types.intp, lanes), emit_store)
)
"""`write(array, index, lanes)` writes consecutive entries of a flat array."""
add_to = intrinsic(_add_to)
"""`add_to(array, index, lanes)` adds float32 to consecutive entries of a flat float64 array."""
splat = repeater(_LANES)
"""`splat(x)` puts one number in each of eight lanes of float32."""
if_equal = choice("==")
"""`if_equal(a, b, c, d)` gives c where a equals b, and else d."""
if_less = choice("<")
"""`if_less(a, b, c, d)` gives c where a is below b, and else d."""
high_product = intrinsic(lambda typing, a, b: lanewise(_high_product, a, b))
"""`high_product(a, b)` gives (a * b) >> 32, for uint32."""
as_float64 = converter(types.float64, float32="fpext", uint32="uitofp")
as_uint32 = converter(types.uint32, uint64="trunc")
as_uint64 = converter(types.uint64, uint32="zext")
bits_of = converter(types.uint64, float64="bitcast")
from_bits = converter(types.float64, uint64="bitcast")
interleave = intrinsic(_interleave)
"""`interleave(a, b)` takes the lanes of two vectors in turn."""
lane_sum = _reduction(ir.IRBuilder.fadd)
"""`lane_sum(a)` adds up 8 lanes, or a multiple of 16."""
lane_max = _reduction(_maximum)
"""`lane_max(a)` gives the largest of 8 lanes, or of a multiple of 16."""
group_sums = intrinsic(_group_sums)
"""`group_sums(a)` adds up each group of eight in 64 lanes."""
partial_dot = _partial_dot(WIDTH, 0)
"""`partial_dot(a, b)` gives eight lanes that add up to the dot product of two rows."""
wide_partial_dot = _partial_dot(2 * WIDTH, 1e-30)
"""This is `partial_dot` in 16 lanes. They start just above 0, so that none ends up subnormal."""
exp2 = intrinsic(lambda typing, a: lanewise(partial(_exp2, largest=40), a))
"""`exp2(x)` gives 2^x, with x clamped to [-80, 40] so that no product is subnormal or infinite."""
exp2_of_negative = intrinsic(lambda typing, a: lanewise(partial(_exp2, largest=None), a))
"""This is `exp2` without the upper clamp, for x at most 0."""
log2 = intrinsic(lambda typing, a: lanewise(_log2, a))
"""`log2(x)` gives the binary logarithm of positive numbers that are not subnormal."""
transpose = intrinsic(_transpose)
"""`transpose(source, starts, out, index, stride)` copies eight consecutive entries from each start
to a column of a block, whose rows lie `stride` apart. Arrays are flat."""
fma = intrinsic(lambda typing, a, b, c: lanewise(_fma, a, b, c))
"""`fma(a, b, c)` gives a * b + c, rounded once."""
maximum = intrinsic(lambda typing, a, b: lanewise(_maximum, a, b))
minimum = intrinsic(lambda typing, a, b: lanewise(_minimum, a, b))
sqrt = intrinsic(lambda typing, a: lanewise(lambda builder, x: call(builder, "sqrt", x), a))
if_positive = intrinsic(lambda typing, a, b, c: lanewise(_if_positive, a, b, c))
"""`if_positive(a, b, c)` gives b where a is above 0, and else c."""
zeros_like = intrinsic(lambda typing, a: lanewise(lambda builder, x: constant(0, x.type), a))
"""`zeros_like(a)` gives a vector of zeros of the same width and type."""
