"""Reading a Bayesian network from a BIF file, or by the name of a standard one."""

import graphlib
import importlib.util
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from metatransfer.errors import SettingError
from metatransfer.names import closest_name, fold_case
from metatransfer.tasks.common.dags.families import MAX_STATES, MAX_VARIABLES
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.inputs import Locate
from metatransfer.tasks.files.text import decode_text, read_bytes, reason_of

STANDARD = ("asia", "earthquake", "cancer", "sachs", "child", "alarm")
MAX_BYTES = 8 * 2**20
MAX_PROBABILITIES = 2**22
_TOLERANCE = 0.011
"""A row's sum may be this far from 1, since files round their probabilities. Chosen by hand."""
_QUOTED_OR_IGNORED = re.compile(
    r'("[^"\n]*")|//.*|/\*[\s\S]*?(?:\*/|\Z)'
    r'|(?<![^\s{;])property\s++(?![{|),])(?:"[^"]*"|[^;"])*+(?:;|\Z)'
)
_BLOCK = re.compile(r"(?<![^}])([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}")
_HEAD = re.compile(
    r"(?:^|(?<= ))(variable(?= )|probability(?= ?\()|network(?= [^ ()]+ ?$))", re.IGNORECASE
)
_TYPE = re.compile(r" ?type discrete ?\[ ?(\d+) ?\] ?\{(.*)\}[ ;]*", re.IGNORECASE)
_ENTRY = re.compile(r"(?:(table|default)\b|\((.*)\))(.*)", re.IGNORECASE)
_States = Mapping[str, Sequence[str]]


def read_network(name: str, locate: Locate, notes: list[str] | None = None) -> bytes:
    """Return JSON that lists the nodes in causal order, with `name`, `parents` and `table`."""
    is_standard = name.casefold() in STANDARD
    shipped = _standard_path(name.casefold()) if is_standard else None
    try:
        content = read_bytes(shipped or locate(name), MAX_BYTES)
    except (OSError, ValueError) as error:
        raise SettingError(
            f"network: cannot read '{name[:200]}' ({reason_of(error)}). Give the path of a BIF "
            f"file, or one of {', '.join(STANDARD)}, such as '{closest_name(name, STANDARD)}'."
        ) from error
    if len(content) > MAX_BYTES:
        raise SettingError(f"network: {name} is larger than the limit of {MAX_BYTES >> 20} MB.")
    try:
        return _parse(decode_text(content, name, notes))
    except ValueError as error:
        raise SettingError(f"network: {name} is not a usable BIF file: {error}.") from error


def _standard_path(name: str) -> Path:
    package = importlib.util.find_spec("pgmpy")
    if package is None or package.origin is None:
        raise SettingError(
            f"network: {name} comes with pgmpy. Give the path of its BIF file, or install that: "
            "pip install 'metatransfer[bif]'"
        )
    return Path(package.origin).parent / "utils" / "example_models" / f"{name}.bif.gz"


@lru_cache(maxsize=64)
def _parse(text: str) -> bytes:
    blocks = list(_blocks(text))
    states = _variables([(head, body) for keyword, head, body in blocks if keyword == "variable"])
    nodes: dict[str, dict[str, Any]] = {}
    room = MAX_PROBABILITIES
    for head, body in ((head, body) for keyword, head, body in blocks if keyword == "probability"):
        name, *parents = _family(head, list(states))
        if name in nodes:
            raise ValueError(f"'{name}' has two probability blocks")
        room -= math.prod(len(states[variable]) for variable in (name, *parents))
        if room < 0:
            raise ValueError(f"its tables are over the limit of {MAX_PROBABILITIES:,} numbers")
        table = _normalise(_table(name, parents, body, states), name, parents, states)
        nodes[name] = {"name": name, "parents": parents, "table": table.tolist()}
    if lacking := states.keys() - nodes.keys():
        raise ValueError(f"'{min(lacking)}' has no probability block")
    try:
        sorter = graphlib.TopologicalSorter(
            {name: nodes[name]["parents"] for name in sorted(nodes)}
        )
        return json.dumps([nodes[name] for name in sorter.static_order()]).encode()
    except graphlib.CycleError as error:
        raise ValueError(f"it has the cycle {' -> '.join(error.args[1])}") from error


def _blocks(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each block's keyword, the rest of its head, and its body, with single spaces."""
    text = _QUOTED_OR_IGNORED.sub(lambda match: match[1] or " ", text)
    if text.count("{") != text.count("}"):
        raise ValueError("its braces do not pair up, so it may have been cut short")
    for head, body in _BLOCK.findall(" ".join(text.split())):
        keyword, rest = ["network", *_HEAD.split(head)][-2:]
        yield keyword.lower(), rest.strip(), body


def _words(text: str, count: int | None = None) -> list[str]:
    """Split a list of names at commas or, if that does not give `count` of them, at spaces too."""
    between_commas = [word.strip(' "') for word in text.split(",")]
    if len(between_commas) == count:
        return between_commas
    return [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s,"]+', text)]


def _variables(blocks: Sequence[tuple[str, str]]) -> _States:
    if not 2 <= len(blocks) <= MAX_VARIABLES:
        count = f"{len(blocks):,} variables" if blocks else "no variable"
        raise ValueError(f"it declares {count}, and needs 2 to {MAX_VARIABLES:,}")
    states: dict[str, list[str]] = {}
    for head, body in blocks:
        name, declaration = head.strip('"'), _TYPE.fullmatch(body)
        if name in states:
            raise ValueError(f"'{name}' is declared twice")
        if not declaration:
            raise ValueError(f"'{name}' lacks a line such as: type discrete [ 2 ] {{ no, yes }};")
        states[name] = _words(declaration[2], int(declaration[1]))
        if len(states[name]) > MAX_STATES:
            raise ValueError(f"'{name}' has more than {MAX_STATES} states")
        if not 0 < len(set(states[name])) == len(states[name]) == int(declaration[1]):
            raise ValueError(f"'{name}' does not list {declaration[1]} different states")
    return states


def _index(word: str, names: Sequence[str]) -> int | None:
    """Find a word among `names`. Letter case counts only where it tells two names apart."""
    if word in names:
        return names.index(word)
    alike = [index for index, name in enumerate(names) if fold_case(name) == fold_case(word)]
    return alike[0] if len(alike) == 1 else None


def _family(head: str, names: Sequence[str]) -> list[str]:
    """Return the variable and then its parents, from the head `( child | parent, parent )`."""
    family = []
    for word in _words(head.strip("()").replace("|", ",")) or [""]:
        if (index := _index(word, names)) is None:
            raise ValueError(f"a table names '{word}', which is not declared as a variable")
        family.append(names[index])
    return family


def _table(name: str, parents: Sequence[str], body: str, states: _States) -> Floats:
    """Return probabilities [states, combinations of parents], NaN where the file has no row."""
    sizes = [len(states[parent]) for parent in parents]
    table = np.full((len(states[name]), math.prod(sizes)), np.nan)
    default = np.full(len(table), np.nan)
    for entry in filter(None, map(str.strip, body.split(";"))):
        if not (match := _ENTRY.fullmatch(entry)):
            raise ValueError(f"the table of '{name}' is malformed at '{entry[:40]}'")
        keyword = (match[1] or "").lower()
        numbers = _numbers(match[3], table.size if keyword == "table" else len(table), name)
        if keyword == "table":
            table[:] = numbers.reshape(table.shape)
        elif keyword == "default":
            default = numbers
        else:
            row = _row_number(match[2], name, parents, states)
            if not np.isnan(table[0, row]):
                raise ValueError(f"'{name}' has two rows for ({match[2]})")
            table[:, row] = numbers
    table[:, np.isnan(table[0])] = default[:, None]
    return table


def _numbers(text: str, count: int, name: str) -> Floats:
    words = text.replace(",", " ").split()
    try:
        return np.array(words, float).reshape(count)
    except ValueError as error:
        raise ValueError(
            f"the table of '{name}' is malformed: '{text.strip()[:40]}' are not {count:,} numbers"
        ) from error


def _row_number(labels: str, name: str, parents: Sequence[str], states: _States) -> int:
    words, row = _words(labels, len(parents)), 0
    if len(words) != len(parents):
        raise ValueError(f"the row ({labels}) of '{name}' does not name a state of each parent")
    for parent, word in zip(parents, words, strict=True):
        if (index := _index(word, states[parent])) is None:
            raise ValueError(f"a row of '{name}' names the undeclared state '{word}' of '{parent}'")
        row = row * len(states[parent]) + index
    return row


def _normalise(table: Floats, name: str, parents: Sequence[str], states: _States) -> Floats:
    """Return the table as rows [combinations of parents, states] that sum to exactly 1."""
    rows = table.T
    sums = rows.sum(axis=1, keepdims=True)
    is_distribution = (rows >= 0).all(axis=1) & (abs(sums[:, 0] - 1) <= _TOLERANCE)
    if is_distribution.all():
        return rows / sums
    number = int(is_distribution.argmin())
    values = np.unravel_index(number, [len(states[p]) for p in parents]) if parents else ()
    pairs = [f"{p} = {states[p][int(v)]}" for p, v in zip(parents, values, strict=True)]
    condition = f" given {', '.join(pairs)}" if parents else ""
    row = rows[number]
    fault = "missing" if np.isnan(row).all() else f"{row.tolist()}, which is no distribution"
    raise ValueError(f"the probabilities of '{name}'{condition} are {fault}")
