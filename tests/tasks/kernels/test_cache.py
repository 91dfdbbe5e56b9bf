"""No writer, upgrade or fault of the disk makes the cache give wrong code, or stops a run."""

import errno
import importlib.util
import shutil
import sys
from collections import namedtuple
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen

from metatransfer.tasks.kernels.cpu import cache, compile

KERNELS = """
from metatransfer.tasks.kernels.cpu.compile import kernel
from subfolder.helper import FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""


class Install:
    """A package of one kernel, its helper in a subfolder, and a copy of the cache's module."""

    def __init__(self, root, monkeypatch):
        self.package, self._monkeypatch = root / "package", monkeypatch
        self.package.mkdir()
        shutil.copy(cache.__file__, self.package)
        (self.package / "kernels.py").write_text(KERNELS)
        (self.package / "subfolder").mkdir()
        self.set_factor(2)

    def set_factor(self, factor):
        (self.package / "subfolder" / "helper.py").write_text(f"FACTOR = {factor}")

    def start(self):
        """The kernel as a new process would have it."""
        self._monkeypatch.setattr(compile, "KernelCache", self.load("cache").KernelCache)
        return self.import_kernel()

    def import_kernel(self):
        self.load("subfolder.helper")
        return self.load("kernels").scaled

    def load(self, name):
        path = self.package / f"{name.replace('.', '/')}.py"
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        self._monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    def call(self, argument):
        """A new process's result, and whether its code came from the cache."""
        scaled = self.start()
        return scaled(argument), bool(scaled.stats.cache_hits)


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "configured"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return Install(tmp_path, monkeypatch)


def stored(tmp_path):
    return sorted(tmp_path.rglob("kernels.scaled-*"))


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
@pytest.mark.parametrize("other", [3, 0.25])
def test_a_writer_may_be_overtaken_at_any_step(install, monkeypatch, step, other):
    first, second, original = install.start(), install.start(), getattr(Path, step)
    results = []

    def overtaken(*arguments):
        monkeypatch.setattr(Path, step, original)
        results.append(second(other))
        return original(*arguments)

    monkeypatch.setattr(Path, step, overtaken)
    assert (first(0.25), results) == (0.5, [2 * other])
    assert install.call(0.25) == (0.5, True)
    assert install.call(other) == (2 * other, True)


def test_each_processor_and_each_numba_has_code_of_its_own(install, monkeypatch):
    triple, name, features = install.start().targetctx.codegen().magic_tuple()
    install.call(3)
    for owner, attribute, value in [
        (JITCPUCodegen, "magic_tuple", lambda _: (triple, "another", features)),
        (JITCPUCodegen, "magic_tuple", lambda _: (triple, name, "+another")),
        (numba, "__version__", "another"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, attribute, value)
            assert [install.call(3), install.call(3)] == [(6, False), (6, True)]
    assert install.call(3) == (6, True)


def test_a_damaged_file_is_compiled_again_and_mended(install, tmp_path):
    install.call(0.25)
    [of_floats] = stored(tmp_path)
    install.call(3)
    [file] = set(stored(tmp_path)) - {of_floats}
    whole = file.read_bytes()
    code_at = whole.index(b"scaled")
    flipped = whole[:code_at] + b"S" + whole[code_at + 1 :]
    for damaged in b"", whole[: len(whole) // 2], flipped, of_floats.read_bytes():
        file.write_bytes(damaged)
        assert [install.call(3), install.call(3)] == [(6, False), (6, True)]


@pytest.mark.parametrize("blocked", range(4))
def test_a_changed_helper_is_noticed_wherever_the_cache_lies(install, tmp_path, blocked):
    roots = [tmp_path / "configured", install.package / "__pycache__", tmp_path / "user"]
    for root in roots[:blocked]:
        root.touch()
    is_kept = blocked < len(roots)
    assert [install.call(3), install.call(3)] == [(6, False), (6, is_kept)]
    install.set_factor(5)
    assert [install.call(3), install.call(3)] == [(15, False), (15, is_kept)]
    assert [file.is_relative_to(roots[blocked]) for file in stored(tmp_path)] == [
        True
    ] * 2 * is_kept


def test_code_is_not_kept_under_the_key_of_sources_that_have_changed_since(install):
    install.start()
    install.set_factor(5)
    assert install.import_kernel()(3) == 15
    install.set_factor(2)
    assert install.call(3) == (6, False)
    (install.package / "kernels.py").write_text(KERNELS.replace("*", "+"))
    assert install.import_kernel()(3) == 5


def test_a_cache_that_cannot_be_written_is_still_read(install, monkeypatch):
    install.call(3)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: (dir / "no" / "such").open())
    assert install.call(3) == (6, True)


def test_a_disk_that_fills_leaves_nothing_behind(install, tmp_path, monkeypatch):
    def write_some(path, content):
        path.write_text("the start")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_some)
    assert [install.call(3), install.call(3)] == [(6, False), (6, False)]
    assert list(tmp_path.glob("configured/*/*")) == []


def test_types_that_share_a_name_do_not_share_code(install):
    (install.package / "kernels.py").write_text(KERNELS.replace("* x", "* x.a"))
    for fields, expected in (("a", "b"), 2), (("b", "a"), 4):
        assert install.call(namedtuple("Pair", fields)(1, 2))[0] == expected


def test_files_that_share_a_name_in_two_folders_do_not_share_code(install):
    (install.package / "subfolder" / "kernels.py").write_text(KERNELS.replace("*", "+"))
    for is_cached in False, True:
        kernels = install.start(), install.load("subfolder.kernels").scaled
        assert [scaled(3) for scaled in kernels] == [6, 5]
        assert [bool(scaled.stats.cache_hits) for scaled in kernels] == [is_cached] * 2


def test_code_is_compiled_again_once_a_source_has_moved(install):
    (install.package / "subfolder" / "other.py").touch()
    install.call(3)
    (install.package / "subfolder" / "other.py").rename(install.package / "other.py")
    assert install.call(3) == (6, False)
