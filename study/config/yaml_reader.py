"""Reading YAML as people type it, with limits on its size, depth and expansion."""

import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from metatransfer.errors import InputError, InputWarning
from metatransfer.names import canonical_name
from metatransfer.tasks.files.text import decode_text, read_bytes, reason_of

MAX_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 200_000
Keys = tuple[str, ...]
"""A value is located by the keys above it, in lower case. An entry of a list has the list's."""
STUDY_NAMES = (("name",), ("arms", "name"))
"""These keys of a study hold names, which stay text even if they look like numbers."""

_HINTS = {"'\\t'": ". Indent with spaces, not tabs", "'`'": ". Leave out Markdown's ``` lines"}
_TAG = "tag:yaml.org,2002:"
_ODD_SPACE = "[\t\u00a0\u2000-\u200a\u202f\u3000]"
_SPACE_BESIDE_SYNTAX = re.compile(
    rf"""^[ ]*\t(?=[ \t]*[^\s\#])            # a tab that indents, whose width is unknown
    | (?<![^\s\[{{,]) (?:"[^"\n]*"|'[^'\n]*')  # quoted text
    | (?<=\w){_ODD_SPACE}(?=\w)                # within a name
    | (?P<space>{_ODD_SPACE})""",
    re.MULTILINE | re.VERBOSE,
)
"""The group `space` matches the tabs and no-break spaces of copied text, to read as spaces."""


def read_document(path: Path, texts: Collection[Keys] = ()) -> Any:
    """Read a YAML file and `parse` it. Warn if its encoding is not UTF-8."""
    try:
        content = read_bytes(path, MAX_BYTES)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES // 1024} KB for a YAML file")
        text = decode_text(content, path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {reason_of(error)}.") from error
    return parse(text, str(path), texts)


def parse(text: str, origin: str, texts: Collection[Keys] = ()) -> Any:
    """Parse YAML 1.2, in which `1e-2` is a number, a date is text and a repeated key is an error.

    Args:
        texts: The keys of the values that are kept as typed, even if they look like numbers.
    """
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = MAX_DEPTH
    try:
        text = _SPACE_BESIDE_SYNTAX.sub(lambda match: " " if match["space"] else match[0], text)
        _check_version(text, origin)
        root = parser.compose(text)
        if root is None:
            return None
        _check_expansion(root, origin)
        _check_commas(root, origin)
        return parser.constructor.construct_document(_keep_as_text(root, (), texts))
    except MaxDepthExceededError as error:
        raise InputError(f"{origin} is nested more than {MAX_DEPTH} levels deep.") from error
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        start = error.context_mark.line + 1 if error.context_mark else line
        context = f" ({error.context}, from line {start})" if start != line else ""
        hint = "".join(text for found, text in _HINTS.items() if found in error.problem)
        raise InputError(f"{origin}, line {line}: {error.problem[:200]}{context}{hint}") from error
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, KeyError, IndexError, AssertionError) as error:
        raise InputError(f"{origin} is not readable YAML: {str(error)[:200]}") from error


def _check_version(text: str, origin: str) -> None:
    directive = re.search(r"^%YAML +(\S+)", text, re.MULTILINE)
    if directive and directive[1] not in ("1.1", "1.2"):
        raise InputError(
            f"{origin} asks for YAML {directive[1][:20]}, and is read as YAML 1.2. Remove its "
            "line %YAML."
        )


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, SequenceNode) else []


def _nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(_children(node))


def _check_expansion(root: Node, origin: str) -> None:
    """Refuse a small file whose aliases expand to a huge, deep or endless document."""
    stack = [(root, 0)]
    count = 0
    while stack:
        node, depth = stack.pop()
        count += 0 if isinstance(node, ScalarNode) else len(node.value)
        if count > MAX_VALUES or depth > 2 * MAX_DEPTH:
            raise InputError(f"{origin} expands to over {MAX_VALUES:,} values, or too deeply.")
        stack += [(child, depth + 1) for child in _children(node)]


def _check_commas(root: Node, origin: str) -> None:
    """YAML reads `0,5` between brackets as two values. Say so where one was probably meant."""
    for node in _nodes(root):
        is_in_brackets = getattr(node, "flow_style", False)
        neighbours = list(itertools.pairwise(_children(node) if is_in_brackets else ()))
        joined = [(a.value, b.value) for a, b in neighbours if _is_split_number(a, b)]
        if not joined:
            continue
        whole, fraction = joined[0]
        message = (
            f"{origin}, line {node.start_mark.line + 1}: {whole},{fraction} is read as two "
            f"values. Write a decimal as {whole}.{fraction}, a large number without commas, and a "
            "space after a comma that separates."
        )
        if isinstance(node, MappingNode):
            raise InputError(message)
        has_spaces = any(b.start_mark.index > a.end_mark.index + 1 for a, b in neighbours)
        is_lone_decimal = joined == [("0", fraction)] and len(neighbours) == 1
        if has_spaces or is_lone_decimal or any(re.match(r"0\d", b) for _, b in joined):
            warnings.warn(message, InputWarning, stacklevel=6)


def _is_split_number(first: Node, second: Node) -> bool:
    """Tell whether two values are digits with only a comma between them."""
    if not (isinstance(first, ScalarNode) and isinstance(second, ScalarNode)):
        return False
    touch = second.start_mark.index == first.end_mark.index + 1
    both = f"{first.value},{second.value}"
    is_plain = not (first.style or second.style)
    return touch and is_plain and bool(re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", both, re.I))


def _keep_as_text(node: Node, keys: Keys, texts: Collection[Keys]) -> Node:
    """Return a copy of the node in which dates, and the values under `texts`, are text."""
    marks = node.start_mark, node.end_mark
    if isinstance(node, SequenceNode):
        entries = [_keep_as_text(entry, keys, texts) for entry in node.value]
        return SequenceNode(node.tag, entries, *marks)
    if isinstance(node, MappingNode):
        pairs = [
            (_keep_as_text(key, keys, ()), _keep_as_text(value, _extend_keys(keys, key), texts))
            for key, value in node.value
        ]
        return MappingNode(node.tag, pairs, *marks)
    if node.tag == f"{_TAG}timestamp" or (node.value and keys in texts):
        return ScalarNode(f"{_TAG}str", node.value, *marks)
    return node


def _extend_keys(keys: Keys, key: Node) -> Keys:
    if key.tag == f"{_TAG}merge" or not isinstance(key, ScalarNode):
        return keys
    return (*keys, canonical_name(key.value))
