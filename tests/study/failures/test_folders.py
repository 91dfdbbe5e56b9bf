"""A folder never comes to hold two studies."""

import shutil

import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.study.scheduler.scheduler import Scheduler
from tests.study.helpers import assert_same_results, replace_runs, run, small, table


@pytest.mark.parametrize("is_started_again", [True, False])
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(path.with_name("old"))])
def test_a_driver_stops_once_its_folder_is_gone(tmp_path, monkeypatch, remove, is_started_again):
    folder, record = tmp_path / "out", Scheduler.record

    def removing(*arguments):
        monkeypatch.setattr(Scheduler, "record", record)
        remove(folder)
        if is_started_again:
            run(small(seed=1), folder)
        record(*arguments)

    monkeypatch.setattr(Scheduler, "record", removing)
    with pytest.raises(InputError, match="was removed, renamed or taken over"):
        run(small(), folder)
    assert folder.exists() == is_started_again
    if is_started_again:
        run(small(seed=1), tmp_path / "alone")
        assert_same_results(folder, tmp_path / "alone")


def test_one_row_of_another_seed_is_refused(tmp_path):
    for seed in (0, 1):
        run(small(seed=seed), tmp_path / str(seed))
    mixed = table(tmp_path / "0", "runs").assign(seconds=0.0)
    mixed.loc[1, "run_id"] = table(tmp_path / "1", "runs")["run_id"][1]
    replace_runs(tmp_path / "0", mixed)
    with pytest.raises(InputError, match=r"rows of another study.*another seed"):
        run(small(), tmp_path / "0")
    assert not metatransfer.verify(tmp_path / "0").is_intact


def test_checkpoints_are_named_for_one_folder(tmp_path, computed):
    folder = tmp_path / "out"
    run(small(replicates=1), folder)
    run(small(replicates=2), folder)
    shutil.rmtree(folder)
    run(small(replicates=1), folder)
    folders, runs = zip(*(run_input.id.split() for run_input in computed), strict=True)
    assert runs[:2] == runs[4:] and len(set(folders[:4])) == 1 and folders[0] != folders[4]
