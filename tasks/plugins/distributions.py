"""The PyTorch distributions that users' methods return are checked, sampled and scored here."""

from torch import OutOfMemoryError, Tensor
from torch.distributions import Categorical, Distribution

from metatransfer.tasks.plugins.returns import wrong_return

_WITH_ICDF = "a Categorical, or a PyTorch distribution with an icdf, such as a Normal"


def count_states(dist: Distribution, rows: int, method: str) -> int:
    """Check that `rows` values can be drawn, and count the categories, or 0 if there are none."""
    has_icdf = isinstance(dist, Distribution) and type(dist).icdf is not Distribution.icdf
    if not (has_icdf or isinstance(dist, Categorical)):
        raise wrong_return(method, _WITH_ICDF, dist)
    if tuple(dist.batch_shape) not in ((), (1,), (rows,)):
        raise wrong_return(method, f"a distribution with the batch shape () or ({rows},)", dist)
    return dist.param_shape[-1] if isinstance(dist, Categorical) else 0


def inverse_cdf(dist: Distribution, quantiles: Tensor, method: str) -> Tensor:
    """Return the values at `quantiles` [n]: int64 for a `Categorical`, and else float64."""
    if isinstance(dist, Categorical):
        cumulative = dist.probs.double().cumsum(-1)
        return (cumulative[..., :-1] < quantiles[:, None]).sum(-1)
    try:
        values = dist.icdf(quantiles).detach().double()
    except NotImplementedError as error:
        raise wrong_return(method, _WITH_ICDF, dist, "A part of it has no icdf.") from error
    if values.shape != quantiles.shape:
        hint = f"{len(quantiles)} quantiles gave values of shape {tuple(values.shape)}."
        raise wrong_return(method, "a distribution of one number", dist, hint)
    return values


def log_density(dist: object, values: Tensor, method: str) -> Tensor:
    """Return the log-density of each of the `values` [n]."""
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
