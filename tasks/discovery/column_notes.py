"""Notes on the cells that could have been read in another way."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from metatransfer.names import quoted_list
from metatransfer.tasks.discovery.columns import Column
from metatransfer.tasks.files.values import OFTEN_GAPS, as_numbers

_MAX_NOTES, _MAX_WORDS, _MAX_COLUMNS = 10, 200, 4


def missing_words(columns: Sequence[Column]) -> Iterator[str]:
    counts = Counter[str]()
    for column in columns:
        counts.update(column.missing_words)
    words = [word for word, _ in counts.most_common()]
    for word in words[:_MAX_NOTES]:
        holders = quoted_list([c.name for c in columns if word in c.missing_words], _MAX_COLUMNS)
        yield f"Read '{word[:60]}' as missing: {counts[word]:,} of the values in {holders}."
    if rarer := words[_MAX_NOTES:]:
        yield f"Read as missing too: {quoted_list(rarer, _MAX_WORDS)}."


def doubtful_labels(columns: Sequence[Column], point: str, may_be_gaps: bool) -> Iterator[str]:
    """Labels that often mean a gap, and labels that are the same number."""
    for column in filter(lambda column: column.labels, columns):
        labels = pd.Series(column.labels, dtype="str")
        for label in labels[labels.str.lower().isin(OFTEN_GAPS) & may_be_gaps]:
            yield (
                f"Kept '{label}' in '{column.name}' as a label. If it is a gap, give --missing "
                f"{label}."
            )
        numbers, _ = as_numbers(labels, point)
        is_twin = pd.Series(numbers).duplicated(keep=False) & ~np.isnan(numbers)
        if is_twin.any():
            yield f"Kept {quoted_list(list(labels[is_twin]))} in '{column.name}' apart, as typed."
