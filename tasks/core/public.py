"""The public base classes. The adapters in `tasks.plugins` fit them to the private ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from metatransfer.tasks.core import reporting, saving
from metatransfer.tasks.core.settings import Settings as BaseSettings

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.random import Generator
    from numpy.typing import NDArray
    from torch import Tensor
    from torch.distributions import Distribution

    from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs, VariableType


RUN_ATTRIBUTES = ("report", "save", "restore", "run_folder")
"""A class may use these while it runs. It need not, and may give their names to its own things."""


class Component:
    """The base of every class that a user can write.

    Attributes:
        Settings: A subclass of `metatransfer.Settings`, whose fields become settings and columns.
        settings: An instance of it, with this run's values.
    """

    Settings: ClassVar[type[BaseSettings]] = BaseSettings

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @cached_property
    def settings(self) -> Any:
        """Explain that the settings are missing. `__init__` puts them in this one's place."""
        raise AttributeError(
            f"{type(self).__name__}.__init__ must call super().__init__(settings) before "
            "self.settings is read."
        )


class Reporting(Component):
    """The base of the classes that can report a curve while they run."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Let a later base of the user's keep what it calls `save`, for one, in place of ours."""
        super().__init_subclass__(**options)
        for name in RUN_ATTRIBUTES:
            bases = [base for base in cls.__mro__ if name in vars(base)]
            if len(bases) > 1 and bases[0].__module__ == __name__:
                setattr(cls, name, vars(bases[1])[name])

    def report(self, step: int, **values: Any) -> None:
        """Add a point to this run's curve, as in `self.report(epoch, loss=loss)`.

        The points are kept in the table `curves`, and each counts as progress. Under
        `search.early_stop`, a tuning run that is not promising ends within this call.
        """
        reporting.report(step, values)


class SCM(Component, ABC):
    """Two variables, one of which causes the other.

    Each method draws a mechanism from `random`, and returns a PyTorch distribution under it. An
    intervention calls the method with another generator. Categories need a `Categorical` over
    `settings.categories` values, and scalars any distribution that has an `icdf`.
    """

    domain: ClassVar[Literal["scalars", "categories"]] = "scalars"

    @abstractmethod
    def cause(self, random: Generator) -> Distribution:
        """Return the distribution of the cause."""

    @abstractmethod
    def effect(self, random: Generator, cause: Tensor) -> Distribution:
        """Return the distribution of the effect, for each of the values [n] of the cause."""


class CPD(Component, ABC):
    """A learner's marginal and conditional, which are pretrained and adapted by their gradients.

    The methods run under `torch.vmap`, so they may not branch on a tensor's value.
    """

    domain: ClassVar[Literal["scalars", "categories"]] = "scalars"

    @abstractmethod
    def initial(self, random: Generator) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """Draw the first parameters of the marginal and of the conditional, as arrays by name."""

    @abstractmethod
    def marginal(self, parameters: Mapping[str, Tensor]) -> Distribution:
        """Return the distribution of one variable."""

    @abstractmethod
    def conditional(self, parameters: Mapping[str, Tensor], parent: Tensor) -> Distribution:
        """Return the distribution of the other variable, for each of its parent's values [n]."""


class Models(Protocol):
    """Each run's pretrained CPDs, as a `Method` sees them.

    Hypothesis h says that variable h is the cause. Its module 0 is that variable's marginal, and
    its module 1 the other variable's conditional. The axes 2, 2 are the hypothesis and the module.

    `samples` are [runs, episodes, 2, T, ...]. They may be sliced, reordered or repeated along the
    episodes and T, but must keep all runs in their order. Results are float64, in nats.
    """

    def log_likelihood(self, samples: Tensor) -> Tensor:
        """Return each sample's log-likelihood without adaptation: [runs, episodes, 2, 2, T]."""

    def online_log_likelihood(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        """Return an episode's log-likelihood as the modules adapt to it: [runs, episodes, 2, 2].

        Every episode starts from the pretrained parameters. A sample is scored before the step
        that uses it, whose rate is `lr_factor` times the run's `inner_lr`.
        """

    def adaptation_gain(self, samples: Tensor, lr_factor: float = 1.0) -> Tensor:
        """Return an episode's online minus its frozen log-likelihood: [runs, episodes, 2, 2]."""


class Method(Component, ABC):
    """A score for the direction, which moves the belief of the task `direction`.

    Attributes:
        adapts: Whether it lets the models adapt, which brings the inner loop's settings.
        domain: The only kind of variable that it can score, or None for all.
    """

    adapts: ClassVar[bool] = False
    domain: ClassVar[Literal["scalars", "categories", "vectors"] | None] = None

    @abstractmethod
    def score(self, models: Models, samples: Tensor) -> Tensor | NDArray[Any]:
        """Return the evidence for variable 0 as the cause, in nats: [runs, episodes].

        `samples` are [runs, episodes, 2, T], with a last axis d for vectors, and int64 for
        categories. No run or episode may affect another's score.
        """


class GraphLearner(Reporting, ABC):
    """A method of the tasks `graph` and `observational`, and of `discover`.

    Each run makes one instance. `observational` and `discover` call `fit` once. `graph` calls it
    on all rows so far, at growing sample sizes. If the class defines `update`, `graph` instead
    calls `fit` on the observational rows, and then `update` after each episode.

    Attributes:
        variable_types: What it can learn from. With both types, a table may mix them.
        interventions: `ignored` if it takes all rows for one sample, and `required` if it can
            learn nothing from a single environment.
        needs_targets: Whether it must be told what each environment intervenes on.
    """

    variable_types: ClassVar[tuple[VariableType, ...]] = ("continuous",)
    interventions: ClassVar[Literal["ignored", "optional", "required"]] = "optional"
    needs_targets: ClassVar[bool] = False

    @abstractmethod
    def fit(self, data: Data, random: Generator) -> None:
        """Learn from `data`, in place of any earlier data."""

    @abstractmethod
    def edge_beliefs(self) -> EdgeBeliefs:
        """Return what the learner believes after the last `fit` or `update`."""

    def update(self, data: Data, random: Generator) -> None:
        """Learn from one more episode, the only environment of `data`. This method is optional."""
        raise NotImplementedError

    def propose_target(self, random: Generator) -> int | None:
        """Choose the next target under `policy: learner`, or None for any. This is optional."""
        return None


class GraphSCM(Component, ABC):
    """A ground truth over `settings.variables` nodes, for the tasks `graph` and `observational`.

    Attributes:
        variable_types: The types of its variables. `("categorical",)` brings the setting
            `categories`, which no variable may exceed.
        observational: Whether it has no interventions, and so serves that task alone.
    """

    variable_types: ClassVar[tuple[VariableType, ...]] = ("continuous",)
    observational: ClassVar[bool] = False

    @abstractmethod
    def mechanism(self, random: Generator, node: int, parents: Tensor) -> Distribution:
        """Draw a mechanism, and return the node's distribution for each row of `parents` [n, k].

        It is a `Categorical`, or any PyTorch distribution that has an `icdf`. An intervention
        calls this with another generator, and a hard one also with no parents.
        """

    def graph(self, random: Generator) -> NDArray[Any]:
        """Draw a DAG [d, d], whose row causes its column, in place of the setting `graph`."""
        raise NotImplementedError


class Task(Reporting, ABC):
    """Any experiment that turns settings and a replicate's random draws into numbers.

    Attributes:
        measures: Which way is better for each number, or None. The first is the default objective.
        resources: What a run needs, as in `{"cores": 4, "memory": "8GB", "gpu": 0.5}`. It may be a
            property that reads `self.settings`.
    """

    measures: ClassVar[Mapping[str, Literal["lower", "higher"] | None]]
    resources: Mapping[str, float | str] = MappingProxyType({})

    @abstractmethod
    def run(self, random: Generator, device: str) -> Mapping[str, float | None]:
        """Return a value for each measure. `random` is the replicate's, whatever the settings."""

    def save(self, state: object) -> None:
        """Keep a state of numbers, text, arrays and tensors, from which a killed run can go on.

        Call it last in the training loop, as often as you like. In a long run some calls are
        skipped, so that saving takes no more than a twentieth of the time.
        """
        saving.current_checkpoint().save(state)

    def restore(self) -> Any:
        """Return the state that this run had saved before it was killed, or None at first.

        The curve and `run_folder` come back with it. The random generators repeat their first
        draws up to the loop that calls `save`, and there go on from the saved point.
        """
        return saving.current_checkpoint().state

    @cached_property
    def run_folder(self) -> Path:
        """Return a folder for this run's files, which end in the results' `files/RUN_ID`."""
        return saving.current_checkpoint().folder


BASES: dict[type[Component], str] = {
    SCM: "scm",
    CPD: "cpd",
    Method: "method",
    GraphLearner: "graph_learner",
    GraphSCM: "graph_scm",
    Task: "task",
}
"""The module of each base's adapter in `tasks.plugins`, and of its checks in `checks` there."""
