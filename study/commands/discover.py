"""Beliefs about the edges between the columns of a user's table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from metatransfer.analysis.discovery.result import DEFAULT_METHOD, Discovery
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.errors import InputError, SettingError, Stopped
from metatransfer.names import canonical_name, match_name, quoted_list
from metatransfer.outputs import OwnFiles, check_not_input
from metatransfer.schema import Value
from metatransfer.study.commands.console import print_table, print_text
from metatransfer.study.commands.discover_tables import directed_and_joined, discovery_of
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import describe_errors
from metatransfer.study.config.yaml_reader import read_document
from metatransfer.study.scheduler.bars import with_bar
from metatransfer.study.workers.allowance import usable_cores
from metatransfer.tasks.core.backend import Backend, Flags
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs, VariableType
from metatransfer.tasks.core.loader import split_reference
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.threads import using_threads
from metatransfer.tasks.discovery.dataset import Dataset, Layout, prepare_dataset
from metatransfer.tasks.discovery.knowledge import KEYS, read_knowledge
from metatransfer.tasks.files.reference_graph import EdgeList, aliases, matrix_of, read_edges
from metatransfer.tasks.files.tables import read_table, table_from_frame
from metatransfer.tasks.graphs.learners.choice import choose_learner, load_learner

_Path = str | PathLike[str]
_Edges = _Path | Iterable[_Path | tuple[str, str]]
_MAX_SHOWN_COLUMNS = 40


def discover(
    data: pd.DataFrame | _Path,
    env: str | Sequence[str] | None = None,
    out: Location | None = None,
    *,
    target_column: str | None = None,
    baseline: str | float | None = None,
    types: Mapping[str, str] | None = None,
    targets: Mapping[str, str | Sequence[str]] | None = None,
    missing: str | Sequence[str] | None = None,
    require: _Edges = (),
    forbid: _Edges = (),
    tiers: Sequence[str | Sequence[str]] = (),
    knowledge: _Path | None = None,
    truth: _Path | Iterable[tuple[str, str]] | None = None,
    method: str | None = None,
    settings: Mapping[str, Value] | None = None,
    resamples: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Discovery:
    """Find which columns cause which, from observations and experiments.

    Args:
        data: A DataFrame, or a CSV, TSV or Parquet file.
        env: The column that names each row's environment, or several that do so together.
        out: A folder for `edges.csv`, `graph.graphml` and the report. None writes nothing.
        target_column: The column that names what each row intervenes on. It is blank for a control.
        baseline: The environment that the others are compared with. The default is the largest
            that has no given target.
        types: `continuous`, `categorical` or `ignore` for a column, in place of the inferred type.
        targets: The variables that an environment is known to intervene on.
        missing: The words that stand for a missing value, in place of the usual ones.
        require: Edges that are known to be there, as pairs or as a file.
        forbid: Edges that are known not to be.
        tiers: Lists of columns in the order of time. No edge goes back to an earlier one.
        knowledge: A YAML file with more of the last three, under their names.
        truth: A reference graph, as a file or as pairs. It gives scores, and changes no belief.
        method: The learner: a built-in one, or your own as `path/to/file.py:Class`. The default is
            `model_averaging`, or `mechanism_shift` if `resamples` is given.
        settings: Values in place of that learner's defaults.
        resamples: The setting of `mechanism_shift`: how many random halves of the rows it judges.
        seed: Fixes all random draws.
        progress: Whether to show how the table was read, and the progress.

    Raises:
        InputError: The table, an option or the folder cannot be used.
        RuntimeError: Your own learner called `sys.exit`.
    """
    from metatransfer.analysis.discovery.page import FILES, looks_ours, write_discovery

    if seed < 0:
        raise InputError("seed must be 0 or more.")
    given = {canonical_name(name): value for name, value in (settings or {}).items()}
    if resamples is not None:
        given["resamples"] = resamples
    words = None if missing is None else [str(word).strip() for word in _listed(missing)]
    columns = [str(name) for name in _listed(env)]
    layout = Layout(columns, target_column, baseline, types or {}, targets or {}, words)
    known = {"require": _listed(require), "forbid": _listed(forbid), "tiers": _listed(tiers)}
    method = method or ("mechanism_shift" if "resamples" in given else DEFAULT_METHOD)
    outputs = OwnFiles(Folder(out), looks_ours) if out else None
    try:
        known = _all_knowledge(known, knowledge)
        if outputs:
            code = (split_reference(method) or ())[:1]
            named = [data, truth, knowledge, *code, *known["require"], *known["forbid"]]
            paths = [each for each in (*named, *given.values()) if isinstance(each, str | PathLike)]
            for name in FILES:
                check_not_input(outputs.folder.location(name), paths)
            outputs.check(FILES)
        chosen = _learner_settings(method, given)
        dataset = _with_knowledge(_read_dataset(data, layout, chosen, seed), known)
        reference = None if truth is None else _reference_graph(dataset, truth)
    except SettingError as error:
        raise InputError(str(error)) from error
    if progress:
        _show_dataset(dataset)
    beliefs, unaided = _fitted(chosen, dataset.data, seed, progress), None
    if (required := dataset.data.required) is not None and required.any():
        assert dataset.data.forbidden is not None
        forbidden = dataset.data.forbidden & ~required.T
        freer = replace(dataset.data, required=np.zeros_like(required), forbidden=forbidden)
        unaided, _ = directed_and_joined(_fitted(chosen, freer, seed, progress), freer)
    discovery = discovery_of(dataset, str(chosen["method"]), beliefs, unaided, reference)
    if not outputs:
        return discovery
    title = "a DataFrame" if isinstance(data, pd.DataFrame) else Path(str(data)).name
    with outputs.writing(FILES):
        report = write_discovery(discovery, outputs.folder, title, {**chosen, "seed": seed})
    return replace(discovery, report=report)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


@contextmanager
def _exit_as_error(method: str) -> Iterator[None]:
    """Keep `sys.exit` in a user's learner from ending the caller's program."""
    try:
        yield
    except SystemExit as error:
        if isinstance(error, Stopped) or not split_reference(method):
            raise
        raise RuntimeError(f"{method} called sys.exit({error.code!r}).") from error


def _learner_settings(method: str, given: Values) -> Values:
    """The `method` and all its settings."""
    if split_reference(method):
        Resolver().load_code(method)
    chosen = {"method": choose_learner({"method": method}, DEFAULT_METHOD, (), "environments")}
    model = load_learner(chosen).settings_model
    if unused := given.keys() - model.model_fields.keys():
        names = ", ".join(model.model_fields) or "none"
        raise InputError(f"{method} has no setting '{min(unused)}'. It has {names}.")
    try:
        with _exit_as_error(method):
            return chosen | model.of(given).model_dump()
    except ValidationError as error:
        raise InputError(describe_errors(error)) from error


def _read_dataset(data: pd.DataFrame | _Path, layout: Layout, chosen: Values, seed: int) -> Dataset:
    """Or a `SettingError`, if the chosen learner cannot learn from it."""
    if isinstance(data, pd.DataFrame):
        table = table_from_frame(data)
    else:
        table = read_table(Path(data), list(filter(None, [*layout.env, layout.target_column])))
    learner, method = load_learner(chosen), f"method: {chosen['method']}"
    dataset = prepare_dataset(table, layout, learner.min_rows, np.random.default_rng(seed))
    states = dataset.data.states
    variable_types: set[VariableType] = {"categorical" if n else "continuous" for n in states}
    try:
        choose_learner(chosen, DEFAULT_METHOD, variable_types, "environments")
    except SettingError as error:
        is_unsuited = (states > 0) != ("categorical" in learner.variable_types)
        names = np.array(dataset.variables)[is_unsuited]
        raise SettingError(f"{error} Or give {quoted_list(names)} another --type.") from error
    if len(dataset.environments) < (2 if learner.interventions == "required" else 1):
        found = f"only {quoted_list(dataset.environments)}" if dataset.environments else "none"
        raise SettingError(
            f"{method} needs two environments, and there is {found}. {' '.join(dataset.notes)}"
        )
    if learner.needs_targets and not dataset.data.targets.any():
        raise SettingError(f"{method} must be told the targets. Use --target or --target-column.")
    if learner.interventions == "ignored" and len(dataset.environments) > 1:
        dataset.notes.append(f"{method} ignores environments, and takes all rows for one sample.")
    return replace(dataset, data=replace(dataset.data, has_all_targets=learner.needs_targets))


def _all_knowledge(known: dict[str, list[Any]], file: _Path | None) -> dict[str, list[Any]]:
    document = {} if file is None else read_document(Path(file), [(key,) for key in KEYS])
    if not isinstance(document, Mapping):
        raise SettingError(f"{file} must be YAML with some of the keys {quoted_list(KEYS)}.")
    for name, entries in document.items():
        key = match_name(name, KEYS, f"key in {file} called")
        if key == "tiers" and known[key]:
            raise SettingError(f"Tiers are given both in {file} and beside it. Keep one.")
        known = known | {key: [*known[key], *_listed(entries)]}
    return known


def _with_knowledge(dataset: Dataset, known: dict[str, list[Any]]) -> Dataset:
    if not any(known.values()):
        return dataset
    lists = known["require"], known["forbid"], known["tiers"]
    required, forbidden = read_knowledge(*lists, dataset.variables, dataset.ignored)
    return replace(dataset, data=replace(dataset.data, required=required, forbidden=forbidden))


def _reference_graph(dataset: Dataset, truth: _Path | Iterable[tuple[str, str]]) -> Flags:
    """The adjacency matrix. How it was read is added to the dataset's notes."""
    is_file = isinstance(truth, str | PathLike)
    edges, note = read_edges(Path(str(truth))) if is_file else EdgeList(_listed(truth))
    dataset.notes.extend([note] if note else [])
    renamed = aliases(edges, [*dataset.variables, *dataset.ignored])
    for alias, name in renamed.items():
        dataset.notes.append(f"Took '{alias}' in the reference graph for '{name}'.")
    edges = [(renamed.get(source, source), renamed.get(target, target)) for source, target in edges]
    matrix = matrix_of(edges, dataset.variables, dataset.ignored)
    if both_ways := (matrix & matrix.T).sum() // 2:
        dataset.notes.append(
            f"The reference graph has edges both ways in {both_ways:,} of its pairs. No learnt "
            "graph has, so each such pair counts 1 in the SHD."
        )
    return matrix


def _fitted(chosen: Values, data: Data, seed: int, progress: bool) -> EdgeBeliefs:
    with _exit_as_error(str(chosen["method"])):
        learner = load_learner(chosen)([chosen], [(seed, 0)], Backend.on("cpu"))
        if progress:
            learner.track = with_bar
        with using_threads(usable_cores()), threadpool_limits(1, "blas"):
            learner.fit([data])
        [beliefs] = learner.edge_beliefs()
    used = vars(beliefs) | {"targets": None if beliefs.targets is None else beliefs.targets[1:]}
    for name, values in used.items():
        if values is not None and not np.isfinite(values).all():
            raise InputError(
                f"method: {chosen['method']} diverged on this table, and gave NaN or infinity "
                f"in its {name}."
            )
    return beliefs


def _show_dataset(dataset: Dataset) -> None:
    """Of a wide table, only the columns that were not plainly read."""
    columns, lines = dataset.columns, list(dataset.notes)
    if len(columns) > _MAX_SHOWN_COLUMNS:
        columns = columns.query("type != 'continuous' or missing > 0")
        lines.insert(0, f"The other {len(dataset.columns) - len(columns)} columns are continuous.")
    print_table(list(columns.columns), columns.astype(str).to_numpy().tolist())
    baseline, *others = dataset.environments
    lines += [f"The baseline is '{baseline}'."] if others else []
    print_text("\n".join(lines))
