"""Reading a CSV, TSV or Parquet file into named columns."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from metatransfer.errors import SettingError
from metatransfer.names import fold_case, tidy
from metatransfer.tasks.files.text import decode_text, read_bytes, reason_of

MAX_BYTES = 2**29
MAX_COLUMNS = 1000
MAX_VALUES = 50_000_000
_SEPARATORS = "\t;|,"
_HEAD_LINES = 200


@dataclass(frozen=True)
class UserTable:
    """A user's table holds the `cells` as they were saved, and a text file's `separator`."""

    cells: pd.DataFrame
    separator: str | None = None
    short_rows: int = 0
    """This many rows had too few values, and are not in `cells`."""


def read_table(
    path: Path, expected: Collection[str] = (), notes: list[str] | None = None
) -> UserTable:
    """Read a table, whose `expected` column names tell its header from a title above it.

    `notes` gets the file's encoding, as in `decode_text`.
    """
    try:
        if path.is_dir() or _magic_bytes(path) == b"PAR1":
            stored = parquet.ParquetDataset(path)
            check_size(sum(part.count_rows() for part in stored.fragments), len(stored.schema))
            return table_from_frame(stored.read().to_pandas(self_destruct=True))
        if _magic_bytes(path) in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            raise SettingError("it is a workbook or an archive. Save the table as CSV")
        return _parse_text(_read_as_utf8(path, notes), expected)
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise SettingError(f"Cannot read {path}: {reason_of(error)}.") from error


def table_from_frame(frame: pd.DataFrame) -> UserTable:
    """Wrap a DataFrame as a table, with the named levels of its index as columns."""
    check_size(*frame.shape)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return UserTable(frame.set_axis(_names(list(frame.columns)), axis=1).reset_index(drop=True))


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_VALUES:
        raise SettingError(
            f"The table has {rows:,} rows of {columns:,} columns, and the limit is {MAX_COLUMNS:,} "
            f"columns and {MAX_VALUES:,} values."
        )


def _magic_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _read_as_utf8(path: Path, notes: list[str] | None) -> bytes:
    content = read_bytes(path, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise SettingError(f"it is over the limit of {MAX_BYTES >> 20} MB. Save it as Parquet")
    return decode_text(content, path.name, notes).encode()


def _parse_text(content: bytes, expected: Collection[str]) -> UserTable:
    with io.TextIOWrapper(io.BytesIO(content), "utf-8") as file:
        head = [line.lstrip("\ufeff") for line in itertools.islice(file, _HEAD_LINES)]
        lines = len(head) + sum(1 for _ in file)
    separator, width = _separator_and_width(head)
    check_size(lines, width)
    header, skipped = _header(head, separator, width, expected)
    names = _names(header)
    is_short = []  # for each skipped row, whether it held anything

    def on_uneven_row(row: Any) -> str:
        if row.actual_columns > width and row.text.strip(separator + " "):
            return "error"
        is_short.append(bool(row.text.strip(separator + " \t")))
        return "skip"

    cells = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(use_threads=False, skip_rows=skipped, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven_row
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    return UserTable(cells.to_pandas(), separator, sum(is_short))


def _separator_and_width(head: Sequence[str]) -> tuple[str, int]:
    """Return the first separator that splits most later lines alike, and the number of parts."""
    filled = [line for line in head if line.strip(_SEPARATORS + " \n")]
    for separator in _SEPARATORS:
        rows = list(csv.reader(filled, delimiter=separator))
        widths = Counter(map(len, rows[len(rows) // 3 :]))
        for width, count in widths.most_common(1):
            if width > 1 and 2 * count > widths.total():
                return separator, width
    raise SettingError("it holds no columns that are separated by commas, semicolons or tabs")


def _header(
    head: Sequence[str], separator: str, width: int, expected: Collection[str]
) -> tuple[list[str], int]:
    """Return the header's names, and the number of lines up to its end."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in reader]
    wanted = set(map(fold_case, expected))
    for row, end in rows:
        if width - 1 <= len(row) <= width and wanted & set(map(fold_case, row)):
            return [""] * (width - len(row)) + row, end  # R leaves out the name of its row names
    rows = [(row, end) for row, end in rows if len(row) == width]
    used = [i for i in range(1, width) if sum(bool(row[i].strip()) for row, _ in rows) > 1]
    for row, end in rows:
        if any(row) and all(row[i].strip() for i in used):
            return row, end
    raise SettingError("no row names all of its columns")


def _names(header: Sequence[object]) -> list[str]:
    names = [tidy(name) or f"column {i}" for i, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError(f"Two columns are called '{twice[0][:60]}'. Rename one.")
    return names
