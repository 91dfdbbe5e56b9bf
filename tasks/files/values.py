"""Converting a table's cells to text, labels or numbers, with NaN where a value is missing."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from metatransfer.errors import SettingError
from metatransfer.names import fold_case, quoted_list, tidy
from metatransfer.reading import expand_sizes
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
_USUAL_FORMS = {",": ("1.234", "1,000", "1.000"), ";": (), None: ("1.234", "1,000")}
"""By a file's separator, or None for any other, cells of these forms are read as English."""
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
    """Do as `parse_numbers`, but refuse a column in which only some numbers have `%`."""
    numbers, non_numbers = parse_numbers(column, point)
    refuse_mixed_percent(column, numbers)
    return numbers, non_numbers


def refuse_mixed_percent(column: pd.Series, numbers: Floats) -> None:
    if is_numeric(column):
        return
    text = as_text(column[np.nan_to_num(numbers) != 0])  # 0 is 0%
    is_percent = text.str.contains("%", regex=False)
    if is_percent.any() and not is_percent.all():
        some, others = (
            f"{quoted_list(part, 3)} (from row {int(part.index[0]) + 1:,} below the header)"
            for part in (text[is_percent], text[~is_percent])
        )
        raise SettingError(
            f"In the column '{column.name}', only some numbers have %. It has {some}, but also "
            f"{others}. Write them all in one way."
        )


def parse_numbers(column: pd.Series, point: str) -> tuple[Floats, pd.Series]:
    """Return the numbers under the decimal mark `point`, and the cells that are other text.

    `70M` is a number only where no other text is left, since `1B` beside `1A` is a label.
    """
    if is_numeric(column):
        numbers, non_numbers = column, column.iloc[:0]
    else:
        text = as_text_or_gap(column)
        if column.dtype == object and point == ",":  # A workbook's numbers may stand among text.
            is_float = column.map(lambda cell: isinstance(cell, float)).astype(bool)
            text = text.mask(is_float, text.str.replace(".", ","))
        numbers, non_numbers = _parse_text(text, point)
        # `1.4B` is often typed with a point, whatever mark the other numbers have.
        for mark in (point, "."):
            if len(non_numbers) and non_numbers.str.contains(r"\d ?[a-zA-Z]$").any():
                sizes = _parse_text(expand_sizes(text), mark)
                numbers, non_numbers = (numbers, non_numbers) if len(sizes[1]) else sizes
    values = numbers.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan), non_numbers


def _parse_text(text: pd.Series, point: str) -> tuple[pd.Series, pd.Series]:
    plain = text.str.replace(_DECORATION, "", regex=True).str.replace(_MINUS, "-", regex=True)
    if plain.str.endswith((")", "-")).any():  # as accountants write negative numbers
        plain = plain.str.replace(r"^\((.*)\)$|^(.+)-$", r"-\1\2", regex=True)
    valid = plain.str.fullmatch(_number_pattern(point))
    digits = plain.where(valid).str.replace(_THOUSANDS[point], "")
    non_numbers = text[~valid].dropna()
    numbers = digits.str.replace(",", ".").astype("float64[pyarrow]")
    return numbers, non_numbers[~non_numbers.str.fullmatch(_NO_NUMBER)]


def decimal_point(table: UserTable, used: Collection[str] | None = None) -> str:
    """Return a table's decimal mark, or ask for it if it matters to the `used` columns.

    It is the mark under which more of their cells are numbers, or else the other columns' mark.
    """
    sample = table.cells.iloc[:: 1 + len(table.cells) // _SAMPLE_SIZE]
    used = list(sample.columns if used is None else used)
    points, commas = _under_each_mark(sample[used])
    if lead := points.count().sum() - commas.count().sum():
        return "." if lead > 0 else ","
    differs = points.notna() & commas.notna() & (points != commas)
    forms = {name: _form(sample[name], differs[name]) for name in used if differs[name].any()}
    if not forms or (table.separator == "," and "1.234" in forms.values()):
        return "."
    points, commas = _under_each_mark(sample.drop(columns=used))
    is_whole = points.notna().ge(commas.notna()).all() | points.notna().le(commas.notna()).all()
    if len(leads := set(np.sign(points.count() - commas.count())[is_whole]) - {0}) == 1:
        return "." if leads == {1} else ","
    for name, form in forms.items():
        if form not in _USUAL_FORMS.get(table.separator, _USUAL_FORMS[None]):
            example = as_text(sample[name])[differs[name]].iloc[0]
            raise SettingError(
                f"In the column '{name}', '{example}' may have a decimal mark or a thousands "
                "separator, and nothing in the table says which. Give the decimal mark, as "
                "--decimal . or --decimal , or save the table with more decimals."
            )
    return "."


def _under_each_mark(cells: pd.DataFrame) -> list[pd.DataFrame]:
    return [
        pd.DataFrame({name: parse_numbers(cells[name], mark)[0] for name in cells}, cells.index)
        for mark in ".,"
    ]


def _form(column: pd.Series, is_doubtful: pd.Series) -> str:
    """Say how the cells with two readings look: `1.234` like decimals, or `1.000` like thousands.

    They look like thousands if they are all round, or stand beside whole numbers under 1000. With
    a comma, one must then end in 0, which a spreadsheet that writes `5` would leave off a decimal.
    """
    text = as_text(column)
    doubtful, has_whole = text[is_doubtful], text.str.fullmatch(r"[1-9]\d?\d?").any()
    mark = "," if doubtful.str.contains(",").any() else "."
    is_grouped = has_whole and (mark == "." or doubtful.str.endswith("0").any())
    return f"1{mark}{'000' if is_grouped or doubtful.str.endswith('000').all() else '234'}"


def is_identifier(name: str, values: Floats) -> bool:
    """Tell whether whole numbers only name their rows: by the column's name, or by counting up."""
    if (values % 1).any():
        return False
    steps = np.diff(np.sort(values))
    is_consecutive = steps.all() and np.median(steps) == 1
    counts_up = is_consecutive or (np.diff(values) == 1).mean() > 0.9
    return bool(_IDENTIFIER.fullmatch(name) or counts_up)
