import json
import re
import subprocess
import sys

import numpy as np
import pytest

import metatransfer
from analysis.cells import cells_of
from analysis.curves import quartiles
from analysis.figures.scaling import draw_scaling
from analysis.results import Results
from metatransfer import InputError
from tests.study.helpers import run, small, table


def page_of(study, folder):
    return run(study, folder, report=True).report.read_text()


def test_the_page_is_offline_and_has_every_figure(tmp_path):
    page = page_of(small(trials=9), tmp_path)
    assert len(re.findall(r'src="data:image/png', page)) == page.count("src=") == 4
    assert "href=" not in page and "<script" not in page
    names = {path.stem for path in (tmp_path / "report" / "figures").iterdir()}
    assert names == {
        f"direction-{n}" for n in ("samples_to_converge", "belief", "outcomes", "search")
    }


def test_the_figures_show_the_stored_numbers(tmp_path):
    run(small(replicates=9), tmp_path)
    cells, runs = cells_of(Results(tmp_path)), table(tmp_path, "runs")
    lines = {line.get_label(): line.get_xydata() for line in draw_scaling(cells).axes[0].lines}
    times = runs["samples_to_converge"].fillna(np.inf).groupby(runs["categories"]).median()
    np.testing.assert_array_equal(lines["median, 95% interval"], times.reset_index())
    np.testing.assert_array_equal(lines["floor"], [[4, 400], [9, 400]])
    traces = table(tmp_path, "traces").merge(runs.query("categories == 4")[["run_id"]])
    beliefs = traces.pivot(index="episode", columns="run_id", values="belief")
    expected = np.quantile(beliefs, [0.25, 0.5, 0.75], axis=1, method="lower").T
    np.testing.assert_allclose(quartiles(cells[0], cells[0].task.curves[0]), expected)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"settings": {"inner_lr": 0, "episodes": 40}}, "fewer than half of the runs converged"),
        (
            {"settings": {"episodes": 10, "trace_every": 0}, "sweep": {}, "replicates": 1},
            "censored",
        ),
        ({"sweep": {"intervention": ["cause", "effect"]}}, "wrong"),
        (
            {"sweep": {"pretrain_samples": [None, 100], "inner_lr": [0, 1]}},
            "pretrain_samples = unset",
        ),
        ({"search": {"trials": 1, "space": {"prior": ["dense", "sparse"]}}}, "The searches"),
        ({"search": {"trials": 4, "space": {"inner_lr": [0], "hold": [1, 2]}}}, "The searches"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_odd_studies_get_a_page(tmp_path, changes, text):
    assert text in page_of(small(**changes), tmp_path)


def test_an_unfinished_study_says_so(tmp_path):
    run(small(), tmp_path)
    for path in (tmp_path / "runs").iterdir():
        path.unlink()
    assert "8 of 8 runs are missing" in metatransfer.report(tmp_path).read_text()


def test_names_stay_text(tmp_path):
    page = page_of(small(name="<i>x</i>", arms=[{"name": r"_<b>$\bad{$"}]), tmp_path)
    assert "<i>" not in page and "<b>" not in page
    assert r"_&lt;b&gt;$\bad{$" in page


def test_folders_are_compared_without_torch_ray_or_the_tasks(tmp_path):
    run(small(name="first"), tmp_path / "a")
    run(small(name="second", seed=1), tmp_path / "b")
    script = (
        "import sys, metatransfer; print(metatransfer.report('a', 'b').read_text()); "
        "assert not {'torch', 'ray', 'optuna', 'numba'} & set(sys.modules)"
    )
    page = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "first, categories = 4" in page and "second, categories = 4" in page


def test_damage_and_newer_formats_are_named(tmp_path):
    run(small(), tmp_path)
    (tmp_path / "runs" / "torn.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"torn\.parquet"):
        metatransfer.report(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        metatransfer.report(tmp_path)
    (tmp_path / "manifest.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        metatransfer.status(tmp_path)
