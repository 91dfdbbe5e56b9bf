"""The PyTorch distributions that users' methods return are checked, sampled and scored here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from operator import attrgetter
from typing import Any, cast

import torch
from torch import OutOfMemoryError, Tensor
from torch.distributions import (
    Categorical,
    Cauchy,
    Distribution,
    Exponential,
    Laplace,
    Normal,
    Uniform,
)

from metatransfer.tasks.plugins.returns import wrong_return

_WITH_ICDF = "a Categorical, or a PyTorch distribution with an icdf, such as a Normal"
_STACKABLE: dict[type[Distribution], tuple[str, ...]] = {
    **dict.fromkeys((Normal, Laplace, Cauchy), ("loc", "scale")),
    Uniform: ("low", "high"),
    Exponential: ("rate",),
    Categorical: ("probs", "logits"),
}
"""These families are given by their parameters alone."""


@contextmanager
def unvalidated() -> Iterator[None]:
    """Turn off PyTorch's checks of distributions, which are slow and cannot run under `vmap`."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def count_states(dist: Distribution, rows: int, method: str) -> int:
    """Check that `rows` values can be drawn, and count the categories, or 0 if there are none."""
    has_icdf = isinstance(dist, Distribution) and type(dist).icdf is not Distribution.icdf
    if not (has_icdf or isinstance(dist, Categorical)):
        raise wrong_return(method, _WITH_ICDF, dist)
    if tuple(dist.batch_shape) not in ((), (1,), (rows,)):
        raise wrong_return(method, f"a distribution with the batch shape () or ({rows},)", dist)
    return dist.param_shape[-1] if isinstance(dist, Categorical) else 0


def checked(dist: Distribution, rows: int, categories: int, method: str) -> Distribution:
    """Return `dist` if it can give `rows` values, of so many `categories` or with 0 of scalars."""
    if count_states(dist, rows, method) != categories:
        expected = "a continuous distribution, as its domain is 'scalars'"
        if categories:
            expected = f"a Categorical over {categories} values, as its domain is 'categories'"
        raise wrong_return(method, expected, dist)
    return dist


def inverse_cdf(dist: Distribution, quantiles: Tensor, method: str) -> Tensor:
    """Return the values at `quantiles`: int64 for a `Categorical`, and else float64."""
    if isinstance(dist, Categorical):
        cumulative = dist.probs.double().cumsum(-1)
        return (cumulative[..., :-1] < quantiles[..., None]).sum(-1)
    try:
        values = dist.icdf(quantiles).detach().double()
    except NotImplementedError as error:
        raise wrong_return(method, _WITH_ICDF, dist, "A part of it has no icdf.") from error
    if values.shape != quantiles.shape:
        hint = f"{len(quantiles)} quantiles gave values of shape {tuple(values.shape)}."
        raise wrong_return(method, "a distribution of one number", dist, hint)
    return values


def log_density(dist: object, values: Tensor, method: str) -> Tensor:
    """Return the log-density of each of the `values`."""
    if not hasattr(dist, "log_prob") or isinstance(dist, type):
        raise wrong_return(method, "a PyTorch distribution", dist)
    try:
        log_p: Tensor = dist.log_prob(values)
    except (ValueError, RuntimeError, IndexError) as error:
        if isinstance(error, OutOfMemoryError):  # The runner then splits its batch.
            raise
        hint = f"Its log_prob raised {error!r:.200}."
        raise wrong_return(method, "a distribution of the data", dist, hint) from error
    if log_p.shape != values.shape:
        expected = f"a distribution of one number, with the batch shape () or ({len(values)},)"
        raise wrong_return(method, expected, dist)
    return log_p


class EpisodeDistributions:
    """Holds what the user's `method` has returned for some episodes, and uses it on all at once."""

    def __init__(self, method: str, categories: int) -> None:
        self._method, self._categories = method, categories
        self._parts: list[tuple[Tensor, Distribution, bool]] = []
        """Each has its episodes, and whether its batch has an axis for them or is flat."""

    def add(self, episodes: Tensor, dist: Distribution) -> None:
        """Add one distribution for the samples of all these episodes, one after the other."""
        self._parts.append((episodes, dist, False))

    def add_each(
        self, episodes: Sequence[int], make: Callable[[int], Distribution], length: int
    ) -> None:
        """Check and add a distribution for each episode, stacked into one where that can be."""
        check = partial(checked, rows=length, categories=self._categories, method=self._method)
        first, others = check(make(episodes[0])), episodes[1:]
        if others and type(first) in _STACKABLE:
            with unvalidated():
                dists = [first, *map(make, others)]
            if stacked := _stacked(dists):
                self._parts.append((torch.tensor(episodes), stacked, True))
                return
        for episode, dist in zip(episodes, [first, *map(check, map(make, others))], strict=True):
            self.add(torch.tensor([episode]), dist)

    def values(self, quantiles: Tensor) -> Tensor:
        """Return the values at `quantiles` [episodes, T]."""
        return self._map(inverse_cdf, quantiles)

    def log_densities(self, values: Tensor) -> Tensor:
        return self._map(log_density, values).detach().double()

    def _map(self, function: Callable[[Distribution, Tensor, str], Tensor], x: Tensor) -> Tensor:
        results = [
            function(dist, x[rows] if is_stacked else x[rows].flatten(), self._method)
            for rows, dist, is_stacked in self._parts
        ]
        order = torch.cat([rows for rows, *_ in self._parts]).argsort()
        return torch.cat([each.reshape(-1, x.shape[1]) for each in results])[order]


def _stacked(dists: Sequence[Distribution]) -> Distribution | None:
    """Return one distribution with the batch [len(dists), 1 or n], or None if they are unlike."""
    kind, shape = type(dists[0]), dists[0].batch_shape
    if any(type(each) is not kind or each._batch_shape != shape for each in dists):
        return None
    names = _STACKABLE[kind]
    stacked: Any = copy(dists[0])
    if kind is not Categorical:
        return cast(
            Distribution, type(stacked)(*(_stack(dists, n).view(len(dists), -1) for n in names))
        )
    # A new `Categorical` would normalise the probabilities again, and so round them.
    stacked._batch_shape = torch.Size([len(dists), shape.numel()])
    for name in names:
        setattr(stacked, name, _stack(dists, name).view(*stacked.batch_shape, -1))
    Categorical(stacked.probs)  # This checks them.
    return cast(Distribution, stacked)


def _stack(dists: Sequence[Distribution], name: str) -> Tensor:
    return torch.stack(list(map(attrgetter(name), dists)))
