"""What a folder already holds, indexed by search, without a Python object for each row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import METRICS, Manifest
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.searches.selection import STORED_FIELDS, Trial, read_trials
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.random_streams import Phase
from metatransfer.tasks.core.settings import Values, numbered_digests


def run_ids(
    cell_id: str, seed: int, phase: Phase, replicates: Iterable[int], tuned: Values
) -> list[str]:
    """Return the `run_id` of each of a cell's replicates, under the given tuned values."""
    return numbered_digests((cell_id, seed, phase), replicates, tuned)


class _GroupedRows:
    """Some columns of the cells that can be run, by cell and repeat (None without a search)."""

    def __init__(
        self,
        results: Results,
        table: str,
        columns: Sequence[str],
        where: pc.Expression | None = None,
    ) -> None:
        columns = [name for name in columns if name in results.manifest.tables[table]]
        if frozen := [cell.cell_id for cell in results.manifest.cells if cell.removed]:
            can_run = ~pc.field("cell_id").isin(frozen)
            where = can_run if where is None else can_run & where
        rows = results.arrow(table, ["cell_id", "repeat", *columns], where)
        cells = rows["cell_id"].combine_chunks().dictionary_encode()
        repeats = pc.fill_null(rows["repeat"], -1).to_numpy()
        # One sort key: the cell in the upper 32 bits, and the repeat plus one in the lower.
        keys = (cells.indices.to_numpy().astype(np.int64) << 32) | (repeats + 1)
        order = np.argsort(keys, kind="stable")
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        self.count = len(rows)
        self._rows = rows.select(columns).take(order)
        first_rows = rows.select(["cell_id", "repeat"]).take(order[starts])
        groups = zip(*first_rows.to_pydict().values(), strict=True)
        spans = zip(starts.tolist(), counts.tolist(), strict=True)
        self._spans = dict(zip(groups, spans, strict=True))

    def _column(self, name: str, cell_id: str, repeat: int | None) -> pa.ChunkedArray:
        return self._rows[name].slice(*self._spans.get((cell_id, repeat), (0, 0)))

    def _lists(self, cell_id: str, repeat: int) -> dict[str, list[Any]]:
        return self._rows.slice(*self._spans.get((cell_id, repeat), (0, 0))).to_pydict()


def needs_rerun(manifest: Manifest) -> pc.Expression:
    """Select the runs that have failed, or that have timed out under a lower limit than theirs."""
    by_limit = defaultdict(list)
    for cell in manifest.cells:
        by_limit[cell.time_limit].append(cell.cell_id)
    is_within_limit = pc.scalar(True)
    for limit, cell_ids in by_limit.items():
        if limit:
            is_within_limit &= ~pc.field("cell_id").isin(cell_ids) | (pc.field("seconds") < limit)
    status = pc.field("status")
    return (status == "failed") | ((status == "timed_out") & is_within_limit)


class StoredRuns(_GroupedRows):
    def __init__(self, results: Results, where: pc.Expression) -> None:
        manifest = results.manifest
        headlines = {task.headline.name for task in manifest.tasks.values() if manifest.precision}
        super().__init__(results, "runs", ["replicate", "run_id", *headlines], where)

    def values(self, headline: str, cell_id: str, repeat: int | None) -> Floats:
        """Return a headline measure for each replicate. Only a study with a precision has them."""
        return self._column(headline, cell_id, repeat).cast(pa.float64()).to_numpy()

    def replicates(self, cell_id: str, repeat: int | None) -> Ints:
        if (cell_id, repeat) not in self._spans:
            return np.empty(0, int)
        return self._column("replicate", cell_id, repeat).to_numpy()

    def first_id(self, cell_id: str, repeat: int | None) -> str:
        """Return the run id of the first of `replicates`."""
        return self._column("run_id", cell_id, repeat)[0].as_py()


class StoredTrials(_GroupedRows):
    def __init__(self, results: Results) -> None:
        self._metrics = results.manifest.metrics_column
        columns = ["trial", "params", *STORED_FIELDS, *filter(None, [self._metrics])]
        super().__init__(results, "trials", columns)

    def of(self, cell_id: str, repeat: int) -> dict[int, Trial]:
        columns = self._lists(cell_id, repeat)
        return dict(zip(columns["trial"], read_trials(columns, self._metrics), strict=True))


class StoredRaces(_GroupedRows):
    def __init__(self, results: Results) -> None:
        super().__init__(results, "races", ["trial", "stage", "params", *STORED_FIELDS, METRICS])

    def of(self, cell_id: str, repeat: int) -> dict[tuple[int, int], Trial]:
        """Return the scores of one search's race, by trial and stage."""
        columns = self._lists(cell_id, repeat)
        keys = zip(columns["trial"], columns["stage"], strict=True)
        return dict(zip(keys, read_trials(columns, METRICS), strict=True))
