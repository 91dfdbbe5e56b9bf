import pytest
from typer.testing import CliRunner

from metatransfer.study.cli.app import app
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from tests.study.helpers import table

QUICK = "--set search.trials=3 --set search.replicates=2 --set replicates=6 --set episodes=2e2"
QUICK += " --set search.repeats=1 --set sweep.variables=[3]"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line, expected=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == expected, result.output
        return result.output

    return invoke


def test_init_plan_run_status_report_and_replay_in_turn(command, tmp_path):
    assert "quickstart" in command("init")
    command("init quickstart")
    assert "192, on fresh SCMs" in command(f"plan quickstart.yaml {QUICK}")
    output = command(f"run quickstart.yaml --workers 0 --device cpu {QUICK}")
    assert "certified, categories = 160" in output and "false, no intervention" in output
    assert "Report: results/quickstart/report/index.html" in output
    assert "is finished: 192 of 192 runs, 33 of 33 trials" in command("status results/quickstart")
    page = tmp_path / "results/quickstart/report/index.html"
    before = page.read_text()
    page.unlink()
    command("report results/quickstart")
    assert page.read_text() == before
    (tmp_path / "samples_to_converge.pdf").write_text("mine")
    assert "is not our figure" in command("plot results/quickstart", 2)
    run_id = table(tmp_path / "results/quickstart", "runs")["run_id"][7]
    assert "The replay is identical" in command(f"replay results/quickstart {run_id[:10]}")
    assert "No run" in command("replay results/quickstart xyz", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run quikstart", "nearest preset is 'quickstart'"),
        ("run quickstart --set episods=5", "Did you mean 'episodes'"),
        ("run quickstart --set episodes", "KEY=VALUE"),
        ("run quickstart --set seed.x=1", "Cannot set seed.x"),
        ("run quickstart --workers -1", "--workers"),
        ("run quickstart --device tpu", "--device"),
        ("run quickstart --workers 0 --address auto", "without Ray"),
        ("run quickstart --out nothing://bucket/x", "Cannot open nothing://bucket/x"),
        ("run quickstart --gpu-fraction 1.5", "--gpu-fraction"),
        ("run quickstart --cores 0", "--cores"),
        ("run quickstart --patience 0", "--patience"),
        ("status nowhere", "not a results folder"),
        ("report .", "not a results folder"),
        ("init nothing", "no preset"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, tmp_path, line, message):
    assert message in command(line, 2)
    assert not list(tmp_path.iterdir())


def test_cuda_without_a_gpu_is_an_error(command, monkeypatch):
    monkeypatch.setattr("metatransfer.study.workers.placement.has_nvidia_driver", lambda: False)
    assert "no usable GPU" in command("run quickstart --device cuda", 2)


def test_failed_runs_exit_with_1_and_still_get_a_report(command, monkeypatch):
    monkeypatch.setattr(DirectionTask, "run", lambda *_: 1 / 0)
    output = command(f"run quickstart --workers 0 {QUICK} --set sweep.categories=[5]", 1)
    assert "failed: ZeroDivisionError" in output
    assert "Report:" in output
