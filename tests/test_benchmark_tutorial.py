"""The tutorial for a notebook, from its text and in a real kernel."""

import importlib.util
import re
import venv
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import metatransfer

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[1] / "docs/tutorials/benchmark.md"
CALLS_THE_STUDY = re.compile(r"^(folder = )?benchmark\(", re.M)


def make_rival_environment(folder):
    """An environment with links to `ges` and NumPy alone. A file grows each time that it starts."""
    venv.create(folder / "rival", symlinks=True)
    [packages] = folder.glob("rival/lib/*/site-packages")
    for name in ("ges", "numpy"):
        (packages / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    counter = f"open({str(folder / 'starts')!r}, 'a').write('.')"
    (packages / "count.pth").write_text(f"import sys; {counter}\n")


def cells_of_the_page():
    """A `py` block is a line that mends the first cell. Each run's table is kept in a file."""
    cells, studies = [], 0
    for language, block in re.findall(r"```(python|py)\n(.*?)```", PAGE.read_text(), re.S):
        if language == "py":
            block, count = re.subn(r" +weights\[.*\] = .*\n", block, cells[0])
            assert count == 1
        cells.append(block)
        if CALLS_THE_STUDY.search(block):
            runs = "metatransfer.load(folder).assign(starts=len(Path('starts').read_text()))"
            cells.append(f"{runs}.to_pickle('runs-{studies}.pickle')")
            studies += 1
    return [*map(nbformat.v4.new_code_cell, cells)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    make_rival_environment(folder)
    notebook = nbformat.v4.new_notebook(cells=cells_of_the_page())
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    nbformat.write(notebook, folder / "benchmark.ipynb")
    return folder


@pytest.fixture(scope="module")
def tables(folder):
    """The runs with the bug, without it, and with the added measure."""
    return [pd.read_pickle(folder / f"runs-{number}.pickle") for number in range(3)]


def shown_by(folder, start):
    """The text of the outputs of the cell that starts so."""
    cells = nbformat.read(folder / "benchmark.ipynb", 4).cells
    [cell] = [cell for cell in cells if cell.source.startswith(start)]
    return "".join(each.get("text") or each["data"]["text/plain"] for each in cell.outputs)


def finished(runs, arms):
    """A run that is computed again takes another time."""
    return set(runs.query("arm in @arms and status == 'done'")[["run_id", "seconds"]].itertuples(0))


def test_one_rival_fails_on_some_data_and_the_other_runs_in_its_environment(folder, tables):
    statuses = tables[0].groupby("arm")["status"].agg(set).to_dict()
    assert statuses == {"ours": {"done"}, "glasso": {"done", "failed"}, "GES": {"done"}}
    assert "FloatingPointError" in shown_by(folder, "def benchmark")
    assert re.search(r"metatransfer.replay\(.*\[Glasso\]\)", shown_by(folder, "def benchmark"))
    assert "ipywidgets" not in (folder / "benchmark.ipynb").read_text()
    assert tables[0]["starts"].iloc[0] >= (tables[0]["arm"] == "GES").sum()


def test_the_bug_is_found_and_only_its_arm_is_run_again(folder, tables):
    before, after = (runs.query("arm == 'ours'") for runs in tables[:2])
    assert before["f1"].mean() < 0.05 < 0.9 < before["skeleton_f1"].mean()
    edges, found, reversed_ = map(int, re.findall(r"\d+", shown_by(folder, "run_id =")))
    assert found == 0 and reversed_ > edges / 2
    assert "computed again: all 4 of 'ours'" in shown_by(folder, "benchmark()")
    assert len(after) == len(before) and after["f1"].mean() > 0.9
    assert finished(tables[0], ["glasso", "GES"]) == finished(tables[1], ["glasso", "GES"])
    superseded = metatransfer.load(folder / "results/benchmark", "superseded/runs")
    assert set(superseded["run_id"]) == set(before["run_id"])


def test_the_measure_is_added_with_no_run_computed_again(tables):
    arms = ["ours", "glasso", "GES"]
    assert finished(tables[1], arms) == finished(tables[2], arms)
    assert len({runs["starts"].iloc[0] for runs in tables}) == 1
    runs = tables[2].query("status == 'done'")
    hits = runs["skeleton_f1"] * (runs["true_edges"] + runs["learnt_edges"]) / 2
    assert runs["extra_pairs"].tolist() == (runs["learnt_edges"] - hits).round().tolist()


def test_the_table_and_the_figure(folder, tables):
    latex = (folder / "table.tex").read_text()
    assert "The variances give the causal order away" in latex
    rows = [line.split("&") for line in latex.splitlines() if "&" in line][1:]
    runs = tables[2].query("noise == 'gumbel'").set_index(["graph", "arm"]).sort_index()
    cells = [(graph, arm) for graph in ("er1", "er2") for arm in ("ours", "glasso", "GES")]
    for (label, *entries), cell in zip(rows, cells, strict=True):
        failed = (runs.loc[cell, "status"] == "failed").sum()
        assert label.strip() == cell[1] + f" ({failed} of 6 failed)" * bool(failed)
        values = runs.loc[cell, ["shd_cpdag", "skeleton_f1", "extra_pairs"]].astype(float)
        expected = values.agg(["mean", "std"]).T.to_numpy().ravel()
        shown = list(map(float, re.findall(r"[\d.]+", " ".join(entries))))
        assert shown == pytest.approx(expected, abs=0.051)
    assert (folder / "shd.pdf").read_bytes().startswith(b"%PDF")
