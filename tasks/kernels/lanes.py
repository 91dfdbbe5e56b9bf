"""Eight float32 lanes as a Numba type.

Spelling the vectors out, rather than hoping for the auto-vectoriser, fixes the order of every sum.
LLVM splits them into whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151266, 0.00132647269)
"""The minimax polynomial of 2^x on [-1/2, 1/2] that is exact at 0. Its error is below 1e-7."""


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any, emit: Callable[..., Any], *arguments: Any) -> Any:
    """What an intrinsic returns: its signature, and `emit(builder, *values)` as its code."""
    return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    address = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(address, _FLOATS.as_pointer())


def _fma(builder: Any, *terms: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    name = f"llvm.fma.v{WIDTH}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), terms)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _constant(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * WIDTH)


def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values), align=4)

    return _LANES(array, types.intp, types.intp), emit


def _store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _pointer(context, builder, signature, values), align=4)

    return types.void(array, types.intp, types.intp, _LANES), emit


def _splat(typing: Any, number: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_constant(0), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(_INTS, [0] * WIDTH))

    return _instruction(_LANES, emit, types.float32)


def _total(typing: Any, lanes: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for distance in (4, 2, 1):
            partners = ir.Constant(_INTS, [lane ^ distance for lane in range(WIDTH)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return _instruction(types.float32, emit, _LANES)


def _exp2(typing: Any, lanes: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        x = _maximum(builder, x, _constant(-80))
        x = builder.select(builder.fcmp_ordered("<", x, _constant(40)), x, _constant(40))
        # Adding 1.5 * 2^23 rounds x to an integer, and leaves that integer in the low bits.
        rounded = builder.fadd(x, _constant(1.5 * 2**23))
        fraction = builder.fsub(x, builder.fsub(rounded, _constant(1.5 * 2**23)))
        power = _constant(_EXP2[-1])
        for coefficient in reversed(_EXP2[:-1]):
            power = _fma(builder, power, fraction, _constant(coefficient))
        exponent = builder.shl(builder.bitcast(rounded, _INTS), ir.Constant(_INTS, [23] * WIDTH))
        return builder.bitcast(builder.add(builder.bitcast(power, _INTS), exponent), _FLOATS)

    return _instruction(_LANES, emit, _LANES)


def _define_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    apply = intrinsic(lambda typing, a, b: _instruction(_LANES, emit, _LANES, _LANES))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)

load = intrinsic(_load)
"""`load(array, row, column)`: eight neighbours in a row of a float32 matrix."""
store = intrinsic(_store)
"""`store(array, row, column, lanes)`."""
splat = intrinsic(_splat)
"""One number in every lane."""
total = intrinsic(_total)
"""The sum of the lanes."""
exp2 = intrinsic(_exp2)
"""2^x, with x clamped to [-80, 40] so that no later product is subnormal or infinite."""
fma = intrinsic(lambda typing, a, b, c: _instruction(_LANES, _fma, _LANES, _LANES, _LANES))
"""a * b + c, rounded once."""
