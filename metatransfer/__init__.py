"""Tuned sweeps and scaling studies for causal discovery by speed of adaptation.

The names in `__all__` are the public interface, and each is imported on first use. All modules
inside this package are private.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metatransfer.analysis.discovery.result import Discovery
    from metatransfer.analysis.figures.plot import plot
    from metatransfer.analysis.report.build import report
    from metatransfer.analysis.results.load import load
    from metatransfer.analysis.tables.summary import summary
    from metatransfer.errors import InputError
    from metatransfer.study.commands.check import check
    from metatransfer.study.commands.discover import discover
    from metatransfer.study.commands.doctor import Diagnosis, doctor
    from metatransfer.study.commands.laws.fit import fit
    from metatransfer.study.commands.laws.predict import predict
    from metatransfer.study.commands.laws.recommend import Recommendation, recommend
    from metatransfer.study.commands.plan import Plan, plan
    from metatransfer.study.commands.replay import Replay, replay
    from metatransfer.study.commands.reproduce import Reproduced, reproduce
    from metatransfer.study.commands.run import run
    from metatransfer.study.commands.status import Status, status
    from metatransfer.study.commands.verify import Verification, verify
    from metatransfer.study.presets import init
    from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
    from metatransfer.tasks.core.public import (
        CPD,
        SCM,
        GraphLearner,
        GraphSCM,
        Method,
        Models,
        Task,
    )
    from metatransfer.tasks.core.settings import Settings

__version__ = "0.2.0"
__all__ = [
    "CPD",
    "SCM",
    "Data",
    "Diagnosis",
    "Discovery",
    "EdgeBeliefs",
    "GraphLearner",
    "GraphSCM",
    "InputError",
    "Method",
    "Models",
    "Plan",
    "Recommendation",
    "Replay",
    "Reproduced",
    "Settings",
    "Status",
    "Task",
    "Verification",
    "check",
    "discover",
    "doctor",
    "fit",
    "init",
    "load",
    "plan",
    "plot",
    "predict",
    "recommend",
    "replay",
    "report",
    "reproduce",
    "run",
    "status",
    "summary",
    "verify",
]

_HOMES = {
    "CPD": "tasks.core.public",
    "Data": "tasks.core.graph_data",
    "Diagnosis": "study.commands.doctor",
    "Discovery": "analysis.discovery.result",
    "EdgeBeliefs": "tasks.core.graph_data",
    "GraphLearner": "tasks.core.public",
    "GraphSCM": "tasks.core.public",
    "InputError": "errors",
    "Method": "tasks.core.public",
    "Models": "tasks.core.public",
    "Plan": "study.commands.plan",
    "Recommendation": "study.commands.laws.recommend",
    "Replay": "study.commands.replay",
    "Reproduced": "study.commands.reproduce",
    "SCM": "tasks.core.public",
    "Settings": "tasks.core.settings",
    "Status": "study.commands.status",
    "Task": "tasks.core.public",
    "Verification": "study.commands.verify",
    "check": "study.commands.check",
    "discover": "study.commands.discover",
    "doctor": "study.commands.doctor",
    "fit": "study.commands.laws.fit",
    "init": "study.presets",
    "load": "analysis.results.load",
    "plan": "study.commands.plan",
    "plot": "analysis.figures.plot",
    "predict": "study.commands.laws.predict",
    "recommend": "study.commands.laws.recommend",
    "replay": "study.commands.replay",
    "report": "analysis.report.build",
    "reproduce": "study.commands.reproduce",
    "run": "study.commands.run",
    "status": "study.commands.status",
    "summary": "analysis.tables.summary",
    "verify": "study.commands.verify",
}

if not (Path(__file__).parent / "tasks").is_dir():
    raise ImportError(
        "metatransfer was installed without its folders tasks, study and analysis. They are "
        "symbolic links in the repository: clone it with `git clone -c core.symlinks=true`."
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metatransfer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"metatransfer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
