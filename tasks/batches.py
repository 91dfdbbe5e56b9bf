"""Cutting a batch into groups of runs that can go in lockstep."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar

from tasks.backend import Backend
from tasks.contract import Context, Item, Result, Task
from tasks.pulse import beat
from tasks.settings import Values


class GroupedTask(Task):
    """A task that computes like runs together, as many as the workspace holds."""

    per_run: ClassVar[Collection[str]]
    """The settings that may differ within a group."""

    @abstractmethod
    def footprint(self, settings: Values, backend: Backend) -> int:
        """The bytes that each run adds to a group."""

    @abstractmethod
    def run_group(self, items: Sequence[Item], context: Context) -> list[Result]:
        """Run items whose settings differ in `per_run` alone. `seconds` is filled in later."""

    def run(self, items: Sequence[Item], context: Context) -> list[Result]:
        alike, kinds = defaultdict(list), {}
        for index, item in enumerate(items):
            if id(item.settings) not in kinds:  # replicates share one mapping
                shared = (entry for entry in item.settings.items() if entry[0] not in self.per_run)
                kinds[id(item.settings)] = frozenset(shared)
            alike[kinds[id(item.settings)]].append(index)
        results: dict[int, Result] = {}
        for indices in alike.values():
            each = self.footprint(items[indices[0]].settings, context.backend)
            size = max(1, context.backend.workspace // each)
            for start in range(0, len(indices), size):
                beat()
                started, group = time.perf_counter(), indices[start : start + size]
                found = self.run_group([items[index] for index in group], context)
                seconds = (time.perf_counter() - started) / len(group)
                for index, result in zip(group, found, strict=True):
                    results[index] = replace(result, seconds=seconds)
        return [results[index] for index in range(len(items))]
