"""A user's task under the private contract."""

import time
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from tasks.contract import (
    Composition,
    Context,
    Cost,
    Description,
    Item,
    Measure,
    Result,
    Task,
    finite,
)
from tasks.plugins import interface
from tasks.plugins.loader import NAME
from tasks.pulse import beat
from tasks.settings import SettingError, Values

_SECONDS = 0.5
"""What a run is assumed to take, until some have been timed."""


class OwnTask(Task):
    setting = "task"
    own: ClassVar[type[interface.Task]]
    choices = ()

    @staticmethod
    def declarations(own: type[interface.Task]) -> dict[str, object]:
        given = getattr(own, "measures", None)
        if not (isinstance(given, Mapping) and given) or not all(
            NAME.fullmatch(str(name)) and better in ("lower", "higher", None)
            for name, better in given.items()
        ):
            raise SettingError(
                f"{own.__name__}.measures must map lower-case names to 'lower', 'higher' or None."
            )
        measures = tuple(Measure(name, "float", "", better) for name, better in given.items())
        objective = next((measure.name for measure in measures if measure.better), None)
        return {"description": Description(measures, objective, shown=(*given,), laws=(*given,))}

    def compose(self, given: Values) -> Composition:
        return Composition({}, [self.own.Settings])

    def preparation(self, settings: Values) -> str:
        return ""

    def cost(self, settings: Values) -> Cost:
        return Cost(_SECONDS, 0.0, 2**26, 200)

    def run(self, items: Sequence[Item], context: Context) -> list[Result]:
        return [self._run(item, context.backend.device) for item in items]

    def _run(self, item: Item, device: str) -> Result:
        beat()
        started, random = time.perf_counter(), np.random.default_rng(item.address.key("mechanisms"))
        found = self.own(self.own.Settings.of(item.settings)).run(random, device)
        if not isinstance(found, Mapping) or set(found) != set(self.own.measures):
            raise TypeError(
                f"{self.own.__name__}.run must return a value for each of "
                f"{', '.join(self.own.measures)}, and it returned {found!r:.200}"
            )
        measures = {name: x if x is None else finite(float(x)) for name, x in found.items()}
        return Result(item.address.name("own"), "done", measures, time.perf_counter() - started)
