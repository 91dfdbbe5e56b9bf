import duckdb
import optuna
import pandas as pd
import polars
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import metatransfer
from metatransfer import InputError
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.settings import Settings
from metatransfer.tasks.core.task import Composition
from tests.study.helpers import SPACE, assert_same_results, interrupted_copies, run, small, table


def test_a_second_run_computes_nothing(undisturbed, copy, computed):
    (copy / "search" / "journal.log").write_text('{"torn')
    assert run(small(trials=27), copy).runs == 8
    assert not computed
    storage = JournalStorage(JournalFileBackend(str(copy / "search" / "journal.log")))
    assert [study.n_trials for study in optuna.get_all_study_summaries(storage)] == [27, 27]
    assert_same_results(copy, undisturbed)


def test_extending_gives_the_rows_of_the_larger_study(undisturbed, tmp_path, computed):
    for trials, replicates, categories in ((1, 2, [9]), (19, 3, [9]), (27, 4, [4, 9])):
        run(small(trials, replicates=replicates, sweep={"categories": categories}), tmp_path)
    assert_same_results(tmp_path, undisturbed)
    races = [metatransfer.load(tmp_path, name) for name in ("races", "superseded/races")]
    assert len(races[0]) == len(metatransfer.load(undisturbed, "races")) and len(races[1])
    raced = pd.concat(races)["replicates"].sum()
    assert sum(run_input.objective is not None for run_input in computed) == 2 * 27 * 3 + raced
    superseded = pd.read_parquet(tmp_path / "superseded" / "runs")
    assert len(superseded) >= 2
    assert len(superseded) + 8 == sum(run_input.objective is None for run_input in computed)
    assert len(pd.read_parquet(tmp_path / "superseded" / "traces")) == 120 * len(superseded)


def test_a_new_arm_reuses_the_others(tmp_path, computed):
    arms = [{"name": "dense"}, {"name": "sparse", "settings": {"prior": "sparse"}}]
    run(small(arms=arms[:1]), tmp_path)
    run(small(arms=arms), tmp_path)
    assert len(computed) == 16
    assert table(tmp_path, "runs")["arm"].value_counts().to_dict() == {"dense": 8, "sparse": 8}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search.replicates": 4}, "search.replicates was 3"),
        ({"search.objective": "final_belief"}, "search.objective"),
        ({"search.space.inner_lr": SPACE["inner_lr"] | {"high": 4}}, "search.space.inner_lr"),
        ({"episodes": 121}, "episodes was 120 and is now 121"),
    ],
)
def test_a_changed_cell_is_computed_again_and_the_key_is_named(undisturbed, change, message):
    recomputed = metatransfer.plan(small(trials=27), undisturbed, overrides=change).recomputed
    assert list(recomputed) == ["categories = 4", "categories = 9"]
    assert all(message in reason for reason in recomputed.values())


@pytest.mark.parametrize("change", [{"seed": 1}, {"name": "other"}])
def test_another_seed_or_name_is_refused(undisturbed, copy, change):
    with pytest.raises(InputError, match=f"different study: {next(iter(change))} was"):
        run(small(trials=27), copy, overrides=change)
    assert (copy / "manifest.json").read_text() == (undisturbed / "manifest.json").read_text()


def test_a_smaller_study_takes_its_rows_from_the_larger_which_returns(undisturbed, copy, computed):
    run(small(trials=27, replicates=2), copy)
    assert not computed and len(table(copy, "runs")) == 4
    run(small(trials=9, replicates=3), copy)
    assert all(each.replicate_id.replicate >= 3 for each in computed if each.objective)  # the race
    assert_same_results(copy, run(small(trials=9, replicates=3), copy.with_name("fresh")).folder)
    computed.clear()
    run(small(trials=27), copy)
    assert not computed and metatransfer.verify(copy).is_intact
    assert_same_results(copy, undisturbed)


def test_a_later_release_resumes_with_the_old_defaults_and_ids(copy, monkeypatch, computed):
    class Later(Settings):
        hold: int = 3
        twist: float = 0.0

    def compose(self, settings, before=DirectionTask.compose):
        composition = before(self, settings)
        return Composition(composition.chosen, [*composition.parts, Later])

    monkeypatch.setattr(DirectionTask, "compose", compose)

    def reasons():
        return {*metatransfer.plan(small(27), copy, overrides={"twist": 0.5}).recomputed.values()}

    assert reasons() == {"twist was unset and is now 0.5"}
    run(small(trials=27, replicates=5), copy)
    assert [(run.settings["hold"], run.settings["twist"]) for run in computed] == [(10, 0)] * 2
    assert polars.read_parquet(copy / "runs")["twist"].null_count() == 8
    assert metatransfer.replay(copy, table(copy, "runs")["run_id"][0]).settings["twist"] == 0
    run(small(trials=27, replicates=5), copy, overrides={"twist": 0})
    assert len(computed) == 2
    assert reasons() == {"twist was 0.0 and is now 0.5"}


@pytest.mark.parametrize(
    ("name", "rows"), [("runs", 8), ("trials", 54), ("traces", 960), ("failures", 0)]
)
def test_every_reader_opens_the_tables_as_they_are(undisturbed, name, rows):
    folder = undisturbed / name
    assert len(pd.read_parquet(folder)) == len(polars.read_parquet(folder)) == rows
    assert duckdb.sql(f"select count(*) from '{folder}/*.parquet'").fetchall() == [(rows,)]


def test_an_arm_of_another_task_adds_its_columns_to_every_file(tmp_path):
    settings = {"task": "adaptation", "episodes": 2, "episode_length": 30}
    arms = [{"name": "a"}, {"name": "b", "settings": settings}]
    run(small(arms=arms[:1]), tmp_path)
    before = table(tmp_path, "runs")
    page = run(small(arms=arms), tmp_path, report=True).report.read_text()
    after = polars.read_parquet(tmp_path / "runs")
    counts = after.group_by("arm").agg(polars.col("initial_kl", "hold").count())
    assert counts.sort("arm").rows() == [("a", 0, 8), ("b", 8, 0)]
    kept = table(tmp_path, "runs").query("arm == 'a'").reset_index(drop=True)[before.columns]
    pd.testing.assert_frame_equal(kept, before, check_dtype=False)
    assert "samples to converge depend" in page and "samples to adapt depend" in page


def test_a_folder_without_arms_gains_them_whenever_it_is_killed(tmp_path, computed):
    def study(trials, **changes):
        return small(trials, sweep={}, **changes)

    start = tmp_path / "start"
    for trials in (1, 9):
        run(study(trials), start)
    spelt_out = {"task": "Direction", "scm": "categorical", "method": "meta-transfer"}
    with_arms = study(9, arms=[{"name": "old", "settings": spelt_out}])
    run(with_arms, tmp_path / "expected")
    computed.clear()
    folders = list(interrupted_copies(with_arms, start))
    for folder in folders:
        run(with_arms, folder)
        assert_same_results(folder, tmp_path / "expected")
        assert pd.read_parquet(folder / "superseded" / "runs")["arm"].tolist() == ["old"] * 4
    assert len(folders) >= 4 and not computed


def test_stored_defaults_hold_however_the_components_are_named(copy, monkeypatch, computed):
    class Later(Settings):
        hold: int = 3

    def compose(self, settings, before=DirectionTask.compose):
        composition = before(self, settings)
        return Composition(composition.chosen, [*composition.parts, Later])

    monkeypatch.setattr(DirectionTask, "compose", compose)
    run(small(trials=27, arms=[{"name": "a", "settings": {"method": "meta_transfer"}}]), copy)
    assert not computed
