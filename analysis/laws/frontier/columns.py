"""A frontier needs a size, and a cost or an amount of data. Usual names are found unasked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.names import quoted_list

_PREFIX = r"(.*[/.])?((n|num|total|train|training|model)[ _-]?)*"
_NAMES = {
    "size": ("parameters", "params", "param(eter)?[ _]count", "size", "n"),
    "cost": ("flops?", "compute", "cost", "c"),
    "data": ("tokens", "examples", "samples", "data(set)?([ _]size)?", "(?-i:D)"),
}
_FLOPS_FACTOR = 6
"""Training a dense network takes about this many FLOPs for each parameter and token."""


def usual_column(role: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that usually stands for a size, a cost or data."""
    patterns = (re.compile(_PREFIX + each, re.IGNORECASE) for each in _NAMES[role])
    return next((name for each in patterns for name in names if each.fullmatch(name)), None)


@dataclass(frozen=True)
class Columns:
    """These are the names of a frontier's quantities. The cost or the data may be `derived`."""

    measure: str
    size: str
    cost: str
    data: str
    derived: str | None = None

    @classmethod
    def choose(cls, measure: str, given: Mapping[str, str], names: Sequence[str]) -> "Columns":
        """Complete the roles that are `given` from the `names` that the runs have."""
        free = [name for name in names if name not in (measure, *given.values())]
        size, cost, data = (given.get(role) or usual_column(role, free) for role in _NAMES)
        if not size or not (cost in names or data):
            lacking = "a cost or data with --cost or --data" if size else "the size with --size"
            raise InputError(f"Name {lacking}. There are {quoted_list(names)}.")
        derived = "cost" if cost not in names else None if data else "data"
        columns = cls(measure, size, cost or "flops", data or "data", derived)
        if len({measure, size, columns.cost, columns.data}) < 4:
            raise InputError("The measure, the size, the cost and the data must all differ.")
        return columns

    @property
    def read(self) -> list[str]:
        """Return the names of the size, the data and the cost, but for one that is derived."""
        roles = {"size": self.size, "data": self.data, "cost": self.cost}
        return [name for role, name in roles.items() if role != self.derived]

    def complete(self, read: Floats) -> tuple[Floats, Floats]:
        """Return the sizes and data [runs, 2] and the costs, from the columns that were `read`.

        A run that lacks one of them has NaN for its data.
        """
        size, data, cost = read[:, 0], read[:, 1], read[:, -1]
        if self.derived == "cost":
            cost = self._factor * size * data
        elif self.derived == "data":
            data = cost / np.where(size > 0, self._factor * size, np.inf)
        return np.column_stack([size, np.where((cost > 0) | (data == 0), data, np.nan)]), cost

    @property
    def notes(self) -> list[str]:
        factor = f"{self._factor} × " if self._factor > 1 else ""
        formula = f"{self.cost} = {factor}{self.size} × {self.data}"
        if self.derived == "data":
            return [f"No column has the data, so {formula} is assumed. --data names one."]
        return [f"No column has the cost, so {formula} is assumed."] if self.derived else []

    @property
    def _factor(self) -> int:
        return _FLOPS_FACTOR if re.search("flop|compute|^c$", self.cost, re.IGNORECASE) else 1
