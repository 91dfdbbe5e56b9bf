"""Runs for the benchmarks, built with `tasks` alone."""

from tasks.contract import Item
from tasks.registry import TASKS
from tasks.settings import Value
from tasks.streams import Address


def items_of(replicates: int, **given: Value) -> list[Item]:
    composition = TASKS.load(given)().compose(given)
    settings: dict[str, Value] = {"task": TASKS.choose(given), **composition.chosen}
    for part in composition.parts:
        settings |= part.of(given).model_dump()
    return [Item(settings, Address(0, "evaluation", index)) for index in range(replicates)]
