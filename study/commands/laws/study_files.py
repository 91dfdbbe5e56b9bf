"""`predict` and `recommend` write their study files from a results folder's manifest."""

import io
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from metatransfer.analysis.cells.series import is_crossed, log_points
from metatransfer.analysis.laws.predicting.forecast import Forecast, plain_size
from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.analysis.results.search_records import Range, SearchRecord
from metatransfer.errors import InputError
from metatransfer.schema import Value
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import SearchSpec
from metatransfer.study.config.sweeps import values_by_setting
from metatransfer.study.config.yaml_reader import MAX_BYTES
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.tasks.core.settings import CHOICES

_HEADROOM = 2
"""A checking run may take this many times the top of its interval. It was chosen by hand."""
Study = dict[str, Any]
"""This holds the content of a study file, or of one of its arms."""


def stored_study(manifest: Manifest) -> Study:
    """Return a study with exactly the folder's cells, so that running it there resumes it."""
    by_arm: dict[str | None, list[CellRecord]] = {}
    for cell in manifest.cells:
        by_arm.setdefault(cell.arm, []).append(cell)
    arms = [{"name": name, **_layer(cells, manifest)} for name, cells in by_arm.items()]
    return _study_of(manifest, manifest.name, arms)


def checking_study(manifest: Manifest, made: Sequence[Forecast]) -> Study:
    """Return a study with an arm for each forecast, whose predicted settings replace the search."""
    arms: dict[str, Study] = {}
    for forecast in made:
        series = forecast.law.series
        if not forecast.estimate:
            continue
        sizes = dict(zip(series.axes, map(plain_size, forecast.sizes), strict=True))
        distances = abs(log_points(series.cells, series.axes) - np.log(forecast.sizes)).sum(axis=1)
        nearest = series.cells[distances.argmin()]
        for axis, size in sizes.items():
            if isinstance(nearest.record.settings[axis], int) and not isinstance(size, int):
                raise InputError(f"{axis} is a whole number, so no study can run it at {size}.")
        settings = _fixed_settings([cell.record for cell in series.cells], manifest)
        settings |= {name: setting.value for name, setting in forecast.settings.items()}
        settings |= _longer_budget(forecast, nearest.record.settings | settings)
        where = ", ".join(f"{axis} = {size}" for axis, size in sizes.items())
        name = ", ".join(filter(None, [series.label[:150], where]))
        sweep = {axis: [size] for axis, size in sizes.items()}
        arms[name] = {"name": name, "settings": settings, "sweep": sweep}
        if nearest.record.time_limit:
            arms[name]["time_limit"] = nearest.record.time_limit
    return _study_of(manifest, f"{manifest.name[:190]}-check", list(arms.values()))


def write_study(study: Study, path: Path, comment: str) -> None:
    """Write a new file, and refuse to replace one that holds anything else."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width = None, 100
    writer.representer.sort_base_mapping_type_on_output = False
    writer.representer.ignore_aliases = lambda _: True
    writer.dump(study, text)
    comments = "".join(f"# {line}\n" for line in comment.splitlines())
    content = (comments + text.getvalue()).encode()
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} would be over the limit of {MAX_BYTES // 1024} KB for a study.")
    try:
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists already. Remove it, or choose another name.")
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _study_of(manifest: Manifest, name: str, arms: Sequence[Study]) -> Study:
    """Return a study with the folder's seed and replicates. An arm named None is all of it."""
    study: Study = {"name": name, "seed": manifest.seed, "replicates": manifest.replicates}
    if manifest.precision:
        study["precision"] = manifest.precision
    if measures := {m.reference: m.better for cell in manifest.cells for m in cell.measures}:
        study["measures"] = measures
    return arms[0] | study if arms[0]["name"] is None else study | {"arms": list(arms)}


def _fixed_settings(cells: Sequence[CellRecord], manifest: Manifest) -> dict[str, Value]:
    """Return the settings that a study must state for `cells`: those they share, less defaults.

    A setting on which they differ is swept, or follows from others as a default does.
    """
    implied = _implied_settings(cells, manifest)
    settings = {}
    for name in dict.fromkeys(name for cell in cells for name in cell.settings):
        values = _distinct(cell.settings[name] for cell in cells if name in cell.settings)
        defaults = _distinct(seen[name] for seen in manifest.defaults.values() if name in seen)
        is_default = values == defaults and name not in CHOICES
        if len(values) == 1 and not is_default and name not in implied:
            settings[name] = values[0]
    return settings


def _longer_budget(forecast: Forecast, settings: Mapping[str, Any]) -> dict[str, int]:
    """Return more steps for runs that end at their first decision, if the prediction needs them."""
    task = forecast.law.series.cells[0].task
    budget = next((m.budget for m in task.measures if m.name == forecast.law.measure), ())
    if not (budget and forecast.estimate and task.decision and task.decision.rule == "first"):
        return {}
    steps, *per_step = (settings[name] for name in budget)
    top = min(forecast.estimate.high, 10 * forecast.estimate.value)
    needed = math.ceil(_HEADROOM * top / math.prod(per_step))
    return {budget[0]: needed} if needed > steps else {}


def _layer(records: Sequence[CellRecord], manifest: Manifest) -> Study:
    cells = [cell for cell in records if not cell.follows]
    points = [{name: cell.settings[name] for name in cell.swept} for cell in cells]
    task = manifest.tasks[cells[0].task]
    search = _search([cell.search for cell in cells if cell.search], task.objective)
    varied = {*(name for point in points for name in point), *search.get("space", ())}
    settings = {k: v for k, v in _fixed_settings(cells, manifest).items() if k not in varied}
    has_controls = any(cell.control for cell in records)
    layer: Study = {
        "settings": settings,
        "sweep": _sweep(points),
        "search": search,
        "controls": has_controls,
    }
    layer["time_limit"] = cells[0].time_limit
    return {key: section for key, section in layer.items() if section}


def _sweep(points: Sequence[Mapping[str, Value]]) -> Study:
    """Return the sweep that gives exactly these points. It lists what is not crossed together."""
    values = values_by_setting({"": list(points)})
    tied = [name for name in values if not is_crossed(name, points)]
    combinations = ({name: point[name] for name in tied if name in point} for point in points)
    listed = list({repr(each): each for each in combinations}.values())
    return {
        "_with_".join(tied) if name in tied else name: listed if name in tied else _distinct(each)
        for name, each in values.items()
    }


def _search(searches: Sequence[SearchRecord], default_objective: str | None) -> Study:
    """Return the section that gives all of `searches`, each with the settings that it uses."""
    if not searches:
        return {}
    first = searches[0]
    section: Study = {
        # A widened search counts its earlier trials too, and one that shares has fewer.
        "trials": max(s.trials - (s.earlier[-1].trials if s.earlier else 0) for s in searches),
    }
    for key in ("replicates", "repeats"):  # Where they differ, they are defaults, which cells keep.
        if all(getattr(search, key) == getattr(first, key) for search in searches):
            section[key] = getattr(first, key)
    options = first.model_dump(include={"sampler", "race", "prune", "share"})
    if first.sampler not in SAMPLERS:  # It has been removed, so the default takes its place.
        del options["sampler"]
    options["oracle"] = any(search.oracle for search in searches)
    section |= {k: v for k, v in options.items() if v != SearchSpec.model_fields[k].default}
    is_named = first.names_objective or first.objectives != (default_objective,)
    if is_named and len({search.objective for search in searches}) == 1:
        both = [first.objective, first.second_objective]
        section["objective"] = both if first.second_objective else first.objective
    if first.early_stop:
        section["early_stop"] = first.early_stop.model_dump(exclude_none=True)
    if first.constraints:
        section["constraints"] = {
            name: bounds.model_dump(include={"min", "max"}, exclude_none=True)
            for name, bounds in first.constraints.items()
        }
    if first.start:  # Each search has every point, with the settings that it uses.
        points = zip(*(search.start for search in searches), strict=True)
        section["start"] = [dict(ChainMap(*parts)) for parts in points]
    return section | {"space": _space(searches)}


def _space(searches: Sequence[SearchRecord]) -> Mapping[str, Any]:
    space: dict[str, Any] = {}
    for search in searches:
        for name, domain in search.space.items():
            if isinstance(domain, Range):
                space[name] = domain.model_dump(exclude_none=True)
            else:
                space[name] = _distinct([*space.get(name, ()), *domain.choices])
    for name, needs in ChainMap(*(search.when for search in searches)).items():
        entry = {"choices": space[name]} if isinstance(space[name], list) else space[name]
        space[name] = entry | {"when": {key: list(values) for key, values in needs.items()}}
    return space


def _implied_settings(cells: Sequence[CellRecord], manifest: Manifest) -> set[str]:
    """Return the settings that follow from an input file. No user's class is loaded for this."""
    implied: set[str] = set()
    by_files = {repr(cell.inputs): cell for cell in cells if cell.inputs and not cell.code}
    for cell in by_files.values():
        with suppress(InputError):
            implied.update(Resolver(manifest.defaults)(cell.settings).inputs.implied)
    return implied


def _distinct(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))
