"""Runs for the benchmarks, without a study around them. A setting that is not used is left out."""

from metatransfer.schema import Value
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.core.loader import split_reference
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.task import RunInput


def run_inputs(replicates: int, **given: Value) -> list[RunInput]:
    for reference in filter(split_reference, given.values()):
        Resolver().load_class(str(reference))
    composition = TASKS.load(given)().compose(given)
    settings: dict[str, Value] = {"task": TASKS.choose(given), **composition.chosen}
    for part in composition.parts:
        settings |= part.of(given).model_dump()
    return [RunInput(settings, ReplicateId(0, "evaluation", index)) for index in range(replicates)]
