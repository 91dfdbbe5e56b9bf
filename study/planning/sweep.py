"""Crossing a study's sweep into cells, each checked at every corner of its search space."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.analysis.results.search_records import Choices, Domains, in_force, is_within
from metatransfer.analysis.searches.selection import MAX_FRONT
from metatransfer.errors import CombinationError, InputError
from metatransfer.names import list_in_words
from metatransfer.schema import Value
from metatransfer.study.config.domains import SearchDomain
from metatransfer.study.config.names import fields_of
from metatransfer.study.config.resolve import (
    ResolvedSettings,
    Resolver,
    revisions_of,
    task_of,
)
from metatransfer.study.config.spec import Layer, StudySpec
from metatransfer.study.config.sweeps import (
    SWEEP_HINT,
    lists_combinations,
    points_of,
    values_by_setting,
)
from metatransfer.study.planning.layers import check_used, corner_values, layers_of
from metatransfer.study.planning.matching import StoredCells, cell_digest
from metatransfer.study.search.conditions import (
    check_conditions,
    conditions_on_choices,
    select_values,
)
from metatransfer.study.search.record import efforts_of, search_record, uses
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.study.search.sharing import with_sources_and_trials
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.loader import split_reference
from metatransfer.tasks.core.settings import CHOICES, ONE_VALUE, Values, as_plain, as_stored, digest
from metatransfer.tasks.core.task import BatchedTask


@dataclass(frozen=True)
class CellPlan:
    """A cell as the driver needs it.

    Attributes:
        specified: The fixed and swept values that the user wrote.
        corners: The settings at each combination of the space's ends and choices that they allow.
        points: The searched values at each of those.
        forced: For a control, the values that win over the specified and the tuned ones.
        objectives: Those of its search, or of the search whose winners it runs.
        device: Where its runs are computed, if they have a path for that device.
    """

    record: CellRecord
    specified: Values
    corners: Sequence[ResolvedSettings]
    points: Sequence[Values]
    forced: Values = field(default_factory=dict)
    objectives: tuple[str, ...] = ()
    device: str = "cpu"

    @property
    def devices(self) -> set[str]:
        """Return the devices on which the corners of its space are computed."""
        if self.device == "cpu":
            return {"cpu"}
        return {"cuda" if self.task.gpu_cost(corner.values) else "cpu" for corner in self.corners}

    @property
    def id(self) -> str:
        return self.record.cell_id

    @property
    def task(self) -> BatchedTask:
        return task_of(self.record.settings)

    @property
    def label(self) -> str:
        return cell_label(self.record)

    @property
    def code(self) -> Iterator[Code]:
        """Yield the user's classes and measures at each corner."""
        for corner in self.corners:
            yield from (*corner.code.values(), *corner.measure_code.values())

    def is_default(self, name: str) -> bool:
        """Tell whether the study leaves a setting at its default."""
        if name not in self.specified:
            return True
        fields = filter(None, (fields_of(corner.parts).get(name) for corner in self.corners))
        defaults = {as_stored(as_plain(field.default)) for field in fields}
        return defaults == {self.record.settings[name]}


def cell_label(record: CellRecord) -> str:
    """Return a cell's arm, swept values and control, as in `tuned, categories = 10`."""
    values = [f"{name} = {record.settings.get(name)}" for name in record.swept]
    control = record.control and f"control: {record.control}"
    point = f"front point {record.front_point}" if record.front_point else None
    return ", ".join(filter(None, [record.arm, *values, point, control])) or "all"


def expand(spec: StudySpec, resolve: Resolver, stored: StoredCells | None = None) -> list[CellPlan]:
    """Return the study's cells, in the order in which it lists arms and values.

    A cell is followed by its controls and the points of its front. One that continues a `stored`
    cell keeps its id.
    """
    stored_cells = stored or StoredCells()
    layers = layers_of(spec)
    cells: dict[str, CellPlan] = {}
    distinct: dict[str, CellPlan] = {}
    used: dict[str | None, set[str]] = {}
    for arm_name, layer in layers.items():
        used[arm_name] = set()
        try:
            for cell in _cross(layer, arm_name, spec.replicates, resolve, stored_cells):
                # Cells of one arm coincide where a swept setting does not apply to them.
                first = distinct.setdefault(cell_digest(cell.record), cell)
                if first.record.arm != arm_name:
                    raise InputError(f"it repeats the cell '{first.label}'. Keep one of the two.")
                for member in [cell, *_front_points(cell)] if first is cell else ():
                    controls = _controls(member, resolve) if layer.controls else ()
                    cells |= {plan.id: plan for plan in (member, *controls)}
                for corner in cell.corners:
                    used[arm_name].update(corner.values.keys() - corner.inputs.implied)
        except InputError as error:
            raise InputError(f"In arm '{arm_name}': {error}" if arm_name else str(error)) from error
    check_used(spec.names, set().union(*used.values()), "this study")
    _check_when(spec, list(cells.values()), resolve)
    _check_searched(spec, list(cells.values()))
    if spec.measures and not any(cell.record.measures for cell in cells.values()):
        raise InputError(
            "measures: only the tasks graph and observational take these. Your own task returns "
            "its measures itself."
        )
    controlled = {cell.record.arm for cell in cells.values() if cell.record.control}
    if any(layer.controls for layer in layers.values()) and not controlled:
        raise InputError("controls: no task of this study has controls. Leave the key out.")
    for arm in spec.arms:
        check_used(arm.names, used[arm.name], f"arm '{arm.name}'")
        if arm.controls and arm.name not in controlled:
            raise InputError(
                f"controls: no task of arm '{arm.name}' has controls. Leave the key out."
            )
    return list(cells.values())


def _cross(
    layer: Layer, arm: str | None, replicates: int, resolve: Resolver, stored: StoredCells
) -> list[CellPlan]:
    """Plan a cell for each combination of the swept values."""
    if "task" in layer.space:
        raise InputError("task cannot be searched, since tasks share no objective. Sweep it.")
    check_conditions(layer.space)
    swept = values_by_setting(layer.sweep)
    planner = partial(_CellPlanner, layer, swept, arm, replicates=replicates, resolve=resolve)
    try:
        cells = [planner(layer.settings | point).plan(stored) for point in points_of(layer.sweep)]
    except InputError as error:
        name = str(error).partition(":")[0]
        if (
            ONE_VALUE in str(error)
            and name in swept
            and lists_combinations(layer.sweep.get(name, [{}]))
        ):
            raise InputError(f"{name}: a combination gives one value. {SWEEP_HINT}.") from error
        raise
    if not layer.search:
        return cells
    records = with_sources_and_trials(
        [cell.record for cell in cells], layer.search, stored.continued
    )
    return [replace(cell, record=record) for cell, record in zip(cells, records, strict=True)]


@dataclass(frozen=True)
class _CellPlanner:
    """Plans one point of a sweep."""

    layer: Layer
    swept: dict[str, list[Value]]
    arm: str | None
    specified: Values
    replicates: int
    resolve: Resolver

    def plan(self, stored: StoredCells) -> CellPlan:
        """Plan the cell, without the searched settings that it ignores, unless stored with them."""
        cell = self._over(self.layer.space)
        stored.edits.loaded |= {code.identity: code for code in cell.code}
        if continued := self._continue_stored(cell, stored):
            return continued
        searched = cell.record.search.space if cell.record.search else {}
        if ignored := [name for name in searched if not any(uses(c, name) for c in cell.corners)]:
            cell = self._over({k: v for k, v in self.layer.space.items() if k not in ignored})
            if continued := self._continue_stored(cell, stored):
                return continued
        record = _with_effort(cell.record, self._efforts(cell.record, stored)[0])
        return replace(cell, record=stored.begin_cell(record))

    def _efforts(self, cell: CellRecord, stored: StoredCells) -> list[dict[str, int]]:
        """Return the cell's `efforts_of`. A law needs two positive values of a swept setting."""
        if not (cell.search and self.layer.search):
            return [{}]
        sweeps = (self.swept[name] for name in cell.swept)
        sizes = ({x for x in xs if type(x) in (int, float) and float(x or 0) > 0} for xs in sweeps)
        is_in_law = stored.repeats_searches and any(len(each) > 1 for each in sizes)
        return efforts_of(self.layer.search, self.replicates, is_in_law)

    def _continue_stored(self, cell: CellPlan, stored: StoredCells) -> CellPlan | None:
        """Return `cell` as the continuation of a stored one, whose space may have been narrower."""
        space = cell.record.search.space if cell.record.search else {}
        narrower = (each for each in stored.spaces if each != space and is_within(each, space))
        for earlier in itertools.chain([cell], filter(None, map(self._over_stored, narrower))):
            for effort in self._efforts(cell.record, stored):
                planned = _with_effort(cell.record, effort)
                sought = planned if earlier is cell else _with_effort(earlier.record, effort)
                spec = self.layer.search
                if record := stored.continue_cell(planned, sought, earlier.is_default, spec):
                    return replace(cell, record=record)
        return None

    def _over_stored(self, space: Domains) -> CellPlan | None:
        """Plan the cell with a stored search's space. None if it cannot be run so."""
        domains = {
            name: SearchDomain(choices=list(domain.choices))
            if isinstance(domain, Choices)
            else SearchDomain(**domain.model_dump())
            for name, domain in space.items()
        }
        for name, domain in domains.items():
            domains[name] = domain.model_copy(update={"when": self.layer.space[name].when})
        with suppress(InputError):
            return self._over(domains)
        return None

    def _corners(
        self, space: dict[str, SearchDomain]
    ) -> tuple[list[Values], list[ResolvedSettings]]:
        """Resolve the corners of a space that the settings allow. Each component needs one."""
        points: list[Values] = []
        corners, refusals = [], {}
        conditions = conditions_on_choices(space)
        every = itertools.product(*map(corner_values, space.values()))
        used = (in_force(dict(zip(space, values, strict=True)), conditions) for values in every)
        for point in {repr(point): point for point in used}.values():
            try:
                corners.append(self.resolve({**self.specified, **point}))
                points.append(point)
            except CombinationError as error:
                refusals[tuple(map(point.get, CHOICES))] = error
        allowed = {tuple(map(point.get, CHOICES)) for point in points}
        for components, refusal in refusals.items():
            if components not in allowed:
                where = " That is so at each corner of search.space." if space else ""
                raise InputError(f"{refusal}{where}") from refusal
        return points, corners

    def _allows(self, domain: SearchDomain, space: dict[str, SearchDomain]) -> bool:
        """Tell whether the settings that the cell does not search meet a domain's conditions."""

        def values_of(name: str) -> list[Value]:
            if name in self.specified or name in self.layer.space:
                return [self.specified[name]] if name in self.specified else []
            _, corners = self._corners({k: each for k, each in space.items() if not each.when})
            return [corner.values[name] for corner in corners if name in corner.values]

        needs = domain.when.items()
        return all(key in space or select_values(values_of(key), values) for key, values in needs)

    def _over(self, space: dict[str, SearchDomain]) -> CellPlan:
        """Plan the cell with those settings of a space whose conditions can hold in it."""
        allowed = {name: domain for name, domain in space.items() if self._allows(domain, space)}
        if len(allowed) == len(space):
            points, corners = self._corners(space)
            allowed = {
                name: domain
                for name, domain in space.items()
                if any(
                    name in point and domain.when.keys() <= corner.values.keys()
                    for point, corner in zip(points, corners, strict=True)
                )
            }
        if len(allowed) < len(space):
            return self._over(allowed)
        spec = self.layer.search
        search = search_record(spec, space, points, corners, self.replicates) if spec else None
        fixed = {
            name: value
            for name, value in corners[0].values.items()
            if all((name, value) in corner.values.items() for corner in corners)
            and name not in space
        }
        validated = {k: c.values[k] for c in corners for k in self.specified if k in c.values}
        revisions = dict(pair for corner in corners for pair in revisions_of(corner.values).items())
        if search:
            revisions[f"sampler: {search.sampler}"] = SAMPLERS[search.sampler].revision
        record = CellRecord(
            cell_id="",
            arm=self.arm,
            task=_task_name(str(fixed["task"])),
            settings=fixed | validated,
            swept=tuple(k for k in self.swept if any(k in c.values for c in corners)),
            search=search,
            inputs=corners[0].fingerprints,
            code={name: code.identity for c in corners for name, code in c.code.items()},
            measures=corners[0].measures,
            front_point=0 if search and search.second_objective else None,
            dropped=tuple(k for k in self.layer.space if not search or k not in search.space),
            time_limit=self.layer.time_limit,
            revisions=revisions,
        )
        objectives = search.objectives if search else ()
        return CellPlan(record, self.specified, corners, points, objectives=objectives)


def _with_effort(cell: CellRecord, effort: dict[str, int]) -> CellRecord:
    return cell.model_copy(update={"search": cell.search and cell.search.model_copy(update=effort)})


def _front_points(parent: CellPlan) -> Iterator[CellPlan]:
    """Yield a cell for each further point that the parent's Pareto front may have."""
    search = parent.record.search
    if not search or not search.second_objective:
        return
    for point in range(1, min(search.trials, MAX_FRONT)):
        changes = {
            "cell_id": digest(parent.id, "front", point),
            "search": None,
            "front_point": point,
            "front_of": parent.id,
        }
        yield replace(parent, record=parent.record.model_copy(update=changes))


def _controls(parent: CellPlan, resolve: Resolver) -> Iterator[CellPlan]:
    """Yield a cell for each control of the parent's task, unless the parent is that control."""
    for control in parent.task.description.controls:
        if lacking := [
            k for k in control.settings if any(k not in c.values for c in parent.corners)
        ]:
            raise InputError(
                f"controls: the control '{control.name}' needs the setting {lacking[0]}, which "
                f"scm: {parent.corners[0].values.get('scm')} does not have. Leave the key out."
            )
        if control.settings.items() <= parent.record.settings.items():
            continue
        try:
            corners = [
                resolve({**parent.specified, **point, **control.settings}, corner.inputs)
                for point, corner in zip(parent.points, parent.corners, strict=True)
            ]
        except InputError as error:
            raise InputError(f"In the control '{control.name}': {error}") from error
        changes = {
            "cell_id": digest(parent.id, control.settings),
            "settings": parent.record.settings | control.settings,
            "search": None,
            "control": control.name,
            "control_of": parent.id,
            "front_of": None,
        }
        record = parent.record.model_copy(update=changes)
        yield replace(parent, record=record, corners=corners, forced=control.settings)


def _task_name(task: str) -> str:
    """Name a task as it is stored and used in file names. A user's task goes by its class."""
    reference = split_reference(task)
    if not reference:
        return task
    _, class_name = reference
    return "own_" + re.sub("[^a-z0-9]", "_", class_name.lower())


def _check_when(spec: StudySpec, cells: Sequence[CellPlan], resolve: Resolver) -> None:
    """Refuse a condition on a setting that no cell has, or on a value that it can never have."""
    layers = spec, *spec.arms
    domains = [pair for layer in layers for pair in layer.space.items()]
    for name, key, values in ((n, *need) for n, domain in domains for need in domain.when.items()):
        having = [
            (cell, corner) for cell in cells for corner in cell.corners if key in corner.values
        ]
        listed = [value for layer in layers for value in layer.listed_values(key)]
        listed = list(dict.fromkeys(listed + [corner.values[key] for _, corner in having]))
        try:
            if not having:
                check_used([key], {k for c in cells for k in c.corners[0].values}, "this study")
            for value in (value for value in values if not select_values(listed, [value])):
                cell, corner = having[0]
                if key in cell.record.swept or key not in cell.record.settings:
                    takes = list_in_words(map(str, listed), 12)
                    raise InputError(f"{key} is never {value!r}. It takes {takes}.")
                if key not in CHOICES:  # A fixed value may be changed, to any that is valid.
                    with suppress(CombinationError):
                        resolve({**corner.values, key: value}, corner.inputs)
        except InputError as error:
            raise InputError(f"search.space.{name}.when: {error}") from error


def _check_searched(spec: StudySpec, cells: Collection[CellPlan]) -> None:
    """Refuse a study whose cells ignore all that it searches."""
    names = [name for layer in (spec, *spec.arms) for name in layer.space]
    dropped = [name for name in names if any(name in cell.record.dropped for cell in cells)]
    if dropped and not any(cell.record.search for cell in cells):
        raise InputError(
            f"{dropped[0]}: no cell of this study uses this setting, given its other settings. So "
            "there is nothing to search."
        )
