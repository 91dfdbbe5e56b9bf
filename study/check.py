"""Running the contract checks on a user's class."""

import importlib
import traceback
from collections.abc import Mapping

from analysis.errors import InputError
from study.resolve import Resolver
from tasks.backend import Backend
from tasks.plugins.loader import installed, split
from tasks.settings import Value, spelling

_PARTNERS = {"scalars": "spline", "categories": "categorical"}


def check(reference: str, settings: Mapping[str, Value] | None = None) -> dict[str, str | None]:
    """Test your own SCM, CPD or task against its contract, on the CPU.

    Args:
        reference: The class, as `path/to/file.py:Class`.
        settings: Values in place of the defaults. A CPD is tried on `scm`, which may be given.

    Returns:
        For each check, None if it passed, and else what went wrong.
    """
    if not split(reference):
        raise InputError(f"Name a class as path/to/file.py:Class, not '{reference[:200]}'.")
    resolve = Resolver()
    resolve.load_code(reference)
    own, given = installed(reference), {spelling(k): v for k, v in (settings or {}).items()}
    partner = {"scm": _PARTNERS[own.domain]} if own.setting == "cpd" else {}
    values = resolve({**partner, **given, own.setting: reference}).values
    if unused := given.keys() - values.keys():
        raise InputError(f"{reference} does not use the setting '{min(unused)}'.")
    found: dict[str, str | None] = {}
    for each in importlib.import_module(f"tasks.checks.{own.setting}").CHECKS:
        name = each.__name__.replace("_", " ")
        try:
            found[name] = each(values, Backend.on("cpu"))
        except Exception as error:
            is_verdict = traceback.extract_tb(error.__traceback__)[-1].name == "require"
            found[name] = str(error) if is_verdict else traceback.format_exc()
    return found
