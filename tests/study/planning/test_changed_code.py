"""A cell whose code has a new revision is computed again, and its old rows are kept."""

import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import read_manifest
from metatransfer.errors import InputWarning
from metatransfer.study.cli.app import app
from metatransfer.study.planning import manifest as planning
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.tasks.bivariate.methods.meta_transfer import MetaTransfer
from metatransfer.tasks.bivariate.scms.categorical import CategoricalPair
from tests.study.helpers import SPACE, assert_same_results, interrupted_copies, run, table

STUDY = {
    "name": "two",
    "replicates": 2,
    "settings": {"episodes": 100, "categories": 4},
    "arms": [
        {
            "name": "ours",
            "controls": True,
            "search": {"trials": 16, "replicates": 2, "space": SPACE},
        },
        {"name": "rival", "settings": {"method": "counts"}},
    ],
}
TABLES = "runs", "trials", "races", "traces"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run(STUDY, tmp_path_factory.mktemp("first")).folder


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first, tmp_path / "start")


@pytest.fixture
def mended(monkeypatch):
    """The default method gives other results, and says so."""

    def evidence(cls, batch, before=MetaTransfer.evidence):
        found = before(batch)
        return found._replace(delta=2 * found.delta)

    monkeypatch.setattr(MetaTransfer, "evidence", classmethod(evidence))
    monkeypatch.setattr(MetaTransfer, "revision", 2)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_no_row_is_lost(before, folder):
    for name in TABLES:
        old = metatransfer.load(before, name)
        both = pd.concat(metatransfer.load(folder, each) for each in (name, f"superseded/{name}"))
        assert len(old) and len(both.merge(old)) == len(old)


def test_each_cell_is_stored_with_the_revisions_of_its_components(first):
    cells = {cell.arm: cell.revisions for cell in read_manifest(Folder(first)).cells}
    shared = {"task: direction": 1, "scm: categorical": 1, "cpd: tabular": 1}
    assert cells["rival"] == shared | {"method: counts": 1}
    assert cells["ours"] == shared | {"method: meta_transfer": 1, "sampler: tpe": 1}


def test_only_the_changed_cells_are_computed_again(first, folder, mended, computed, capsys):
    assert run(STUDY, folder).finished
    assert {each.settings["method"] for each in computed} == {"meta_transfer"}
    said = " ".join(capsys.readouterr().err.split())
    assert "again: 'ours'." in said and "`method: meta_transfer` went from revision 1 to 2" in said
    run(STUDY, folder.with_name("fresh"))
    assert_same_results(folder, folder.with_name("fresh"))
    assert_no_row_is_lost(first, folder)
    old = metatransfer.load(folder, "superseded/runs")
    assert old["arm"].tolist() == ["ours"] * 6
    assert not set(old["mean_delta"]) & set(table(folder, "runs")["mean_delta"]) - {0}
    superseded = read_manifest(Folder(folder)).superseded
    assert {cell.cell_id for cell in superseded} == set(old["cell_id"])
    assert {cell.revisions["method: meta_transfer"] for cell in superseded} == {1}
    computed.clear()
    run(STUDY, folder)
    assert not computed and not capsys.readouterr().err and metatransfer.verify(folder).is_intact


def test_plan_shows_it_beforehand_and_writes_nothing(folder, mended, tmp_path):
    before = contents(folder)
    reason = "`method: meta_transfer` went from revision 1 to 2"
    assert metatransfer.plan(STUDY, folder).recomputed == {"ours": reason}
    assert not metatransfer.plan(STUDY).recomputed
    (tmp_path / "two.yaml").write_text(str(STUDY))
    shown = CliRunner().invoke(app, ["plan", str(tmp_path / "two.yaml"), "--out", str(folder)])
    assert reason in " ".join(shown.output.split())
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        metatransfer.plan(STUDY, folder, overrides={"seed": 1})
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        run(STUDY, folder, overrides={"seed": 1})
    assert contents(folder) == before
    assert "no results yet" in metatransfer.plan(STUDY, tmp_path / "new").notes[-1]
    assert not (tmp_path / "new").exists()


def test_an_scm_or_a_sampler_counts_for_the_cells_that_use_it(first, monkeypatch):
    assert not metatransfer.plan(STUDY, first).recomputed
    monkeypatch.setitem(SAMPLERS, "tpe", SAMPLERS["tpe"]._replace(revision=2))
    assert list(metatransfer.plan(STUDY, first).recomputed) == ["ours"]
    monkeypatch.setattr(CategoricalPair, "revision", 2)
    assert list(metatransfer.plan(STUDY, first).recomputed) == ["ours", "rival"]


def test_a_search_that_is_widened_as_its_code_changes_starts_afresh(folder, mended):
    wider = {"search.space.inner_lr": SPACE["inner_lr"] | {"high": 9}}
    study = STUDY | {"arms": [STUDY["arms"][0], STUDY["arms"][1] | {"search": None}]}
    for each in (folder, folder.with_name("fresh")):
        run(study, each, overrides=wider)
    assert_same_results(folder, folder.with_name("fresh"))


def test_a_kill_at_any_moment_mixes_nothing_and_loses_nothing(first, folder, mended):
    fresh = run(STUDY, folder.with_name("fresh")).folder
    kills = 0
    for each in interrupted_copies(STUDY, folder):
        manifest = read_manifest(Folder(each))
        assert set(metatransfer.load(each)["cell_id"]) <= {c.cell_id for c in manifest.cells}
        run(STUDY, each)
        assert_same_results(each, fresh)
        assert_no_row_is_lost(first, each)
        kills += 1
        if manifest.superseded:  # The rows have moved, and the rest is an ordinary run.
            break
    assert kills > 8


def test_a_replay_says_that_the_code_has_changed(first, mended):
    run_id = table(first, "runs").query("arm == 'ours' and control.isna()")["run_id"].iloc[0]
    with pytest.warns(InputWarning, match="from revision 1 to 2"):
        assert not metatransfer.replay(first, run_id).identical


def test_other_sources_are_recorded_once_they_compute(folder, monkeypatch):
    monkeypatch.setattr(planning, "fingerprint_sources", lambda: "edited")
    for replicates, count in ((2, 1), (3, 2)):
        run(STUDY, folder, overrides={"replicates": replicates})
        assert len({each["sources"] for each in read_manifest(Folder(folder)).versions}) == count
