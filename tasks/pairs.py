"""What `direction` and `adaptation` share: an SCM with its pretrained models."""

from collections.abc import Sequence
from dataclasses import dataclass

from tasks.backend import Backend
from tasks.batches import GroupedTask
from tasks.contract import Composition, Context, Item
from tasks.cpds.base import CPD, Training
from tasks.effort import Effort
from tasks.registry import CPDS, SCMS
from tasks.scms.base import SCM
from tasks.settings import SettingError, Values, digest


@dataclass(frozen=True)
class Pair:
    """A prepared replicate."""

    scm: SCM
    model: CPD
    nbytes: int


class PairTask(GroupedTask):
    """A task on pretrained pairs, which a worker keeps for later batches."""

    def compose_pair(self, given: Values) -> Composition:
        """Choose an SCM and a CPD that can model it."""
        scm = SCMS.load(given)
        chosen = {"scm": SCMS.choose(given), "cpd": CPDS.choose(given, scm.default_cpd)}
        cpd = CPDS.load(chosen)
        if cpd.domain != scm.domain:
            raise SettingError(
                f"cpd: '{chosen['cpd']}' models {cpd.domain}, but scm '{chosen['scm']}' gives "
                f"{scm.domain}. Leave cpd out to get '{scm.default_cpd}'."
            )
        return Composition(chosen, [scm.settings_model, scm.transfer_model, cpd.settings_model])

    def preparation(self, settings: Values) -> str:
        parts = (SCMS.load(settings).settings_model, CPDS.load(settings).settings_model)
        return digest(settings["scm"], settings["cpd"], [p.of(settings).identity() for p in parts])

    def prepare(self, items: Sequence[Item], context: Context) -> list[Pair]:
        """Each item's pair. Those that the cache lacks are pretrained together."""
        settings, backend = items[0].settings, context.backend
        key, cpd = self.preparation(settings), CPDS.load(settings)
        pairs = {item.address: context.cache.get((key, item.address)) for item in items}
        missing = [address for address, pair in pairs.items() if pair is None]
        if missing:
            scms = [SCMS.load(settings)(settings, address) for address in missing]
            models = cpd.pretrain([training(s, settings, backend) for s in scms], settings, backend)
            held = pair_effort(settings, backend).held_memory
            for address, scm, model in zip(missing, scms, models, strict=True):
                pairs[address] = context.cache[key, address] = Pair(scm, model, held)
        return [pair for item in items if (pair := pairs[item.address])]


def pair_effort(settings: Values, backend: Backend) -> Effort:
    scm, cpd = SCMS.load(settings), CPDS.load(settings)
    return scm.effort(settings, backend) + cpd.effort(settings, backend)


def training(scm: SCM, settings: Values, backend: Backend) -> Training:
    """What a learner may know about `scm`."""
    size = CPDS.load(settings).settings_model.of(settings).pretrain_samples
    key = scm.key("pretraining", "learner")
    if size is None:
        return Training(key, exact=scm.exact())
    return Training(key, samples=scm.observe(size, backend))
