"""Tuned sweeps and scaling studies for causal discovery by speed of adaptation.

The names in `__all__` are the public interface. The packages behind them (`tasks`, `study` and
`analysis`) are private, and are imported on first use.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.discovery.found import Discovery
    from analysis.errors import InputError
    from analysis.notebook import fit, load
    from analysis.reporting.report import report
    from study.check import check
    from study.discover import discover
    from study.forecast import Plan, plan
    from study.presets import init
    from study.replay import Replay, replay
    from study.reproduce import Reproduced, reproduce
    from study.run import run
    from study.status import Status, status
    from tasks.plugins.interface import CPD, SCM, Task
    from tasks.settings import Settings

__version__ = "0.1.0"
__all__ = [
    "CPD",
    "SCM",
    "Discovery",
    "InputError",
    "Plan",
    "Replay",
    "Reproduced",
    "Settings",
    "Status",
    "Task",
    "check",
    "discover",
    "fit",
    "init",
    "load",
    "plan",
    "replay",
    "report",
    "reproduce",
    "run",
    "status",
]

_HOMES = {
    "CPD": "tasks.plugins.interface",
    "Discovery": "analysis.discovery.found",
    "InputError": "analysis.errors",
    "Plan": "study.forecast",
    "Replay": "study.replay",
    "Reproduced": "study.reproduce",
    "SCM": "tasks.plugins.interface",
    "Settings": "tasks.settings",
    "Status": "study.status",
    "Task": "tasks.plugins.interface",
    "check": "study.check",
    "discover": "study.discover",
    "fit": "analysis.notebook",
    "init": "study.presets",
    "load": "analysis.notebook",
    "plan": "study.forecast",
    "replay": "study.replay",
    "report": "analysis.reporting.report",
    "reproduce": "study.reproduce",
    "run": "study.run",
    "status": "study.status",
}
_ROOT = Path(__file__).resolve().parent


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metatransfer' has no attribute {name!r}")
    _load_packages()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _main() -> None:
    _load_packages()
    from study.cli import app

    app(prog_name="metatransfer")


def _load_packages() -> None:
    """Import our three packages by location, whatever else of those names is on `sys.path`."""
    for name in ("tasks", "study", "analysis"):
        source = _ROOT / name / "__init__.py"
        if name in sys.modules:
            held = sys.modules[name]
            origin = getattr(held, "__file__", None)
            if origin is None or Path(origin).resolve() != source:
                raise _clash(name, origin or held)
            continue
        spec = importlib.util.spec_from_file_location(name, source)
        assert spec is not None and spec.loader is not None
        package = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        hidden = PathFinder.find_spec(name)
        if hidden and hidden.origin and Path(hidden.origin).resolve() != source:
            _explain_misses(package, Path(hidden.origin))


def _explain_misses(package: ModuleType, hidden: Path) -> None:
    """Tell users who look in `package` for a name from their own file why it is not there."""
    folder = hidden.parent.parent if hidden.stem == "__init__" else hidden.parent

    def missing(attribute: str) -> Any:
        caller = sys._getframe(1).f_globals
        beside = Path(caller.get("__file__") or "").parent == folder
        if (beside or caller.get("__name__") == "__main__") and not attribute.startswith("__"):
            raise _clash(package.__name__, hidden)
        raise AttributeError(f"module {package.__name__!r} has no attribute {attribute!r}")

    vars(package)["__getattr__"] = missing


def _clash(name: str, origin: object) -> ImportError:
    return ImportError(
        f"{origin} cannot be imported together with metatransfer, which has its own package "
        f"called '{name}'. Rename it."
    )


if __name__ == "__main__":
    _main()
