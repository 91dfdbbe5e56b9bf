"""Reading a reference graph from a list of edges, an adjacency matrix or a Bayesian network."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from metatransfer.errors import SettingError
from metatransfer.names import fold_case, match_name, quoted_list
from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.files.bif import read_network
from metatransfer.tasks.files.tables import read_table
from metatransfer.tasks.files.text import decode_text, read_bytes, reason_of
from metatransfer.tasks.files.values import as_numbers, as_text

MAX_BYTES = 16 * 2**20
_MAX_LINE = 500
"""Lines of this many characters or more are not searched for an arrow."""
_ARROW = re.compile(r"\s*(?:\d+\.\s)?(.+?)(?:-+>|→)(.+?);?\s*")
_OTHER_LINK = re.compile(r"<-| -{2,} | o-")
_EDGE_HEADERS = (("source", "target"), ("from", "to"), ("cause", "effect"), ("parent", "child"))
_BELIEFS = ("belief", "probability")
_WEIGHTS = ("weight", "strength", "coefficient")
_FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_ROW_NUMBER = re.compile(r"(?i)id|index|row|unnamed.*|column 1")
_SPREADSHEET_GUARD = r"^'(?=[=+@-])"
"""Our own CSV files put this apostrophe before text that a spreadsheet would run as a formula."""
Edge = tuple[str, str]


class EdgeList(NamedTuple):
    """A file's edges, with a `note` on which rows of its table were taken, if not all were."""

    edges: list[Edge]
    note: str = ""


def read_edges(path: Path, notes: list[str] | None = None) -> EdgeList:
    """Read a graph in any form. `notes` gets the file's encoding, as in `decode_text`."""
    if path.name.lower().endswith((".bif", ".bif.gz")):
        nodes = json.loads(read_network(str(path), Path, notes))
        return EdgeList([(parent, node["name"]) for node in nodes for parent in node["parents"]])
    try:
        content = read_bytes(path, MAX_BYTES)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MB for a graph")
        text = decode_text(content, path.name, notes)
    except (OSError, ValueError) as error:
        raise SettingError(f"Cannot read {path}: {reason_of(error)}.") from error
    lines = [line for line in text.splitlines() if len(line) < _MAX_LINE]
    if other := next(filter(_OTHER_LINK.search, lines), None):
        raise SettingError(f"{path}: write '{other.strip()[:60]}' as an edge such as a -> b.")
    arrows = [(match[1], match[2]) for match in map(_ARROW.fullmatch, lines) if match]
    return EdgeList(arrows) if arrows else _from_table(path)


def _from_table(path: Path) -> EdgeList:
    """Read edges from a table with a column for each end, or else from an adjacency matrix."""
    table = read_table(path, [source for source, _ in _EDGE_HEADERS], notes=[])  # already noted
    cells = table.cells.apply(as_text).dropna(how="all").dropna(how="all", axis=1)
    names = {fold_case(name): name for name in table.cells}
    for ends in _EDGE_HEADERS:
        if set(ends) <= names.keys():
            pairs = cells.reindex(columns=[names[end] for end in ends])
            if table.short_rows or pairs.isna().any(axis=None):
                raise SettingError(f"{path} has an edge with only one end.")
            others = cells.drop(columns=pairs.columns, errors="ignore")
            is_edge, note = _rows_with_edges(path, others)
            pairs = pairs[is_edge].replace(_SPREADSHEET_GUARD, "", regex=True)
            return EdgeList(list(pairs.itertuples(index=False, name=None)), note)
    return EdgeList(_from_matrix(path, cells))


def _read_weights(column: pd.Series) -> Floats:
    """Read numbers under either decimal mark. `1,234` stands for an edge in both readings."""
    return np.fmin(as_numbers(column, ".")[0], as_numbers(column, ",")[0])


def _rows_with_edges(path: Path, others: pd.DataFrame) -> tuple[Flags, str]:
    """Flag the rows that are edges by a column of beliefs, flags or weights, and say by which."""
    rules = {}
    for name, text in others.items():
        numbers = _read_weights(text.str.lower().replace(_FLAG_WORDS))
        known = numbers[~np.isnan(numbers)]
        is_flag = np.isin(known, (0, 1)).all() and not _ROW_NUMBER.fullmatch(str(name))
        has_zeros = (is_flag or fold_case(name) in _WEIGHTS) and (known == 0).any()
        if (has_zeros or fold_case(name) in _BELIEFS) and len(known) < len(numbers):
            row = text.index[np.isnan(numbers)][0] + 1
            raise SettingError(f"{path}: '{name}' has no number in row {row:,} below the header.")
        if fold_case(name) in _BELIEFS:
            return numbers > 0.5, f"Took the rows of {path.name} whose '{name}' is above 0.5."
        if has_zeros:
            rules[str(name)] = numbers != 0
    if not rules:
        return np.ones(len(others), bool), ""
    (name, is_edge), *_ = rules.items()
    if any((rule != is_edge).any() for rule in rules.values()):
        raise SettingError(
            f"{path}: each of {quoted_list(rules)} may say which rows are edges. Keep only one."
        )
    return is_edge, f"Took the rows of {path.name} whose '{name}' is not 0 or false."


def _from_matrix(path: Path, cells: pd.DataFrame) -> list[Edge]:
    has_row_names = cells.shape[1] == len(cells) + 1
    sources = list(cells.pop(cells.columns[0]) if has_row_names else cells.columns)
    weights = pd.DataFrame({name: _read_weights(cells[name]) for name in cells})
    if not len(cells) or len(cells) != cells.shape[1] or weights.isna().any(axis=None):
        raise SettingError(
            f"{path} is no graph. Give the columns source and target, lines such as a -> b, a "
            "square matrix with the variables' names as its header, or a BIF file."
        )
    return [(sources[a], cells.columns[b]) for a, b in np.argwhere(weights.to_numpy())]


def find_aliases(edges: Iterable[Edge], columns: Sequence[str]) -> dict[str, str]:
    """Match nodes that no column names to unused columns, where one is a prefix of the other.

    Ambiguous matches are left out.
    """
    ends = {fold_case(end): end for edge in edges for end in edge}
    unused = {fold_case(name): name for name in columns if fold_case(name) not in ends}
    pairs = [
        (ends[end], unused[name])
        for end in ends.keys() - set(map(fold_case, columns))
        for name in unused
        if min(len(end), len(name)) >= 3 and (end.startswith(name) or name.startswith(end))
    ]
    uses = Counter(name for pair in pairs for name in pair)
    return {end: name for end, name in sorted(pairs) if uses[end] == uses[name] == 1}


def matrix_of(edges: Iterable[Edge], names: Sequence[str], others: Sequence[str] = ()) -> Flags:
    """Return the adjacency matrix over `names`, without the edges that touch one of `others`."""
    all_names = [*names, *others]
    matrix = np.zeros((len(all_names), len(all_names)), bool)
    for edge in edges:
        try:
            source, target = (all_names.index(match_name(end, all_names, "column")) for end in edge)
        except SettingError as error:
            raise SettingError(f"The reference graph does not fit the table. {error}") from error
        if source == target:
            raise SettingError(
                f"The reference graph has an edge from '{all_names[source]}' to itself."
            )
        matrix[source, target] = True
    return matrix[: len(names), : len(names)]
