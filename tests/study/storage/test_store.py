import json

import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.part_files import commit_span, current_parts, part_name
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.results.traces import read_chunks
from metatransfer.study.storage.locks import locked
from metatransfer.study.storage.store import Store
from metatransfer.study.storage.writer import Writer
from tests.study.helpers import assert_same_results, interrupted_copies, run, small, table


@pytest.fixture
def eager(monkeypatch):
    """Each batch is a commit of its own, and commits are merged soon."""
    monkeypatch.setattr("metatransfer.study.storage.writer._COMMIT_BYTES", 1)
    monkeypatch.setattr("metatransfer.study.storage.writer.MIN_MERGE_SAVING", 2)


def test_a_part_within_the_span_of_another_is_void_and_other_names_are_no_parts():
    spans = [(3, 3), (1, 2), (1, 4), (5, 5), (10, 10**7), (9, 9), (4, 4)]
    others = ["schema.parquet", "notes.txt", "1-9.parquet", "20260101-20261231.parquet"]
    parts = current_parts([part_name(*span) for span in spans] + others)
    assert list(map(commit_span, parts)) == [(1, 4), (5, 5), (9, 9), (10, 10**7)]
    assert parts[0] == "00000001-00000004.parquet"


def test_dying_at_any_change_loses_and_duplicates_nothing(tmp_path, eager):
    def study(trials, replicates):
        return small(trials, replicates=replicates, sweep={})

    run(study(9, 5), tmp_path / "expected")
    run(study(1, 4), tmp_path / "start")
    folders = list(interrupted_copies(study(9, 5), tmp_path / "start"))
    for folder in folders:
        left = Results(Folder(folder))
        assert left.runs["replicate"].is_unique and left.trials["trial"].is_unique
        run(study(9, 5), folder)
        assert_same_results(folder, tmp_path / "expected")
        assert len(pd.read_parquet(folder / "superseded" / "runs")) == 4
        assert len(pd.read_parquet(folder / "superseded" / "traces")) == 4 * 120
        assert not list((folder / ".staging").iterdir())
    assert len(folders) >= 18


def test_files_stay_few_during_a_run_and_after(tmp_path, monkeypatch, eager):
    counts = []

    def counting(store, tables, append=Store.append):
        append(store, tables)
        counts.append(len(list((tmp_path / "runs").iterdir())))

    monkeypatch.setattr(Store, "append", counting)
    run(small(sweep={"categories": list(range(2, 62))}), tmp_path)
    assert len(counts) >= 8 and max(counts) <= 4
    assert [len(list((tmp_path / name).iterdir())) for name in ("runs", "traces")] == [2, 2]
    assert table(tmp_path, "runs")["categories"].value_counts().tolist() == [4] * 60


def test_readers_survive_a_merge_that_happens_under_them(tmp_path, monkeypatch, eager):
    with monkeypatch.context() as patch:
        patch.setattr(Store, "compact", lambda *_: None)
        run(small(sweep={"categories": list(range(2, 22))}), tmp_path)
    results = Results(Folder(tmp_path))
    stale = results.parts.current("runs")
    reading = read_chunks(results, "traces", ["episode"])
    traces = [next(reading)]
    Store(results.folder, results.manifest).compact()
    traces += reading
    assert len(stale) > len(results.parts.current("runs"))
    assert sorted(run for piece in traces for run in piece.runs if run >= 0) == list(range(80))
    assert {length for piece in traces for length in piece.lengths[piece.runs >= 0]} == {120}
    stale_once = iter([stale])
    list_files = results.parts.current
    monkeypatch.setattr(
        results.parts, "current", lambda name: next(stale_once, None) or list_files(name)
    )
    assert len(results.read("runs")) == 80


def test_rows_are_written_while_the_driver_is_busy_elsewhere(copy, monkeypatch):
    monkeypatch.setattr("metatransfer.study.storage.writer.COMMIT_SECONDS", 0.01)
    results = Results(Folder(copy))
    with Writer(Store(results.folder, results.manifest)) as writer:
        writer.add({"trials": results.arrow("trials").slice(0, 1)})
        assert any(len(results.arrow("trials", ["trial"])) == 55 for _ in range(20_000))


def test_a_folder_in_use_or_holding_other_files_is_refused(copy, tmp_path):
    with locked(Folder(copy)):
        assert metatransfer.status(copy).running
        with pytest.raises(InputError, match="Another"):
            run(small(trials=27), copy)
    assert not metatransfer.status(copy).running
    with pytest.raises(InputError, match="holds other files"):
        run(small(), tmp_path)


@pytest.mark.parametrize("command", ["run", "status", "report"])
def test_a_newer_format_is_refused_by_name_and_left_alone(copy, command):
    newer = json.dumps({"format": 4, "layout": "unknown"})
    (copy / "manifest.json").write_text(newer)
    with pytest.raises(InputError, match=rf"{copy} has results format 4.*up to 3"):
        if command == "run":
            run(small(trials=27), copy)
        else:
            getattr(metatransfer, command)(copy)
    assert (copy / "manifest.json").read_text() == newer
