"""Says in symbols what PyTorch's operations compute. `RULES` has them by their names in ATen.

A rule takes the operation's arguments, with a symbol for each tensor. Its result needs the right
entries in the right order, and gets its shape from PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import add, mul
from typing import Any

import numpy as np

from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.kernels.cpu.programs import interpreter as op
from metatransfer.tasks.plugins.tracing.symbols import Symbol

Axes = int | Sequence[int] | None


def as_integer(x: Symbol) -> Symbol:
    """Convert as x86 does, where NaN and the infinities give the lowest integer."""
    return (_abs(x) < 2.0**63).choose(_truncated(x), -(2.0**63))


def _truncated(x: Symbol) -> Symbol:
    return _sign(x) * _abs(x).apply(op.FLOOR)


def _sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


def _abs(x: Symbol) -> Symbol:
    return x.maximum(-x)


def _minimum(a: Symbol, b: Any) -> Symbol:
    return -(-a).maximum(-b)


def _clamp(x: Symbol, low: Any = None, high: Any = None) -> Symbol:
    x = x if low is None else x.maximum(low)
    return x if high is None else _minimum(x, high)


def _divide(a: Symbol, b: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode is None:
        return a / b
    return (a / b).apply(op.FLOOR) if rounding_mode == "floor" else _truncated(a / b)


def _power(x: Symbol | float, exponent: Symbol | float) -> Symbol:
    if isinstance(exponent, Symbol):
        return exponent.recording.apply(op.POWER, x, exponent)
    assert isinstance(x, Symbol)
    if exponent in (1, 2, 3, 4):
        return reduce(mul, [x] * int(exponent))
    return x.apply(op.SQRT) if exponent == 0.5 else x.apply(op.POWER, exponent)


def _log1p(x: Symbol) -> Symbol:
    """Take the logarithm of 1 + x, and make up for the rounding of that sum."""
    total = 1 + x
    return total.apply(op.LOG) + (total - 1).equals(x).choose(0, (x - (total - 1)) / total)


def _sigmoid(x: Symbol) -> Symbol:
    return 1 / (1 + (-x).apply(op.EXP))


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    return (x * beta > threshold).choose(x, _log1p((x * beta).apply(op.EXP)) * (1 / beta))


def _reduce(combine: Any, x: Symbol, dim: Axes = None, *_: Any, **__: Any) -> Symbol:
    axes = [dim] if isinstance(dim, int) else list(dim or range(len(x.shape)))
    return x.reduced(combine, axes) if x.shape else x


_sum, _amax = partial(_reduce, add), partial(_reduce, Symbol.maximum)


def _mean(x: Symbol, *arguments: Any, **_: Any) -> Symbol:
    total = _sum(x, *arguments)
    return total / (x.slots.size / total.slots.size)


def _max(x: Symbol, dim: int | None = None, *_: Any) -> Symbol | tuple[Symbol, Symbol]:
    """Return the largest entry and, along a `dim`, the first index that has it."""
    largest = _amax(x, dim)
    if dim is None:
        return largest
    indices = np.indices(x.shape)[dim]
    return largest, _reduce(_minimum, (x < largest).choose(x.shape[dim], indices), dim)


def _min(x: Symbol, *arguments: Any) -> Symbol | tuple[Symbol, Symbol]:
    found = _max(-x, *arguments)
    return -found if isinstance(found, Symbol) else (-found[0], found[1])


def _logsumexp(x: Symbol, dim: Axes, *_: Any) -> Symbol:
    largest = _amax(x, dim)
    shift = _abs(largest).equals(math.inf).choose(0, largest)
    return _sum((x - shift).apply(op.EXP), dim).apply(op.LOG) + shift


def _log_softmax(x: Symbol, dim: int, *_: Any) -> Symbol:
    shifted = x - _amax(x, dim)
    return shifted - _sum(shifted.apply(op.EXP), dim).apply(op.LOG)


def _softmax(x: Symbol, dim: int, *_: Any) -> Symbol:
    weights = (x - _amax(x, dim)).apply(op.EXP)
    return weights / _sum(weights, dim)


def _variance(
    x: Symbol, dim: Axes = None, correction: float | None = None, *_: Any, **__: Any
) -> Symbol:
    deviations = x - _mean(x, dim)
    total = _sum(deviations * deviations, dim)
    return total / (x.slots.size / total.slots.size - (1 if correction is None else correction))


def _pad(x: Symbol, widths: Sequence[int], value: float = 0) -> Symbol:
    """Pad the last axes, whose widths come in pairs from the end. A negative width cuts."""
    pairs = np.pad(np.reshape(widths, (-1, 2)), ((0, len(x.shape) - len(widths) // 2), (0, 0)))[
        ::-1
    ]
    kept = (slice(a, size - b) for (a, b), size in zip((-pairs).clip(0), x.shape, strict=True))
    filler = x.recording.symbol(value).slots
    return x[tuple(kept)].arranged(partial(np.pad, constant_values=filler), pairs.clip(0))


def _cumsum(x: Symbol, dim: int, **_: Any) -> Symbol:
    sums = accumulate(x.arranged(np.take, index, dim) for index in range(x.shape[dim]))
    return Symbol(x.recording, np.stack([each.slots for each in sums], dim))


def _matmul(a: Symbol, b: Symbol) -> Symbol:
    a, b = a.arranged(np.atleast_2d), b if len(b.shape) > 1 else b[:, None]
    total = a[..., :1] * b[..., :1, :]
    for k in range(1, a.shape[-1]):
        total = a[..., k : k + 1].apply(op.FMA, b[..., k : k + 1, :], total)
    return total


def _add_matmul(x: Symbol, a: Symbol, b: Symbol, beta: float = 1, alpha: float = 1) -> Symbol:
    product = _matmul(a, b)
    return x * beta + (product if len(b.shape) > 1 else product[:, 0]) * alpha


def _flat_places(x: Symbol) -> Ints:
    return np.arange(x.slots.size).reshape(x.shape)


def _offsets(x: Symbol, dim: int, index: Symbol) -> Symbol:
    """Return how far an index along `dim` leads in the flat array. A bad one ends the program."""
    return index.apply(op.INDEX, x.shape[dim]) * math.prod(x.shape[dim:][1:])


def _along(x: Symbol, dim: int, index: Symbol) -> tuple[Ints, Symbol]:
    """Return the places and offsets that `gather` reads."""
    places = _flat_places(x).take([0], dim)[tuple(map(slice, index.shape))]
    return places, _offsets(x, dim, index)


def _indexed(x: Symbol, indices: Sequence[Symbol | None]) -> tuple[Ints, Symbol]:
    """Return the places and offsets that `x[indices]` reads."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    first, *others = (_offsets(x, d, i + (i < 0) * x.shape[d]) for d, i in given.items())
    offsets = sum(others, first)
    places = _flat_places(x)[tuple(0 if d in given else slice(None) for d in range(len(x.shape)))]
    # The indices' axes take the place of the indexed ones if those are adjacent, and else go first.
    at, count = min(given) * (max(given) - min(given) < len(given)), len(offsets.shape)
    aligned = offsets[(..., *[None] * (places.ndim - at))]
    return np.expand_dims(places, tuple(range(at, at + count))), aligned


def _put(x: Symbol, where: tuple[Ints, Symbol], values: Any, accumulate: bool) -> Symbol:
    values = x.recording.symbol(values)
    if not accumulate:
        ones = x.recording.symbol(1)
        zeros = x.recording.symbol(np.zeros(x.shape))
        hits = zeros.scattered(*where, ones)
        return hits.choose(zeros.scattered(*where, values) / hits, x)
    return x.scattered(*where, values)


def _scatter(accumulate: bool, x: Symbol, dim: int, index: Symbol, values: Any) -> Symbol:
    values = values[tuple(map(slice, index.shape))] if isinstance(values, Symbol) else values
    return _put(x, _along(x, dim, index), values, accumulate)


def _at(x: Symbol, dim: int, index: Symbol) -> tuple[Ints, Symbol]:
    return _indexed(x, [*[None] * (dim % len(x.shape)), index.arranged(np.atleast_1d)])


def _bucketize(x: Symbol, edges: Symbol, right: bool = False, **_: Any) -> Symbol:
    is_after = (
        x[..., None] < edges if right else (x[..., None] < edges) + x[..., None].equals(edges)
    )
    return edges.shape[0] - _sum(is_after, -1)


_DIRECT = ("sqrt", "exp", "log", "sin", "cos", "floor", "round", "expm1", "atan", "erf", "erfc")
RULES: dict[str, Callable[..., Any]] = {
    **{
        name: partial(lambda operation, x: x.apply(operation), getattr(op, name.upper()))
        for name in (*_DIRECT, "lgamma", "digamma")
    },
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": mul,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": lambda a, b: a - _divide(a, b, "floor") * b,
    "neg": Symbol.__neg__,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply(op.SQRT),
    "pow": _power,
    "abs": _abs,
    "sgn": _sign,
    "sign": _sign,
    "trunc": _truncated,
    "ceil": lambda x: -(-x).apply(op.FLOOR),
    "log1p": _log1p,
    "log2": lambda x: x.apply(op.LOG) / math.log(2),
    "log10": lambda x: x.apply(op.LOG) / math.log(10),
    "tan": lambda x: x.apply(op.SIN) / x.apply(op.COS),
    "sinh": lambda x: (x.apply(op.EXPM1) - (-x).apply(op.EXPM1)) / 2,
    "cosh": lambda x: (x.apply(op.EXP) + (-x).apply(op.EXP)) / 2,
    "asinh": lambda x: _sign(x) * (_abs(x) + (x * x + 1).apply(op.SQRT)).apply(op.LOG),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh": lambda x: 2 * _sigmoid(2 * x) - 1,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "softplus": _softplus,
    "softplus_backward": lambda g, x, b, top: (x * b > top).choose(g, g * _sigmoid(x * b)),
    "relu": lambda x: x.maximum(0),
    "threshold_backward": lambda g, x, low: ((x < low) + x.equals(low)).choose(0, g),
    "maximum": Symbol.maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "where": Symbol.choose,
    "masked_fill": lambda x, mask, value: mask.choose(value, x),
    "eq": Symbol.equals,
    "ne": lambda a, b: 1 - a.equals(b),
    "lt": Symbol.__lt__,
    "gt": Symbol.__gt__,
    "le": lambda a, b: (a < b) + a.equals(b),
    "ge": lambda a, b: (a > b) + a.equals(b),
    "isnan": lambda x: 1 - x.equals(x),
    "logical_not": lambda x: x.equals(0),
    "logical_and": lambda a, b: a.choose(b, 0),
    "logical_or": lambda a, b: a.choose(1, b),
    "conj_physical": lambda x: x,
    "sum": _sum,
    "prod": partial(_reduce, mul),
    "mean": _mean,
    "var": _variance,
    "var_mean": lambda x, *more, **options: (_variance(x, *more, **options), _mean(x, *more[:1])),
    "amax": _amax,
    "amin": partial(_reduce, _minimum),
    "max": _max,
    "min": _min,
    "cumsum": _cumsum,
    "logsumexp": _logsumexp,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda g, y, dim, _: g - y.apply(op.EXP) * _sum(g, dim),
    "_softmax": _softmax,
    "_softmax_backward_data": lambda g, y, dim, _: y * (g - _sum(g * y, dim)),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _matmul),
    **dict.fromkeys(("addmm", "addmv"), _add_matmul),
    "constant_pad_nd": _pad,
    "bucketize": _bucketize,
    "gather": lambda x, dim, index, **_: x.gathered(*_along(x, dim, index)),
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
    "index": lambda x, indices: x.gathered(*_indexed(x, indices)),
    "index_put": lambda x, indices, new, add=False: _put(x, _indexed(x, indices), new, add),
    "index_select": lambda x, dim, index: x.gathered(*_at(x, dim, index)),
    "index_add": lambda x, dim, index, new: x.scattered(*_at(x, dim, index), new),
    "embedding": lambda x, index, *_: x.gathered(*_indexed(x, [index])),
}
