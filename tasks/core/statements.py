"""The top-level statements of a file of code, and which of them a class or function depends on.

A statement counts unless it is sure to do nothing but define names that the class never reaches.
"""

import ast
import dis
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from types import CodeType
from typing import Any, NamedTuple

from metatransfer.tasks.core.inputs import fingerprint

ALL = "*"
"""Stands for every name of a module."""
FOLDER = "**"
"""Stands for that, and for every module in a package's folder."""
_NEVER_TRUE = re.compile(r"__name__ == '__main__'|'__main__' == __name__|(\w+\.)?TYPE_CHECKING")
USES_SUBCLASSES = re.compile(r"__(subclasses|init_subclass)__|\bmetaclass=(?!(abc\.)?ABCMeta)")
"""Matches code that may reach a class, of any module, through its base."""
_DYNAMIC = re.compile(
    r"(?<![\w.])(globals|eval|exec)\(|(?<![\w.])(vars|locals)\(\)|\bsys\.modules\b|__globals__|"
    + USES_SUBCLASSES.pattern
)
"""Matches code that may reach a definition without naming it."""
_IMPORTER = re.compile(r"(\w+\.)?import_module|__import__")
_PLAIN_LIBRARIES = {*sys.stdlib_module_names, "torch", "numba", "jax", "numpy", "pydantic"}
_SHARED_STATE = re.compile(r"rand|seed|\bset\w|environ")
"""A call to one of those libraries affects no other code, unless its name has one of these."""


class Import(NamedTuple):
    """Names a module, with leading dots if it is relative, and what is taken from it."""

    module: str
    name: str


@dataclass(frozen=True)
class Statement:
    """A top-level statement.

    Attributes:
        text: Its code in a standard layout, without comments and docstrings.
        defines, uses: The global names that it sets and reads.
        imports: Those within its functions too.
        has_effects: Whether it may do more than define names.
    """

    text: str
    defines: Collection[str]
    uses: Collection[str]
    imports: Sequence[Import]
    is_import: bool
    has_effects: bool


@lru_cache(maxsize=1024)
def parse_statements(source: bytes) -> Sequence[Statement]:
    """Split a file into statements. One that does not compile is a single, opaque statement."""
    try:
        tree = _without_requests(ast.parse(source))
        nodes = list(_split_imports(_Tidier().visit(tree).body))
        names = [_uses(node) for node in nodes]
    except (SyntaxError, ValueError, RecursionError):
        return [Statement(fingerprint(source), (), (), (), False, True)]
    doubtful = {name for node in nodes if not _is_plain(node) for name in _defines(node)}
    return [
        Statement(
            ast.unparse(n), _defines(n), uses, _imports(n), _is_import(n), _has_effects(n, doubtful)
        )
        for n, uses in zip(nodes, names, strict=True)
        if not isinstance(n, ast.Pass)
    ]


def select_needed(statements: Sequence[Statement], names: Collection[str]) -> list[Statement]:
    """Return the statements on which the module's `names` may depend."""
    needed = add_definitions(statements, [each for each in statements if each.has_effects], names)
    is_whole = ALL in names or FOLDER in names or any(_DYNAMIC.search(each.text) for each in needed)
    return list(statements) if is_whole else needed


def add_definitions(
    statements: Sequence[Statement], first: Sequence[Statement], names: Collection[str] = ()
) -> list[Statement]:
    """Return in order the `first` statements, and all that define what they use or the `names`."""
    chosen, reached, added = set[str](), set(names), first
    while True:
        chosen.update(each.text for each in added)
        reached.update(*(each.uses for each in added))
        others = (each for each in statements if each.text not in chosen)
        if not (added := [each for each in others if not reached.isdisjoint(each.defines)]):
            return [each for each in statements if each.text in chosen]


def hash_statements(statements: Sequence[Statement]) -> str:
    return fingerprint(ascii([each.text for each in statements]).encode())


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield compiled code, and that of each function and class within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def global_names(code: CodeType) -> set[str]:
    """Return the global names that compiled code may read."""
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    reads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    return {step.argval for step in steps if step.opname in reads}


class _Tidier(ast.NodeTransformer):
    """Removes docstrings, the types of plain functions, and what never runs on an import."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field, block in ast.iter_fields(super().generic_visit(node)):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                setattr(node, field, list(filter(_does_something, block)) or [ast.Pass()])
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(node.value)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not node.decorator_list:  # A decorator, such as singledispatch, may read the types.
            node.returns = None
            for argument in ast.iter_child_nodes(node.args):
                vars(argument)["annotation"] = None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        is_skipped = _NEVER_TRUE.fullmatch(ast.unparse(node.test))
        return (node.orelse or ast.Pass()) if is_skipped else node


def _without_requests(tree: ast.Module) -> ast.Module:
    """Blank the `resources` of derived classes, which change no result unless code reads them."""
    nodes = list(ast.walk(tree))
    read = (each for each in nodes if not isinstance(getattr(each, "ctx", None), ast.Store))
    if not any(vars(n).get(key) == "resources" for n in read for key in ("attr", "id", "value")):
        for node in nodes:
            if isinstance(node, ast.ClassDef) and node.bases:
                node.body = [
                    ast.Pass() if _defines(each) == ["resources"] and not _imports(each) else each
                    for each in node.body
                ]
    return tree


def _does_something(node: ast.stmt) -> bool:
    value = node.value if isinstance(node, ast.Expr) else node
    return not isinstance(value, ast.Constant | ast.Pass)


def _is_plain(node: ast.stmt) -> bool:
    """Tell whether a statement defines a constant, or imports from one of the plain libraries."""
    if _is_import(node):
        return _imports(node)[0].module.partition(".")[0] in _PLAIN_LIBRARIES
    return isinstance(getattr(node, "value", None), ast.Constant)


def _has_effects(node: ast.stmt, doubtful: set[str]) -> bool:
    """Tell whether a statement may do more than define names.

    A definition may if it calls or changes one of the `doubtful` names as it is run, as when it
    registers itself. An assignment also may if it passes one to a call.
    """
    acts: list[ast.AST] = []
    steps: list[ast.AST] = [node]
    for step in steps:
        acts += getattr(step, "decorator_list", ())
        is_stored = isinstance(getattr(step, "ctx", None), ast.Store)
        if isinstance(step, ast.Call) or (is_stored and not isinstance(step, ast.Name | ast.Tuple)):
            acts.append(getattr(step, "func", step))
        is_function = isinstance(step, ast.FunctionDef | ast.Lambda)  # Its body runs only later.
        steps += [vars(step)["args"]] if is_function else ast.iter_child_nodes(step)
    texts = list(map(ast.unparse, acts))
    touched = {re.split(r"\W", text)[0] for text in texts}
    touched |= _uses(node) if acts and isinstance(node, ast.Assign | ast.AnnAssign) else set()
    if _defines(node) in ([], ["_"], ["__getattr__"]) or ast.NamedExpr in map(type, steps):
        return True
    return bool(touched & doubtful) or any(map(_SHARED_STATE.search, texts))


def _split_imports(nodes: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Give each imported name a statement of its own, and sort neighbouring ones by that name."""
    for are_imports, group in groupby(nodes, _is_import):
        if are_imports:
            fields: list[tuple[Any, dict[str, Any]]] = [(type(each), vars(each)) for each in group]
            single = (kind(**f | {"names": [alias]}) for kind, f in fields for alias in f["names"])
            yield from sorted(single, key=_defines)
        else:
            yield from group


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom) and node.names[0].name != ALL


def _defines(node: ast.stmt) -> list[str]:
    """Return the names of a definition, an import or an assignment to names, if it is one."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != ALL:
            return [alias.asname or alias.name.partition(".")[0]]
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            if not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                return [part.id for part in parts if isinstance(part, ast.Name)]
    return []


def _uses(node: ast.stmt) -> set[str]:
    """Return the global names that a statement reads, also in types that are written as text."""
    types = (ast.unparse(n.annotation) for n in ast.walk(node) if isinstance(n, ast.AnnAssign))
    code = compile(ast.unparse(node), "", "exec", dont_inherit=True)
    return global_names(code) | set(re.findall(r"\w+", " ".join(types)))


def _imports(statement: ast.stmt) -> list[Import]:
    found = []
    for node in ast.walk(statement):
        match node:
            case ast.Import(aliases):
                found += [Import(each.name, ALL) for each in aliases]
                found += [Import(a.name.partition(".")[0], ALL) for a in aliases if not a.asname]
            case ast.ImportFrom(module, aliases, level):
                found += [Import("." * level + (module or ""), each.name) for each in aliases]
            case ast.Assign([ast.Name("__all__")], ast.List(names) | ast.Tuple(names)):
                found += [Import(".", ast.unparse(each).strip("'")) for each in names]
            case ast.Call(function, [name, *_]) if _IMPORTER.fullmatch(ast.unparse(function)):
                if isinstance(name, ast.Constant):
                    found.append(Import(str(name.value), ALL))
                else:  # A name such as f"models.{kind}" starts with its package, or is in this one.
                    package = re.match(r"f?'([\w.]+)\.", ast.unparse(name))
                    found.append(Import(package[1] if package else ".", FOLDER))
    return found
