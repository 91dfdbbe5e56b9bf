"""What reaches the terminal when names are odd, or a user's class misbehaves."""

import io
import json
import signal
import sys
import warnings
from contextlib import closing
from pathlib import Path

import pytest
from rich.console import Console
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.errors import InputWarning, Stopped
from metatransfer.outputs import printable
from metatransfer.study.cli.app import app
from metatransfer.study.commands.console import print_table
from metatransfer.study.scheduler.bars import TerminalBars
from tests.study.commands.test_discover import chain
from tests.study.helpers import table

CONTROLS = "\x1b\x07\r\x08\x7f\x9b\u202e\u2066"
ODD = f"a{CONTROLS}z"
SHOWN = r"a\u001b\u0007\u000d\u0008\u007f\u009b\u202e\u2066z"
LEARNER = """
import sys
import numpy as np
import pydantic
import metatransfer

class Learner(metatransfer.GraphLearner):
    variable_types = ("continuous", "categorical")

    class Settings(metatransfer.Settings):
        fault: str = "none"

        @pydantic.model_validator(mode="after")
        def judge(self):
            if self.fault == "validator":
                sys.exit()
            return self

    def fit(self, data, random):
        if self.settings.fault == "fit":
            sys.exit(0)

    def edge_beliefs(self):
        names = "probability", "weights", "adjacency", "confounded"
        arrays = {name: np.zeros((3, 3)) for name in names} | {"targets": np.zeros((2, 3))}
        if self.settings.fault in arrays:
            arrays[self.settings.fault][1, 2] = np.nan
        return metatransfer.EdgeBeliefs(**arrays)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(LEARNER)
    chain().to_csv("table.csv", index=False)

    def invoke(*words, expected=0):
        # Without `color`, the runner may remove escapes itself.
        result = CliRunner().invoke(app, words, catch_exceptions=False, color=True)
        output = (result.stdout_bytes + result.stderr_bytes).decode()
        assert result.exit_code == expected, output
        assert not set(output) & set(CONTROLS), output
        return output

    return invoke


def raising(error):
    def function(*_, **__):
        raise error

    return function


def test_only_controls_are_escaped():
    assert printable(ODD) == SHOWN
    assert printable("file\udc9b") == r"file\udc9b"
    plain = "größe\t日本語 שלום می\u200cشود\\n\n"
    assert printable(plain) == plain
    assert json.loads(printable(json.dumps(ODD, ensure_ascii=False))) == ODD


def test_a_cell_or_a_bar_keeps_to_its_line(capsys):
    print_table(["a\nb", ODD], [["c\td", ODD]])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [r"a\nb", SHOWN] in lines and [r"c\td", SHOWN] in lines
    console = Console(file=io.StringIO(), width=200)
    with closing(TerminalBars(console, {f"{ODD}\n": (0, 1)})) as bars:
        bars.update({f"{ODD}\n": (1, 1)})
    assert console.file.getvalue().startswith(rf"{SHOWN}\n ")


def test_an_arms_name_is_shown_escaped_and_stored_as_typed(command):
    arms = [{"name": ODD}, {"name": "plain", "settings": {"inner_lr": 0.2}}]
    study = {"name": "odd", "replicates": 2, "settings": {"episodes": 10}, "arms": arms}
    Path("odd.yaml").write_text(json.dumps(study))
    assert SHOWN in command("plan", "odd.yaml")
    assert SHOWN in command("run", "odd.yaml", "--workers", "0", "--no-report", "--out", ODD)
    assert set(table(Path(ODD), "runs")["arm"]) == {ODD, "plain"}
    for words in ["status"], ["summary"], ["summary", "--format", "csv"]:
        assert SHOWN in command(*words, ODD)
    command("verify", ODD)
    command("summary", ODD, "--format", "markdown")
    command("summary", ODD, "--format", "latex")


def test_errors_and_warnings_are_escaped(command, monkeypatch):
    assert SHOWN in command("status", ODD, expected=2)
    assert r"\u202e" in command("status", "folder", ODD, expected=2)

    def status(_):
        warnings.warn(ODD, InputWarning, stacklevel=1)
        warnings.warn(ODD, stacklevel=1)
        raise ValueError(ODD)

    monkeypatch.setattr(metatransfer, "status", status)
    with pytest.warns(UserWarning) as others:
        output = command("status", "folder", expected=1)
    assert [str(warning.message) for warning in others] == [SHOWN]
    assert f"Warning: {SHOWN}" in output and f"ValueError: {SHOWN}" in output


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("discover table.csv --env site --method mine.py:Learner --set fault=fit", "fit"),
        ("discover table.csv --env site --method mine.py:Learner --set fault=validator", "judge"),
        ("plan study.yaml", "judge"),
    ],
)
def test_an_exit_in_a_users_class_is_an_error_with_its_traceback(command, line, place):
    settings = {"task": "graph", "method": "mine.py:Learner", "fault": "validator"}
    Path("study.yaml").write_text(json.dumps({"settings": settings}))
    output = command(*line.split(), expected=1)
    assert f", in {place}\n    sys.exit(" in output and "called sys.exit(" in output
    assert "To resume" not in output


@pytest.mark.parametrize("fault", ["fit", "validator"])
def test_an_exit_in_a_learner_does_not_end_the_caller(command, fault):
    with pytest.raises(RuntimeError, match=r"mine\.py:Learner called sys\.exit"):
        metatransfer.discover(chain(), "site", method="mine.py:Learner", settings={"fault": fault})


@pytest.mark.parametrize("fault", ["probability", "weights", "adjacency", "confounded", "targets"])
def test_a_learner_that_gives_nan_gets_no_verdict(command, fault):
    with pytest.raises(InputError, match=f"diverged on this table, .* in its {fault}"):
        metatransfer.discover(chain(), "site", method="mine.py:Learner", settings={"fault": fault})


def test_a_signal_or_a_closed_pipe_is_no_error_of_the_users(command, monkeypatch):
    monkeypatch.setattr(metatransfer, "status", raising(Stopped(128 + signal.SIGTERM)))
    assert command("status", "folder", expected=143) == "Stopped.\n"
    monkeypatch.setattr(metatransfer, "run", raising(KeyboardInterrupt()))
    assert command("run", "quickstart", expected=130).startswith("Stopped. Finished work is saved")

    def end_as_rich_does(_):
        try:
            raise BrokenPipeError
        except BrokenPipeError:
            sys.exit(1)

    monkeypatch.setattr(metatransfer, "status", end_as_rich_does)
    assert command("status", "folder", expected=1) == ""
