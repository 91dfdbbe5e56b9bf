from tasks.backend import Backend
from tasks.contract import Context, Item
from tasks.pairs import training
from tasks.registry import CPDS, SCMS, TASKS
from tasks.streams import Address

CPU = Backend.on("cpu")


def settings_for(**given):
    composition = TASKS.load(given)().compose(given)
    settings = {"task": TASKS.choose(given), **composition.chosen}
    for part in composition.parts:
        settings |= part.of(given).model_dump()
    assert set(given) <= set(settings)
    return settings


def address(replicate=0):
    return Address(7, "evaluation", replicate)


def make_scm(replicate=0, **given):
    settings = settings_for(**given)
    return SCMS.load(settings)(settings, address(replicate)), settings


def make_model(scm, settings, backend=CPU):
    return CPDS.load(settings).pretrain([training(scm, settings, backend)], settings, backend)[0]


def draw(scm, settings, episodes, backend=CPU):
    episodes = range(episodes) if isinstance(episodes, int) else episodes
    transfer = scm.transfer_model.of(settings)
    return backend.host(scm.sample(scm.key("episodes"), episodes, transfer, backend))


def with_density(scm, settings, episodes, backend=CPU):
    transfer = scm.transfer_model.of(settings)
    found = scm.sample_with_density(scm.key("episodes"), episodes, transfer, backend)
    return [backend.host(part) for part in found]


def run(replicates=1, backend=CPU, **given):
    settings = settings_for(**given)
    items = [Item(settings, address(replicate)) for replicate in range(replicates)]
    return TASKS.load(settings)().run(items, Context(backend, {}))
