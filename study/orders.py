"""What the driver sends to a worker, and what comes back."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tasks.contract import Item
from tasks.inputs import Contents
from tasks.settings import Value, Values, digest
from tasks.streams import Address, Phase


@dataclass(frozen=True)
class Order:
    """One setting, to be run on some replicates. `repeat` and `trial` are None without a search."""

    cell_id: str
    arm: str | None
    repeat: int | None
    trial: int | None
    tuned: Values
    settings: Values
    contents: Contents
    code: Mapping[str, bytes]
    seed: int
    objective: str | None
    """Set for tuning runs alone."""

    @property
    def phase(self) -> Phase:
        return "tuning" if self.objective else "evaluation"

    @property
    def place(self) -> dict[str, Value]:
        return {
            "cell_id": self.cell_id,
            "arm": self.arm,
            "repeat": self.repeat,
            "trial": self.trial,
        }

    def run_id(self, replicate: int) -> str:
        return run_id(self.cell_id, Address(self.seed, self.phase, replicate), self.tuned)

    def item(self, replicate: int) -> Item:
        address = Address(self.seed, self.phase, replicate)
        return Item(self.settings, address, self.objective, self.contents)


def run_id(cell_id: str, address: Address, tuned: Values) -> str:
    return digest(cell_id, address.seed, address.phase, address.replicate, tuned)


Orders = Sequence[tuple[Order, Sequence[int]]]
"""A batch as a worker gets it: each order with its replicates."""


class Reading(NamedTuple):
    """All that a search needs of a tuning run."""

    value: Value
    converged: bool
    seconds: float


@dataclass(frozen=True)
class Success:
    """A batch's results. The worker makes the rows, so the driver does no work for each run.

    Attributes:
        readings: For each order. Those of evaluation runs are empty.
        tables: The evaluation runs' rows, as Arrow record batches.
    """

    readings: Sequence[Sequence[Reading]]
    tables: Mapping[str, bytes]
    seconds: float
    notices: Sequence[str] = ()


Cause = Literal["raised", "crashed", "lost"]
"""The task raised; its worker died, hung or spoilt its device; or the worker's node went away."""


@dataclass(frozen=True)
class Failure:
    error: str
    traceback: str
    cause: Cause = "raised"

    @classmethod
    def of(cls, error: BaseException, cause: Cause = "raised") -> "Failure":
        summary = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        return cls(summary, "".join(traceback.format_exception(error)), cause)
