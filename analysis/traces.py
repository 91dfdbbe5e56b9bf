"""A task's long tables, read once and in pieces, so that memory does not grow with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from analysis.results import Results, readable

_PIECE = 2**19


@dataclass(frozen=True)
class Piece:
    """The rows of some whole runs.

    Attributes:
        runs: Each run's row in `Results.runs`, or -1 if it is not there.
        starts: Where each run's rows begin.
    """

    runs: np.ndarray
    starts: np.ndarray
    columns: Sequence[np.ndarray]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.columns[0]))


def pieces(results: Results, table: str, columns: Sequence[str]) -> Iterator[Piece]:
    """A run's rows are together and in order, as the driver writes them."""
    for path in sorted((results.folder / table).glob("*.parquet")):
        with readable(path), pq.ParquetFile(path, read_dictionary=["run_id"]) as file:
            held = [np.empty(0, np.int64), *(np.empty(0) for _ in columns)]
            for batch in file.iter_batches(_PIECE, columns=["run_id", *columns]):
                ids = batch["run_id"]
                rows = results.run_index.get_indexer(ids.dictionary.to_pandas())[
                    ids.indices.to_numpy()
                ]
                new = [rows, *(batch[name].to_numpy(zero_copy_only=False) for name in columns)]
                held = [np.concatenate(parts) for parts in zip(held, new, strict=True)]
                if last := int(_starts(held[0])[-1]):
                    yield _piece([part[:last] for part in held])
                    held = [part[last:] for part in held]
            if len(held[0]):
                yield _piece(held)


def _starts(runs: np.ndarray) -> np.ndarray:
    return np.append(0, np.flatnonzero(runs[1:] != runs[:-1]) + 1)


def _piece(parts: Sequence[np.ndarray]) -> Piece:
    starts = _starts(parts[0])
    return Piece(parts[0][starts], starts, parts[1:])
