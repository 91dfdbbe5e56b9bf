"""Converting a table's cells to text, labels or numbers, with NaN where a value is missing."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from metatransfer.errors import SettingError
from metatransfer.names import fold_case, tidy
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.files.tables import UserTable

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|index|row)|unnamed.*|column 1)|.*[a-z]I[dD]")
NEVER_LABELS = ("n/a", "#n/a", "nan", "<na>", "?")
"""These words stand for a gap in any column."""
OFTEN_GAPS = ("na", "null")
"""Programs write these words for a gap, but they may also name a site or a genotype."""
_NO_NUMBER = r"(?i)none|missing|n\.?[ad]\.?|[-–—.]+|[-+]?inf(inity)?|#.+[!?]"
"""These words also stand for a gap, in a column of numbers."""
_DECORATION = "[ \xa0\u202f'\u2019%$€£]"
_MINUS = "[\u2010-\u2013\u2212]"
_THOUSANDS = {".": ",", ",": "."}
"""Each decimal mark goes with this thousands separator."""
_SAMPLE_SIZE = 2000


def _number_pattern(point: str) -> str:
    mark, thousands = re.escape(point), re.escape(_THOUSANDS[point])
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    return rf"[-+]?(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as they were typed. Only a blank one is missing."""
    text = column.astype("str").str.strip()
    if is_numeric(column):
        text = text.str.removesuffix(".0")
    return text.mask(column.isna() | (text == ""))


def as_text_or_gap(column: pd.Series) -> pd.Series:
    """Return the cells as text with `NA` and the like missing, for a column without labels."""
    return mask_words(as_text(column), NEVER_LABELS + OFTEN_GAPS)


def mask_words(text: pd.Series, words: Collection[str]) -> pd.Series:
    """Replace these words, in any letter case, with missing values."""
    return text.mask(text.str.lower().isin([word.lower() for word in words]))


def as_labels(column: pd.Series) -> pd.Series:
    """Return labels in which `north` is `North`. Case counts in short ones, like `Aa` and `aa`."""
    text = as_text(column)
    spellings = text.dropna().unique()
    if len(spellings) > _SAMPLE_SIZE:
        return text
    first_spellings: dict[str, str] = {}
    labels = {}
    for spelling in spellings:
        key = fold_case(spelling) if len(spelling) > 2 else spelling
        labels[spelling] = first_spellings.setdefault(key, tidy(spelling))
    return text.map(labels) if any(a != b for a, b in labels.items()) else text


def as_numbers(column: pd.Series, point: str) -> tuple[Floats, pd.Series]:
    """Return the numbers under the decimal mark `point`, and the cells that are other text."""
    if is_numeric(column):
        numbers, non_numbers = column, column.iloc[:0]
    else:
        text = as_text_or_gap(column)
        plain = text.str.replace(_DECORATION, "", regex=True).str.replace(_MINUS, "-", regex=True)
        if plain.str.endswith((")", "-")).any():  # as accountants write negative numbers
            plain = plain.str.replace(r"^\((.*)\)$|^(.+)-$", r"-\1\2", regex=True)
        valid = plain.str.fullmatch(_number_pattern(point))
        digits = plain.where(valid).str.replace(_THOUSANDS[point], "")
        numbers = digits.str.replace(",", ".").astype("float64[pyarrow]")
        non_numbers = text[~valid].dropna()
        non_numbers = non_numbers[~non_numbers.str.fullmatch(_NO_NUMBER)]
    values = numbers.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan), non_numbers


def decimal_point(table: UserTable) -> str:
    """Return the decimal mark under which more of a table's cells are numbers."""
    sample = table.cells.iloc[:: 1 + len(table.cells) // _SAMPLE_SIZE]
    points, commas = (
        pd.DataFrame({name: as_numbers(sample[name], mark)[0] for name in sample}) for mark in ".,"
    )
    if lead := points.count().sum() - commas.count().sum():
        return "." if lead > 0 else ","
    if table.separator != ";":
        return "."
    for name in sample:
        if not points[name].rank().equals(commas[name].rank()):
            example = sample[name][points[name].notna() & (points[name] != commas[name])].iloc[0]
            raise SettingError(
                f"In the column '{name}', '{example}' may have a decimal mark or a thousands "
                "separator. Save the table without thousands separators, or with more decimals."
            )
    return "."


def is_identifier(name: str, values: Floats) -> bool:
    """Tell whether whole numbers only name their rows: by the column's name, or by counting up."""
    if (values % 1).any():
        return False
    steps = np.diff(np.sort(values))
    is_consecutive = steps.all() and np.median(steps) == 1
    counts_up = is_consecutive or (np.diff(values) == 1).mean() > 0.9
    return bool(_IDENTIFIER.fullmatch(name) or counts_up)
