"""Harm to a finished folder ends in whole tables, or in a refusal that names the file."""

import json
import random
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.study.cli.app import app
from metatransfer.study.storage.store import Store
from tests.study.helpers import assert_same_results, interrupted_copies, run, small
from tests.study.storage.test_released_formats import FORMAT_1

STUDY = small(trials=27)


def part_of(folder, table):
    return max((folder / table).glob("0*.parquet"), key=lambda path: path.stat().st_size)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in files}


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


HARMS = {
    "a flipped bit": lambda content: flipped(content, len(content)),
    "zeroed data": lambda content: content[:100] + bytes(200) + content[300:],
    "a zeroed footer": lambda content: content[:-900] + bytes(880) + content[-20:],
    "cut": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
}


@pytest.mark.parametrize("table", ["runs", "traces", "trials"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_part_is_refused_set_aside_and_computed(undisturbed, copy, capsys, table, harm):
    victim = part_of(copy, table)
    remains = HARMS[harm](victim.read_bytes())
    victim.write_bytes(remains)
    for read in (lambda: metatransfer.load(copy, table), lambda: metatransfer.report(copy)):
        with pytest.raises(InputError, match=f"{victim} is damaged.*Run the study again"):
            read()
    assert list(metatransfer.verify(copy).problems) == [f"{table}/{victim.name}"]
    assert run(STUDY, copy).finished
    assert f"{victim} is damaged" in capsys.readouterr().err
    assert [path.read_bytes() for path in copy.glob(f"damaged/*/{table}/*")] == [remains]
    assert not (copy / "superseded").exists()
    assert_same_results(copy, undisturbed)
    assert metatransfer.verify(copy).is_intact


def test_any_flipped_bit_is_noticed(copy):
    victim, parts = part_of(copy, "runs"), Results(Folder(copy)).parts
    content = victim.read_bytes()
    mark = 8 * content.index(b"metatransfer-crc32")
    for bit in [*random.Random(0).sample(range(8 * len(content)), 200), *range(mark, mark + 216)]:
        victim.write_bytes(flipped(content, bit))
        with pytest.raises(InputError, match="checksum"):
            parts.read(f"runs/{victim.name}")


def test_deleted_traces_are_noticed_and_computed(undisturbed, copy):
    victim = part_of(copy, "traces")
    victim.unlink()
    for read in (
        metatransfer.status,
        metatransfer.report,
        lambda f: metatransfer.load(f, "traces"),
    ):
        with pytest.raises(InputError, match=f"{victim} is missing"):
            read(copy)
    assert len(metatransfer.load(copy)) == 8
    assert list(metatransfer.verify(copy).problems) == [f"traces/{victim.name}"]
    run(STUDY, copy)
    assert_same_results(copy, undisturbed)


@pytest.mark.parametrize("table", ["runs", "trials"])
def test_another_deleted_part_leaves_the_study_unfinished(undisturbed, copy, table):
    part_of(copy, table).unlink()
    assert not metatransfer.status(copy).finished and not metatransfer.verify(copy).is_intact
    run(STUDY, copy)
    assert_same_results(copy, undisturbed)


@pytest.mark.parametrize(
    "name",
    [
        "runs/{} (conflicted copy 2026-01-05).parquet",
        "runs/{}-LAPTOP.parquet",
        "traces/{}.sync-conflict-20260105-101500-ABCDEFG.parquet",
        "trials/{} 2.parquet",
        "runs/mine.parquet",
        "traces/20260101-20261231.parquet",
    ],
)
def test_a_file_that_is_not_ours_is_named_ignored_and_left_alone(undisturbed, copy, capsys, name):
    table = name.partition("/")[0]
    part = part_of(copy, table)
    stray = copy / name.format(part.stem)
    content = part.read_bytes() if "{}" in name else pd.DataFrame({"x": [1]}).to_parquet()
    stray.write_bytes(content)
    with pytest.warns(UserWarning, match="is no part of the results"):
        assert metatransfer.load(copy, table).equals(metatransfer.load(undisturbed, table))
    for command, code in (("status", 0), ("verify", 1)):
        shown = CliRunner().invoke(app, [command, str(copy)])
        assert shown.exit_code == code and shown.output.count(f"{stray} is no part") == 1
    assert run(small(trials=27, replicates=5), copy).runs == 10
    assert f"{stray} is no part" in capsys.readouterr().err
    assert stray.read_bytes() == content


def test_the_users_files_among_ours_outlast_a_run_and_a_report(copy):
    metatransfer.report(copy, measures=["final_belief"])
    before = set(copy.glob("report/figures/*"))
    mine = [copy / name for name in (".staging/mine", "report/figures/direction-mine.png")]
    for path in mine:
        path.write_text("mine")
    run(STUDY, copy, report=True)
    assert all(path.read_text() == "mine" for path in mine)
    assert set(copy.glob("report/figures/*")) - set(mine) < before


def test_a_part_under_anothers_name_or_from_another_machine_counts_once(undisturbed, copy):
    results = Results(Folder(copy))
    rows = {name: results.arrow(name) for name in ("runs", "traces")}
    Store(results.folder, results.manifest).append(rows)
    shutil.copy(part_of(copy, "trials"), copy / "trials/00000900-00000900.parquet")
    problems = " ".join(metatransfer.verify(copy).problems.values())
    assert "repeats runs" in problems and "00000900.parquet is damaged" in problems
    run(STUDY, copy)
    assert_same_results(copy, undisturbed)


@pytest.mark.parametrize("harm", ["lost", "cut"])
@pytest.mark.parametrize("has_spare", [True, False])
def test_a_manifest_is_rebuilt_only_from_the_right_study(copy, computed, harm, has_spare):
    manifest = copy / "manifest.json"
    whole = json.loads(manifest.read_text())
    manifest.unlink() if harm == "lost" else manifest.write_text(manifest.read_text()[:999])
    if not has_spare:
        (copy / ".manifest.json").unlink()
    for read in (metatransfer.load, metatransfer.report):
        with pytest.raises(InputError, match=f"{manifest} is .* Run the study again"):
            read(copy)
    assert list(metatransfer.verify(copy).problems) == ["manifest.json"]
    tables = contents(copy / "runs")
    others = {"replicates": 3}, {"settings": {"episodes": 90}}, {"trials": 26}
    for change in ({"seed": 1}, *(() if has_spare else others)):
        with pytest.raises(InputError, match=r"different study|cannot be rebuilt"):
            run(small(**{"trials": 27} | change), copy)
    assert run(STUDY, copy).finished and not computed and contents(copy / "runs") == tables
    rebuilt = json.loads(manifest.read_text())
    unknown = {"hardware": [], "folder_id": rebuilt["folder_id"]}
    assert rebuilt == whole | ({} if has_spare else unknown)


def test_another_programs_manifest_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"short_name": "my app"}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not a results folder"):
        run(small(), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("out", ["notes.txt", "notes.txt/results"])
def test_out_naming_a_file_gets_no_hint_to_resume(tmp_path, out):
    (tmp_path / "notes.txt").touch()
    shown = CliRunner().invoke(app, ["run", "quickstart", "--out", str(tmp_path / out)])
    assert shown.exit_code == 2 and "notes.txt is a file" in shown.output
    assert "resume" not in shown.output


def test_verify_changes_nothing_and_a_damaged_copy_of_an_input_is_made_again(
    tmp_path, without_child
):
    stored = shutil.copytree(FORMAT_1 / "user-classes", tmp_path / "stored")
    folder = stored / "results"
    assert "It has format 1" in CliRunner().invoke(app, ["verify", str(folder)]).output
    [code] = (folder / "inputs").iterdir()
    code.write_text("changed")
    before = contents(folder)
    assert list(metatransfer.verify(folder).problems) == [f"inputs/{code.name}"]
    assert contents(folder) == before
    run(stored / "study.yaml", folder)
    assert code.read_bytes() == (stored / "classes.py").read_bytes()


def test_format_1_gains_checksums_though_killed_or_damaged(tmp_path):
    study, start = FORMAT_1 / "tabular/study.yaml", tmp_path / "start"
    released = shutil.copytree(FORMAT_1 / "tabular/results", start)
    folders = list(interrupted_copies(study, start))
    for folder in folders:
        run(study, folder)
        verification = metatransfer.verify(folder)
        assert verification.is_intact and verification.has_checksums
        for name in ("runs", "traces", "trials"):
            before = metatransfer.load(released, name)
            assert metatransfer.load(folder, name)[before.columns].equals(before)
    victim = part_of(start, "traces")
    victim.write_bytes(HARMS["a zeroed footer"](victim.read_bytes()))
    with pytest.raises(InputError, match=victim.name):
        metatransfer.load(start, "traces")
    run(study, start)
    assert len(metatransfer.load(start, "traces")) == 240


def test_a_new_task_gets_empty_parts_for_the_earlier_commits(tmp_path, computed):
    arms = [{"name": "pair"}, {"name": "curves", "settings": {"task": "adaptation", "episodes": 2}}]
    run(small(arms=arms[:1]), tmp_path)
    run(small(arms=arms), tmp_path)
    assert len(computed) == 16 and metatransfer.verify(tmp_path).is_intact
