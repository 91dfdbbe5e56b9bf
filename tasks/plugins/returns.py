"""What a user's method returns is converted here, or refused by an error that names both."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metatransfer.tasks.core.backend import Floats

_MAX_SHOWN = 80


class ContractError(TypeError):
    """A user's method breaks its contract. The message is one line, which starts with its name."""


def wrong_return(method: str, expected: str, value: object, hint: str = "") -> ContractError:
    """Make the error for a `method`, named as `Class.method`, that has returned `value`."""
    message = f"{method} must return {expected}, and it returned {describe(value)}. {hint}"
    return ContractError(message.rstrip())


def describe(value: Any) -> str:
    """Say in part of a line what a value is: by its shape if it has one, and else as it prints."""
    kind = type(value).__name__
    kind = f"an {kind}" if kind[0] in "AEIO" or kind == "ndarray" else f"a {kind}"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if hasattr(value, "batch_shape"):
        kind += f" over {value.param_shape[-1]} values" if kind == "a Categorical" else ""
        return f"{kind} with the batch shape {tuple(value.batch_shape)}"
    if getattr(value, "ndim", 0) or hasattr(value, "detach"):
        return f"{kind} of shape {tuple(value.shape)}"
    if isinstance(value, Mapping):
        return f"{kind} with the keys {list(value)!r:.200}"
    text = " ".join(repr(value).split())
    text = text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}…"
    return "None" if value is None else kind if text.startswith("<") else f"{kind}, {text}"


def as_floats(
    value: Any, shape: tuple[int, ...] | None, method: str, expected: str, hint: str = ""
) -> Floats:
    """Copy a number, a list, a tensor or a matrix of any kind into an array, or refuse it."""
    try:
        numbers = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value
        array = np.array(numbers.toarray() if hasattr(numbers, "toarray") else numbers, float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise wrong_return(method, expected, value, hint) from error
    if shape == () and array.size == 1:
        array = array.reshape(())
    if value is None or shape not in (None, array.shape):
        raise wrong_return(method, expected, value, hint)
    return array
