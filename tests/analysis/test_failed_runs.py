"""A run that gave no result counts against its method, and every output has the count."""

import io
import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import metatransfer
from metatransfer.analysis.cells.caveats import caveat
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.comparisons import compare
from metatransfer.analysis.cells.convergence import ConvergenceRule, RecomputedConvergence
from metatransfer.analysis.cells.curves import quartiles
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.series import law_series
from metatransfer.analysis.cells.tuning import fresh_score
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.laws.fitting import screening
from metatransfer.analysis.laws.fitting.contrasts import contrasts
from metatransfer.analysis.laws.fitting.law import law_of
from metatransfer.analysis.laws.predicting.allocation import best_design
from metatransfer.analysis.laws.predicting.costs import mean_seconds
from metatransfer.analysis.papers.claims import check_outcome
from metatransfer.analysis.report.findings.searches import search_checks
from metatransfer.analysis.report.findings.warnings import cell_warnings
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.results.search_records import Constraint, SearchRecord
from metatransfer.analysis.stats.precision import replicates_wanted
from metatransfer.schema import FAILED_STATUSES, Measure
from metatransfer.study.cli.app import app
from metatransfer.study.storage.store import Store
from tests.study.helpers import replace_runs, run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TASK = """
import metatransfer

class Toy(metatransfer.Task):
    class Settings(metatransfer.Settings):
        size: int = 10
        twin: int = 0

    measures = {"loss": "lower", "gain": "higher", "width": None}

    def run(self, random, device):
        hardness, noise = random.uniform(1, 3), random.lognormal(0, 0.02, 99)[self.settings.size]
        loss = hardness * noise / self.settings.size
        return {"loss": loss, "gain": 1 / loss, "width": hardness}
"""
SIZES = [5, 10, 20, 40, 80]
TIME, LOSS = "samples_to_converge", Measure("loss", "float", "", "lower")
TWINS = [{"name": "sound"}, {"name": "broken", "settings": {"twin": 1}}]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Two arms with the very same results."""
    folder = tmp_path_factory.mktemp("toy")
    (folder / "toy.py").write_text(TASK)
    study = {"replicates": 20, "settings": {"task": f"{folder}/toy.py:Toy"}, "arms": TWINS}
    return run(study | {"sweep": {"size": SIZES}}, folder / "out").folder


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """The same for a time, with controls."""
    arms = [{"name": "sound"}, {"name": "broken", "settings": {"meta_lr": 1.001}}]
    study = {"replicates": 12, "controls": True, "settings": {"episodes": 150, "inner_lr": 0.5}}
    study |= {"sweep": {"categories": [8, 12, 18, 27]}, "arms": arms}
    return run(study, tmp_path_factory.mktemp("timed")).folder


def plant(source, folder, which, status="failed", columns=None):
    """Copy a folder, with some runs as the driver stores those that gave no result."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    results, runs = Results(Folder(folder)), metatransfer.load(folder)
    chosen = which(runs).fillna(False).astype(bool)
    [task] = results.manifest.tasks.values()
    for name in columns or ["scm_id", *(measure.name for measure in task.measures)]:
        runs[name] = runs[name].mask(chosen)
    if status:
        runs.loc[chosen, ["status", "seconds"]] = status, 0.0
    if results.manifest.task_tables:
        kept = set(runs.loc[~chosen, "run_id"])
        traces = results.arrow("traces")
        is_kept = traces["run_id"].to_pandas().isin(kept).to_numpy()
        schema = results.manifest.arrow_schema("runs")
        tables = {"traces": traces.filter(is_kept), "runs": pa.Table.from_pandas(runs, schema)}
        for path in [*folder.glob("runs/0*.parquet"), *folder.glob("traces/0*.parquet")]:
            path.unlink()
        Store(results.folder, results.manifest).append(tables)
    else:
        replace_runs(folder, runs)
    return cells_of(Results(Folder(folder)))


def hardest(count, sizes=SIZES):
    def which(runs):
        is_hard = runs.groupby("cell_id")["loss"].rank(ascending=False) <= count
        return is_hard & (runs["arm"] == "broken") & runs["size"].isin(sizes)

    return which


def first(count):
    return lambda runs: (runs["arm"] == "broken") & (runs["replicate"] < count)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def legend(folder, *names, **options):
    ax = metatransfer.plot(folder, *names, ax=Figure().add_subplot(), **options)
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return ax, [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("status", [*FAILED_STATUSES, None])
def test_failing_on_the_hardest_inputs_gains_nothing(toy, tmp_path, status):
    """With no status, the rows are those of an earlier release: `done`, with no objective."""
    cells = plant(toy, tmp_path, hardest(7), status, None if status else ["loss"])
    sound, broken = cells[0], cells[5]
    assert caveat([broken]) == f"7 of 20 {(status or 'diverged').replace('_', ' ')}"
    assert (broken.headline.value, broken.headline.high) == (sound.headline.value, math.inf)
    gain = broken.estimate("gain")
    assert (gain.value, gain.low) == (sound.estimate("gain").value, -math.inf)
    assert broken.estimate("seconds").value == np.sort(broken.column("seconds")[~broken.failed])[9]
    assert broken.estimate("width").value == np.nanquantile(
        broken.column("width"), 0.5, method="lower"
    )
    for measure in ("loss", "gain"):
        comparison = compare(sound, broken, measure)
        assert comparison.win_probability.value == (7 + 13 / 2) / 20
        assert comparison.difference is None and comparison.shares_scms
        [verdicts] = judge([Contests([broken, sound], sound.measure(measure))])
        assert verdicts.best([broken, sound]) is sound
    assert compare(broken, sound).ratio.value == 1
    assert not list(contrasts(list(law_series(cells, ("size",))), [], sound.task.headline))


def test_a_missing_value_is_the_worst_in_a_users_task_alone(toy, timed, tmp_path):
    cells = plant(toy, tmp_path / "own", hardest(7), None, ["gain"])
    assert cells[5].estimate("gain").value == cells[0].estimate("gain").value
    assert (caveat([cells[5]]), caveat([cells[5]], "gain")) == ("", "7 of 20 have no gain")
    shutil.copytree(timed, tmp_path / "built-in")
    runs = metatransfer.load(timed)
    runs["resting_belief"] = runs["replicate"].where(runs["replicate"] >= 7).astype(float)
    replace_runs(tmp_path / "built-in", runs)
    [row, *_] = metatransfer.summary(tmp_path / "built-in", "resting_belief").itertuples()
    assert (row.median, row.caveats) == (9, "7 of 12 have no resting_belief")


def test_every_table_has_the_count(toy, tmp_path):
    plant(toy, tmp_path, hardest(7, [5]))
    plant(tmp_path, tmp_path / "b", hardest(15, [10]), "timed_out")
    folder = tmp_path / "b"
    frame = metatransfer.summary(folder).query("arm == 'broken'")
    assert frame["caveats"].fillna("").tolist() == [
        "7 of 20 failed",
        "15 of 20 timed out",
        *[""] * 3,
    ]
    assert frame["median"].isna().tolist() == [False, True, False, False, False]
    for text in (
        *(command("summary", folder, "--format", name) for name in ("csv", "markdown")),
        *(command(name, folder) for name in ("summary", "status", "fit")),
        command("predict", folder, "--at", "size=160"),
        command("recommend", folder, "--at", "size=160", "--budget", "1s", "--out", folder / "n"),
    ):
        assert "7 of 20 failed" in text and "15 of 20 timed out" in text
    metatransfer.summary(folder, out=tmp_path / "t.tex")
    rows = [line.split(" & ") for line in (tmp_path / "t.tex").read_text().splitlines()]
    five, ten = (row for row in rows if row[0] in ("5", "10"))
    assert five[1].startswith(r"\textbf") and five[2].endswith(r"$\infty$] (7 of 20 failed) \\")
    assert ten[1].startswith(r"\textbf") and ten[2] == r"15 of 20 timed out \\"


@pytest.mark.parametrize(
    ("count", "failing", "fitted", "words"),
    [
        (1, SIZES, SIZES, "of the other runs alone"),
        (2, [80], SIZES[:4], "at size = 80, which the fit omits"),
        (2, SIZES[2:], [], "2 of 20 failed at size = 20;"),
    ],
)
def test_a_law_of_means_leaves_out_few_runs_in_a_folder_and_in_its_table(
    toy, tmp_path, count, failing, fitted, words
):
    plant(toy, tmp_path, hardest(count, failing))
    runs = metatransfer.load(tmp_path).query("arm == 'broken'")
    runs.to_csv(tmp_path / "runs.csv")
    own = metatransfer.fit(tmp_path, "loss").iloc[1]
    for table in (tmp_path / "runs.csv", runs[["size", "loss", "status"]]):
        [tabled] = metatransfer.fit(table, "loss", "size").iloc
        assert own["sizes"] == tabled["sizes"] == fitted and own["caveats"] == tabled["caveats"]
        assert own["failed_share"] == tabled["failed_share"] == count * len(failing) / 100
        assert tabled["exponent"] == (pytest.approx(own["exponent"], abs=0.01) if fitted else None)
    assert words in " ".join(own["caveats"])
    assert (own["verdict"] == screening.MANY_FAIL) == (not fitted)
    estimates = metatransfer.predict(tmp_path, at={"size": 160})["estimate"]
    assert estimates.isna().tolist() == [False, not fitted]


def test_no_more_is_spent_near_a_size_that_fails(toy, tmp_path):
    def advice(count):
        plant(toy, folder := tmp_path / str(count), hardest(count, [80]))
        runs = metatransfer.load(folder)
        replace_runs(folder, runs.assign(seconds=np.where(runs["status"] == "done", 0.01, 0)))
        law = law_of(*list(law_series(cells_of(Results(Folder(folder))), ("size",)))[1:], LOSS)
        return best_design(law.series.cells, [law], np.log([[320]]), 1.0), law

    (usual, _), (failing, law) = advice(0), advice(15)
    assert max(usual.sizes["size"]) > 80 > max(failing.sizes.get("size") or [0])
    assert mean_seconds(law.series.cells[-1]) == pytest.approx(0.01)


def test_figures_mark_and_count_them_and_draw_no_mean_of_the_rest(toy, tmp_path):
    cells = plant(toy, tmp_path, hardest(7, [40]))
    assert legend(toy)[0].get_ylabel() == "mean loss"
    for measure, edge in (("loss", 1), ("gain", 0)):
        ax, keys = legend(tmp_path, measure)
        assert ax.get_ylabel() == f"median {measure}" and "7 of 100 failed in broken" in keys
        drawn = {
            line.get_label(): line.get_ydata().tolist()
            for line in ax.lines
            if len(line.get_xydata())
        }
        assert drawn["broken"] == [cell.estimate(measure).value for cell in cells[5:]]
        assert [[40, edge]] in [line.get_xydata().tolist() for line in ax.lines]
        assert not any("law" in key for key in keys)
        [unbounded] = ax.patches
        assert (unbounded.xy1, unbounded.xy2) == ((40, drawn["broken"][3]), (40, edge))


def test_a_failed_run_is_slower_than_any_other(timed, tmp_path):
    before = cells_of(Results(Folder(timed)))
    cells = plant(timed, tmp_path, first(4))
    sound, broken = cells[0], cells[4]
    for status in ("censored", "wrong"):
        never = {"status": np.full(12, OUTCOMES.index(status)), TIME: np.full(12, np.nan)}
        rival = replace(before[4], changed=never)
        all_failed = replace(
            rival, changed=never | {"status": np.full(12, OUTCOMES.index("failed"))}
        )
        assert compare(rival, all_failed).win_probability.value == 1
    assert broken.headline.value == np.sort(before[4].values(TIME)[4:])[5]
    assert broken.floors == before[4].floors
    assert check_outcome(broken).measured["other runs"].endswith("4 of 12 failed")

    control = before[4].controls["no intervention"].column("status")[4:]
    decided = np.isin(control, [OUTCOMES.index("converged"), OUTCOMES.index("wrong")]).sum()
    assert broken.false_decisions["no intervention"].value == (4 + decided) / 12
    assert "4 of 12 failed with “no intervention”" in metatransfer.summary(tmp_path)["caveats"][4]

    levels = [
        law_of(*law_series(each[4:], ("categories",)), sound.task.headline).curve.values
        for each in (before, cells)
    ]
    assert (levels[1] > 1.3 * levels[0]).all()
    runs = metatransfer.load(tmp_path).query("arm == 'broken' and control.isna()")
    [tabled] = metatransfer.fit(runs, TIME, "categories").iloc
    assert tabled["caveats"][-1] == "The fit counts such a run as censored."

    rule = ConvergenceRule(threshold=0.7)
    again, unbroken = (
        RecomputedConvergence(each, sound.task.decision, [rule]).under(each[4], rule)
        for each in (cells, before)
    )
    assert again.values(TIME).tolist() == [math.inf] * 4 + unbroken.values(TIME)[4:].tolist()
    assert again.outcomes["failed"] == 4
    _, keys = legend(tmp_path, "belief", where={"categories": 8, "arm": "broken"})
    assert "left out: 4 of 12 failed in broken, categories = 8" in keys
    assert (
        "controls: 32 of 96 failed in broken" in legend(tmp_path, "false_share_no_intervention")[1]
    )


def test_a_cell_in_which_most_fail_has_no_curve_and_raises_no_flag(timed, tmp_path):
    cells = plant(timed, tmp_path, first(7))
    sound, broken = quartiles([cells[0], cells[4]], cells[0].task.curve("belief"))
    assert broken.empty and not sound.empty
    [unguaranteed] = [detail for lead, detail in cell_warnings(cells[4:]) if "guaranteed" in lead]
    assert unguaranteed.startswith("That is so in 20 of 48 runs")


def test_a_fresh_score_is_withheld_and_a_share_counts_them_against_its_bound(timed, tmp_path):
    cell = plant(timed, tmp_path, first(4))[4]
    bounds = {
        "wrong_share": Constraint(max=0.1, status="wrong"),
        "converged_share": Constraint(min=0.9, status="converged"),
    }
    sizes = {"trials": 1, "replicates": 1, "repeats": 1, "sampler": "grid", "race": False}
    search = SearchRecord(**sizes, objective=TIME, space={}, penalty=1e5, constraints=bounds)
    assert fresh_score(search, cell, TIME) is None
    assert fresh_score(search, cell, "wrong_share").value == (4 + cell.outcomes["wrong"]) / 12
    assert fresh_score(search, cell, "converged_share").value == cell.outcomes["converged"] / 12


@pytest.mark.parametrize("better", ["lower", "higher"])
def test_the_survivors_reach_no_precision(better):
    tasks = {"task": SimpleNamespace(headline=Measure("m", "float", "", better))}
    manifest = SimpleNamespace(precision=0.1, replicates=99, tasks=tasks)
    cell, replicates = SimpleNamespace(task="task", search=None, replicates=None), np.arange(20)
    assert replicates_wanted(manifest, cell, replicates, np.ones(20)) == 20
    assert replicates_wanted(manifest, cell, replicates, np.where(replicates % 3, np.nan, 1)) == 25


def test_a_study_in_which_every_run_failed_is_reported(timed, tmp_path):
    plant(timed, tmp_path, lambda runs: runs["replicate"] >= 0, "timed_out")
    page = metatransfer.report(tmp_path, threshold=0.9).read_text()
    assert "96 of 96 timed out" in page and "clearly quicker at" not in page
    assert "(12 of 12 timed out" in command("summary", tmp_path, "--format", "latex")
    for name in (TIME, "final_belief", "belief", "converged"):
        assert any("timed out" in key for key in legend(tmp_path, name)[1])
    with pytest.raises(metatransfer.InputError, match="12 of 12 timed out at categories = 8"):
        metatransfer.predict(tmp_path, at={"categories": 50})


PICKY = """
import metatransfer
from pydantic import model_validator

class Picky(metatransfer.Task):
    class Settings(metatransfer.Settings):
        k: int = 0

        @model_validator(mode="after")
        def allowed(self):
            if self.k == 7:
                raise ValueError("not seven")
            return self

    measures = {"loss": "lower"}

    def run(self, random, device):
        if self.settings.k > 1:
            raise ValueError("boom")
        return {"loss": float("inf") if self.settings.k else 1.0}
"""


def test_failing_and_refused_trials_are_named(tmp_path):
    (tmp_path / "picky.py").write_text(PICKY)
    search = {"sampler": "grid", "replicates": 1, "race": False, "space": {"k": list(range(8))}}
    study = {"replicates": 2, "settings": {"task": f"{tmp_path}/picky.py:Picky"}, "search": search}
    cells = run(study, tmp_path / "out")._cells
    notes = dict([*cell_warnings(cells), *search_checks(cells)])
    failing = metatransfer.load(tmp_path / "out", "trials").query("0 < k < 7").sort_values("trial")
    named = [f"k = {k} ({'ValueError: boom' if k > 1 else 'diverged'})" for k in failing["k"]]
    lead = "6 of 8 trials had runs that gave no result."
    assert notes[lead] == f"They are: {'; '.join(named[:4])}; and 2 more."
    refused = notes["1 of 8 trials were skipped, as the settings refuse them."]
    assert refused == "They are: k = 7 (not seven)."
