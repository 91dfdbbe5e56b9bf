"""Under `--pdb` all runs are computed in this process, and an error is kept with its frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from metatransfer.study.workers.failures import Failure, users_frames
from metatransfer.study.workers.runner import Attempt
from metatransfer.study.workers.worker import Run, Worker, inputs_and_code
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.threads import using_threads


class DebugWorker(Worker):
    """Computes with no child process and no time limit. Its failures hold the error itself."""

    def _attempt_group(self, group: Sequence[Run]) -> Attempt:
        try:
            with using_threads(self._cores):
                return Attempt(self.install_and_compute(*inputs_and_code(group)))
        except (Exception, SystemExit) as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # as a kernel reports it
                raise error.__cause__ from None
            return Attempt(replace(Failure.of(error), exception=error))

    def _reset(self, backend: Backend) -> None:
        super()._reset(backend)
        self._context = replace(self._context, debug=True)


def find_users_error(error: BaseException) -> BaseException | None:
    """Return `error`, or else the nearest of its causes, if that came through the user's code."""
    return error if users_frames(error) else error.__cause__ and find_users_error(error.__cause__)


@contextmanager
def raising_users_error() -> Iterator[None]:
    """Raise the user's own error in place of our message about it, such as that of an import."""
    try:
        yield
    except Exception as error:
        if (own := find_users_error(error)) and own is not error:
            raise own from own.__cause__
        raise
