import csv
import json
import re
import subprocess
import sys

import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from tests.study.helpers import SPACE, replace_runs, run, small


def page_of(study, folder):
    return run(study, folder, report=True).report.read_text()


def test_the_page_is_offline_and_has_everything_beside_it(tmp_path):
    page = page_of(small(trials=16, sweep={"categories": [3, 5, 8, 12]}), tmp_path)
    figures = "samples_to_converge residuals incidence belief outcomes episodes_to_converge "
    figures += "evidence_per_sample signal_to_noise best_inner_lr best_episode_length "
    figures += "trade-off search importances"
    assert page.count("<figure>") == 13 and "src=" not in page
    assert set(re.findall(r'(?:href="|url\()(#|data:|.)', page)) == {"#", "data:"}
    for folder, names, endings in (
        ("figures", figures, ("png", "pdf")),
        ("tables", "laws robustness forms cells searches", ("csv", "tex")),
    ):
        wanted = {f"direction-{name}.{ending}" for name in names.split() for ending in endings}
        assert {path.name for path in (tmp_path / "report" / folder).iterdir()} == wanted
    assert "its luck shows only in the scatter between sizes" in page
    fits = json.loads((tmp_path / "report/fits.json").read_bytes())
    laws = pd.read_csv(tmp_path / "report/tables/direction-laws.csv")
    assert laws["exponent high"].tolist() == pytest.approx([fit["high"] for fit in fits], 1e-14)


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
            "pretrain samples = unset",
        ),
        ({"search": {"trials": 1, "space": {"prior": ["dense", "sparse"]}}}, "The searches"),
        ({"search": {"trials": 4, "space": {"inner_lr": [0], "hold": [1, 2]}}}, "The searches"),
        ({"sweep": {"episode_length": [5, 10, 20, 40]}, "replicates": 1}, "Episodes against"),
        ({"settings": {"task": "identifiability", "steps": 3}}, "too few sizes"),
        ({"sweep": {"method": ["meta_transfer", "counts"]}}, "ratio of typical times"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_odd_studies_get_a_page(tmp_path, changes, text):
    assert text in page_of(small(**changes), tmp_path)


@pytest.mark.filterwarnings("error")
def test_an_unfinished_study_says_so(tmp_path):
    run(small(sweep={"categories": [3, 5, 8]}), tmp_path)
    runs = pd.read_parquet(tmp_path / "runs").sort_values("categories")
    for missing in (4, 8, 12):
        replace_runs(tmp_path, runs.iloc[missing:])
        assert f"{missing} of 12 runs are missing" in metatransfer.report(tmp_path).read_text()
    assert not list((tmp_path / "report/figures").iterdir())


def test_names_are_escaped_in_html_csv_and_latex(tmp_path):
    arms = [{"name": r"_<b>$\bad{$"}, {"name": "=1+1 & 50%", "settings": {"inner_lr": 1}}]
    page = page_of(small(name="<i>x</i>", arms=arms), tmp_path)
    assert "<i>" not in page and "<b>" not in page
    assert r"_&lt;b&gt;$\bad{$" in page
    for name in ("laws", "cells", "differences"):
        stem = tmp_path / "report/tables" / f"direction-{name}"
        rows = csv.reader(stem.with_suffix(".csv").read_text().splitlines())
        fields = [field for row in rows for field in row]
        assert any(field.startswith("'=1+1") for field in fields)
        assert not any(field.startswith("=") for field in fields)
        latex = stem.with_suffix(".tex").read_text()
        assert r"\_\textless{}b\textgreater{}\$\textbackslash{}bad\{\$" in latex
        assert r"=1+1 \& 50\%" in latex


def test_folders_are_compared_without_torch_ray_or_the_tasks(tmp_path):
    run(small(name="first"), tmp_path / "a")
    run(small(name="second", seed=1), tmp_path / "b")
    script = (
        "import sys; sys.modules['metatransfer.tasks'] = sys.modules['metatransfer.study'] = None; "
        "import metatransfer as m; m.load('a'); m.summary('a'); m.plot('a'); "
        "print(m.report('a', 'b').read_text()); "
        "assert not {'torch', 'ray', 'optuna', 'numba'} & set(sys.modules)"
    )
    page = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "first, categories = 4" in page and "second, categories = 4" in page


def test_damage_and_newer_formats_are_named(tmp_path):
    run(small(), tmp_path)
    (tmp_path / "runs" / "00000009-00000009.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"00000009\.parquet"):
        metatransfer.report(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        metatransfer.report(tmp_path)
    (tmp_path / "manifest.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        metatransfer.status(tmp_path)


@pytest.mark.usefixtures("blank_figures")
def test_no_arm_is_cut_from_the_findings(tmp_path):
    rates = [0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1]
    arms = [{"name": f"rate{n}", "settings": {"inner_lr": r}} for n, r in enumerate(rates, 1)]
    study = small(replicates=8, arms=arms, settings={"episodes": 300, "trace_every": 0})
    page = page_of(study | {"sweep": {"categories": [10, 20, 40, 80]}}, tmp_path)
    assert re.findall(r"<li>“(rate\d)” takes", page) == [f"rate{n}" for n in range(2, 9)]
    laws = json.loads((tmp_path / "report/fits.json").read_bytes())
    [more] = re.findall(r"The table of laws has (\d+) more", page)
    assert len(re.findall(r"<li>[^<]* against categories", page)) + int(more) == len(laws)


def test_a_searchs_front_constraint_and_warnings_reach_the_page(tmp_path):
    search = {"trials": 6, "replicates": 2, "space": SPACE}
    front = search | {"objective": ["samples_to_converge", "episodes_to_converge"]}
    arms = [
        {"name": "front", "search": front},
        {"name": "bounded", "search": search | {"constraints": {"wrong_share": {"max": 0.5}}}},
        {"name": "starved", "search": search, "settings": {"episodes": 10}},
    ]
    page = page_of(small(arms=arms, sweep={}), tmp_path)
    unfolded = page[: page.index('<details class="fold">')]
    assert "The constraint wrong share ≤ 0.5 held" in unfolded and "The Pareto front" in unfolded
    assert "No tuning run converged" in unfolded
    for name in ("figures/direction-front.pdf", "tables/direction-constraints.csv"):
        assert (tmp_path / "report" / name).exists()
