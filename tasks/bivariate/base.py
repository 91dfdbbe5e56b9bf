"""Prepares an SCM with its pretrained models, for the tasks `direction` and `adaptation`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from metatransfer.errors import SettingError
from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, TrainingData
from metatransfer.tasks.bivariate.scms.base import BatchedSCM
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.registry import CPDS, SCMS
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import Composition, RunContext, RunInput


@dataclass(frozen=True)
class PreparedPair:
    """Holds one replicate's SCM and pretrained models, with their key and size in the cache."""

    key: Hashable
    scm: BatchedSCM
    model: BatchedCPD
    nbytes: int


class BivariateTask(GroupedTask):
    """Runs on pretrained pairs of models, which a worker keeps for later batches."""

    def compose_pair(self, settings: Values) -> Composition:
        """Choose an SCM and a CPD that can model it."""
        scm = SCMS.load(settings)
        chosen = {"scm": SCMS.choose(settings), "cpd": CPDS.choose(settings, scm.default_cpd)}
        cpd = CPDS.load(chosen)
        if cpd.domain != scm.domain:
            raise SettingError(
                f"cpd: '{chosen['cpd']}' models {cpd.domain}, but scm '{chosen['scm']}' gives "
                f"{scm.domain}. Leave cpd out to get '{scm.default_cpd}'."
            )
        return Composition(chosen, [scm.settings_model, scm.transfer_model, cpd.settings_model])

    def preparation(self, settings: Values) -> str:
        parts = (SCMS.load(settings).settings_model, CPDS.load(settings).settings_model)
        identities = [part.of(settings).model_dump() for part in parts]
        return digest(settings["scm"], settings["cpd"], identities)

    def prepare(self, runs: Sequence[RunInput], context: RunContext) -> list[PreparedPair]:
        """Return each run's pair. The pairs that the cache lacks are pretrained together."""
        settings, backend = runs[0].settings, context.backend
        key = self.preparation(settings)
        pairs = {run.replicate_id: context.cache.get((key, run.replicate_id)) for run in runs}
        missing = [replicate_id for replicate_id, pair in pairs.items() if pair is None]
        if missing:
            scms = [SCMS.load(settings)(settings, replicate_id) for replicate_id in missing]
            models = pretrained_models(scms, settings, backend)
            nbytes = pair_cost(settings, backend).retained_memory
            for replicate_id, scm, model in zip(missing, scms, models, strict=True):
                pair = PreparedPair((key, replicate_id), scm, model, nbytes)
                pairs[replicate_id] = context.cache[pair.key] = pair
        return cast(list[PreparedPair], [pairs[run.replicate_id] for run in runs])


def pair_cost(settings: Values, backend: Backend) -> Cost:
    scm, cpd = SCMS.load(settings), CPDS.load(settings)
    return scm.cost(settings, backend) + cpd.cost(settings, backend)


def pretrained_models(
    scms: Sequence[BatchedSCM], settings: Values, backend: Backend
) -> list[BatchedCPD]:
    data = [training_data(scm, settings, backend) for scm in scms]
    return CPDS.load(settings).pretrain(data, settings, backend)


def training_data(scm: BatchedSCM, settings: Values, backend: Backend) -> TrainingData:
    """Return all that a learner may know about `scm`: its distribution, or samples of it."""
    size = CPDS.load(settings).settings_model.of(settings).pretrain_samples
    key = scm.key("pretraining", "learner")
    if size is None:
        return TrainingData(key, exact=scm.exact())
    return TrainingData(key, samples=scm.observe(size, backend))
