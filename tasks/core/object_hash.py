"""Hashes a class or function as it is in memory, with all the code and values that it reaches.

The hash is the same in every process, and ignores comments, docstrings and line numbers.
"""

import bisect
import dis
import importlib.util
import inspect
import linecache
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, reduce
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
from pydantic import BaseModel

from metatransfer.tasks.core.inputs import fingerprint
from metatransfer.tasks.core.libraries import is_library
from metatransfer.tasks.core.private_package import PREFIX
from metatransfer.tasks.core.statements import global_names, nested_code

_NO_CODE = re.compile(
    r"__(doc|module|qualname|dict|weakref|firstlineno|slotnames|annotat\w+|signature|pydantic_\w+"
    r"|name|file|path|package|spec|loader|cached|builtins|warningregistry)__|_abc_impl"
)
"""Matches the attributes that say where a class or module is, or that follow from its others."""
GENERATORS = {
    id(resolve_name(name)): name for name in ("numpy.random.mtrand:_rand", "random:_inst")
}
"""These global generators go by name, not by state. Each SciPy distribution holds the first."""
_SCRIPTS = ("__main__", "__mp_main__")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")
_PRIVATE_NAME = re.compile(rf"{PREFIX}\w+\.")


def import_path(value: Any) -> tuple[str, str] | None:
    """Return the module and the name by which another process could import `value`, if it could."""
    is_module = isinstance(value, ModuleType)
    name = value.__name__ if is_module else getattr(value, "__module__", None)
    inner = "" if is_module else getattr(value, "__qualname__", None)
    if not (isinstance(name, str) and isinstance(inner, str)) or name in _SCRIPTS:
        return None
    module = sys.modules.get(name)
    spec = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None)
    # Importing a module that is still running, such as the one that called us, would run it again.
    if not spec or getattr(getattr(module, "__spec__", None), "_initializing", False):
        return None
    with suppress(AttributeError):
        if is_module or get_attribute(module, inner) is value:
            return name, inner
    return None


def get_attribute(module: object, path: str) -> Any:
    return reduce(getattr, filter(None, path.split(".")), module)


class ObjectHasher:
    """Hashes objects, and notes what they import.

    Attributes:
        opens_modules: Whether what local modules define counts as it is in memory, or by name.
        imports: The import statements of the functions, and those of all that counts by name.
        local: By module and name, what counts by name and is of no library.
        lines: By file and number, the source lines of the functions.
    """

    def __init__(self, opens_modules: bool) -> None:
        self.opens_modules = opens_modules
        self.imports: set[str] = set()
        self.local: dict[tuple[str, str], Any] = {}
        self.lines: defaultdict[str, dict[int, str]] = defaultdict(dict)
        self._is_library = cache(is_library)
        self._seen: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def hash(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return _PRIVATE_NAME.sub("", ascii(value))
        if type(value) is bytes:
            return fingerprint(value)
        if id(value) not in self._seen:
            self._depth += 1
            self._seen[id(value)] = value, f"the object at depth {self._depth}"
            hashes = [self.hash(part) for part in self._split(value)]
            self._seen[id(value)] = value, fingerprint(ascii(hashes).encode())
            self._depth -= 1
        return self._seen[id(value)][1]

    def counts_by_name(self, value: Any) -> bool:
        """Tell whether `value` is imported where it is needed, and note that import if so."""
        if not (path := import_path(value)):
            return False
        module, name = path
        file = getattr(sys.modules.get(module), "__file__", None) or ".py"
        if self._is_library(module.partition(".")[0]) or not file.endswith(".py"):
            self.imports.add(f"import {module.partition('.')[0]}")
            return True
        if not self.opens_modules:
            taken = name.partition(".")[0]
            self.imports.add(f"from {module} import {taken}" if taken else f"import {module}")
            self.local[path] = value
        return not self.opens_modules

    def _split(self, value: Any) -> Any:
        """Return the parts that make up a value."""
        if type(value) in (list, tuple):
            return [type(value).__name__, *value]
        if type(value) is dict:
            return ["dict", *value.items()]
        if type(value) in (set, frozenset):
            return ["set", *sorted(map(self.hash, value))]
        if name := GENERATORS.get(id(value)):
            return [name]
        if (callable(value) or isinstance(value, ModuleType)) and self.counts_by_name(value):
            return import_path(value)
        match value:
            case CodeType():
                return self._split_code(value)
            case FunctionType():
                return self._split_function(value)
            case type():
                return [value.__name__, type(value), value.__bases__, *_attributes(value)]
            case ModuleType():
                return _attributes(value)
            case property():
                return [value.fget, value.fset, value.fdel]
            case cached_property():
                return [value.func]
            case TypeVar() | logging.Logger():
                return [type(value)]
        if type(value).__module__.startswith("numba") and "__wrapped__" in dir(value):
            return [type(value), value.__wrapped__, getattr(value, "targetoptions", None)]
        try:
            if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
                return [type(value), str(value.dtype), value.requires_grad, repr(value.tolist())]
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            parts = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # It cannot be pickled, which is an error only if it has to be sent.
            parts = ""
        if isinstance(parts, str):
            return [type(value), parts, getattr(value, "__wrapped__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]

    def _split_function(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        for each in nested_code(code):
            self.imports.update(_find_imports(each, namespace.get("__package__")))
            for number in filter(None, (line for *_, line in each.co_lines())):
                self.lines[code.co_filename][number] = linecache.getline(code.co_filename, number)
        used = [(name, namespace[name]) for name in sorted(global_names(code) & namespace.keys())]
        if global_names(code) & {"globals", "eval"} and import_path(function):
            used.append(("", sys.modules[function.__module__]))
        defaults = function.__defaults__, function.__kwdefaults__
        return [code, defaults, function.__closure__, vars(function), used]

    def _split_code(self, code: CodeType) -> list[Any]:
        """Return the instructions, without those that only a line break or a docstring brings."""
        bytecode, steps = dis.Bytecode(code), list[dis.Instruction]()
        for step in bytecode:
            if step.opname == "STORE_NAME" and _NO_CODE.fullmatch(step.argval):
                steps.pop()
            elif step.opname not in ("NOP", "EXTENDED_ARG"):
                steps.append(step)
        offsets = [step.offset for step in steps]

        def position(offset: int) -> int:
            return bisect.bisect_left(offsets, offset)

        def target(step: dis.Instruction) -> int:
            """Follow a jump to a jump, which the compiler does only within a line."""
            index = position(step.argval)
            return position(steps[index].argval) if steps[index].opname in _JUMPS else index

        def argument(step: dis.Instruction) -> Any:
            if step.opcode in dis.hasconst:
                return code.co_consts[step.arg or 0]
            return target(step) if step.opcode in dis.hasjrel else step.argrepr or step.arg

        handlers = [list(map(position, entry[:3])) for entry in vars(bytecode)["exception_entries"]]
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        flags = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        instructions = [(re.sub("_(FOR|BACK)WARD", "", s.opname), argument(s)) for s in steps]
        return [counts, flags, code.co_varnames, handlers, *instructions]


def _attributes(owner: Any) -> list[tuple[str, Any]]:
    """Return what a class or module defines."""
    found = {name: value for name, value in vars(owner).items() if not _NO_CODE.fullmatch(name)}
    if isinstance(owner, type) and issubclass(owner, BaseModel):
        for name, field in owner.model_fields.items():
            found[name] = field.annotation, field.default, field.default_factory, field.metadata
        checks = owner.__pydantic_decorators__
        for name, check in (checks.field_validators | checks.model_validators).items():
            found[f"{name} checks"] = check.info.mode, getattr(check.info, "fields", ())
    return sorted(found.items())


def _find_imports(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            module = importlib.util.resolve_name("." * level.argval + step.argval, package)
            taken = ", ".join(names.argval or ())
            yield f"from {module} import {taken}" if taken else f"import {module}"
