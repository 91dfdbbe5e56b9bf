"""Runs for the benchmarks, without a study around them."""

from metatransfer.schema import Value
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunInput


def run_inputs(replicates: int, **given: Value) -> list[RunInput]:
    settings = Resolver()(given).values
    return [RunInput(settings, ReplicateId(0, "evaluation", index)) for index in range(replicates)]
