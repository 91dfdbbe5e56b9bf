"""Gives the program of a log-density only if it computes what PyTorch does."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from metatransfer.errors import FallbackWarning
from metatransfer.tasks.bivariate.cpds.modules import LogDensity
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.networks.optimizers import SGD, StepRule
from metatransfer.tasks.kernels.cpu.programs.training import Program, Trainer
from metatransfer.tasks.plugins.tracing.symbols import UntraceableError
from metatransfer.tasks.plugins.tracing.tracer import trace

_COPIES, _SAMPLES, _SPREAD = 2, 6, 0.05
"""The check moves copies of the parameters by up to `_SPREAD`, and gives each its own samples."""
_TOLERANCE = 1e-5
"""This share of the largest value leaves room for code that computes a part in float32."""


def checked_program(
    name: str,
    single: Callable[[Sequence[Tensor], Tensor, Tensor], Tensor],
    batched: LogDensity,
    parameters: Sequence[Tensor],
    samples: Tensor,
) -> Program | None:
    """Trace `single`, and compare it with `batched`. If that fails, say why and return None.

    Both are the method `name`, without and with a first axis of copies. An error of `batched` is
    the user's, and is raised. `samples` are [2, n].
    """
    random = np.random.default_rng(0)

    def moved_copies(values: Tensor) -> Tensor:
        """Move each number by a small share of itself, so that a positive one stays so."""
        shares = torch.tensor(random.uniform(0, _SPREAD, (_COPIES, *values.shape)))
        return (values + shares * values.where(values != 0, 1)).requires_grad_()

    copies = list(map(moved_copies, parameters))
    parents, children = samples[:, np.arange(_COPIES * _SAMPLES) % samples.shape[1]].unflatten(
        1, (_COPIES, _SAMPLES)
    )
    scores = batched(copies, parents, children)
    gradients = torch.autograd.grad(scores.mean(1).sum(), copies, materialize_grads=True)
    try:
        program = trace(single, parameters, parents[0, :1], children[0, :1])._replace(name=name)
        start, data = flattened(copies), (parents.numpy(), children.numpy())
        frozen = Trainer(program, None, heartbeat).likelihoods(start[0], *(x[:1] for x in data))
        moved = start.copy()
        Trainer(program, StepRule(SGD, 1.0, _SAMPLES), heartbeat).fit(moved, *data, np.ones(1))
        _compare(frozen, scores[:1].sum(1).numpy(force=True))
        _compare(moved - start, flattened(gradients))
    except Exception as error:
        reason = f"it {error}" if isinstance(error, UntraceableError) else f"tracing gave {error!r}"
        message = f"{name} is computed by PyTorch, which is slower, since {reason:.200}."
        warnings.warn(message, FallbackWarning, stacklevel=1)
        return None
    return program


def flattened(tensors: Sequence[Tensor]) -> Floats:
    """Join tensors [copies, ...] into a new array [copies, numbers]."""
    return np.hstack([each.numpy(force=True).reshape(len(each), -1) for each in tensors])


def _compare(actual: Floats, expected: Floats) -> None:
    if not np.isfinite(expected).all():
        raise UntraceableError("is not finite near its first parameters")
    if not abs(actual - expected).max() <= _TOLERANCE * abs(expected).max():
        raise UntraceableError(
            "gives other values when traced, as when its samples affect each other"
        )
