"""Running the contract checks on a user's class."""

import importlib
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np

from metatransfer.errors import InputError, InputWarning
from metatransfer.names import canonical_name
from metatransfer.study.config.names import is_shared, own_settings
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import validate_settings
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.data_files import copy_named_files
from metatransfer.tasks.core.loader import as_reference, installed, split_reference
from metatransfer.tasks.core.settings import Values, as_plain
from metatransfer.tasks.plugins.checks.base import Check, Doubt, Fault
from metatransfer.tasks.plugins.returns import ContractError

_Faults = dict[str, str | None]
_SCM_FOR_DOMAIN = {"scalars": "spline", "categories": "categorical", "vectors": "gaussian"}


def check(
    reference: str | type, settings: Mapping[str, Any] | None = None
) -> dict[str, str | None]:
    """Test your own class against its contract, on the CPU.

    Args:
        reference: The class itself, `path/to/file.py:Class` or `package.module:Class`.
        settings: Values in place of the defaults. A CPD is tried on `scm`, and a method on `scm`
            and `cpd`, which may be given. A graph learner is tried on three variables, and on
            ten if it cannot run on three.

    Returns:
        For each check, None if it passed, and else what went wrong. A check whose finding may be
        meant, or matters only for some studies, passes with a warning.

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
    reference = as_reference(reference)
    if not isinstance(reference, str) or not split_reference(reference):
        raise InputError(
            "Give a class, or name it as path/to/file.py:Class or package.module:Class, not "
            f"{reference!r:.200}."
        )
    resolve = Resolver()
    resolve.load_class(reference)
    given = {canonical_name(k): as_plain(as_reference(v)) for k, v in (settings or {}).items()}
    private = _make_private(reference, given, resolve)
    overrides = {name: value for name, value in given.items() if name not in private}
    adapter = installed(reference)
    module = f"metatransfer.tasks.plugins.checks.{public.BASES[adapter.user_base]}"
    checks = importlib.import_module(module).CHECKS

    def complete(changes: Values) -> Values:
        values = resolve({**usual, **changes, **overrides, adapter.setting: reference}).values
        return values | copy_named_files(values)

    usual, others = _choose_problems(adapter)
    values = complete({})
    if unused := overrides.keys() - values.keys():
        raise InputError(f"{reference} does not use the setting '{min(unused)}'.")
    # The first check is whether the class runs at all. One that does not may need another problem.
    faults = _run_checks(checks[:1], values, {})
    for changes in others if any(faults.values()) else ():
        with suppress(InputError):
            other = complete(changes)
            if other != values and not any(_run_checks(checks[:1], other, {}).values()):
                [(name, fault)] = faults.items()
                shown = ", ".join(f"{key}: {other[key]}" for key in changes if key in other)
                message = f"The checks use {shown}, since at first {str(fault).splitlines()[0]}"
                warnings.warn(message, InputWarning, stacklevel=2)
                return _run_checks(checks[1:], other, {name: None})
    return _run_checks(checks[1:], values, faults)


def _make_private(reference: str, given: Values, resolve: Resolver) -> Values:
    """Keep a class's settings out of the run's, and return their values.

    The class may never be used with the components that it is tried with, so it keeps its names.
    """
    model = own_settings(reference)
    own = validate_settings(model, given)
    own |= copy_named_files({**own, installed(reference).setting: reference})
    private = {k: v for k, v in own.items() if not is_shared(k, model.model_fields[k])}
    resolve.private[reference] = private
    resolve.load_class(reference)
    return private


def _choose_problems(adapter: Any) -> tuple[Values, list[Values]]:
    """Return the settings with which a class is tried, and changes to them that it may need."""
    base = adapter.user_base
    if base is public.GraphSCM:
        task = "observational" if adapter.user_class.observational else "graph"
        return {"task": task, "method": "empty"}, _find_graph_size(adapter)
    if base is public.GraphLearner:
        from metatransfer.tasks.plugins.checks import graph_learner

        scm = graph_learner.SCM_FOR_TYPE[adapter.variable_types[0]]
        only_fits = not (adapter.updates or adapter.proposes)
        others = graph_learner.OTHER_RUNS + graph_learner.OBSERVATIONAL_RUNS * only_fits
        return {**graph_learner.SMALL_RUN, "scm": scm}, others
    if base in (public.CPD, public.Method) and adapter.domain:
        return {"scm": _SCM_FOR_DOMAIN[adapter.domain]}, []
    return {}, [{"scm": "spline"}, {"scm": "gaussian"}] if base is public.Method else []


def _find_graph_size(adapter: Any) -> list[Values]:
    """Return the size of an SCM's own graph, if it leaves `variables` for the study to set."""
    if adapter.draws_graph and "variables" not in adapter.user_class.Settings.model_fields:
        with suppress(Exception):  # The checks show it.
            scm = adapter.user_class(adapter.settings_model())
            return [{"variables": len(scm.graph(np.random.default_rng(0)))}]
    return []


def _run_checks(checks: Sequence[Check], settings: Values, faults: _Faults) -> _Faults:
    """Add the checks' verdicts to `faults`. A traceback that is there already is left out."""
    for run_check in checks:
        name = run_check.__name__.replace("_", " ")
        try:
            # What a run would warn of, a check says itself.
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                faults[name] = run_check(settings, Backend.on("cpu"))
        except Doubt as doubt:
            faults[name] = None
            warnings.warn(f"'{name}' passes with a doubt: {doubt}", InputWarning, stacklevel=3)
        except (Exception, SystemExit) as error:
            fault = _explain(error)
            faults[name] = fault.splitlines()[0] if fault in faults.values() else fault
    return faults


def _explain(error: BaseException) -> str:
    """Describe an error in a line. If the user's method raised it, add the frames from there on."""
    frames = error.__traceback__
    while frames and not (method := _name_users_method(frames.tb_frame)):
        frames = frames.tb_next
    is_ours = isinstance(error, Fault | ContractError)
    if is_ours and not frames:
        return str(error)
    summary = str(error) if is_ours else f"{type(error).__name__}: {error}"
    if frames and not is_ours:
        summary = f"{method} raised {summary}".removesuffix(": ")
    lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
    return f"{summary.splitlines()[0]}\n{''.join(lines).rstrip()}"


def _name_users_method(frame: FrameType) -> str | None:
    """Return `Class.method` if the frame is that of a method in the user's code."""
    code, is_ours = frame.f_code, frame.f_globals.get("__name__", "").startswith("metatransfer.")
    owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    is_users = isinstance(owner, public.Component) and not is_ours
    return f"{type(owner).__name__}.{code.co_name}" if is_users else None
