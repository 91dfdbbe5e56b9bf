"""What a report says of the data that a graph task's learners saw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from metatransfer.schema import TaskDescription
from metatransfer.tasks.core.components import Registry
from metatransfer.tasks.core.settings import Values

_ADJECTIVES = {"categorical": "categorical", "continuous": "real-valued"}


def with_variable_types(
    description: TaskDescription, scms: Registry[Any], runs: Sequence[Values]
) -> TaskDescription:
    """Begin the description's `data` with the types of variables in the runs' SCMs."""
    names = {settings["scm"] for settings in runs}
    types = {kind for name in names for kind in scms.load({"scm": name}).variable_types}
    adjectives = " or ".join(_ADJECTIVES[kind] for kind in sorted(types))
    return replace(description, data=f"{adjectives} {description.data}")
