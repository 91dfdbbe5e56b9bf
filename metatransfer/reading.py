"""What a user may say about how to read a table, and sizes as people write them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from metatransfer.errors import InputError

Words = str | Sequence[str] | None
_POWERS = {"[kK]": 3, "[mM]": 6, "[bBG]": 9, "T": 12}


@dataclass(frozen=True)
class Reading:
    """These options settle what a table leaves open. The last three are for tables of runs."""

    decimal: str | None = None
    sheet: str | None = None
    finished: Words = None
    unfinished: Words = None
    best_over: Words = None
    average_over: Words = None
    better: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r:.60}.")
        if self.better not in (None, "lower", "higher"):
            raise InputError(f"A measure is better 'lower' or 'higher', not {self.better!r:.60}.")


def expand_sizes(texts: pd.Series) -> pd.Series:
    """Write `70M` as `70e6`. Unless another suffix is there too, `5m` may be minutes, and stays."""
    if texts.str.contains(r"\d ?[kKMbBGT]$").any():
        for suffix, power in _POWERS.items():
            texts = texts.str.replace(rf"(\d) ?{suffix}$", rf"\1e{power}", regex=True)
    return texts
