"""The command line. Each command imports what it needs, so that `--help` answers at once."""
# ruff: noqa: B008  # Typer reads a command's options from the defaults of its parameters.

import atexit
import gc
import sys
from functools import partial
from pathlib import Path
from typing import Any

import typer
from typer import Argument, Option

import metatransfer
from metatransfer.outputs import print_text
from metatransfer.study import presets
from metatransfer.study.cli import paper, scaling, terminal
from metatransfer.study.cli.messages import EscapingGroup, ReportingCommand
from metatransfer.study.cli.options import (
    DECIMAL,
    FINISHED,
    FOLDER,
    SHEET,
    UNFINISHED,
    option,
    values_by_key,
)
from metatransfer.study.workers.placement import PATIENCE_SECONDS, WAIT_SECONDS

app = typer.Typer(
    cls=EscapingGroup,
    help="Tuned sweeps and scaling studies for causal discovery by speed of adaptation.",
    epilog="Start with `metatransfer run quickstart`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_command = partial(app.command, cls=ReportingCommand)


_STUDY = Argument(..., metavar="STUDY", help="A study file, or the name of a preset.")
_SET = option(
    "KEY=VALUE",
    "Change the study, as in episodes=200, search.trials=80 or sweep.categories=[5,10].",
    "--set",
)
_KEEP = Option(False, "--keep", help="Declare your edits harmless, and keep the stored results.")
_PDB = Option(False, "--pdb", help="Compute in this process, and debug the first error.")
"""`ReportingCommand` opens the debugger for any command that is given this."""
_WORKERS = option("K", "The most actors; 0 runs without Ray. [default: one a core]")
_ADDRESS = option("ADDRESS", "Join this Ray cluster, not a private one.", "--address")
_DEVICE = option("auto|cpu|cuda", "What to compute on.", default="auto")


def _overrides(assignments: list[str] | None, of_study: bool = True) -> dict[str, Any]:
    from metatransfer.study.config.yaml_reader import STUDY_NAMES, parse

    overrides = {}
    for key, values in values_by_key("--set", "KEY=VALUE", assignments, str.partition).items():
        names = {keys[1:] for keys in STUDY_NAMES if of_study and keys[0] == key.casefold()}
        overrides[key] = parse(values[-1], f"--set {key}", names)
    return overrides


def _version(asked: bool) -> None:
    if asked:
        print_text(f"metatransfer {metatransfer.__version__}")
        raise typer.Exit


def _collect_garbage_rarely() -> None:
    """Spare a short run the tenth of its time that collecting many small objects would take."""
    gc.set_threshold(20_000)


def _skip_collection_at_exit() -> None:
    """Save a third of a second. This is only for a process that has loaded no user's code.

    Without that collection open files are not flushed, and Triton lists its objects as leaks.
    """
    if "triton" not in sys.modules:
        atexit.register(gc.freeze)


@app.callback()
def _root(
    version: bool = Option(False, "--version", callback=_version, help="Show the version."),
) -> None:
    pass


@_command()
def run(
    study: str = _STUDY,
    out: str | None = option("DIR", "A path or a URI. [default: results/NAME]"),
    assignments: list[str] | None = _SET,
    workers: int | None = _WORKERS,
    address: str | None = _ADDRESS,
    device: str = _DEVICE,
    cores: int | None = option(
        "C", "The cores that each actor takes, in place of what a task asks for."
    ),
    gpu_fraction: float | None = option(
        "F", "The part of a GPU that each actor takes. By default its cores share it."
    ),
    wait: float = option(
        "SECONDS", "Give up after this time without any worker.", default=WAIT_SECONDS
    ),
    patience: float = option(
        "SECONDS", "Replace an actor after this time without progress.", default=PATIENCE_SECONDS
    ),
    no_report: bool = Option(False, "--no-report", help="Write the tables only."),
    budget: str | None = option(
        "TIME", "Stop after this time, such as 10m, spread over all cells."
    ),
    keep: bool = _KEEP,
    pdb: bool = _PDB,
) -> None:
    """Run a study. Running it again resumes or extends it."""
    _collect_garbage_rarely()
    outcome = metatransfer.run(
        study,
        out,
        overrides=_overrides(assignments),
        workers=workers,
        address=address,
        device=device,
        cores=cores,
        gpu_fraction=gpu_fraction,
        wait=wait,
        patience=patience,
        report=not no_report,
        budget=budget,
        keep=keep,
        debug=pdb,
    )
    terminal.show_status(outcome)
    if not any(cell.record.code or cell.record.measures for cell in outcome._cells):
        _skip_collection_at_exit()
    raise typer.Exit(1 if outcome.failures else 0)


@_command()
def init(preset: str | None = Argument(None, metavar="[PRESET]")) -> None:
    """Write a preset's commented study file, or list the presets."""
    if preset is None:
        terminal.show_pairs(presets.descriptions())
        return
    path = metatransfer.init(preset)
    print_text(f"Wrote {path}. Edit it, then: metatransfer run {path}")


@_command()
def plan(
    study: str = _STUDY,
    assignments: list[str] | None = _SET,
    out: str | None = option("DIR", "Also say what `run` would compute again there."),
    keep: bool = _KEEP,
) -> None:
    """Check a study, and forecast its time, memory and disk."""
    terminal.show_plan(metatransfer.plan(study, out, overrides=_overrides(assignments), keep=keep))


@_command()
def status(folder: str = FOLDER) -> None:
    """Show progress, outcomes and failures, also during a run."""
    terminal.show_status(metatransfer.status(folder))


@_command()
def verify(folder: str = FOLDER) -> None:
    """Check every file of a results folder, and change none."""
    verification = metatransfer.verify(folder)
    terminal.show_verification(verification)
    raise typer.Exit(0 if verification.is_intact else 1)


@_command()
def report(
    folders: list[str] = Argument(..., metavar="DIR...", help="Results folders."),
    threshold: float | None = option("P", "Decide the stored traces again at this belief."),
    hold: int | None = option("K", "Decide the traces again, held for this many episodes."),
    measures: list[str] | None = option("NAME", "Fit laws to this column too.", "--measure"),
) -> None:
    """Rebuild the report from Parquet. Several folders are compared."""
    _collect_garbage_rarely()
    page = metatransfer.report(*folders, threshold=threshold, hold=hold, measures=measures or ())
    print_text(f"Report: {page}")
    _skip_collection_at_exit()


for _function in (paper.summary, scaling.fit, scaling.predict, scaling.frontier, scaling.recommend):
    _command()(_function)
_command()(paper.plot)


@_command()
def replay(
    folder: str = FOLDER,
    run_id: str = Argument(..., metavar="RUN_ID", help="A run's id, or the start of it."),
    code: list[str] | None = option(
        "FILE", "Your file as it is now, or package.module:Class. May be repeated."
    ),
    pdb: bool = _PDB,
) -> None:
    """Repeat one run in this process, beside what was stored."""
    terminal.show_replay(metatransfer.replay(folder, run_id, code or ()))


@_command()
def reproduce(
    names: list[str] | None = Argument(
        None, metavar="[NAME]...", help="What to reproduce. [default: all]"
    ),
    list_only: bool = Option(False, "--list", help="List the names, and run nothing."),
    full: bool = Option(False, "--full", help="Use the paper's full sizes."),
    data: str | None = option("DIR", "Outside data, for the names that need them."),
    out: str | None = option("DIR", "A path or a URI. [default: results/reproduce]"),
    workers: int | None = _WORKERS,
    address: str | None = _ADDRESS,
    device: str = _DEVICE,
) -> None:
    """Draw the published figures, with a verdict on each claim."""
    from metatransfer.study.commands.reproduce import CATALOGUE

    if list_only:
        terminal.show_pairs({name: entry.title for name, entry in CATALOGUE.items()})
        return
    reproduced = metatransfer.reproduce(
        *names or (),
        out=out,
        full=full,
        data=data,
        workers=workers,
        address=address,
        device=device,
    )
    terminal.show_reproduced(reproduced)
    raise typer.Exit(1 if reproduced.failures else 0)


@_command()
def discover(
    data: str = Argument(..., metavar="DATA", help="A table, such as a CSV file or a workbook."),
    env: list[str] | None = option("COLUMN", "Names each row's environment. May be repeated."),
    target_column: str | None = option(
        "COLUMN", "Names each row's targets, and is blank for a control."
    ),
    batch: list[str] | None = option("COLUMN", "Names each row's batch, to adjust for."),
    out: str | None = option("DIR", "A path or a URI. [default: results/NAME-edges]"),
    baseline: str | None = option(
        "VALUE", "The environment to compare with. [default: the largest control]"
    ),
    types: list[str] | None = option("COLUMN=TYPE", "continuous, categorical or ignore.", "--type"),
    targets: list[str] | None = option(
        "VALUE=COLUMN", "An environment, and its target.", "--target"
    ),
    missing: list[str] | None = option(
        "WORD,...", "What stands for a missing value, besides a blank."
    ),
    decimal: str | None = DECIMAL,
    sheet: str | None = SHEET,
    finished: list[str] | None = FINISHED,
    unfinished: list[str] | None = UNFINISHED,
    require: list[str] | None = option("A,B", "A known edge, or a file of them."),
    forbid: list[str] | None = option("A,B", "An impossible edge, or a file of them."),
    tiers: list[str] | None = option(
        "A,B,...", "Columns of one time. Repeat, earliest first.", "--tier"
    ),
    knowledge: str | None = option("FILE", "YAML with the keys require, forbid and tiers."),
    truth: str | None = option("FILE", "Score the result against this graph."),
    no_hold_out: bool = Option(False, "--no-hold-out", help="Skip the score on held-out rows."),
    method: str | None = option(
        "NAME", "A learner, FILE.py:CLASS or package.module:Class. [default: model_averaging]"
    ),
    assignments: list[str] | None = option("KEY=VALUE", "Change the learner's setting.", "--set"),
    seed: int = option("K", "Fixes all random draws.", default=0),
) -> None:
    """Find the causal edges in a table of observations and experiments."""
    column_types = values_by_key("--type", "COLUMN=TYPE", types, str.rpartition)
    discovery = metatransfer.discover(
        data,
        env,
        out or Path("results", f"{Path(data).stem}-edges"),
        target_column=target_column,
        batch=batch,
        baseline=baseline,
        types={column: given[-1] for column, given in column_types.items()},
        targets=values_by_key("--target", "VALUE=COLUMN", targets, str.rpartition),
        missing=missing and ",".join(missing).split(","),
        decimal=decimal,
        sheet=sheet,
        finished=finished or (),
        unfinished=unfinished or (),
        require=require or (),
        forbid=forbid or (),
        tiers=tiers or (),
        knowledge=knowledge,
        truth=truth,
        hold_out=not no_hold_out,
        method=method,
        settings=_overrides(assignments, of_study=False),
        seed=seed,
    )
    terminal.show_discovery(discovery)


@_command()
def check(
    reference: str = Argument(
        ..., metavar="CLASS", help="Your own class, as file.py:Class or package.module:Class."
    ),
    assignments: list[str] | None = option("KEY=VALUE", "Change a setting.", "--set"),
) -> None:
    """Test your own class against its contract."""
    faults = metatransfer.check(reference, _overrides(assignments, of_study=False))
    for name, fault in faults.items():
        print_text(f"FAILED  {name}: {fault}" if fault else f"passed  {name}")
    raise typer.Exit(1 if any(faults.values()) else 0)


@_command()
def doctor() -> None:
    """Describe this machine, and check and time each fast path on it."""
    diagnosis = metatransfer.doctor()
    terminal.show_diagnosis(diagnosis)
    raise typer.Exit(0 if diagnosis.is_healthy else 1)
