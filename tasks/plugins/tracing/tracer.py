"""Follows PyTorch's operations on one sample, and records a log-density and its gradient.

Each tensor's memory has an array of slots beside it. So views and changes in place need no rules.
This file uses two private interfaces of PyTorch: dispatch modes, and the table of decompositions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.kernels.cpu.programs import interpreter as op
from metatransfer.tasks.kernels.cpu.programs.training import (
    CHILD,
    FACTOR,
    FIRST_PARAMETER,
    PARENT,
    Program,
)
from metatransfer.tasks.plugins.tracing.operations import RULES, as_integer
from metatransfer.tasks.plugins.tracing.symbols import Recording, Symbol, UntraceableError

_TYPES = torch.float64, torch.float32, torch.int64, torch.int32, torch.bool
_READ_ONLY_SHAPES = {
    *("_unsafe_view", "empty_like", "zeros_like", "ones_like", "full_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}
_ARRANGE = {
    *("clone", "cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed"),
    *("select_backward", "slice_backward", "diagonal_backward"),
}
"""These operations only move entries and fill in zeros, so they can be done to the slots."""
_SOURCES = {"_to_copy": 0, "copy": 1, "fill": 1}
"""These operations convert the argument of this position to the type of their result."""
_FOLLOWED = {*RULES, *_ARRANGE, *_SOURCES, "zero"}
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_not": "logical_not"}


class _Tracer(TorchDispatchMode):
    """Computes as usual, and records all that depends on the tensors that it has been given."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording
        self._memories: dict[int, tuple[Tensor, Ints]] = {}
        """The slots by their memory's address, with a tensor that keeps that memory in use."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep PyTorch from importing its compiler, which takes seconds."""
        return False

    def symbol(self, tensor: Tensor) -> Symbol:
        if self._is_traced(tensor):
            return Symbol(self._recording, self._slots(tensor).copy())
        return self._recording.symbol(tensor.numpy(force=True))

    def assign(self, tensor: Tensor, slots: Ints) -> None:
        if tensor.dtype not in _TYPES:
            raise UntraceableError(f"computes in {tensor.dtype}")
        if not self._is_traced(tensor):
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            memory = np.empty(size, int)
            if size > tensor.numel():  # It is a part of a constant, whose other entries stay.
                memory = self.symbol(tensor.detach().as_strided([size], [1], 0)).slots
            self._memories[tensor.untyped_storage().data_ptr()] = tensor, memory
        self._slots(tensor)[...] = slots.reshape(tensor.shape)

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__.removesuffix("_")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        # `one_hot` reads its integers only to check their range, as the program does too.
        is_check = name == "_local_scalar_dense" and not tensors[0].is_floating_point()
        if is_check or name in _READ_ONLY_SHAPES or not any(map(self._is_traced, tensors)):
            return function(*args, **kwargs)
        if function.is_view or torch.Tag.inplace_view in function.tags:
            results = function(*args, **kwargs)
            if all(self._is_traced(each) or not each.numel() for each in tree_leaves(results)):
                return results  # Else it has made a copy, as `reshape` and `to` may.
        if all(tensor.dtype == torch.bool for tensor in tensors):
            name = _LOGICAL.get(name, name)
        if name not in _FOLLOWED or function.namespace != "aten":
            with self:  # PyTorch may be able to spell the operation in simpler ones.
                results = decomposition_table.get(function, function.decompose)(*args, **kwargs)
            if results is NotImplemented:
                raise UntraceableError(f"uses the operation {name}")
            return results
        if any(t.dtype == torch.bool for t in tensors[1:]) and name in ("index", "index_put"):
            raise UntraceableError("indexes by a mask")
        symbols = self._follow(name, function, args, kwargs)
        results = function(*args, **kwargs)
        for result, symbol in zip(tree_leaves(results), tree_leaves(symbols), strict=True):
            source = args[_SOURCES[name]] if name in _SOURCES else None
            self.assign(result, _converted(symbol, result.dtype, source).slots)
        return results

    def _follow(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Return the symbols of an operation's results."""
        recording = self._recording
        symbols, options = tree_map_only(Tensor, self.symbol, (args, kwargs))
        if name in _ARRANGE:  # A zero that the operation fills in must become the slot of 0.
            shifted = tree_map_only(
                Symbol, lambda s: torch.tensor(s.slots - recording.zero), symbols
            )
            return Symbol(
                recording, np.asarray(function(*shifted, **kwargs).numpy() + recording.zero)
            )
        if name in RULES:
            return RULES[name](*symbols, **options)
        value = recording.symbol(symbols[_SOURCES[name]] if name in _SOURCES else 0)
        return value.arranged(np.broadcast_to, symbols[0].shape)

    def _is_traced(self, tensor: Tensor) -> bool:
        return bool(tensor.numel()) and tensor.untyped_storage().data_ptr() in self._memories

    def _slots(self, tensor: Tensor) -> Ints:
        _, memory = self._memories[tensor.untyped_storage().data_ptr()]
        strides = [stride * memory.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(
            memory[tensor.storage_offset() :], tensor.shape, strides
        )


def _converted(symbol: Symbol, dtype: torch.dtype, source: object) -> Symbol:
    """Round a result to its type. `source` is what it was converted from, if it was."""
    if dtype == torch.float32:
        return symbol.apply(op.TO_FLOAT32)
    if dtype == torch.bool:
        return symbol.choose(1, 0)
    is_real = source.is_floating_point() if isinstance(source, Tensor) else source is not None
    return as_integer(symbol) if is_real and not dtype.is_floating_point else symbol


def trace(
    log_density: Callable[[Sequence[Tensor], Tensor, Tensor], Tensor],
    parameters: Sequence[Tensor],
    parent: Tensor,
    child: Tensor,
) -> Program:
    """Turn a function of the parameters and of one sample [1] into a program."""
    parameters = [each.detach().clone().requires_grad_() for each in parameters]
    parent, child = parent.clone(), child.clone()
    bounds = FIRST_PARAMETER + np.cumsum([0, *(each.numel() for each in parameters)])
    recording = Recording(int(bounds[-1]))
    tracer, places = _Tracer(recording), list(map(np.arange, bounds, bounds[1:]))
    inputs = np.array(PARENT), np.array(CHILD), *places
    for tensor, slots in zip((parent, child, *parameters), inputs, strict=True):
        tracer.assign(tensor, slots)
    with tracer, torch.enable_grad():
        score = log_density(parameters, parent, child).sum()
        gradients = [torch.zeros_like(each) for each in parameters]
        if score.requires_grad:
            gradients = list(torch.autograd.grad(score, parameters, materialize_grads=True))
    total, *slopes = (tracer.symbol(each) for each in (score, *gradients))
    return _assemble(recording, total.apply(op.COPY), slopes, places)


def _assemble(
    recording: Recording, score: Symbol, gradients: Sequence[Symbol], places: Sequence[Ints]
) -> Program:
    """Keep the instructions that are needed, and number their slots without gaps."""
    inputs = FIRST_PARAMETER + sum(map(len, places))

    def apart(symbol: Symbol) -> Ints:
        """Copy what lies in the inputs' slots, since the parameters change while it is read."""
        return (symbol.apply(op.COPY) if (symbol.slots < inputs).any() else symbol).slots

    steps = []
    columns: tuple[Any, ...]
    for gradient, own in zip(gradients, places, strict=True):
        slots = gradient.slots.ravel()
        if len(slots) and slots[0] in recording.sparse and (np.diff(slots) == 1).all():
            where, values, offsets = recording.sparse[slots[0]]  # Only a few entries move.
            columns = op.SCATTER, own[where], apart(values), FACTOR, offsets.slots
        else:
            columns = op.ADD_PRODUCT, own, apart(gradient).ravel(), FACTOR, FACTOR
        steps.append(np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, 5))
    ascent = np.concatenate(steps, dtype=np.int32)
    is_needed = np.arange(recording.size) < inputs
    is_needed[score.slots] = True
    forward = recording.needed_code(is_needed)
    is_known = is_needed.copy()
    is_needed[ascent[:, 2:]] = True
    both = recording.needed_code(is_needed)
    backward = both[~is_known[both[:, 1]]]
    constants = np.zeros(recording.size)
    constants[list(recording.constants.values())] = list(map(float.fromhex, recording.constants))
    numbers = np.cumsum(is_needed) - 1
    for code in (forward, backward, ascent):
        code[:, 1:] = numbers[code[:, 1:]]
    return Program(forward, backward, ascent, constants[is_needed], int(numbers[score.slots]))
