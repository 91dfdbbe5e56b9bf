"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import metatransfer
from metatransfer.errors import InputError
from metatransfer.study.cli.messages import EscapingGroup, exit_on_error
from metatransfer.study.commands.console import print_text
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

_Study = Annotated[str, Argument(metavar="STUDY", help="A study file, or the name of a preset.")]
_Folder = Annotated[str, Argument(metavar="DIR", help="A results folder: a path or a URI.")]
_Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change the study, as in episodes=200, search.trials=80 or sweep.categories=[5,10].",
    ),
]
_Workers = Annotated[
    int | None,
    Option(metavar="K", help="The most actors; 0 runs without Ray. [default: one a core]"),
]
_Address = Annotated[
    str | None,
    Option("--address", metavar="ADDRESS", help="Join this Ray cluster, not a private one."),
]
_Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="What to compute on.")]
_Source = Annotated[
    str,
    Argument(metavar="SOURCE", help="A results folder, or a CSV or Parquet file of single runs."),
]
_Measure = Annotated[
    str | None, Option(metavar="NAME", help="A column. [default: a folder's objective]")
]
_At = Annotated[
    list[str], Option(metavar="AXIS=SIZES", help="As in categories=2000, or categories=500,2000.")
]
_By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Splits a table into groups. May be repeated.")
]
_Json = Annotated[bool, Option("--json", help="Print every column, as JSON.")]


def _pairs(
    option: str, form: str, texts: list[str] | None, split: Callable[[str, str], tuple[str, ...]]
) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each `KEY=VALUE`. `split` decides which `=` separates them."""
    for assignment in texts or []:
        key, _, value = split(assignment, "=")
        if not (key.strip() and value.strip()):
            raise InputError(f"{option} takes {form}, not '{assignment}'.")
        yield key.strip(), value


def _overrides(assignments: list[str] | None, of_study: bool = True) -> dict[str, Any]:
    from metatransfer.study.config.yaml_reader import STUDY_NAMES, parse

    overrides = {}
    for key, value in _pairs("--set", "KEY=VALUE", assignments, str.partition):
        names = {keys[1:] for keys in STUDY_NAMES if of_study and keys[0] == key.casefold()}
        overrides[key] = parse(value, f"--set {key}", names)
    return overrides


def _version(asked: bool) -> None:
    if asked:
        print_text(f"metatransfer {metatransfer.__version__}")
        raise typer.Exit


def _collect_garbage_rarely() -> None:
    """Spare a short run the tenth of its time that collecting many small objects would take."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    study: _Study,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A path or a URI. [default: results/NAME]")
    ] = None,
    assignments: _Set = None,
    workers: _Workers = None,
    address: _Address = None,
    device: _Device = "auto",
    cores: Annotated[
        int | None, Option(metavar="C", help="The cores that each actor takes, for large runs.")
    ] = None,
    gpu_fraction: Annotated[
        float, Option(metavar="F", help="The part of a GPU that each actor takes.")
    ] = 1.0,
    wait: Annotated[
        float, Option(metavar="SECONDS", help="Give up after this time without any worker.")
    ] = WAIT_SECONDS,
    patience: Annotated[
        float, Option(metavar="SECONDS", help="Replace an actor after this time without progress.")
    ] = PATIENCE_SECONDS,
    no_report: Annotated[bool, Option("--no-report", help="Write the tables only.")] = False,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="Stop after this time, such as 10m, spread over all cells."),
    ] = None,
) -> None:
    """Run a study. Running it again resumes or extends it."""
    _collect_garbage_rarely()
    from metatransfer.study.cli import terminal

    with exit_on_error():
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
        )
    terminal.show_status(outcome)
    raise typer.Exit(1 if outcome.failures else 0)


@app.command()
def init(preset: Annotated[str | None, Argument(metavar="[PRESET]")] = None) -> None:
    """Write a preset's commented study file, or list the presets."""
    from metatransfer.study import presets
    from metatransfer.study.cli import terminal

    if preset is None:
        terminal.show_pairs(presets.descriptions())
        return
    with exit_on_error():
        path = metatransfer.init(preset)
    print_text(f"Wrote {path}. Edit it, then: metatransfer run {path}")


@app.command()
def plan(
    study: _Study,
    assignments: _Set = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Also say what `run` would compute again there.")
    ] = None,
) -> None:
    """Check a study, and forecast its time, memory and disk."""
    from metatransfer.study.cli import terminal

    with exit_on_error():
        terminal.show_plan(metatransfer.plan(study, out, overrides=_overrides(assignments)))


@app.command()
def status(folder: _Folder) -> None:
    """Show progress, outcomes and failures, also during a run."""
    from metatransfer.study.cli import terminal

    with exit_on_error():
        terminal.show_status(metatransfer.status(folder))


@app.command()
def verify(folder: _Folder) -> None:
    """Check every file of a results folder, and change none."""
    from metatransfer.study.commands.verify import describe_verification

    with exit_on_error(resumable=False):
        verification = metatransfer.verify(folder)
    print_text("\n".join(describe_verification(verification)))
    raise typer.Exit(0 if verification.is_intact else 1)


@app.command()
def report(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="Results folders.")],
    threshold: Annotated[
        float | None, Option(metavar="P", help="Decide the stored traces again at this belief.")
    ] = None,
    hold: Annotated[
        int | None,
        Option(metavar="K", help="Decide the traces again, held for this many episodes."),
    ] = None,
    measures: Annotated[
        list[str] | None, Option("--measure", metavar="NAME", help="Fit laws to this column too.")
    ] = None,
) -> None:
    """Rebuild the report from Parquet. Several folders are compared."""
    _collect_garbage_rarely()
    with exit_on_error():
        page = metatransfer.report(
            *folders, threshold=threshold, hold=hold, measures=measures or ()
        )
    print_text(f"Report: {page}")


@app.command()
def summary(
    folder: _Folder,
    measure: Annotated[
        str | None, Option(metavar="NAME", help="What the median is of. [default: the objective]")
    ] = None,
    text_format: Annotated[
        str | None,
        Option("--format", metavar="csv|markdown|latex", help="[default: by the suffix of --out]"),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write a .csv, .md or .tex file.")
    ] = None,
) -> None:
    """Print or write each cell's median, outcomes and winning settings."""
    from metatransfer.analysis.tables.summary import Summary
    from metatransfer.study.cli import terminal

    with exit_on_error(resumable=False):
        cell_summary = Summary(folder, measure)
        if out:
            cell_summary.write(Path(out), text_format)
            print_text(f"Wrote {out}")
        elif text_format:
            print_text(cell_summary.text(text_format).replace("\r\n", "\n"), end="")
        else:
            terminal.show_tables(cell_summary.tables())


@app.command()
def fit(
    source: _Source,
    measure: _Measure = None,
    axis: Annotated[
        list[str] | None, Option(metavar="NAME", help="What the law is against. Give one or two.")
    ] = None,
    form: Annotated[
        str | None, Option(metavar="NAME", help="power, 'power plus floor', broken or sum.")
    ] = None,
    by: _By = None,
    as_json: _Json = False,
) -> None:
    """Fit scaling laws to a results folder, or to any table of runs."""
    from metatransfer.analysis.laws.fitting.export import laws_frame
    from metatransfer.laws import fit_laws
    from metatransfer.study.cli import laws

    with exit_on_error(resumable=False):
        fitted = fit_laws(source, measure, axis, form, by or ())
        if as_json:
            laws.show_json(laws_frame(fitted))
        else:
            laws.show_laws(fitted)


@app.command()
def predict(
    source: _Source,
    at: _At,
    measure: _Measure = None,
    by: _By = None,
    check: Annotated[
        str | None, Option(metavar="FILE", help="Write a study file that checks the prediction.")
    ] = None,
    as_json: _Json = False,
) -> None:
    """Predict a measure, the best settings and the time at other sizes."""
    from metatransfer.analysis.laws.predicting.forecast import prediction_frame
    from metatransfer.laws import make_forecasts
    from metatransfer.study.cli import laws

    with exit_on_error(resumable=False):
        sizes = laws.read_sizes(_pairs("--at", "AXIS=SIZES", at, str.rpartition))
        made = make_forecasts(source, measure, sizes, by or (), check)
    if as_json:
        laws.show_json(prediction_frame(made))
        return
    laws.show_forecasts(made)
    if check:
        print_text(f"To check it: {shlex.join(['metatransfer', 'run', check])}")


@app.command()
def recommend(
    folder: _Folder,
    at: _At,
    budget: Annotated[str, Option(metavar="TIME", help="On one worker, as in 90s, 10m or 2h.")],
    measure: _Measure = None,
    out: Annotated[str, Option(metavar="FILE", help="The study file to write.")] = "next.yaml",
) -> None:
    """Choose the sizes and replicates that narrow a prediction most."""
    from metatransfer.study.cli import laws

    with exit_on_error(resumable=False):
        sizes = laws.read_sizes(_pairs("--at", "AXIS=SIZES", at, str.rpartition))
        advice = metatransfer.recommend(folder, measure, sizes, budget=budget, out=out)
    laws.show_recommendation(advice, shlex.join(["metatransfer", "run", out, "--out", folder]))


@app.command()
def plot(
    folder: _Folder,
    y: Annotated[
        str | None, Argument(metavar="[Y]", help="A measure, a curve or a searched setting.")
    ] = None,
    x: Annotated[
        str | None, Argument(metavar="[X]", help="A setting, or for a curve episode or samples.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="SETTING", help="What colours stand for. [default: the arm]")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Draw these cells. May be repeated.")
    ] = None,
    columns: Annotated[int, Option(metavar="1|2", help="The width: 3.25 or 6.75 inches.")] = 1,
    out: Annotated[
        str | None, Option(metavar="FILE", help="A .pdf, .svg or .png file. [default: Y.pdf]")
    ] = None,
) -> None:
    """Write one figure at the width of a paper's column."""
    from metatransfer.analysis.report.plot import default_path, request_of, write_plot

    with exit_on_error(resumable=False):
        wanted: dict[str, list[str]] = {}
        for key, value in _pairs("--where", "KEY=VALUE", where, str.partition):
            wanted.setdefault(key, []).append(value)
        request = request_of(folder, y, x, by, wanted)
        path = Path(out) if out else default_path(request)
        note = write_plot(request, columns, path)
    if note:
        print_text(f"Note: {note}", file=sys.stderr)
    print_text(f"Wrote {path}")


@app.command()
def replay(
    folder: _Folder,
    run_id: Annotated[str, Argument(metavar="RUN_ID", help="A run's id, or the start of it.")],
    code: Annotated[
        list[str] | None, Option(metavar="FILE", help="The file of your own class that it used.")
    ] = None,
) -> None:
    """Repeat one run in this process, beside what was stored."""
    from metatransfer.study.cli import terminal

    with exit_on_error():
        terminal.show_replay(metatransfer.replay(folder, run_id, code or ()))


@app.command()
def reproduce(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="What to reproduce. [default: all]")
    ] = None,
    list_only: Annotated[bool, Option("--list", help="List the names, and run nothing.")] = False,
    full: Annotated[bool, Option("--full", help="Use the paper's full sizes.")] = False,
    data: Annotated[
        str | None, Option(metavar="DIR", help="Outside data, for the names that need them.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A path or a URI. [default: results/reproduce]")
    ] = None,
    workers: _Workers = None,
    address: _Address = None,
    device: _Device = "auto",
) -> None:
    """Draw the published figures, with a verdict on each claim."""
    from metatransfer.study.cli import terminal
    from metatransfer.study.commands.reproduce import CATALOGUE

    if list_only:
        terminal.show_pairs({name: entry.title for name, entry in CATALOGUE.items()})
        return
    with exit_on_error():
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


@app.command()
def discover(
    data: Annotated[str, Argument(metavar="DATA", help="A CSV, TSV or Parquet file.")],
    env: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Names each row's environment. May be repeated."),
    ] = None,
    target_column: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Names each row's targets, and is blank for a control."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A path or a URI. [default: results/NAME-edges]")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="VALUE", help="The environment to compare with. [default: the largest control]"
        ),
    ] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="COLUMN=TYPE", help="continuous, categorical or ignore."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="VALUE=COLUMN", help="An environment, and its target."),
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="WORD,...", help="What stands for a missing value, besides a blank."),
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="A,B", help="A known edge, or a file of them.")
    ] = None,
    forbid: Annotated[
        list[str] | None, Option(metavar="A,B", help="An impossible edge, or a file of them.")
    ] = None,
    tiers: Annotated[
        list[str] | None,
        Option("--tier", metavar="A,B,...", help="Columns of one time. Repeat, earliest first."),
    ] = None,
    knowledge: Annotated[
        str | None, Option(metavar="FILE", help="YAML with the keys require, forbid and tiers.")
    ] = None,
    truth: Annotated[
        str | None, Option(metavar="FILE", help="Score the result against this graph.")
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="A learner, or FILE.py:CLASS. [default: model_averaging]"),
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the learner's setting.")
    ] = None,
    seed: Annotated[int, Option(metavar="K", help="Fixes all random draws.")] = 0,
) -> None:
    """Find the causal edges in a table of observations and experiments."""
    from metatransfer.study.cli import terminal

    with exit_on_error(resumable=False):
        known_targets: dict[str, list[str]] = {}
        for name, column in _pairs("--target", "VALUE=COLUMN", targets, str.rpartition):
            known_targets.setdefault(name, []).append(column)
        discovery = metatransfer.discover(
            data,
            env,
            out or Path("results", f"{Path(data).stem}-edges"),
            target_column=target_column,
            baseline=baseline,
            types=dict(_pairs("--type", "COLUMN=TYPE", types, str.rpartition)),
            targets=known_targets,
            missing=missing and ",".join(missing).split(","),
            require=require or (),
            forbid=forbid or (),
            tiers=tiers or (),
            knowledge=knowledge,
            truth=truth,
            method=method,
            settings=_overrides(assignments, of_study=False),
            seed=seed,
        )
    terminal.show_discovery(discovery)


@app.command()
def check(
    reference: Annotated[str, Argument(metavar="FILE.py:CLASS", help="Your own class.")],
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
) -> None:
    """Test your own class against its contract."""
    with exit_on_error(resumable=False):
        faults = metatransfer.check(reference, _overrides(assignments, of_study=False))
    for name, fault in faults.items():
        print_text(f"FAILED  {name}: {fault}" if fault else f"passed  {name}")
    raise typer.Exit(1 if any(faults.values()) else 0)


@app.command()
def doctor() -> None:
    """Describe this machine, and check and time each fast path on it."""
    from metatransfer.study.cli import terminal

    with exit_on_error(resumable=False):
        diagnosis = metatransfer.doctor()
    terminal.show_diagnosis(diagnosis)
    raise typer.Exit(0 if diagnosis.is_healthy else 1)
