"""Claims, the measurements that test them, and their verdicts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import Estimate, share
from metatransfer.analysis.tables.overview import finished_outcomes
from metatransfer.schema import Value

NOT_TESTED = "not tested at the published size"
REQUIRED_SHARE = 0.9
"""The share of SCMs on which something must happen for a claim about all of them to hold."""


@dataclass(frozen=True)
class Check:
    """A claim under one condition.

    Attributes:
        passed: None for a control, which is no part of the verdict.
        majority: The share of SCMs on which it held, if that is short of the criterion but
            clearly above one half.
    """

    condition: str
    measured: Mapping[str, str]
    passed: bool | None
    majority: float | None = None


@dataclass(frozen=True)
class Claim:
    """A statement, the criterion by which it is judged, and a check for each condition.

    Attributes:
        is_smaller: Whether it was tried on less than the published size, where it may yet hold.
    """

    statement: str
    criterion: str
    checks: Sequence[Check]
    is_smaller: bool = False

    @property
    def verdict(self) -> str:
        judged = [check for check in self.checks if check.passed is not None]
        passed = [check.condition for check in judged if check.passed]
        failed = [check.condition for check in judged if not check.passed]
        if not passed and self.is_smaller:
            return NOT_TESTED
        if not passed:
            shares = "; ".join(
                f"{check.majority:.0%} with {check.condition}" for check in judged if check.majority
            )
            return f"holds only when the SCM suits it: {shares}" if shares else "does not hold"
        if len(passed) <= 4 * len(failed):
            return f"holds only when: {'; '.join(passed)}"
        return f"holds except when: {'; '.join(failed)}" if failed else "holds"


class Studies:
    """The cells of a reproduction's finished studies, by preset."""

    def __init__(self, cells: Mapping[str, Sequence[CellResults]]) -> None:
        self._cells = cells

    def cells(self, preset: str, arm: str | None = None, **settings: Value) -> list[CellResults]:
        return [
            cell
            for cell in self._cells[preset]
            if arm in (None, cell.record.arm) and settings.items() <= cell.record.settings.items()
        ]

    def cell(self, preset: str, arm: str | None = None, **settings: Value) -> CellResults:
        [only] = self.cells(preset, arm, **settings)
        return only

    def all_cells(self) -> list[CellResults]:
        return [cell for cells in self._cells.values() for cell in cells]

    def arms(self, preset: str) -> list[str]:
        return list(dict.fromkeys(str(cell.record.arm) for cell in self._cells[preset]))


@dataclass(frozen=True)
class Reproduction:
    """One figure or result.

    Attributes:
        presets: The studies to run, each with the overrides that give the paper's full size.
        choices: What the paper leaves open, and how it was settled.
        basis: What its verdicts are about.
        differences: Ours from the authors' code.
        data_folder: For one that needs outside data, their subfolder.
        with_data: The overrides that point into that.
        untested: Its claims and their verdicts for as long as it has not been run.
    """

    title: str
    presets: Mapping[str, Mapping[str, Any]]
    draw: Callable[[Studies], Figure]
    claims: Callable[[Studies], Iterable[Claim]] = lambda studies: ()
    choices: Sequence[str] = ()
    basis: str = "our own code"
    differences: Sequence[str] = ()
    data_folder: str | None = None
    with_data: Callable[[Path], Mapping[str, Any]] = lambda folder: {}
    untested: Sequence[tuple[str, str]] = ()


def text(estimate: Estimate | None) -> str:
    return str(estimate or "–")


def tuned_values(cell: CellResults) -> dict[str, str]:
    """A column for a check's table, with the optima of the cell's search if it has one."""
    space = cell.record.search.space if cell.record.search else {}
    return {"tuned to": ", ".join(f"{name} {cell.tuned(name)}" for name in space)} if space else {}


def failed_runs(*cells: CellResults) -> dict[str, str]:
    """A column for a check's table, if any run that it rests on gave no result."""
    return {"no result": counts} if (counts := failures(cells)) else {}


def check_outcome(
    cell: CellResults,
    status: str = "converged",
    min_share: float = REQUIRED_SHARE,
    control: bool = False,
) -> Check:
    """Whether at least `min_share` of a cell's runs ends in `status`."""
    rate = share(cell.column("status") == OUTCOMES.index(status))
    others = [f"{cell.outcomes[n]} {n}" for n in finished_outcomes([cell]) if n != status]
    others += filter(None, [failures([cell])])
    measured = {
        f"share {status}": text(rate),
        "other runs": ", ".join(others) or "none",
        "median final belief": text(cell.estimate("final_belief")),
    }
    if status == "converged":
        measured["median episodes"] = text(cell.estimate("episodes_to_converge"))
    passed = None if control else bool(rate and rate.value >= min_share)
    majority = rate.value if passed is False and rate and rate.low > 0.5 else None
    return Check(cell.label(), measured | tuned_values(cell), passed, majority)


def convergence_claim(statement: str, checks: Iterable[Check]) -> Claim:
    return Claim(statement, f"at least {REQUIRED_SHARE:.0%} of the runs converge", list(checks))
