"""A pruner decides within a tuning run whether to stop it."""

from collections.abc import Mapping

from metatransfer.tasks.core.task import Columns


class Pruner:
    def __call__(self, step: int, values: Mapping[str, float]) -> bool:
        return False

    def read(self, curve: Columns) -> str | None:
        return None
