"""A Ray actor hosts a worker, and first loads the code that the driver has shipped to it.

This module is pickled by value and imports only the standard library, since it runs before a worker
has any of our code.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

REAL_HOME = "METATRANSFER_REAL_HOME"
"""This variable holds the user's home folder, where Ray's processes have another."""
_PACKAGES = ("tasks", "study", "analysis")
_LIBRARIES = ("numpy", "scipy", "numba", "torch", "pyarrow", "optuna")


@dataclass(frozen=True)
class Code:
    """Holds the driver's sources by relative path, and the versions of its numerical libraries."""

    root: str
    sources: dict[str, bytes]
    versions: dict[str, str]

    @classmethod
    def at(cls, root: Path) -> "Code":
        """Read the code of the package in the folder `root`."""
        # `**` does not follow the links that the three subpackages are in a checkout.
        patterns = ["*.py", "*.pyi", *(f"{name}/**/*.py" for name in _PACKAGES)]
        paths = [path for pattern in patterns for path in root.glob(pattern)]
        sources = {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(paths)}
        return cls(str(root), sources, _versions())

    def load(self) -> None:
        """Import this code: in place if this node has the same files, and else from a copy."""
        for library, installed in _versions().items():
            wanted = self.versions[library]
            if installed != wanted:
                raise RuntimeError(f"it has {library} {installed}, and the driver has {wanted}")
        if "metatransfer" not in sys.modules:
            root = self._unpack() if self._differing_files(Path(self.root)) else Path(self.root)
            spec = importlib.util.spec_from_file_location("metatransfer", root / "__init__.py")
            assert spec is not None and spec.loader is not None
            sys.modules["metatransfer"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["metatransfer"])
        root = Path(str(sys.modules["metatransfer"].__file__)).parent
        if differing := self._differing_files(root):
            raise RuntimeError(f"its code differs from the driver's, in {root / differing[0]}")

    def _differing_files(self, root: Path) -> list[str]:
        return [
            name
            for name, source in self.sources.items()
            if not os.access(root / name, os.R_OK) or (root / name).read_bytes() != source
        ]

    def _unpack(self) -> Path:
        """Copy the sources to this node's cache, where later workers reuse compiled kernels."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "metatransfer")
        root = cache / hashlib.sha256(repr(self.sources).encode()).hexdigest()[:16]
        for name in self._differing_files(root):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=root, delete=False) as file:
                file.write(self.sources[name])
            Path(file.name).replace(root / name)
        return root


def _versions() -> dict[str, str]:
    """Return the libraries' versions, without the build, such as PyTorch's for the CPU or CUDA."""
    return {name: importlib.metadata.version(name).partition("+")[0] for name in _LIBRARIES}


class ActorStart(NamedTuple):
    """Says where an actor has started. It has no `hardware` if it is refused, for the `fault`."""

    node_id: str
    hardware: dict[str, Any] | None
    fault: str


class Actor:
    """Hosts one `Worker` in a Ray process."""

    def start(
        self, code: Code, factory: bytes, threads: int, variables: dict[str, str]
    ) -> ActorStart:
        """Set these environment `variables`, and make a worker on the device that Ray has given."""
        import ray

        os.environ.update(variables)
        for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
            os.environ[f"{library}_NUM_THREADS"] = str(threads)
        if threads > 1:  # Else MKL, and with it PyTorch, counts two hardware threads as one.
            os.environ["MKL_DYNAMIC"] = "FALSE"
        if REAL_HOME in os.environ:
            os.environ["HOME"] = os.environ[REAL_HOME]
        node = ray.get_runtime_context().get_node_id()
        try:
            code.load()
            self._worker = pickle.loads(factory)("cuda" if ray.get_gpu_ids() else "cpu")
            return ActorStart(node, self._worker.hardware(), "")
        except Exception as error:
            return ActorStart(node, None, f"on {ray.util.get_node_ip_address()}: {error}")

    def run(self, batch: Any, patience: float) -> Any:
        return self._worker.run(batch, patience)

    def heartbeat_count(self) -> int:
        """Return how much progress was made. A second thread answers this while `run` is busy."""
        from metatransfer.tasks.core.heartbeat import heartbeat_count

        return heartbeat_count()
