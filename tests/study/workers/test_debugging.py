"""`debug=True` and `--pdb`."""

import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.study.cli.app import app
from metatransfer.study.scheduler.progress import Progress
from metatransfer.study.workers.failures import describe_warning
from tests.study.failures.helpers import HARD, SEARCH, attempts, unreliable
from tests.study.helpers import assert_same_results, run

TASK = """
import fractions, os
import metatransfer

class Mine(metatransfer.Task):
    measures = {"y": "lower"}

    def run(self, random, device):
        secret = 6 * 7
        BODY
        return {"y": os.getpid()}
"""


def debug(study, out):
    return metatransfer.run(study, out, debug=True, device="cpu", report=False)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run `TASK` with a line of our choice under --pdb, and type some commands."""
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text("{replicates: 1, settings: {task: 'mine.py:Mine'}}")

    def invoke(body, typed="", words="run study.yaml --pdb --no-report", last=""):
        Path("mine.py").write_text(TASK.replace("BODY", body) + last)
        result = CliRunner().invoke(app, words, input=typed, catch_exceptions=False)
        return result.exit_code, result.output

    return invoke


def test_the_first_error_is_raised_with_its_frames_and_finished_runs_are_kept(tmp_path):
    study, out = unreliable(tmp_path, {"fault": "raise"}), tmp_path / "out"
    with pytest.raises(ValueError, match="no luck") as raised:
        debug(study, out)
    assert raised.type is ValueError and raised.traceback[-1].locals["hardness"] > 0.55
    assert attempts(tmp_path) == {"raise": 1}
    runs = metatransfer.load(out)
    assert list(runs["replicate"]) == list(range(HARD)) and set(runs["status"]) == {"done"}
    assert metatransfer.load(out, "failures").empty
    (tmp_path / "mended").touch()
    assert debug(study, out).finished
    assert_same_results(out, run(study, tmp_path / "usual").folder)


def test_an_error_in_tuning_and_an_exit_are_raised_too(tmp_path):
    study = unreliable(tmp_path, {"fault": "exit", "when": "large"}, search=SEARCH)
    with pytest.raises(SystemExit) as raised:
        debug(study, tmp_path / "out")
    assert raised.traceback[-1].locals["s"].x > 0.6


def test_a_stored_failure_is_reached_again_and_the_terminal_says_how(
    tmp_path, without_child, capsys
):
    study, out = unreliable(tmp_path, {"fault": "raise"}), tmp_path / "out"
    run(study, out)
    [run_id] = metatransfer.load(out, "failures")["run_id"]
    file = study["settings"]["task"].rpartition(":")[0]
    assert f"metatransfer.replay('{out}', '{run_id}', ['{file}'])" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no luck"):
        debug(study, out)


def test_a_failure_that_a_finished_search_has_passed_is_reached_again(tmp_path, without_child):
    study = unreliable(tmp_path, {"fault": "raise", "when": "large"}, search=SEARCH)
    status = run(study, tmp_path / "out")
    assert status.finished and not status.failures
    with pytest.raises(ValueError, match="no luck"):
        debug(study, tmp_path / "out")


def test_the_error_of_a_measure_is_raised(tmp_path):
    (tmp_path / "score.py").write_text("def ratio(truth, beliefs, data):\n    return 1 / 0")
    settings = {"task": "observational", "method": "sort_regress", "variables": 3, "samples": 20}
    study = {"replicates": 1, "settings": settings, "measures": [f"{tmp_path}/score.py:ratio"]}
    with pytest.raises(ZeroDivisionError) as raised:
        debug(study, tmp_path / "out")
    assert raised.traceback[-1].locals["truth"].shape == (3, 3)


def test_a_run_is_in_this_process_and_has_no_time_limit(command):
    words = "run study.yaml --pdb --no-report --out out --set time_limit=0.01"
    assert command("__import__('time').sleep(0.3)", words=words)[0] == 0
    assert list(metatransfer.load("out")["y"]) == [os.getpid()]


@pytest.mark.parametrize("options", [{"workers": 2}, {"address": "auto"}])
def test_debugging_cannot_go_with_actors(options, tmp_path):
    with pytest.raises(InputError, match=f"--pdb .* cannot go with --{next(iter(options))}"):
        metatransfer.run("quickstart", tmp_path, debug=True, **options)


def test_pdb_opens_in_the_users_frame_and_can_go_down_into_a_library(command):
    status, output = command("fractions.Fraction(secret, 0)", "p secret + 1\ndown\np cls\nq\n")
    assert status == 1 and "ZeroDivisionError: Fraction(42, 0)" in output
    assert "(Pdb) 43" in output and "(Pdb) <class 'fractions.Fraction'>" in output
    assert "runs on fresh SCMs" not in output


def test_pdb_opens_in_a_file_that_cannot_be_imported(command):
    status, output = command("pass", "p size + 1\nq\n", last="size = 42\n1 / 0\n")
    assert status == 1 and "(Pdb) 43" in output


def test_a_mistake_in_the_study_opens_no_debugger(command):
    status, output = command("pass", words="run study.yaml --pdb --set sise=1")
    assert status == 2 and "(Pdb)" not in output


def test_replay_opens_pdb_on_a_failed_run(command, without_child):
    status, output = command("1 / 0", words="run study.yaml --workers 0 --no-report --out out")
    assert status == 1 and "`run --pdb`" in output
    [run_id] = metatransfer.load("out")["run_id"]
    words = f"replay out {run_id} --code mine.py"
    status, output = command("1 / 0", "p secret + 1\nq\n", f"{words} --pdb")
    assert status == 1 and "(Pdb) 43" in output
    status, output = command("pass", words=words)
    assert status == 0 and "mine.py:Mine differs" in output and "has finished" in output


@pytest.mark.parametrize("task", ["sub/mine.py:Mine", "sub.mine:Mine"])
def test_the_printed_command_works_for_a_study_in_another_folder(command, without_child, task):
    Path("there/sub").mkdir(parents=True)
    Path("there/helper.py").write_text("ZERO = 0")
    Path("there/sub/mine.py").write_text("import helper" + TASK.replace("BODY", "1 / helper.ZERO"))
    Path("there/s.yaml").write_text(json.dumps({"replicates": 1, "settings": {"task": task}}))
    _, output = command("pass", words="run there/s.yaml --workers 0 --no-report")
    [words] = re.findall(r"^  metatransfer (replay .*)", output, re.MULTILINE)
    status, output = command("pass", "p secret + 1\nq\n", words)
    assert status == 1 and "ZeroDivisionError" in output and "(Pdb) 43" in output
    Path("there/helper.py").write_text("ZERO = 1")
    assert f"{task} differs" in command("pass", words=words)[1]


def test_in_python_a_call_is_printed_once(tmp_path, without_child, capsys):
    class Mine(metatransfer.Task):
        measures = {"y": "lower"}  # noqa: RUF012

        def run(self, random, device):
            raise KeyError("no luck")

    run({"replicates": 2, "settings": {"task": Mine}}, tmp_path / "out")
    [call] = re.findall(r"metatransfer.replay.*", capsys.readouterr().err)
    with pytest.raises(KeyError, match="no luck"):
        eval(call)


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ("fractions.Fraction(1, 0)", r'Traceback.*\n  File ".*mine.py", line 10, in run\n'),
        ("return 3", r"\S*ContractError: Mine.run must return"),
    ],
)
def test_a_traceback_begins_with_the_users_code(command, without_child, body, start):
    _, output = command(body, words="run study.yaml --workers 0 --no-report --out out")
    [row] = metatransfer.load("out", "failures").to_dict("records")
    assert re.match(start, row["traceback"]) and row["traceback"] in output
    assert row["traceback"] in command(body, words=f"replay out {row['run_id']} --code mine.py")[1]


def test_an_error_of_ours_keeps_its_frames(tmp_path, monkeypatch):
    monkeypatch.setattr("metatransfer.tasks.graphs.scoring.shd_cpdag", None)
    settings = {"task": "observational", "method": "empty", "variables": 3, "samples": 20}
    run({"replicates": 1, "settings": settings}, tmp_path)
    [traceback] = metatransfer.load(tmp_path, "failures")["traceback"]
    assert "runner.py" in traceback and "score_edges" in traceback


def test_a_warning_is_shown_once_for_each_category_and_line(capsys):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for gap in range(3):
            warnings.warn(f"The gap is {gap}.", RuntimeWarning if gap else UserWarning, 1)
            warnings.warn(f"It took {gap} steps.", RuntimeWarning, 1)
            warnings.warn(f"Our own notice {gap}.", metatransfer.errors.InputWarning, 1)
    progress = Progress("study", False)
    for warning in caught:
        progress.say(describe_warning(warning))
    said = re.findall(r"(gap|took|notice)\D+(\d)", capsys.readouterr().err)
    assert sorted(map("".join, said)) == ["gap0", "gap1", "notice0", "notice1", "notice2", "took0"]


def test_a_breakpoint_works_and_the_exit_is_clean(tmp_path):
    """PyTorch's optimisers import Triton, which lists each object that the exit leaves."""
    body = (
        "import torch; torch.optim.Adam([torch.zeros(2, requires_grad=True)]); "
        "globals()['log'] = open('log', 'w'); log.write('kept'); breakpoint()"
    )
    (tmp_path / "mine.py").write_text(TASK.replace("BODY", body))
    (tmp_path / "study.yaml").write_text(
        json.dumps({"replicates": 1, "settings": {"task": "mine.py:Mine"}})
    )
    words = [sys.executable, "-m", "metatransfer", "run", "study.yaml", "--pdb", "--no-report"]
    done = subprocess.run(
        words, cwd=tmp_path, input="p secret + 1\nc\n", capture_output=True, text=True, check=True
    )
    assert "(Pdb) 43" in done.stdout and not done.stderr
    assert (tmp_path / "log").read_text() == "kept"


def test_the_error_of_an_import_is_raised_as_it_is(command):
    command("pass", "q\n", last="size = 42\n1 / 0\n")
    with pytest.raises(ZeroDivisionError) as raised:
        debug("study.yaml", "out")
    assert raised.traceback[-1].locals["size"] == 42


def test_a_failed_run_replays_though_its_trial_has_no_row(tmp_path, without_child):
    study = unreliable(tmp_path, {"fault": "raise", "when": "always"}, search=SEARCH)
    run(study, out := tmp_path / "out")
    with pytest.raises(ValueError, match="no luck"):
        debug(study, out)  # which sets the failed trials aside
    assert metatransfer.load(out, "trials").empty
    failure = metatransfer.load(out, "failures").query("phase == 'tuning'").iloc[0]
    with pytest.raises(ValueError, match="no luck") as raised:
        metatransfer.replay(out, failure["run_id"], study["settings"]["task"])
    assert raised.traceback[-1].locals["s"].x == json.loads(failure["params"])["x"]
