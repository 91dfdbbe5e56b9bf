"""Plain data as bytes whose reading runs no code, so that they may come from a stranger's folder.

The bytes are a line of JSON, then PyTorch's objects after their size, and then NumPy's arrays.
"""

import io
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

_FACTORIES = {each.__name__: each for each in (dict, list, set, int, float)}
_TORCH_TYPES = ("Tensor", "Parameter", "Size", "dtype", "device")


def _ordered_dict(items: Any, metadata: Any) -> Any:
    """Make a model's `state_dict`, which has the versions of its layers in an attribute."""
    made: Any = OrderedDict(items)
    if metadata is not None:
        made._metadata = metadata
    return made


def _items(value: Any) -> list[list[Any]]:
    return list(map(list, value.items()))


_KINDS: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "list": (list, lambda *items: list(items)),
    "tuple": (list, lambda *items: items),
    "set": (list, lambda *items: set(items)),
    "frozenset": (list, lambda *items: frozenset(items)),
    "dict": (_items, lambda *items: dict(items)),
    "Counter": (_items, lambda *items: Counter(dict(items))),
    "OrderedDict": (lambda v: [_items(v), getattr(v, "_metadata", None)], _ordered_dict),
    "defaultdict": (
        lambda v: [_FACTORIES[v.default_factory.__name__].__name__, _items(v)],
        lambda factory, items: defaultdict(_FACTORIES[factory], items),
    ),
    "deque": (lambda v: [list(v), v.maxlen], deque),
    "complex": (lambda v: [v.real, v.imag], complex),
    "bytes": (lambda v: [np.frombuffer(v, np.uint8)], lambda array: array.tobytes()),
}
"""For each of Python's types, how a value is taken apart, and how it is put together again."""


def to_bytes(value: object) -> bytes:
    """Encode a value, or raise a `TypeError` that names a part which is no plain data."""
    arrays, torch_part, tensors = io.BytesIO(), io.BytesIO(), []

    def encode(value: Any) -> Any:
        kind, module = type(value).__name__, type(value).__module__.partition(".")[0]
        if value is None or type(value) in (bool, int, float, str):
            return value
        if module in ("builtins", "collections", "metatransfer") and kind in _KINDS:
            try:
                return [kind, *map(encode, _KINDS[kind][0](value))]
            except (KeyError, AttributeError):
                raise TypeError("a defaultdict that makes no list, dict, set or number") from None
        if (
            type(value) is np.ndarray or isinstance(value, np.generic)
        ) and not value.dtype.hasobject:
            np.lib.format.write_array(arrays, np.asarray(value), allow_pickle=False)
            return ["array" if kind == "ndarray" else "scalar"]
        if module == "torch" and kind in _TORCH_TYPES:
            tensors.append(value)
            return ["torch"]
        raise TypeError(f"an object of the class {kind}")

    try:
        tree = json.dumps(encode(value)).encode()
    except RecursionError:
        raise TypeError("a container that holds itself") from None
    if tensors:
        sys.modules["torch"].save(tensors, torch_part)
    return b"".join(
        (tree, b"\n%d\n" % torch_part.tell(), torch_part.getbuffer(), arrays.getbuffer())
    )


def from_bytes(content: bytes) -> Any:
    """Decode what `to_bytes` has made. PyTorch is imported only for a value that needs it."""
    stream = io.BytesIO(content)
    tree, torch_part = json.loads(stream.readline()), stream.read(int(stream.readline()))

    def read_array() -> Any:
        return np.lib.format.read_array(stream, allow_pickle=False)

    makers = {kind: make for kind, (_, make) in _KINDS.items()}
    makers |= {"array": read_array, "scalar": lambda: read_array()[()]}
    if torch_part:
        import torch

        makers["torch"] = iter(torch.load(io.BytesIO(torch_part), weights_only=True)).__next__

    def decode(node: Any) -> Any:
        return makers[node[0]](*map(decode, node[1:])) if isinstance(node, list) else node

    return decode(tree)
