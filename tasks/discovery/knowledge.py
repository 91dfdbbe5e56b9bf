"""Edges that the user requires or forbids, and tiers in time."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from metatransfer.errors import SettingError
from metatransfer.names import match_name, quoted_list
from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.files.reference_graph import read_edges

KEYS = ("require", "forbid", "tiers")
_ARROW = re.compile(r"-+>|→")


class Knowledge(NamedTuple):
    """Each is [d, d]. The reverse of a required edge is forbidden."""

    required: Flags
    forbidden: Flags


def read_knowledge(
    require: Iterable[Any],
    forbid: Iterable[Any],
    tiers: Iterable[Any],
    variables: Sequence[str],
    ignored: Sequence[str],
) -> Knowledge:
    """An edge is a pair, `a,b`, `a -> b` or a file of edges. A tier is a list, or `a,b,c`.

    What is said of an `ignored` column has no effect, but no edge of one can be required.
    """
    names = [*variables, *ignored]
    required, forbidden = (_matrix(edges, names) for edges in (require, forbid))
    if (ends := (required | required.T)[len(variables) :].any(axis=1)).any():
        raise SettingError(
            f"An edge of '{ignored[int(ends.argmax())]}' is required, which is ignored."
        )
    times = np.full(len(names), np.nan)
    for time, tier in enumerate(tiers):
        for index in _indices(tier, names):
            if times[index] < time:
                raise SettingError(f"'{names[index]}' is in two tiers.")
            times[index] = time
    for clash, reason in (
        (forbidden, "is forbidden"),
        (times[:, None] > times, "goes back in time"),
    ):
        for source, target in np.argwhere(required & clash):
            raise SettingError(f"{names[source]} -> {names[target]} is required, but {reason}.")
    for cycle in nx.simple_cycles(nx.DiGraph(required)):
        raise SettingError(
            f"The required edges form a cycle: {quoted_list([names[i] for i in cycle])}."
        )
    forbidden |= (times[:, None] > times) | required.T
    used = slice(len(variables))
    return Knowledge(required[used, used], forbidden[used, used])


def _matrix(edges: Iterable[Any], names: Sequence[str]) -> Flags:
    matrix = np.zeros((len(names), len(names)), bool)
    for edge in _with_files_read(edges):
        ends = _indices(edge, names)
        if len(ends) != 2 or ends[0] == ends[1]:
            raise SettingError(f"An edge is two columns, as in cause,effect. Not {edge!r:.100}.")
        matrix[ends[0], ends[1]] = True
    return matrix


def _with_files_read(edges: Iterable[Any]) -> Iterator[Any]:
    for edge in edges:
        if isinstance(edge, PathLike) or (isinstance(edge, str) and _is_path(edge)):
            yield from read_edges(Path(edge)).edges
        else:
            yield edge


def _is_path(text: str) -> bool:
    looks_like_one = Path(text).suffix and not ("," in text or _ARROW.search(text))
    return bool(looks_like_one) or os.path.isfile(text)  # noqa: PTH113, since Path may raise


def _indices(listed: Any, names: Sequence[str]) -> list[int]:
    if not isinstance(listed, list | tuple | set | frozenset):
        text = str(listed)
        listed = [text] if text in names else re.split(_ARROW if _ARROW.search(text) else ",", text)
    words = [name for name in listed if str(name).strip()]
    return [names.index(match_name(word, names, "column")) for word in words]
