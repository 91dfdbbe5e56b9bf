"""What a results folder holds of the runs that are not stored yet."""

import re
from typing import NamedTuple, Self

from metatransfer.analysis.results.folder import RUNNING, Folder

SNAPSHOT = "curve.snapshot"
"""This Parquet file has what a run has reported so far."""
_NAME = re.compile(r"([0-9a-f]+)-(\d*)-(\d*)-(\d*)-(\d+)-([0-9a-f]+)")


class RunningRun(NamedTuple):
    """A run with a folder in `running`, which is named for it. Only a tuning run has a `stage`."""

    cell_id: str
    repeat: int | None
    trial: int | None
    stage: int | None
    replicate: int
    run_id: str

    @property
    def place(self) -> str:
        return f"{RUNNING}/" + "-".join("" if part is None else str(part) for part in self)

    @classmethod
    def all_in(cls, folder: Folder) -> list[Self]:
        runs = []
        for match in filter(None, map(_NAME.fullmatch, sorted(folder.top_names(RUNNING)))):
            repeat, trial, stage = (int(part) if part else None for part in match.groups()[1:4])
            runs.append(cls(match[1], repeat, trial, stage, int(match[5]), match[6]))
        return runs
