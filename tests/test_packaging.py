import ast
import subprocess
import sys
from pathlib import Path

import pytest

import metatransfer

ROOT = Path(__file__).parents[1]
TINY = "{'replicates': 2, 'settings': {'episodes': 20}}"


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("tasks", {"study", "analysis", "metatransfer", "ray", "optuna"}),
        ("analysis", {"study", "tasks", "metatransfer", "ray", "optuna", "torch", "numba"}),
    ],
)
def test_packages_keep_to_their_layer(package, forbidden):
    assert not {name.partition(".")[0] for name in imports(package)} & forbidden


def test_kernels_import_nothing_that_their_cache_would_miss():
    ours = {name for name in imports("tasks/kernels") if name.startswith("tasks")}
    assert ours and all(name.startswith("tasks.kernels") for name in ours)


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "metatransfer", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "replay" in done.stdout
    assert not loaded & {"numpy", "pandas", "torch", "ray", "optuna", "numba", "pydantic"}


def test_the_public_names_are_few_and_documented():
    assert sorted(metatransfer.__all__) == sorted(metatransfer._HOMES)
    assert all(getattr(metatransfer, name).__doc__ for name in metatransfer.__all__)


def test_a_script_called_study_py_runs_on_ray_beside_its_namesakes(tmp_path):
    for name in ("tasks", "analysis"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "study.py").write_text(
        "assert __name__ == '__main__'\nimport metatransfer\n"
        f"print(metatransfer.run({TINY}, workers=1).runs)"
    )
    done = python("study.py", cwd=tmp_path)
    assert done.stdout == "2\n", done.stderr


@pytest.mark.parametrize(
    "script",
    [
        "import analysis, metatransfer; metatransfer.report",
        "from metatransfer import InputError; import analysis; analysis.helper()",
        "from metatransfer import InputError; from analysis import helper",
    ],
)
def test_importing_ones_own_namesake_names_the_file(tmp_path, script):
    (tmp_path / "analysis.py").write_text("def helper(): pass")
    (tmp_path / "main.py").write_text(script)
    assert (
        f"{tmp_path / 'analysis.py'} cannot be imported" in python("main.py", cwd=tmp_path).stderr
    )
