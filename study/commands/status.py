"""`status` says how far a study has come."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from metatransfer.analysis.cells.cells import CellResults, cells_of
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.study.storage.locks import is_locked


@dataclass(frozen=True)
class Status:
    """Describes a results folder at one moment.

    Attributes:
        folder: The folder's path, or its URI in an object store.
        running: Whether a driver is writing to it.
        planned_runs: The runs known to be needed. A `precision` or a Pareto front may add more.
        outcomes: The number of evaluation runs with each status.
        failures: The number of reported runs that failed with each error. In an unfinished study,
            the runs that have neither a row nor a scored trial yet count too.
        report: The page that `run` has just written, if it wrote one.
    """

    name: str
    folder: Path | str
    running: bool
    runs: int
    planned_runs: int
    trials: int
    planned_trials: int
    outcomes: dict[str, int]
    failures: dict[str, int]
    report: Path | str | None
    _cells: list[CellResults] = field(repr=False, compare=False)

    @property
    def finished(self) -> bool:
        """Return whether nothing is left to run."""
        return self.runs == self.planned_runs and not any(cell.is_tuning for cell in self._cells)

    def _repr_html_(self) -> str:
        from metatransfer.analysis.report.notebook import cells_html

        return cells_html(describe_status(self), self._cells)


def describe_status(status: Status) -> list[str]:
    """Return a line each for a study's progress, its failures and its report."""
    state = "finished" if status.finished else "unfinished"
    if status.running:
        state = "running"
    progress = f"{status.runs:,} of {status.planned_runs:,} runs"
    if status.planned_trials:
        progress += f", {status.trials:,} of {status.planned_trials:,} trials"
    lines = [f"{status.name} is {state}: {progress}, in {status.folder}"]
    lines += [f"{count:,} failed: {error}" for error, count in list(status.failures.items())[:10]]
    if status.failures:
        lines.append("The tracebacks are in its table `failures`. Running again retries them.")
    if status.report:
        lines.append(f"Report: {status.report}")
    return lines


def status(folder: Location) -> Status:
    """Return the progress, outcomes and failures of a results folder, also while a run is going.

    Examples:
        >>> demo = metatransfer.status("results/demo")
        >>> demo.finished, demo.runs, demo.failures
        (True, 32, {})
    """
    return status_of(Results(Folder(folder), brief=True))


def status_of(results: Results) -> Status:
    results.parts.check_none_missing()
    cells = cells_of(results)
    counts = results.runs["status"].value_counts()
    status = Status(
        name=results.manifest.name,
        folder=results.folder.location(),
        running=is_locked(results.folder),
        runs=len(results.runs),
        planned_runs=sum(cell.all_planned_runs for cell in cells),
        trials=len(results.trials),
        planned_trials=sum(cell.planned_trials for cell in cells),
        outcomes={outcome: int(counts[outcome]) for outcome in OUTCOMES if counts[outcome]},
        failures={},
        report=None,
        _cells=cells,
    )
    failures = results.failures
    errors = failures["error"][failures["is_reported"] | (not status.finished)]
    return replace(status, failures=dict(Counter(errors).most_common()))
