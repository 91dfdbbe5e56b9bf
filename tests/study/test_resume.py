import itertools
import shutil
from pathlib import Path
from typing import Annotated

import duckdb
import pandas as pd
import polars
import pytest

import metatransfer
from metatransfer import InputError
from study.store import locked
from study.worker import Worker
from tasks.contract import Composition
from tasks.direction.task import Direction
from tasks.settings import Added, Settings
from tests.study.helpers import SPACE, assert_same_results, run, small, table


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run(small(trials=27), folder)
    return folder


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy")


@pytest.fixture
def computed(monkeypatch):
    items, compute = [], Worker.run
    monkeypatch.setattr(
        Worker, "run", lambda self, batch: items.extend(batch) or compute(self, batch)
    )
    return items


def test_a_second_run_computes_nothing(undisturbed, copy, computed):
    (copy / "search" / "journal.log").write_text('{"torn')
    assert run(small(trials=27), copy).runs == 8
    assert not computed
    assert_same_results(copy, undisturbed)


def test_extending_gives_the_rows_of_the_larger_study(undisturbed, tmp_path, computed):
    for trials, replicates, categories in ((1, 2, [9]), (19, 3, [9]), (27, 4, [4, 9])):
        run(small(trials, replicates=replicates, sweep={"categories": categories}), tmp_path)
    assert_same_results(tmp_path, undisturbed)
    assert sum(item.objective is not None for item in computed) == 2 * 27 * 3
    aside = pd.read_parquet(tmp_path / "superseded" / "runs")
    assert len(aside) >= 2
    assert len(aside) + 8 == sum(item.objective is None for item in computed)
    assert len(pd.read_parquet(tmp_path / "superseded" / "traces")) == 120 * len(aside)


def test_dying_at_any_write_loses_and_doubles_nothing(tmp_path, monkeypatch):
    def study(trials):
        return small(trials, sweep={})

    run(study(9), tmp_path / "expected")
    run(study(1), tmp_path / "start")
    replace = Path.replace
    for fatal in itertools.count():
        folder, writes = (
            shutil.copytree(tmp_path / "start", tmp_path / str(fatal)),
            itertools.count(),
        )

        def die(path, target, fatal=fatal, writes=writes):
            if next(writes) == fatal:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", die)
            try:
                run(study(9), folder)
                break
            except KeyboardInterrupt:
                pass
        run(study(9), folder)
        assert_same_results(folder, tmp_path / "expected")
        assert len(pd.read_parquet(folder / "superseded" / "runs")) == 4
        assert len(pd.read_parquet(folder / "superseded" / "traces")) == 4 * 120
    assert fatal >= 9


def test_a_new_arm_reuses_the_others(tmp_path, computed):
    arms = [{"name": "dense"}, {"name": "sparse", "settings": {"prior": "sparse"}}]
    run(small(arms=arms[:1]), tmp_path)
    run(small(arms=arms), tmp_path)
    assert len(computed) == 16
    assert table(tmp_path, "runs")["arm"].value_counts().to_dict() == {"dense": 8, "sparse": 8}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"replicates": 3}, "replicates was 4"),
        ({"search.trials": 26}, "search.trials was 27"),
        ({"search.replicates": 4}, "search.replicates was 3"),
        ({"search.objective": "final_belief"}, "search.objective"),
        ({"search.space.inner_lr": SPACE["inner_lr"] | {"high": 6}}, "search.space.inner_lr"),
        ({"episodes": 121}, "episodes was 120 and is now 121"),
        ({"sweep.categories": [4, 10]}, "sweep.categories no longer has 9"),
        ({"arms": [{"name": "a"}]}, "without arms"),
    ],
)
def test_any_other_change_is_refused_by_its_key(undisturbed, copy, change, message):
    with pytest.raises(InputError, match=message):
        run(small(trials=27), copy, overrides=change)
    assert (copy / "manifest.json").read_text() == (undisturbed / "manifest.json").read_text()


def test_a_later_release_resumes_with_the_old_defaults_and_ids(copy, monkeypatch, computed):
    class Later(Settings):
        hold: int = 3
        twist: Annotated[float, Added(neutral=0.0)] = 0.5

    def compose(self, given, before=Direction.compose):
        found = before(self, given)
        return Composition(found.chosen, [*found.parts, Later])

    monkeypatch.setattr(Direction, "compose", compose)
    run(small(trials=27, replicates=5), copy)
    assert [(item.settings["hold"], item.settings["twist"]) for item in computed] == [(10, 0)] * 2
    assert polars.read_parquet(copy / "runs")["twist"].null_count() == 8
    assert metatransfer.replay(copy, table(copy, "runs")["run_id"][0]).settings["twist"] == 0


@pytest.mark.parametrize(
    ("name", "rows"), [("runs", 8), ("trials", 54), ("traces", 960), ("failures", 0)]
)
def test_every_reader_opens_the_tables_as_they_are(undisturbed, name, rows):
    folder = undisturbed / name
    assert len(pd.read_parquet(folder)) == len(polars.read_parquet(folder)) == rows
    assert duckdb.sql(f"select count(*) from '{folder}/*.parquet'").fetchall() == [(rows,)]


def test_a_failing_run_spoils_no_other_and_is_retried_next_time(
    undisturbed, tmp_path, monkeypatch, capsys
):
    def flaky(self, items, context, compute=Direction.run):
        for item in items:
            phase = "tuning" if item.settings["categories"] == 4 else "evaluation"
            if (item.address.phase, item.address.replicate) == (phase, 1):
                raise ZeroDivisionError("planted")
        return compute(self, items, context)

    with monkeypatch.context() as patch:
        patch.setattr(Direction, "run", flaky)
        found = run(small(trials=27), tmp_path)
    assert (found.runs, found.failures) == (3, {"ZeroDivisionError: planted": 9})
    assert capsys.readouterr().err.count("in flaky") == 1
    assert pd.read_parquet(tmp_path / "failures")["traceback"].str.contains("in flaky").all()
    assert run(small(trials=27), tmp_path).failures == {}
    assert_same_results(tmp_path, undisturbed)


def test_a_folder_in_use_or_holding_other_files_is_refused(copy, tmp_path):
    with locked(copy):
        assert metatransfer.status(copy).running
        with pytest.raises(InputError, match="Another"):
            run(small(trials=27), copy)
    assert not metatransfer.status(copy).running
    with pytest.raises(InputError, match="holds other files"):
        run(small(), tmp_path)


def test_an_arm_of_another_task_adds_its_columns_to_every_file(tmp_path):
    settings = {"task": "adaptation", "episodes": 2, "episode_length": 30}
    arms = [{"name": "a"}, {"name": "b", "settings": settings}]
    run(small(arms=arms[:1]), tmp_path)
    before = table(tmp_path, "runs")
    page = run(small(arms=arms), tmp_path, report=True).report.read_text()
    after = polars.read_parquet(tmp_path / "runs")
    assert after.group_by("arm").agg(polars.col("initial_kl", "hold").count()).sort(
        "arm"
    ).rows() == [
        ("a", 0, 8),
        ("b", 8, 0),
    ]
    kept = table(tmp_path, "runs").query("arm == 'a'").reset_index(drop=True)[before.columns]
    pd.testing.assert_frame_equal(kept, before, check_dtype=False)
    assert "Task: direction" in page and "Task: adaptation" in page
