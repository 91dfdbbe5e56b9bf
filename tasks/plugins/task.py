"""The adapter from a user's `metatransfer.Task` to `BatchedTask`."""

import dis
import inspect
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from metatransfer.errors import InputWarning, SettingError
from metatransfer.schema import Measure, TaskDescription
from metatransfer.tasks.core import public
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.loader import NAME
from metatransfer.tasks.core.reporting import StoppedEarly
from metatransfer.tasks.core.saving import HasEnded, TaskCheckpoint, UselessStateError, saving_to
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import BatchedTask, Composition, RunContext, RunInput, RunResult
from metatransfer.tasks.plugins.resources import is_request, parse_resources, resources_of
from metatransfer.tasks.plugins.returns import as_floats, wrong_return

_ASSUMED_SECONDS = 0.5
"""What a run is assumed to take, until some have been timed."""
_FAULTS_OF_CODE = NameError, LookupError, ArithmeticError, AttributeError, TypeError, ValueError
"""A restored run that raises one of these may lack what its earlier steps would have set."""


class TaskAdapter(BatchedTask):
    setting = "task"
    user_class: ClassVar[type[public.Task]]

    @staticmethod
    def declarations(user_class: type[public.Task]) -> dict[str, object]:
        declared = getattr(user_class, "measures", None)
        if not (isinstance(declared, Mapping) and declared) or not all(
            NAME.fullmatch(str(name)) and better in ("lower", "higher", None)
            for name, better in declared.items()
        ):
            raise SettingError(
                f"{user_class.__name__}.measures must map lower-case names to 'lower', 'higher' "
                f"or None, and it is {declared!r:.200}."
            )
        if not isinstance(user_class.resources, property | cached_property):
            parse_resources(user_class.resources, f"{user_class.__name__}.resources")
        measures = tuple(Measure(name, "float", "", better) for name, better in declared.items())
        objective = next((measure.name for measure in measures if measure.better), None)
        names = tuple(declared)
        return {"description": TaskDescription(measures, objective, shown=names, laws=names)}

    def compose(self, requested: Values) -> Composition:
        return Composition({}, [self.user_class.Settings])

    def is_vectorised(self, settings: Values) -> bool:
        return False

    def cost(self, settings: Values) -> Cost:
        request = resources_of(self.user_class, settings)
        return Cost(seconds=_ASSUMED_SECONDS, memory=2**26, disk=200, request=request)

    def gpu_cost(self, settings: Values) -> Cost | None:
        """Give a GPU to a task that asks for one or, if it leaves that open, reads its `device`."""
        if (gpu := resources_of(self.user_class, settings).gpu) is not None:
            return self.cost(settings) if gpu else None
        run = inspect.unwrap(self.user_class.run)
        parameters = list(inspect.signature(run).parameters)
        names = str([instruction.argval for instruction in dis.get_instructions(run)])
        is_unread = len(parameters) == 3 and repr(parameters[2]) not in names
        return None if is_unread else self.cost(settings)

    def run(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        return [self._run(run, context) for run in runs]

    def _run(self, run: RunInput, context: RunContext) -> RunResult:
        heartbeat()
        started = time.perf_counter()
        random = np.random.default_rng(run.replicate_id.key("mechanisms"))
        device = context.backend.device
        open_storage = partial(context.open_storage, run) if context.open_storage else None
        with saving_to(checkpoint := TaskCheckpoint(run.id, device, random, open_storage)):
            try:
                user_task = self.user_class(self.user_class.Settings.of(run.settings))
                self._check_resources(user_task, run.settings)
                numbers = self._check_measures(user_task.run(random, device))
            except HasEnded as ended:
                [numbers] = ended.args
            except StoppedEarly:
                checkpoint.finish(None, keeps_files=False)
                raise
            except _FAULTS_OF_CODE as error:
                if not checkpoint.is_untried:
                    raise
                checkpoint.remove()
                raise UselessStateError(
                    f"From its saved state, it raised {error!r:.200}"
                ) from error
            seconds = checkpoint.earlier_seconds + time.perf_counter() - started
            files = checkpoint.finish(numbers, keeps_files=run.replicate_id.phase == "evaluation")
        result = run.make_result(run.replicate_id.digest("own"), "done", numbers, {})
        objectives = filter(None, (self.description.objective, *run.searched))
        if None in map(result.measures.get, objectives):
            result = replace(result, status="diverged")
        return replace(result, seconds=seconds, files=files)

    def _check_resources(self, user_task: public.Task, settings: Values) -> None:
        """Read the request as a study would, so that `metatransfer check` shows its faults too."""
        resources_of(self.user_class, settings)
        is_declared = self.user_class.resources is not public.Task.resources
        is_empty = isinstance(own := user_task.resources, Mapping) and not own
        if is_request(own) != is_declared and not is_empty:
            message = (
                f"{self.user_class.__name__}.resources asks for nothing. A request is a dict of "
                "the class, such as {'cores': 4}, or a @property that returns one."
            )
            warnings.warn(message, InputWarning, stacklevel=1)

    def _check_measures(self, values: object) -> dict[str, float | None]:
        method, names = f"{self.user_class.__name__}.run", self.user_class.measures.keys()
        expected = f"a dict with a value for each of {', '.join(names)}"
        if not isinstance(values, Mapping):
            raise wrong_return(method, expected, values)
        if odd := [name for name in (*names, *values) if (name in names) != (name in values)]:
            fault = "is missing" if odd[0] in names else "is not in `measures`"
            raise wrong_return(method, expected, values, f"{odd[0]!r} {fault}.")
        return {
            name: x if x is None else float(as_floats(x, (), method, f"one number for '{name}'"))
            for name, x in values.items()
        }
