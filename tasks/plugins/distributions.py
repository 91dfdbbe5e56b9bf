"""Sampling from the PyTorch distribution that a user's SCM returns."""

from torch import Tensor
from torch.distributions import Categorical, Distribution


def require_icdf(dist: object, owner: str) -> None:
    if not isinstance(dist, Distribution) or type(dist).icdf is Distribution.icdf:
        raise TypeError(f"{owner} must give a distribution with an icdf, not {dist}")


def inverse_cdf(dist: Distribution, quantiles: Tensor, owner: str) -> Tensor:
    """Return the values at `quantiles` [n]: int64 for a `Categorical`, and else float64."""
    shape = tuple(dist.batch_shape)
    if shape not in ((), (1,), quantiles.shape):
        raise ValueError(f"{owner} gave a batch of shape {shape}")
    if isinstance(dist, Categorical):
        cumulative = dist.probs.double().cumsum(-1)
        return (cumulative[..., :-1] < quantiles[:, None]).sum(-1)
    return dist.icdf(quantiles).double()
