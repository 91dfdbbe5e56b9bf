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
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
USES_SUBCLASSES = re.compile(r"__(subclasses|init_subclass)__|\bmetaclass=(?!(abc\.)?ABCMeta)")
"""Matches code that may reach a class, of any module, through its base."""
_DYNAMIC = re.compile(
    r"(?<![\w.])(globals|eval|exec)\(|(?<![\w.])(vars|locals)\(\)|\bsys\.modules\b|__globals__|"
    + USES_SUBCLASSES.pattern
)
"""Matches code that may reach a definition without naming it."""
_PLAIN_LIBRARIES = {*sys.stdlib_module_names, "torch", "numba", "jax", "numpy", "pytest"}
"""A decorator of these, or a call whose value is used, leaves nothing behind for other code."""
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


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
        nodes = list(_split_imports(_Tidier().visit(ast.parse(source)).body))
        names = [global_names(_compile(node)) | _quoted_types(node) for node in nodes]
    except (SyntaxError, ValueError, RecursionError):
        return [Statement(fingerprint(source), (), (), (), False, True)]
    effects = _find_effects(nodes, names)
    return [
        Statement(ast.unparse(node), _defines(node), uses, _imports(node), _is_import(node), effect)
        for node, uses, effect in zip(nodes, names, effects, strict=True)
        if not isinstance(node, ast.Pass)
    ]


def select_needed(statements: Sequence[Statement], names: Collection[str]) -> list[Statement]:
    """Return the statements on which the module's `names` may depend."""
    needed = add_definitions(statements, [each for each in statements if each.has_effects], names)
    is_whole = ALL in names or any(_DYNAMIC.search(each.text) for each in needed)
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
    """Removes docstrings, and what runs only when the file is a script."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if getattr(node, "body", None) == []:
            vars(node)["body"] = [ast.Pass()]
        if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
            node.finalbody = [ast.Pass()]
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(node.value)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if ast.unparse(node.test) in _MAIN_GUARDS else node


def _find_effects(nodes: Sequence[ast.stmt], names: Sequence[set[str]]) -> Iterator[bool]:
    """Tell for each statement, which uses the `names`, if it may do more than define names."""
    modules = {_defines(node)[0]: _imports(node)[0].module for node in nodes if _is_import(node)}
    plain = {name for name, module in modules.items() if module.split(".")[0] in _PLAIN_LIBRARIES}
    changeable = (n for n in nodes if not isinstance(getattr(n, "value", None), ast.Constant))
    doubtful = {name for node in changeable for name in _defines(node)} - plain
    used = set().union(*names)
    for node, uses in zip(nodes, names, strict=True):
        if isinstance(node, _DEFINITIONS):
            roots = {re.split(r"\W", ast.unparse(each))[0] for each in node.decorator_list}
            yield not roots <= plain or node.name == "__getattr__"
        elif any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(node)):
            # A call may change what it is given, and one whose value is unused is there for that.
            is_random = re.search("rand|seed", ast.unparse(node))
            yield bool(uses & doubtful or is_random or used.isdisjoint(_defines(node)))
        else:
            yield not _defines(node)


def _compile(node: ast.stmt) -> CodeType:
    return compile(ast.unparse(node), "", "exec", dont_inherit=True)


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


def _quoted_types(node: ast.stmt) -> set[str]:
    """Return the names in the annotations of attributes that are written as text."""
    annotations = (each.annotation for each in ast.walk(node) if isinstance(each, ast.AnnAssign))
    texts = (str(each.value) for each in annotations if isinstance(each, ast.Constant))
    return set(re.findall(r"\w+", " ".join(texts)))


def _imports(statement: ast.stmt) -> list[Import]:
    found = []
    for node in ast.walk(statement):
        match node:
            case ast.Import(aliases):
                found += [Import(each.name, ALL) for each in aliases]
                found += [Import(a.name.partition(".")[0], ALL) for a in aliases if not a.asname]
            case ast.ImportFrom(module, aliases, level):
                found += [Import("." * level + (module or ""), each.name) for each in aliases]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ):
                found.append(Import(name, ALL))
    return found
