from tasks.checks import CPU, address
from tasks.checks.scm import draw, with_density  # noqa: F401
from tasks.contract import Context, Item
from tasks.pairs import training
from tasks.registry import CPDS, SCMS, TASKS


def settings_for(**given):
    composition = TASKS.load(given)().compose(given)
    settings = {"task": TASKS.choose(given), **composition.chosen}
    for part in composition.parts:
        settings |= part.of(given).model_dump()
    assert set(given) <= set(settings)
    return settings


def make_scm(replicate=0, **given):
    settings = settings_for(**given)
    return SCMS.load(settings)(settings, address(replicate)), settings


def make_model(scm, settings, backend=CPU):
    return CPDS.load(settings).pretrain([training(scm, settings, backend)], settings, backend)[0]


def run(replicates=1, backend=CPU, **given):
    settings = settings_for(**given)
    items = [Item(settings, address(replicate)) for replicate in range(replicates)]
    return TASKS.load(settings)().run(items, Context(backend, {}))
