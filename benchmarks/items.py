"""Runs for the benchmarks, built with `tasks` alone."""

from tasks.contract import Item
from tasks.direction.task import Direction
from tasks.settings import Value
from tasks.streams import Address


def direction_items(replicates: int, **given: Value) -> list[Item]:
    composition = Direction().compose(given)
    settings: dict[str, Value] = {"task": "direction", **composition.chosen}
    for part in composition.parts:
        settings |= part.of(given).model_dump()
    return [Item(settings, Address(0, "evaluation", index)) for index in range(replicates)]
