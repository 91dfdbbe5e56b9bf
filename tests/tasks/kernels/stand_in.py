"""A device that stands in for a GPU, and holds real values.

Its tensors claim to be on `meta`, and each hides one on the CPU. As on a GPU, they do not mix with
the host's tensors, and become arrays only by an explicit copy. A recorded step is captured as by a
CUDA graph: Python runs once more, to no effect, and may neither read from the device nor copy to
it. Streams, the allocator and Triton are not modelled.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.kernels.gpu import cuda_graphs

DEVICE, HOST = torch.device("meta"), torch.device("cpu")
BACKEND = Backend("meta", compiled=False, workspace=2**27)
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.hidden = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return StandIn.current.__torch_dispatch__(function, types, args, kwargs)

    def numpy(self, force=False):
        assert force, "a tensor on the device is used as an array"
        assert not StandIn.current.is_capturing, "the host reads during a capture"
        return self.hidden.detach().numpy().copy()

    def tolist(self):
        return self.numpy(force=True).tolist()


class Graph:
    """The operations of a capture, which are replayed on the same memory."""

    def __init__(self):
        self.operations, self.overwritten = [], {}

    def keep_old_values(self, function, args, kwargs):
        given = dict(zip((each.name for each in function._schema.arguments), args, strict=False))
        for argument in function._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                memory = (given | kwargs)[argument.name].untyped_storage()
                self.overwritten.setdefault(memory.data_ptr(), (memory, memory.clone()))

    def replay(self):
        StandIn.current.replays += 1
        with torch.no_grad(), _disable_current_modes(), torch._C.DisableTorchFunction():
            for function, args, kwargs, results in self.operations:
                again = function(*args, **kwargs)
                for old, new in zip(tree_leaves(results), tree_leaves(again), strict=True):
                    if old is not None and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


class StandIn(TorchDispatchMode):
    """Computes the device's operations on the hidden tensors, and counts recordings and replays."""

    current = None
    graph, is_capturing, recordings, replays = None, False, 0, 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def record(self, step):
        """Call `step` twice, with the effect of once. The next step's inputs may not exist yet."""
        for is_capture in (False, True):
            graph = self.graph = Graph()
            self.is_capturing = is_capture
            try:
                step()
            finally:
                self.graph, self.is_capturing = None, False
            with _disable_current_modes():
                for memory, old_values in () if is_capture else graph.overwritten.values():
                    memory.copy_(old_values)
        self.recordings += 1
        return graph.replay

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        target = kwargs.get("device")
        if target != DEVICE and not any(isinstance(each, OnDevice) for each in tensors):
            return function(*args, **kwargs)
        self._check(function.overloadpacket.__name__, args, tensors, target)
        args, kwargs = tree_map_only(OnDevice, lambda each: each.hidden, (args, kwargs))
        kwargs |= {"device": HOST} if target else {}
        changes_shape = torch.Tag.inplace_view in function.tags
        is_captured = self.graph and not (function.is_view or changes_shape)
        if is_captured:
            self.graph.keep_old_values(function, args, kwargs)
        results = function(*args, **kwargs)
        if is_captured:
            self.graph.operations.append((function, args, kwargs, results))
        if target == HOST:
            return results
        in_place = function._schema.is_mutable and not changes_shape
        given = {id(getattr(each, "hidden", each)): each for each in tensors if in_place}
        return tree_map_only(
            torch.Tensor, lambda x: given[id(x)] if id(x) in given else OnDevice(x), results
        )

    def _check(self, name, args, tensors, target):
        on_host = any(each.dim() and not isinstance(each, OnDevice) for each in tensors)
        is_indexed = name in INDEXING and isinstance(args[0], OnDevice)
        assert not on_host or is_indexed or name in ("_to_copy", "copy_"), f"{name} mixes devices"
        if self.is_capturing:
            has_mask = is_indexed and any(i.dtype == torch.bool for i in args[1] if i is not None)
            assert not (on_host or target == HOST), f"{name} copies during a capture"
            assert not (has_mask or name in WAITING), f"{name} waits during a capture"


class PythonData(TorchFunctionMode):
    """`meta` would drop numbers and lists, so they are made into tensors on the host first."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, is_on_device = kwargs or {}, bool(args) and isinstance(args[0], OnDevice)
        if function is torch.Tensor.new_tensor and is_on_device:
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs).to(DEVICE)
        is_for_device = str(kwargs.get("device")) == "meta" and not is_on_device
        if function in (torch.tensor, torch.as_tensor) and is_for_device:
            values = function(*args, **kwargs | {"device": HOST})
            if not values.dim():  # CUDA fills in a single number without a copy.
                return torch.full((), values.item(), dtype=values.dtype, device=DEVICE)
            return values.to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and is_on_device:
            tensor, index, *value = args
            index = tuple(
                torch.as_tensor(each) if isinstance(each, list | np.ndarray) else each
                for each in (index if isinstance(index, tuple) else [index])
            )
            args = tensor, index, *(tensor.new_full((), v) if np.isscalar(v) else v for v in value)
        return function(*args, **kwargs)


@contextmanager
def standing_in(min_steps=2):
    """Within this block `BACKEND` computes, and records loops of `min_steps` steps or more."""
    device = StandIn.current = StandIn()
    graphs = {"record": device.record, "can_record": lambda _: True, "_MIN_STEPS": min_steps}
    # Inference mode would hide from the stand-in how an operation is composed.
    with (
        patch.multiple(cuda_graphs, **graphs),
        patch.object(torch, "inference_mode", lambda on=True: torch.set_grad_enabled(not on)),
        PythonData(),
        device,
    ):
        yield device
