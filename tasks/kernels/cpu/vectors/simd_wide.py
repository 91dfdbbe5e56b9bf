"""Provides vectors with as many lanes as this processor has: 16 with AVX-512, and else 8.

They are for kernels in which no lane reads another, whose results are then the same at any width.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from metatransfer.tasks.kernels.cpu.vectors.lanes import (
    INT,
    Lanes,
    compare,
    constant,
    pointer,
    reader,
    repeater,
)

_FEATURES = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8
_PERMUTATION = "llvm.x86.avx512.permvar.sf.512" if LANES == 16 else "llvm.x86.avx2.permps"
LOOKUP_SIZE = 16
_INDICES = Lanes(LANES, types.uint32)


def _addresses(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the addresses of `array[start + offsets]`, which are the first three arguments."""
    array, start, offsets = values[:3]
    data = context.make_array(signature.args[0])(context, builder, array).data
    first = builder.gep(data, [start])
    addresses = ir.Constant(ir.VectorType(first.type, LANES), None)
    # llvmlite cannot spell an address computation on vectors in any other way.
    instruction = builder.gep(first, [INT(0)])
    instruction.type, instruction.indices = addresses.type, [offsets]
    return instruction


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _gather(typing: Any, array: Any, start: Any, offsets: Any) -> Any:
    result = Lanes(LANES, array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.masked.gather.v{LANES}{result.vector.element.intrinsic_name}.v{LANES}p0"
        addresses = _addresses(context, builder, signature, values)
        unused = constant(0, result.vector)
        return _call(builder, name, result.vector, addresses, INT(4), _ALL_LANES, unused)

    return result(array, types.intp, _INDICES), emit


def _scatter(typing: Any, array: Any, start: Any, offsets: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        name = f"llvm.masked.scatter.v{LANES}{lanes.vector.element.intrinsic_name}.v{LANES}p0"
        addresses = _addresses(context, builder, signature, values)
        _call(builder, name, ir.VoidType(), values[3], addresses, INT(4), _ALL_LANES)

    return types.void(array, types.intp, _INDICES, lanes), emit


def _look_up(typing: Any, array: Any, start: Any, indices: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table, first, wanted = values
        result = None
        for part in range(0, LOOKUP_SIZE, LANES):
            at = builder.add(first, first.type(part))
            entries = builder.load(pointer(context, builder, array, table, [at], LANES), align=4)
            found = _call(builder, _PERMUTATION, entries.type, entries, wanted)
            is_earlier = compare(builder, "<", wanted, constant(part, wanted.type))
            result = found if result is None else builder.select(is_earlier, result, found)
        return result

    return Lanes(LANES)(array, types.intp, _INDICES), emit


_ALL_LANES = constant(1, ir.VectorType(ir.IntType(1), LANES))

read = reader(LANES)
"""`read(array, index)` reads consecutive entries of a flat array."""
read_twice = reader(2 * LANES)
"""This reads twice as many, for long chains of operations that each wait for the one before."""
splat = repeater(Lanes(LANES))
"""`splat(x)` puts one number in each lane of float32."""
lane_numbers = intrinsic(
    lambda typing: (_INDICES(), lambda *_: ir.Constant(_INDICES.vector, list(range(LANES))))
)
"""`lane_numbers()` gives 0, 1, 2, ... as uint32."""
gather = intrinsic(_gather)
"""`gather(array, start, offsets)` reads `array[start + offsets]`, for offsets below 2^31."""
scatter = intrinsic(_scatter)
"""`scatter(array, start, offsets, lanes)` writes `array[start + offsets]`."""
look_up = intrinsic(_look_up) if "+avx2" in _FEATURES else gather
"""This is a faster `gather` of float32, from `LOOKUP_SIZE` entries that must all exist."""
