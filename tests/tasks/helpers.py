from metatransfer.tasks.bivariate.base import training_data
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.core.registry import CPDS, SCMS, TASKS
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.plugins.checks.base import CPU, replicate_id
from metatransfer.tasks.plugins.checks.scm import (
    draw,  # noqa: F401
    draw_with_density,  # noqa: F401
)


def settings_for(**overrides):
    composition = TASKS.load(overrides)().compose(overrides)
    settings = {"task": TASKS.choose(overrides), **composition.chosen}
    for part in composition.parts:
        settings |= part.of(overrides).model_dump()
    assert set(overrides) <= set(settings)
    return settings


def make_scm(replicate=0, **overrides):
    settings = settings_for(**overrides)
    return SCMS.load(settings)(settings, replicate_id(replicate)), settings


def make_model(scm, settings, backend=CPU):
    data = training_data(scm, settings, backend)
    return CPDS.load(settings).pretrain([data], settings, backend)[0]


def run(replicates=1, backend=CPU, **overrides):
    settings = settings_for(**overrides)
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in range(replicates)]
    return TASKS.load(settings)().run(runs, RunContext(backend, {}))


def batch_at(models, samples, rates, inner, backend):
    """A batch whose runs share the `inner` loop, each at its own rate."""
    settings = [inner.model_dump() | {"inner_lr": rate} for rate in rates]
    return EpisodeBatch(models, samples, settings, backend)
