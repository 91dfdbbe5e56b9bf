"""What the two-variable tasks share: an SCM with its pretrained models, and batches of them."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tasks.backend import Backend
from tasks.contract import Composition, Context, Item, Result, Task
from tasks.cpds.base import CPD, Training
from tasks.registry import CPDS, SCMS
from tasks.scms.base import SCM
from tasks.settings import SettingError, Values, digest


@dataclass(frozen=True)
class Pair:
    """A prepared replicate."""

    scm: SCM
    model: CPD
    nbytes: int


class PairTask(Task):
    """A task on pretrained pairs. It cuts a batch into groups of runs that can go in lockstep."""

    per_run: ClassVar[Collection[str]]
    """The settings that may differ within a group."""

    @abstractmethod
    def run_group(
        self, items: Sequence[Item], pairs: Sequence[Pair], backend: Backend
    ) -> list[Result]:
        """Run items whose settings differ in `per_run` alone. `seconds` is filled in later."""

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

    def run(self, items: Sequence[Item], context: Context) -> list[Result]:
        results: dict[int, Result] = {}
        for indices in self._groups(items, context.backend):
            started = time.perf_counter()
            group = [items[index] for index in indices]
            found = self.run_group(group, self._prepare(group, context), context.backend)
            seconds = (time.perf_counter() - started) / len(group)
            for index, result in zip(indices, found, strict=True):
                results[index] = replace(result, seconds=seconds)
        return [results[index] for index in range(len(items))]

    def _groups(self, items: Sequence[Item], backend: Backend) -> Iterator[list[int]]:
        alike = defaultdict(list)
        for index, item in enumerate(items):
            shared = [entry for entry in item.settings.items() if entry[0] not in self.per_run]
            alike[frozenset(shared)].append(index)
        for indices in alike.values():
            settings = items[indices[0]].settings
            each = pair_memory(settings, backend)
            each += CPDS.load(settings).effort(settings, backend).episode_memory
            size = max(1, backend.workspace // each)
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    def _prepare(self, items: Sequence[Item], context: Context) -> list[Pair]:
        settings, backend = items[0].settings, context.backend
        key, cpd = self.preparation(settings), CPDS.load(settings)
        pairs = {item.address: context.cache.get((key, item.address)) for item in items}
        missing = [address for address, pair in pairs.items() if pair is None]
        if missing:
            scms = [SCMS.load(settings)(settings, address) for address in missing]
            models = cpd.pretrain([training(s, settings, backend) for s in scms], settings, backend)
            for address, scm, model in zip(missing, scms, models, strict=True):
                prepared = Pair(scm, model, pair_memory(settings, backend))
                pairs[address] = context.cache[key, address] = prepared
        return [pair for item in items if (pair := pairs[item.address])]


def pair_memory(settings: Values, backend: Backend) -> int:
    """The peak bytes of preparing and holding one pair."""
    effort = CPDS.load(settings).effort(settings, backend)
    return SCMS.load(settings).memory(settings) + effort.model_memory


def training(scm: SCM, settings: Values, backend: Backend) -> Training:
    """What a learner may know about `scm`."""
    size = CPDS.load(settings).settings_model.of(settings).pretrain_samples
    key = scm.key("pretraining", "learner")
    if size is None:
        return Training(key, exact=scm.exact())
    return Training(key, samples=scm.observe(size, backend))
