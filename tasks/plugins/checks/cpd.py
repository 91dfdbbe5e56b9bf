"""What every CPD must do."""

import numpy as np

from metatransfer.tasks.bivariate.base import pretrained_models
from metatransfer.tasks.bivariate.cpds.base import MODULES, EpisodeBatch, frozen_log_likelihoods
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.plugins.checks.base import (
    collect_checks,
    expect,
    name_class,
    replicate_id,
    require,
)
from metatransfer.tasks.plugins.checks.scm import draw, make_scm


def pretraining_together_is_pretraining_alone(settings: Values, backend: Backend) -> None:
    """Train briefly, since many steps can blow up the differences that rounding makes."""
    settings = {**settings, "pretrain_steps": min(20, int(settings.get("pretrain_steps") or 0))}
    scms = [make_scm(settings, replicate) for replicate in range(3)]
    in_batch = pretrained_models(scms, settings, backend)[1]
    [single] = pretrained_models(scms[1:2], settings, backend)
    samples = [draw(scms[1], settings, 3)]
    together, alone = (
        backend.to_numpy(frozen_log_likelihoods([model], samples, backend))
        for model in (in_batch, single)
    )
    for module, name in enumerate(MODULES):
        method = f"{name_class(settings, 'cpd')}.{name}"
        is_finite = np.isfinite(alone[:, :, :, module]).all()
        require(is_finite, f"{method} gives log-densities that are not finite")
    require(
        np.allclose(together, alone, atol=1e-3),
        "a replicate's model depends on the others, or on draws from another generator",
    )


def both_modules_adapt_unless_the_rate_is_zero(settings: Values, backend: Backend) -> None:
    scm = make_scm(settings)
    [model] = pretrained_models([scm], settings, backend)
    samples = draw(scm, settings, 3)
    # At a rate of exactly 0, a kernel would compute no gradient.
    at_rates = [{**settings, "inner_lr": rate} for rate in (1e-12, 1e-3)]
    frozen, adapted = model.gains(EpisodeBatch([model] * 2, [samples] * 2, at_rates, backend))
    owner = name_class(settings, "cpd")
    require(
        np.isfinite(frozen).all(), f"{owner} has a log-density or a gradient that is not finite"
    )
    require(np.allclose(frozen, 0, atol=1e-3), "scores change without a step")
    for module, name in enumerate(MODULES):
        is_still = (abs(adapted - frozen)[..., module] <= 1e-7).all()
        require(not is_still, f"{owner}.{name} has no gradient")
    expect(np.isfinite(adapted).all(), f"{owner} diverges at an inner_lr of 0.001")


def a_blown_up_run_spoils_no_other(settings: Values, backend: Backend) -> None:
    diverging = RunInput({**settings, "episodes": 12, "inner_lr": 1e6}, replicate_id())
    stable = RunInput({**settings, "episodes": 12, "inner_lr": 0.003}, replicate_id())
    context = RunContext(backend, {})
    _, beside = DirectionTask().run([diverging, stable], context)
    [alone] = DirectionTask().run([stable], context)
    deltas = [result.tables["traces"]["delta"] for result in (beside, alone)]
    expect(
        beside.status != "diverged",
        f"{name_class(settings, 'cpd')} diverges at an inner_lr of 0.003",
    )
    require(np.allclose(deltas[0], deltas[1], atol=1e-4), "a run depends on its neighbour")


def entropies_are_those_of_the_marginals(settings: Values, backend: Backend) -> None:
    scm = make_scm(settings)
    [model] = pretrained_models([scm], settings, backend)
    samples = draw(scm, settings, 1, intervention="none", episode_length=20_000)
    scores = backend.to_numpy(frozen_log_likelihoods([model], [samples], backend))
    entropies = -scores[0, 0, :, 0].mean(axis=1)
    expect(
        np.allclose(model.entropies, entropies, atol=0.1),
        f"{name_class(settings, 'cpd')}.marginal fits new samples unlike its training samples",
    )


CHECKS = collect_checks(globals())
