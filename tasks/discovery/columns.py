"""Deciding whether each column of a table holds numbers, categories, or no variable at all."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from metatransfer.errors import SettingError
from metatransfer.names import quoted_list
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.files.values import (
    NEVER_LABELS,
    OFTEN_GAPS,
    as_labels,
    as_text,
    is_identifier,
    mask_words,
    parse_numbers,
    refuse_mixed_percent,
)

ColumnType = Literal["continuous", "categorical", "ignore"]
TYPES: tuple[ColumnType, ...] = get_args(ColumnType)
MAX_CATEGORIES = 20
FEW_VALUES = 10
"""A column of numbers with at most this many distinct values is taken for categories."""
_MAX_NOTES, _MAX_WORDS, _MAX_COLUMNS = 10, 200, 4


@dataclass(frozen=True)
class Column:
    """A parsed column of a user's table.

    Attributes:
        values: Numbers, or indices into `labels`. NaN where a value is missing.
        note: Why the column is ignored, or what it was made from.
        missing_words: How often each word was read as missing.
        is_declared: Whether the user gave the column's type.
    """

    name: str
    type: ColumnType
    values: Floats
    note: str = ""
    labels: Sequence[str] = ()
    missing_words: Mapping[str, int] = field(default_factory=dict)
    is_declared: bool = False

    def ignore(self, reason: str) -> "Column":
        return replace(self, type="ignore", note=reason)


def read_column(
    name: str,
    cells: pd.Series,
    point: str,
    wanted: ColumnType | None = None,
    missing: Collection[str] | None = None,
) -> Column:
    """Parse a column with the decimal mark `point`, and infer its type unless one is `wanted`.

    `missing` are the words that stand for a gap, in place of the usual ones.
    """
    column = _parse_cells(name, cells, point, wanted, missing)
    is_gap = np.isnan(column.values)
    words = as_text(cells[is_gap]).value_counts(sort=False)
    column = replace(column, missing_words=dict(words), is_declared=bool(wanted))
    known = column.values[~is_gap]
    if wanted == "ignore":
        return column.ignore("as asked")
    if not len(known) or not np.ptp(known):
        return column.ignore("it is constant" if len(known) else "it has no values")
    if column.type == "continuous":
        refuse_mixed_percent(cells, column.values)
        if not wanted and is_identifier(name, known):
            return column.ignore("it is an identifier")
        return column
    if len(column.labels) <= MAX_CATEGORIES:
        return column
    excess = f"it has {len(column.labels):,} categories, and the limit is {MAX_CATEGORIES}"
    if wanted:
        raise SettingError(f"The column '{name}' cannot be categorical: {excess}.")
    return column.ignore("it is an identifier" if 2 * len(column.labels) > len(cells) else excess)


def _parse_cells(
    name: str,
    cells: pd.Series,
    point: str,
    wanted: ColumnType | None,
    missing: Collection[str] | None,
) -> Column:
    numbers, others = parse_numbers(cells, point)
    if missing is not None:
        sentinels = parse_numbers(pd.Series(list(missing), dtype="str"), point)[0]
        cells = mask_words(as_text(cells), missing).mask(np.isin(numbers, sentinels))
        numbers = np.where(cells.isna(), np.nan, numbers)
        others = cells[np.isnan(numbers)].dropna()
    known = numbers[~np.isnan(numbers)]
    is_fine = len(np.unique(known)) > FEW_VALUES
    if wanted == "continuous" or (wanted != "categorical" and is_fine and not len(others)):
        return Column(name, "continuous", numbers)
    if not wanted and is_fine and 4 * len(known) > len(others):
        raise SettingError(
            f"The column '{name}' holds numbers, but also '{others.iloc[0][:60]}' in row "
            f"{int(others.index[0]) + 1:,} below the header. Mend that, list it with --missing, "
            "or give the column the type continuous, which takes such cells for missing."
        )
    whole_number = rf"^([-+]?\d+){re.escape(point)}0*$"
    text = as_labels(cells).str.replace(whole_number, r"\1", regex=True)
    if missing is None and len(known) and not len(others):
        text = text.mask(np.isnan(numbers) & (text.str.lower() != "none"))
    elif missing is None:
        text = mask_words(text, NEVER_LABELS)
    codes, labels = pd.factorize(text)
    return Column(name, "categorical", np.where(codes < 0, np.nan, codes), labels=list(labels))


def note_missing_words(columns: Sequence[Column]) -> Iterator[str]:
    """Yield a note for each word that was read as missing, the commonest first."""
    counts = Counter[str]()
    for column in columns:
        counts.update(column.missing_words)
    words = [word for word, _ in counts.most_common()]
    for word in words[:_MAX_NOTES]:
        holders = quoted_list([c.name for c in columns if word in c.missing_words], _MAX_COLUMNS)
        yield f"Read '{word[:60]}' as missing: {counts[word]:,} of the values in {holders}."
    if rarer := words[_MAX_NOTES:]:
        yield f"Read as missing too: {quoted_list(rarer, _MAX_WORDS)}."


def note_doubtful_labels(columns: Sequence[Column], point: str, may_be_gaps: bool) -> Iterator[str]:
    """Yield notes on labels that often mean a gap, and on labels that are the same number."""
    for column in filter(lambda column: column.labels, columns):
        labels = pd.Series(column.labels, dtype="str")
        for label in labels[labels.str.lower().isin(OFTEN_GAPS) & may_be_gaps]:
            yield (
                f"Kept '{label}' in '{column.name}' as a label. If it is a gap, give --missing "
                f"{label}."
            )
        numbers, _ = parse_numbers(labels, point)
        is_twin = pd.Series(numbers).duplicated(keep=False) & ~np.isnan(numbers)
        if is_twin.any():
            yield f"Kept {quoted_list(list(labels[is_twin]))} in '{column.name}' apart, as typed."
