"""A failed group is halved until the failing runs stand alone, and those are then given up.

The limits were chosen by hand, and `docs/faults.md` quotes them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from metatransfer.errors import WriteError
from metatransfer.study.workers.failures import MACHINE_CAUSES, Failure
from metatransfer.study.workers.messages import Batch, Job, count_runs, split_batch
from metatransfer.study.workers.placement import Kind
from metatransfer.tasks.core.settings import CHOICES

_ATTEMPTS = {"raised": 2, "died": 3, "timed_out": 1}
"""A run is given up once it has failed alone this often, by the cause of its last failure."""
MAX_MACHINE_FAULTS = 12
"""The study stops once the machine has failed this often under the same runs."""
_PROBING_STREAK = 8
"""After this many failed batches in a row, single runs are drawn from the whole study as probes."""
MAX_FAILED_PROBES = 24
"""If this many probes fail in a row, the fault is taken to be common to all work."""


class RetryPolicy:
    """Holds the batches that wait to be tried again, and notices when everything fails.

    Attributes:
        failed_probes: The failed probes since the last success, at most one for a trial or a run.
    """

    def __init__(self) -> None:
        self.failed_probes: dict[Hashable, tuple[Job, Failure]] = {}
        self._batches: list[Batch] = []
        self._failed_in_a_row = 0
        self._working: set[Hashable] = set()
        """These choices of classes have finished a run, so they do not fail everywhere."""

    @property
    def runs(self) -> int:
        """Count the runs that wait to be tried again."""
        return sum(map(count_runs, self._batches))

    @property
    def wants_probes(self) -> bool:
        return self._failed_in_a_row >= _PROBING_STREAK

    @property
    def has_common_fault(self) -> bool:
        return len(self.failed_probes) >= MAX_FAILED_PROBES

    @property
    def kinds(self) -> set[Kind]:
        """Return the kinds of worker that may run a waiting batch."""
        return {batch[0].kind for batch in self._batches}

    def take(self, worker: int, alive: Mapping[int, Kind]) -> Batch:
        """Return a batch to try again. It avoids the workers on which it has failed, if it can.

        `alive` has each worker's kind.
        """
        for index in reversed(range(len(self._batches))):
            batch = self._batches[index]
            failed_on = {other for other, _ in batch[0].failures}
            able = {other for other, kind in alive.items() if kind == batch[0].kind}
            if worker in able and (worker not in failed_on or failed_on >= able):
                return self._batches.pop(index)
        return []

    def add_success(self, batch: Batch) -> None:
        self._failed_in_a_row = 0
        self.failed_probes = {}
        self._working.update(map(_classes, batch))

    def add_failure(
        self, batch: Batch, failure: Failure, worker: int, is_probe: bool
    ) -> Job | None:
        """Queue what is to be tried again. Return the job of a single run that is given up.

        Raises:
            WriteError: The machine keeps failing under these runs, which is not their fault.
        """
        failures = (*batch[0].failures, (worker, failure.cause))
        machine_faults = sum(cause in MACHINE_CAUSES for _, cause in failures)
        batch = [replace(job, failures=failures) for job in batch]
        if failure.cause in MACHINE_CAUSES:
            if machine_faults >= MAX_MACHINE_FAULTS:
                raise WriteError(
                    f"The machine failed {machine_faults} times under the same runs, which counts "
                    f"against no method. {failure.error}."
                )
            # If the runs themselves end their worker, a child process will show it.
            isolated = [replace(job, spec=replace(job.spec, is_isolated=True)) for job in batch]
            self._batches.append(isolated)
            return None
        self._count_streak(batch[0], failure, is_probe)
        if count_runs(batch) > 1:
            batch = [replace(job, failures=()) for job in batch]
            # They are taken from the end.
            self._batches += reversed(split_batch(batch, count_runs(batch) // 2))
        elif len(failures) - machine_faults < _ATTEMPTS[failure.cause]:
            self._batches.append(batch)
        else:
            return batch[0]
        return None

    def _count_streak(self, job: Job, failure: Failure, is_probe: bool) -> None:
        if failure.cause == "timed_out" or job.is_rerun or _classes(job) in self._working:
            return
        self._failed_in_a_row += 1
        if is_probe and self.wants_probes:
            spec = job.spec
            number = spec.trial if spec.objective else int(job.replicates[0])
            self.failed_probes[spec.cell_id, spec.repeat, spec.phase, number] = job, failure


def _classes(job: Job) -> Hashable:
    return tuple(map(job.spec.settings.get, CHOICES))
