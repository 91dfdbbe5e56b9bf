"""A study's arms are laid over its top level here, and the names that they use are checked."""

import math
from collections.abc import Sequence

from metatransfer.errors import InputError
from metatransfer.names import closest_name, suggest
from metatransfer.schema import Value
from metatransfer.study.config.domains import SearchDomain
from metatransfer.study.config.resolve import builtin_settings
from metatransfer.study.config.spec import Arm, Layer, SearchSpec, StudySpec
from metatransfer.study.config.sweeps import without_settings
from metatransfer.study.search.start import name_point

MAX_CELLS = 100_000
MAX_CORNERS = 500_000
MAX_RUNS = 100_000_000


def layers_of(spec: StudySpec) -> dict[str | None, Layer]:
    """Return the sections that hold for each arm, or under None those of a study without arms."""
    layers: dict[str | None, Layer] = {arm.name: _overlay(spec, arm) for arm in spec.arms}
    _check_start(spec, [name for layer in (spec, *spec.arms) for name in layer.space], "")
    for arm in spec.arms:
        _check_start(arm, list(layers[arm.name].space), f"In arm '{arm.name}': ")
    layers = layers or {None: spec}
    _check_size(list(layers.values()), spec.replicates)
    return layers


def _check_start(layer: Layer, searched: Sequence[str], where: str) -> None:
    for number, point in enumerate(layer.search.start if layer.search and searched else ()):
        for name in (name for name in point if name not in searched):
            hint = (
                "Leave it out." if name in layer.names else suggest(name, dict.fromkeys(searched))
            )
            raise InputError(
                f"{where}{name_point(number, point)}: '{name[:60]}' is not searched. {hint}"
            )


def _overlay(top: Layer, arm: Arm) -> Layer:
    """Merge an arm with the top level. A setting in any section of the arm takes precedence."""
    search = None
    inherits_search = top.search and "search" not in arm.model_fields_set
    if arm.search or inherits_search:
        given = arm.search.model_fields_set if arm.search else ()
        options = {key: getattr(arm.search, key) for key in given}
        space = {name: domain for name, domain in top.space.items() if name not in arm.names}
        search = (top.search or SearchSpec()).model_copy(
            update={**options, "space": space | arm.space}
        )
    return Layer.model_construct(
        settings={k: v for k, v in top.settings.items() if k not in arm.names} | arm.settings,
        sweep=without_settings(top.sweep, arm.names) | arm.sweep,
        search=search,
        controls=arm.controls if "controls" in arm.model_fields_set else top.controls,
        time_limit=arm.time_limit if "time_limit" in arm.model_fields_set else top.time_limit,
    )


def _check_size(layers: Sequence[Layer], replicates: int) -> None:
    cells = [math.prod(map(len, layer.sweep.values())) for layer in layers]
    corners = [math.prod(len(corner_values(d)) for d in layer.space.values()) for layer in layers]
    total_corners = sum(map(math.prod, zip(cells, corners, strict=True)))
    for count, limit, things in (
        (sum(cells), MAX_CELLS, "cells"),
        (sum(cells) * replicates, MAX_RUNS, "runs"),
        (total_corners, MAX_CORNERS, "search corners"),
    ):
        if count > limit:
            raise InputError(f"This study has {count:,} {things}, and the limit is {limit:,}.")


def corner_values(domain: SearchDomain) -> list[Value]:
    return domain.choices or [domain.low, domain.high]


def check_used(names: Sequence[str], used: set[str], where: str) -> None:
    """Refuse a setting that no cell uses, with a hint at what was meant."""
    for name in names:
        if name in used:
            continue
        if name in builtin_settings():
            raise InputError(f"{name}: no cell of {where} uses this setting.")
        if name in ("workers", "device", "address", "out"):
            raise InputError(f"{name}: where to run is not part of a study. Use --{name}.")
        if name in StudySpec.model_fields or name in SearchSpec.model_fields:
            location = "at the top level" if name in StudySpec.model_fields else "under search"
            raise InputError(f"{name}: this is not a setting. It belongs {location}.")
        raise InputError(
            f"Unknown setting '{name[:60]}' in {where}. Did you mean "
            f"'{closest_name(name, builtin_settings() | used)}'?"
        )
