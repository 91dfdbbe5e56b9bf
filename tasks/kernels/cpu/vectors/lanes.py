"""Defines SIMD vectors as Numba types, with their operators and the parts of other instructions.

Spelling the vectors out, rather than hoping for the auto-vectoriser, fixes the order of every sum.
LLVM splits them into whatever registers the processor has. Kernels use `simd` and `simd_wide`.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

INT = ir.IntType(32)
_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.uint32: INT,
    types.uint64: ir.IntType(64),
}


class Lanes(types.Type):  # type: ignore[misc]
    """This type is a vector of `width` numbers, of float32, float64, uint32 or uint64."""

    def __init__(self, width: int, dtype: Any = types.float32) -> None:
        super().__init__(f"{width} x {dtype}")
        self.width, self.dtype = width, dtype

    @property
    def vector(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.dtype], self.width)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def instruction(result: Any, emit: Callable[..., Any], *arguments: Any) -> Any:
    """Return an intrinsic's signature, and `emit(builder, *values)` as its code."""
    return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)


def constant(value: float, vector: Any) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def shuffle(builder: Any, first: Any, lanes: Iterable[int], second: Any = None) -> Any:
    """Pick the given lanes. Those of `second` are numbered after those of `first`."""
    chosen = list(lanes)
    order = ir.Constant(ir.VectorType(INT, len(chosen)), chosen)
    return builder.shuffle_vector(first, first if second is None else second, order)


def broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """Put a number of the type `kind` in each of the `lanes`. A vector is returned as it is."""
    if isinstance(kind, Lanes):
        return value
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(constant(0, lanes.vector), number, INT(0))
    return shuffle(builder, first, [0] * lanes.width)


def lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Define an instruction on lanes of one type, where a number is repeated in every lane."""
    [result] = {kind for kind in kinds if isinstance(kind, Lanes)}

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(builder, *(broadcast(context, builder, *pair, result) for pair in pairs))

    return result(*kinds), generate


def compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return (builder.icmp_unsigned if _has_integers(a) else builder.fcmp_ordered)(symbol, a, b)


def _has_integers(value: Any) -> bool:
    return isinstance(value.type.element, ir.IntType)


def choice(symbol: str) -> Any:
    """Make the intrinsic `(a, b, c, d)`, which gives c where `a symbol b` holds, and else d."""

    def typed(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        result = next(kind for kind in (c, d, a) if isinstance(kind, Lanes))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = zip(values, signature.args, (a, a, result, result), strict=True)
            left, right, *options = (broadcast(context, builder, *each) for each in arguments)
            return builder.select(compare(builder, symbol, left, right), *options)

        return result(a, b, c, d), generate

    return intrinsic(typed)


def call(builder: Any, name: str, *terms: Any) -> Any:
    """Call one of LLVM's functions on vectors of floats."""
    vector = terms[0].type
    kind = ir.FunctionType(vector, [vector] * len(terms))
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), terms)


def pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, width: int) -> Any:
    """Return a pointer to `width` consecutive entries of an array of the type `kind`."""
    structure = context.make_array(kind)(context, builder, array)
    address = cgutils.get_item_pointer(context, builder, kind, structure, index)
    return builder.bitcast(address, Lanes(width, kind.dtype).vector.as_pointer())


def emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Load from the array that is the first argument, at the index that follows it."""
    width = signature.return_type.width
    address = pointer(context, builder, signature.args[0], values[0], values[1:], width)
    return builder.load(address, align=4)


def emit_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Store the last argument in the array that is the first, at the index between them."""
    array, *index, lanes = values
    address = pointer(context, builder, signature.args[0], array, index, lanes.type.count)
    builder.store(lanes, address, align=4)


def reader(width: int) -> Any:
    """Make the intrinsic `(array, index)`, which reads `width` entries of a flat array."""
    return intrinsic(
        lambda typing, array, index: (Lanes(width, array.dtype)(array, types.intp), emit_load)
    )


def repeater(lanes: Lanes) -> Any:
    """Make the intrinsic that puts one number in each of the `lanes`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return broadcast(context, builder, values[0], lanes.dtype, lanes)

    return intrinsic(lambda typing, number: (lanes(lanes.dtype), generate))


def converter(dtype: Any, **operations: str) -> Any:
    """Make the intrinsic that converts lanes to `dtype`, by the operation given for their type."""

    def typed(typing: Any, lanes: Any) -> Any:
        result, name = Lanes(lanes.width, dtype), operations[str(lanes.dtype)]
        return instruction(
            result, lambda builder, x: getattr(builder, name)(x, result.vector), lanes
        )

    return intrinsic(typed)


def _define_operator(symbol: Any, on_reals: str | None, on_integers: str | None) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, str(on_integers if _has_integers(a) else on_reals))(a, b)

    apply = intrinsic(lambda typing, a, b: lanewise(emit, a, b))

    def implementation(a: Any, b: Any) -> Any:
        return apply(a, b)

    def select(a: Any, b: Any) -> Any:
        return implementation if Lanes in (type(a), type(b)) else None

    overload(symbol)(select)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", None)
_define_operator(operator.and_, None, "and_")
_define_operator(operator.xor, None, "xor")
_define_operator(operator.lshift, None, "shl")
_define_operator(operator.rshift, None, "lshr")
