# `__init__.py` reads these imports. Type checkers and the reference page read `__all__` too.
from .analysis.discovery.result import Discovery
from .analysis.report.build import report
from .analysis.results.load import load
from .errors import InputError
from .frontiers import frontier
from .laws import fit, predict
from .paper import plot, summary
from .study.commands.check import check
from .study.commands.discover import discover
from .study.commands.doctor import Diagnosis, doctor
from .study.commands.laws.recommend import Recommendation, recommend
from .study.commands.plan import Plan, plan
from .study.commands.problem import problem
from .study.commands.replay import Replay, replay
from .study.commands.reproduce import Reproduced, reproduce
from .study.commands.run import run
from .study.commands.status import Status, status
from .study.commands.verify import Verification, verify
from .study.presets import init
from .tasks.core.graph_data import Data, EdgeBeliefs, Problem
from .tasks.core.public import CPD, SCM, GraphLearner, GraphSCM, Method, Models, Task
from .tasks.core.settings import Settings

__version__: str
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
    "Problem",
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
    "frontier",
    "init",
    "load",
    "plan",
    "plot",
    "predict",
    "problem",
    "recommend",
    "replay",
    "report",
    "reproduce",
    "run",
    "status",
    "summary",
    "verify",
]
