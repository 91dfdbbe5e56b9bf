"""Splitting a batch into groups of runs that can be computed together."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import BatchedTask, RunContext, RunInput, RunResult


class GroupedTask(BatchedTask):
    """A task that computes similar runs together, as many as the workspace holds."""

    per_run: ClassVar[Collection[str]] = ()
    """The settings that may differ within a group."""

    @abstractmethod
    def footprint(self, settings: Values, backend: Backend) -> int:
        """Return the bytes that each run adds to a group."""

    @abstractmethod
    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        """Compute runs that differ only as they `may_differ`. `run` adds their time."""

    def may_differ(self, settings: Values, backend: Backend) -> Collection[str]:
        """Name the settings that may differ in a group: `per_run`, and any more on this backend."""
        return self.per_run

    def gpu_cost(self, settings: Values) -> Cost | None:
        return self.cost(settings).on_gpu()

    def run(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        results: dict[int, RunResult] = {}
        for group in self._groups(runs, context.backend):
            heartbeat()
            started = time.perf_counter()
            group_results = self.run_group([runs[index] for index in group], context)
            seconds = (time.perf_counter() - started) / len(group)
            for index, result in zip(group, group_results, strict=True):
                results[index] = replace(result, seconds=seconds + result.seconds)
        return [results[index] for index in range(len(runs))]

    def _groups(self, runs: Sequence[RunInput], backend: Backend) -> Iterator[list[int]]:
        """Yield the indices of runs that can be computed together, and fit into the workspace."""
        compatible = defaultdict(list)
        keys, sizes = {}, {}  # by the id of a settings mapping, since replicates share one
        for index, run in enumerate(runs):
            if id(run.settings) not in keys:
                free = self.may_differ(run.settings, backend)
                keys[id(run.settings)] = frozenset(
                    p for p in run.settings.items() if p[0] not in free
                )
                sizes[id(run.settings)] = self.footprint(run.settings, backend)
            compatible[keys[id(run.settings)]].append(index)
        for indices in compatible.values():
            largest = max(sizes[id(runs[index].settings)] for index in indices)
            count = max(1, backend.workspace // largest)
            yield from (indices[start : start + count] for start in range(0, len(indices), count))
