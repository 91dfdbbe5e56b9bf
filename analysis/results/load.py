"""A results folder's tables as DataFrames."""

from collections.abc import Sequence

import pandas as pd

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.frames import frame_attributes
from metatransfer.analysis.results.manifest import SUPERSEDED
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError


def load(
    folder: Location, table: str = "runs", columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """Read one table of a results folder, each row once, also while a run is going.

    The `attrs` of `runs` describe its measures to `summary` and `plot`.

    Args:
        table: A table such as `runs` or `trials`. `superseded/runs` and the like hold the rows
            that others have replaced, such as those of a cell that was edited or dropped.
        columns: The columns to read. The default is all.

    Examples:
        >>> runs = metatransfer.load("results/demo", columns=["categories", "status"])
        >>> list(runs.columns)
        ['categories', 'status']
    """
    results = Results(Folder(folder))
    current, known = results.manifest.tables, results.manifest.columns(table)
    if not known:
        raise InputError(
            f"There is no table '{table}'. There are {', '.join(current)}, and each one's "
            f"replaced rows, as in {SUPERSEDED}/runs."
        )
    wanted = [columns] if isinstance(columns, str) else columns
    if unknown := [name for name in wanted or () if name not in known]:
        raise InputError(f"{table} has no column '{unknown[0]}'. It has {', '.join(known)}.")
    rows = results.read(table, wanted)
    if table == "runs":
        rows.attrs = frame_attributes(results.manifest)
    return rows
