"""Imports go one way: a folder imports only from itself and from folders listed before it."""

import ast
from functools import cache
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = """
tasks/core
tasks/kernels/cpu tasks/kernels/cpu/vectors tasks/kernels/cpu/draws tasks/kernels/cpu/networks
tasks/kernels/cpu/decisions tasks/kernels/cpu/tabular tasks/kernels/cpu/graphs
tasks/kernels/cpu/programs tasks/kernels/gpu
tasks/common tasks/common/dags tasks/files
tasks/bivariate/scms tasks/bivariate/cpds tasks/bivariate/methods
tasks/bivariate tasks/bivariate/direction tasks/bivariate/encoder
tasks/graphs/scms tasks/graphs/sources tasks/graphs/learners tasks/graphs/learners/regression
tasks/graphs/learners/neural tasks/graphs/learners/observational
tasks/graphs/learners/order_search tasks/graphs/learners/model_averaging
tasks/graphs/learners/certified tasks/graphs
tasks/discovery/reading tasks/discovery/effects tasks/discovery/edges
tasks/invariance/sources tasks/invariance/methods tasks/invariance
tasks/plugins/tracing tasks/plugins tasks/plugins/checks
analysis/results analysis/stats analysis/searches analysis/cells
analysis/laws/fitting analysis/laws/predicting analysis/laws/frontier
analysis/report/findings analysis/tables
analysis/figures analysis/figures/kinds analysis/report analysis/discovery analysis/papers
study/presets study/config study/search study/planning study/storage
study/workers study/workers/ray study/scheduler study/commands study/commands/laws study/cli
""".split()  # noqa: SIM905
FAMILIES = ("tasks/bivariate", "tasks/graphs", "tasks/invariance")
# It names the bases of all components for the type checker, and imports none when it runs.
REGISTRY = "tasks/core/registry.py"


@cache
def imported_modules(path):
    """Every module that a file imports, inside functions too. `from a import b` gives `a.b`."""
    modules = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    return modules


def folder_of(module):
    """The folder of one of our modules. None for libraries and for the package's top level."""
    path = module.replace(".", "/") + "/"
    holding = [folder for folder in FOLDERS if path.startswith(f"metatransfer/{folder}/")]
    return max(holding, key=len, default=None)


def imports_in(folder, pattern="*.py"):
    for path in (ROOT / folder).glob(pattern):
        for module in imported_modules(path):
            yield path.relative_to(ROOT).as_posix(), module


def test_every_folder_with_code_has_a_place_in_the_order():
    with_code = {
        path.parent.relative_to(ROOT).as_posix()
        for package in ("tasks", "analysis", "study")
        for path in (ROOT / package).rglob("*.py")
        if any(imported_modules(path))
    }
    assert with_code == set(FOLDERS)


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for the type checker count too."""
    files = {
        ".".join(("metatransfer", *path.relative_to(ROOT).with_suffix("").parts)): path
        for package in ("tasks", "analysis", "study")
        for path in (ROOT / package).rglob("*.py")
    }
    graph = nx.DiGraph(
        (name, target)
        for name, path in files.items()
        for module in imported_modules(path)
        for target in files.keys() & {module, module.rpartition(".")[0]}
    )
    assert [each for each in nx.strongly_connected_components(graph) if len(each) > 1] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_earlier_folders(folder):
    later = FOLDERS[FOLDERS.index(folder) + 1 :]
    backward = [
        (file, module)
        for file, module in imports_in(folder)
        if folder_of(module) in later and file != REGISTRY
    ]
    assert backward == []


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        *((family, set(FAMILIES) - {family}) for family in FAMILIES),
        ("analysis", {"tasks"}),
        # The kernel cache is keyed by this folder's sources, so it would miss any other change.
        ("tasks/kernels/cpu", {"tasks/core"}),
    ],
)
def test_independent_folders_stay_apart(folder, forbidden):
    crossing = [
        (file, module)
        for file, module in imports_in(folder, "**/*.py")
        if (folder_of(module) or "").startswith(tuple(forbidden))
    ]
    assert crossing == []


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("ray", "study/workers/ray/"),
        ("optuna", ("study/search/", "study/storage/optuna_journal.py")),
        ("torch", ("tasks/", "study/")),
        ("numba", "tasks/kernels/cpu/"),
        ("unittest", ()),
        ("tasks", ()),
        ("study", ()),
        ("analysis", ()),
    ],
)
def test_a_library_is_imported_only_where_it_belongs(library, allowed):
    users = {
        file
        for package in ("tasks", "analysis", "study")
        for file, module in imports_in(package, "**/*.py")
        if module.partition(".")[0] == library
    }
    assert {file for file in users if not file.startswith(allowed)} == set()
