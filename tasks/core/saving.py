"""A user's task saves its state and its files here, and restores them after a kill."""

import os
import random as python_random
import shutil
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from metatransfer.tasks.core.checkpoint import MAX_SHARE, Checkpoint, Notice, StateError
from metatransfer.tasks.core.inputs import fingerprint, locate_copy
from metatransfer.tasks.core.loops import call_on_reaching, find_loops
from metatransfer.tasks.core.plain_data import from_bytes, to_bytes

_FREE_SAVES, _FREE_SECONDS = 20, (0.5, 5.0)
"""Besides its share, saving may take the time of this many saves, within these bounds. So a short
run loses no step."""


class HasEnded(BaseException):
    """Ends a run from within `restore`, with the measures that an earlier attempt has returned."""


class UselessStateError(Exception):
    """A task could not go on from its state, which has been removed."""


class RunStorage(Protocol):
    """Keeps what one run saves, by name, where a later attempt finds it."""

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...

    def remove_others(self, names: Collection[str]) -> None: ...

    def finish(self, files: Mapping[str, Path]) -> dict[str, bytes]:
        """Keep the files of a run that has ended, and return those that the driver must store."""


class TaskCheckpoint(Checkpoint):
    """The state that a task has saved, with its random generators and its files at that moment.

    It is plain data, since it lies in the results folder. Each file is stored under the
    fingerprint of its content, so a kill never leaves a state with the files of another.
    """

    def __init__(
        self,
        run_id: str,
        device: str,
        random: np.random.Generator,
        open_storage: Callable[[], RunStorage] | None = None,
    ) -> None:
        super().__init__([run_id], device)
        self._random, self._open_storage = random, open_storage
        self._due, self._spent, self._saves = 0.0, 0.0, 0
        self._needed: set[str] = set()
        self._generators: dict[str, Any] | None = None
        """The generators' saved states wait here until the task comes to the loop that saves."""
        self._tracer, self._has_ended = sys.gettrace(), False

    @cached_property
    def _storage(self) -> RunStorage | None:
        return self._open_storage() if self._open_storage and all(self._ids) else None

    @cached_property
    def folder(self) -> Path:
        (path := locate_copy(f"run-{uuid.uuid4().hex}")).mkdir()
        return path

    def files(self) -> dict[str, Path]:
        """List the regular files in the task's `folder`. A link counts if it stays within that."""
        if "folder" not in vars(self):
            return {}
        root, found = self.folder.resolve(), {}
        for path in sorted(root.rglob("*")):
            name = os.fsencode(path.relative_to(root)).decode(errors="backslashreplace")
            if path.is_file() and path.resolve().is_relative_to(root):
                found[name] = path
            elif path.is_symlink() or not path.is_dir():
                warnings.warn(f"{name!r} is not kept: it is no file of run_folder.", Notice, 2)
        return found

    @cached_property
    def state(self) -> Any:
        """Return the state that an earlier attempt has saved, and bring back its files."""
        if (saved := self.load()) is None:
            return None
        self._generators, loops, state, _ = saved
        if loops is None:
            raise HasEnded(state)
        call_on_reaching(loops, self.resume_generators)
        return state

    def save(self, state: object) -> None:
        self.resume_generators()
        _ = self._storage  # Opening it is no part of what a save costs.
        self.save_if_due(state)

    @property
    def is_untried(self) -> bool:
        """Return whether a state has been restored, and none has been saved since."""
        return bool(self.earlier_seconds) and not self._saves

    def finish(self, measures: object, keeps_files: bool) -> dict[str, bytes]:
        """Keep the files of a run that has ended, and return those that the driver must store.

        Its `measures` replace any state, since few loops can go on from beyond their last step.
        """
        if measures and (self._saves or self.earlier_seconds):
            self._due, self._has_ended = 0.0, True
            self.save(measures)
        files = self.files() if keeps_files else {}
        is_used = files or "_storage" in vars(self)
        return self._storage.finish(files) if is_used and self._storage else {}

    def _encode(self, seconds: float, log: bytes, state: object) -> bytes:
        self._needed = set()
        files = {name: self._put(path.read_bytes()) for name, path in self.files().items()}
        generators, loops = (
            _generator_states(self._random),
            None if self._has_ended else find_loops(),
        )
        try:
            return to_bytes([seconds, log, [generators, loops, state, files]])
        except TypeError as error:
            raise StateError(
                f"self.save cannot take {error}. Save numbers, text, arrays and tensors, in lists "
                "and dicts: a model's state_dict(), or a generator's bit_generator.state."
            ) from None

    def _put(self, content: bytes) -> str:
        self._needed.add(name := fingerprint(content))
        if self._storage and not self._storage.has(name):
            self._storage.write(name, content)
        return name

    def _decode(self, content: bytes) -> Any:
        saved = _, _, (*_, files) = from_bytes(content)
        contents = {}
        for name, stored_name in files.items():
            path = (self.folder / name).resolve()
            is_ours = stored_name.isalnum() and path.is_relative_to(self.folder.resolve())
            kept = self._storage.read(stored_name) if self._storage and is_ours else None
            if kept is None or fingerprint(kept) != stored_name:
                raise ValueError(f"its file {name!r} is damaged")
            contents[path] = kept
        for path, kept in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(kept)
        return saved

    def _read(self) -> bytes | None:
        return self._storage.read(self._name) if self._storage else None

    def _write(self, content: bytes) -> None:
        if self._storage:
            self._storage.write(self._name, content)
            self._storage.remove_others({self._name, *self._needed})

    def _next_due(self, began: float) -> float:
        self._spent, self._saves = self._spent + time.monotonic() - began, self._saves + 1
        if not self._storage:  # One state was enough to show that it could be saved.
            return float("inf")
        free = float(np.clip(_FREE_SAVES * self._spent / self._saves, *_FREE_SECONDS))
        return self._started + (self._spent - free) / MAX_SHARE

    def remove(self) -> None:
        if self._storage:
            self._storage.remove_others(())

    def resume_generators(self) -> None:
        """Let the generators go on from a restored state, unless they do so already."""
        states, self._generators = self._generators, None
        if states:
            sys.settrace(self._tracer)
            _set_generators(self._random, states)


def _generator_states(random: np.random.Generator) -> dict[str, Any]:
    """Return the states of the run's generator, and of the libraries' global ones."""
    version, words, gauss = python_random.getstate()
    states = {
        "own": random.bit_generator.state,
        "spawned": getattr(random.bit_generator.seed_seq, "n_children_spawned", 0),
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "python": [version, np.array(words, np.uint32), gauss],
    }
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            states["cuda"] = torch.cuda.get_rng_state().numpy()
    return states


def _set_generators(random: np.random.Generator, states: dict[str, Any]) -> None:
    random.bit_generator.state = states["own"]
    spawned = getattr(random.bit_generator.seed_seq, "n_children_spawned", 0)
    random.spawn(max(0, states["spawned"] - spawned))
    np.random.set_state(states["numpy"])  # noqa: NPY002
    version, words, gauss = states["python"]
    python_random.setstate((version, tuple(words.tolist()), gauss))
    if (torch := sys.modules.get("torch")) and "torch" in states:
        torch.set_rng_state(torch.from_numpy(states["torch"]))
        if "cuda" in states and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.from_numpy(states["cuda"]))


_current: list[TaskCheckpoint] = []


def current_checkpoint() -> TaskCheckpoint:
    """Return the checkpoint of the run that this process computes, or one that keeps nothing."""
    return _current[-1] if _current else TaskCheckpoint("", "cpu", np.random.default_rng(0))


@contextmanager
def saving_to(checkpoint: TaskCheckpoint) -> Iterator[None]:
    """Let a task use `checkpoint` in this block, after which the folder of its files is gone."""
    _current.append(checkpoint)
    try:
        yield
    finally:
        checkpoint.resume_generators()  # This ends any tracing.
        if "folder" in vars(_current.pop()):
            shutil.rmtree(checkpoint.folder, ignore_errors=True)
