"""The rule that no command replaces one of its inputs."""

import os
from collections.abc import Iterable

from metatransfer.errors import InputError

_Path = str | os.PathLike[str]


def check_not_input(output: _Path, inputs: Iterable[_Path]) -> None:
    """Refuse an output that is the same file as an input, by any path or link."""
    # `realpath` also sees through `new/../file`, where writing would first make `new`.
    target = os.path.realpath(output)
    for source in inputs:
        if os.path.exists(target) and os.path.exists(source) and os.path.samefile(target, source):
            raise InputError(
                f"Writing {output} would replace the input {source}. Write somewhere else."
            )
