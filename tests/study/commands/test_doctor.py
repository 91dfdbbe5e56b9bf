import pytest
from typer.testing import CliRunner

from metatransfer.study.cli.app import app
from metatransfer.study.commands import doctor
from metatransfer.tasks.kernels.cpu.tabular import sgd as tabular_sgd


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(doctor, "_TIMED_SECONDS", 1e-9)


def test_every_fast_path_passes_here():
    diagnosis = doctor.doctor(progress=False)
    assert diagnosis.is_healthy, diagnosis.checks
    assert set(diagnosis.checks["path"]) == set(doctor.PATHS)
    assert (diagnosis.checks["episodes_per_second"] > 0).all()
    assert {"cores", "torch", "ray"} <= diagnosis.machine.keys()


@pytest.mark.parametrize(
    ("factor", "message"), [(1.05, "it differs from plain PyTorch"), (None, "TypeError")]
)
def test_a_wrong_kernel_is_named(monkeypatch, factor, message):
    def wrong(tables, samples, lr, out, gains=tabular_sgd.gains):
        gains(tables, samples, factor * lr, out)

    monkeypatch.setattr(tabular_sgd, "gains", wrong)
    monkeypatch.setattr(doctor, "PATHS", dict(list(doctor.PATHS.items())[:1]))
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert f"tabular, N = 10, on cpu: {message}" in result.stdout
