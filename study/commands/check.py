"""Running the contract checks on a user's class."""

import importlib
import traceback
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from metatransfer.errors import InputError
from metatransfer.names import canonical_name
from metatransfer.schema import Value
from metatransfer.study.config.names import is_shared, own_settings
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import describe_errors
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.loader import installed, public_base, split_reference
from metatransfer.tasks.core.settings import Values

_SCM_FOR_DOMAIN = {"scalars": "spline", "categories": "categorical", "vectors": "gaussian"}
_CHECKS = {
    public.SCM: "scm",
    public.CPD: "cpd",
    public.Method: "method",
    public.GraphLearner: "graph_learner",
    public.GraphSCM: "graph_scm",
    public.Task: "task",
}


def check(reference: str, settings: Mapping[str, Value] | None = None) -> dict[str, str | None]:
    """Test your own class against its contract, on the CPU.

    Args:
        reference: The class, as `path/to/file.py:Class`.
        settings: Values in place of the defaults. A CPD is tried on `scm`, and a method on `scm`
            and `cpd`, which may be given. A graph learner is tried on a small run of the task
            `graph`.

    Returns:
        For each check, None if it passed, and else what went wrong.

    Examples:
        >>> source = '''
        ... import metatransfer
        ... class Coin(metatransfer.Task):
        ...     measures = {"loss": "lower"}
        ...     def run(self, random, device):
        ...         return {"loss": random.random()}
        ... '''
        >>> with open("coin.py", "w") as file:
        ...     print(source, file=file)
        >>> set(metatransfer.check("coin.py:Coin").values())
        {None}
    """
    if not split_reference(reference):
        raise InputError(f"Name a class as path/to/file.py:Class, not '{reference[:200]}'.")
    resolve = Resolver()
    resolve.load_code(reference)
    adapter = installed(reference)
    overrides = {canonical_name(name): value for name, value in (settings or {}).items()}
    # The class may never be used with the components that it is tried with, so it keeps its names.
    model = own_settings(reference)
    try:
        own = model.of(overrides).model_dump()
    except ValidationError as error:
        raise InputError(describe_errors(error)) from error
    private = {k: v for k, v in own.items() if not is_shared(k, model.model_fields[k])}
    resolve.private[reference] = private
    overrides = {name: value for name, value in overrides.items() if name not in private}
    base = public_base(adapter.user_class)
    defaults = _default_settings(base, adapter)
    values = resolve({**defaults, **overrides, adapter.setting: reference}).values
    if unused := overrides.keys() - values.keys():
        raise InputError(f"{reference} does not use the setting '{min(unused)}'.")
    module = importlib.import_module(f"metatransfer.tasks.plugins.checks.{_CHECKS[base]}")
    faults: dict[str, str | None] = {}
    for run_check in module.CHECKS:
        name = run_check.__name__.replace("_", " ")
        try:
            faults[name] = run_check(values, Backend.on("cpu"))
        except (Exception, SystemExit) as error:
            raised_by_require = traceback.extract_tb(error.__traceback__)[-1].name == "require"
            faults[name] = str(error) if raised_by_require else traceback.format_exc()
    return faults


def _default_settings(base: type, adapter: Any) -> Values:
    """Return the task and the other components with which a class is tried."""
    if base is public.GraphSCM:
        return {"task": "graph", "method": "empty"}
    if base is public.GraphLearner:
        from metatransfer.tasks.plugins.checks.graph_learner import SCM_FOR_TYPE, SMALL_RUN

        return {**SMALL_RUN, "scm": SCM_FOR_TYPE[adapter.variable_types[0]]}
    needs_scm = base in (public.CPD, public.Method) and adapter.domain
    return {"scm": _SCM_FOR_DOMAIN[adapter.domain]} if needs_scm else {}
