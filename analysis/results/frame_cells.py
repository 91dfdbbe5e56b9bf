"""Which columns of a DataFrame of runs tell its cells apart. Unlike runs are never put together."""

from collections.abc import Collection, Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype

from metatransfer.errors import InputError
from metatransfer.names import canonical_name, quoted_list

CELL = "\0cell"
"""This column numbers the cells. No column of a user's has its name."""
SEEDS = ("replicate", "seed", "random_seed", "random_state", "rep", "repeat", "run", "trial")
METHODS = ("method", "algorithm", "algo", "learner", "estimator", "solver", "model")


def number_groups(table: pd.DataFrame, columns: Sequence[str]) -> "pd.Series[int]":
    """Number each combination of some columns' values, in the order of its first row."""
    return table.groupby(list(dict.fromkeys(columns)), dropna=False, sort=False).ngroup()


def constant_columns(table: pd.DataFrame, columns: Sequence[str], within: str) -> list[str]:
    """Return those of some columns that have one value for each value of the column `within`."""
    counts = table.groupby(within, dropna=False)[list(columns)].nunique(dropna=False).max()
    return [name for name in columns if counts[name] == 1]


def separating_columns(
    table: pd.DataFrame, given: Sequence[str], candidates: Collection[str]
) -> list[str]:
    """Return a few candidates that, with the `given` columns, tell as many rows apart as all do.

    A swept setting has no nulls and few values, and stands early, so those are the last to go.
    """
    if not table.duplicated(given).any():
        return []
    counts = {name: table[name].nunique(dropna=False) for name in candidates if name not in given}
    kept = [name for name, count in counts.items() if count > 1]
    repeats = table.duplicated([*given, *kept]).sum()
    for name in sorted(kept, key=lambda name: (table[name].hasnans, counts[name]))[::-1]:
        others = [other for other in kept if other != name]
        if table.duplicated([*given, *others]).sum() == repeats:
            kept = others
    return kept


def group_our_runs(table: pd.DataFrame, given: Sequence[str], settings: Sequence[str]) -> list[str]:
    """Number the cells of our own table `runs` in `CELL`, and return the columns that label them.

    Rows of several folders may repeat a cell, or differ in their code alone. If no column tells
    such cells apart, they are numbered in the column `study`.
    """
    ids = [*given, "cell_id"]
    texts = [name for name in settings if name == "seed" or not is_numeric_dtype(table[name])]
    labels = separating_columns(table, [*ids, "replicate"], texts)
    labels = [] if table.duplicated([*ids, *labels, "replicate"]).any() else labels
    table[CELL] = table.groupby([*ids, *labels, "replicate"], dropna=False).cumcount()
    table[CELL] = number_groups(table, [*ids, *labels, CELL])
    cells, keys = table.drop_duplicates(CELL).set_index(CELL), [*labels, *given]
    others = separating_columns(cells, keys, constant_columns(table, settings, CELL))
    if not cells.duplicated([*keys, *others]).any():
        return [*keys, *others]
    # Of settings that differ, keep those that no search chose: they differ between untuned cells.
    untuned = cells[cells["trial"].isna()] if "trial" in cells else cells
    keys += separating_columns(untuned if len(untuned) else cells, keys, others)
    copies = table[CELL].map(cells.groupby(keys, dropna=False).cumcount() + 1).astype(str)
    table["study"] = (table["study"].fillna("") + " " + copies).str.strip()
    return keys


def group_plain_runs(
    table: pd.DataFrame, given: Sequence[str], settings: Sequence[str]
) -> list[str]:
    """Number the cells of a user's table in `CELL`, and return the columns that label them.

    These are the rival, and the columns without which a seed would be in a cell twice. Any other
    column that the seed decides may be a setting too. It is one if it leaves cells of equal sizes.
    """
    seed = first_named(table, SEEDS)
    method = first_named(table, METHODS) if table["arm"].hasnans else None
    keys = list(dict.fromkeys(filter(None, [*given, method])))
    candidates = [name for name in few_valued(table, settings) if name not in (*keys, seed)]
    if seed:
        keys += separating_columns(table, [*keys, seed], candidates)
    table[CELL] = number_groups(table, keys)
    varying = [n for n in candidates if n not in constant_columns(table, [n], CELL)]
    doubtful = constant_columns(table, varying, seed) if seed else varying
    keys += doubtful
    table[CELL] = number_groups(table, keys)
    if doubtful and table[CELL].value_counts().nunique() > 1:
        doubt = f"It is not clear which of {quoted_list(doubtful)} are settings"
    elif seed and table.duplicated([CELL, seed]).any():
        doubt = f"Some rows have the same '{seed}', and no setting tells them apart"
    else:
        return keys
    shown = [key for key in keys if table[key].notna().any()]
    raise InputError(
        f"{doubt}. Keep only the settings, the seed and the measure, or name the columns that make "
        f"a cell, as in summary(runs, by={shown})."
    )


def few_valued(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return the columns that could be settings: on average, each value is in two rows or more."""
    return [name for name in columns if 2 * table[name].nunique(dropna=False) <= len(table)]


def first_named(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    columns = {canonical_name(column): column for column in table.columns}
    return next((columns[name] for name in names if name in columns), None)
