import pandas as pd
import pytest
import torch

from metatransfer.study.scheduler.retries import MAX_FAILED_PROBES
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.kernels.gpu.fallback import fall_back
from tests.study.helpers import assert_same_results, run, small


@pytest.fixture
def failing(monkeypatch):
    """Run a study in which the runs that `is_bad` raise. Returns the status and the batches."""

    def attempt(study, folder, is_bad):
        batches = []

        def flaky(self, runs, context, compute=DirectionTask.run):
            batches.append(runs)
            if any(map(is_bad, runs)):
                raise ZeroDivisionError("planted")
            return compute(self, runs, context)

        with monkeypatch.context() as patch:
            patch.setattr(DirectionTask, "run", flaky)
            return run(study, folder), batches

    return attempt


def test_a_failing_run_spoils_no_other_and_exactly_it_is_retried_next_time(
    undisturbed, tmp_path, failing, capsys, computed
):
    def is_bad(run_input):
        is_reported = run_input.replicate_id.phase == "evaluation"
        return is_reported and (
            run_input.settings["categories"],
            run_input.replicate_id.replicate,
        ) == (9, 1)

    status, _ = failing(small(trials=27), tmp_path, is_bad)
    assert status.finished and status.failures == {"ZeroDivisionError: planted": 1}
    assert capsys.readouterr().err.count("in flaky") == 1
    assert pd.read_parquet(tmp_path / "failures")["traceback"].str.contains("in flaky").all()
    computed.clear()
    assert run(small(trials=27), tmp_path).failures == {}
    [retried] = [run.replicate_id for run in computed]
    assert (retried.phase, retried.replicate) == ("evaluation", 1)
    assert_same_results(tmp_path, undisturbed)


def test_no_run_counts_as_failed_for_the_faults_of_its_neighbours(tmp_path, failing):
    study = small(replicates=100, settings={"episodes": 12}, sweep={"categories": [9, 4]})

    def is_bad(run_input):
        return run_input.settings["categories"] == 4 and run_input.replicate_id.replicate != 77

    status, batches = failing(study, tmp_path, is_bad)
    assert status.finished and status.failures == {"ZeroDivisionError: planted": 99}
    assert len(batches) <= 3 * 100 + 10  # twice alone, and once in each halving


def test_a_fault_common_to_all_work_stops_the_study_which_then_resumes(tmp_path, failing, capsys):
    study = small(sweep={"categories": list(range(2, 102))}, settings={"episodes": 12})
    status, batches = failing(study, tmp_path / "stopped", lambda run_input: True)
    assert "Stopped early" in capsys.readouterr().err
    assert len(batches) <= 2 * MAX_FAILED_PROBES and list(status.failures) == [
        "ZeroDivisionError: planted"
    ]
    assert run(study, tmp_path / "stopped").failures == {}
    run(study, tmp_path / "whole")
    assert_same_results(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.parametrize(
    ("is_bad", "good"),
    [
        (lambda run: run.settings["categories"] < 22, 80 * 8),
        (lambda run: run.replicate_id.replicate == 0, 100 * 7),
    ],
    ids=["the first cells", "every cell's first run"],
)
def test_a_fault_that_only_looks_common_stops_nothing(tmp_path, failing, is_bad, good):
    study = small(
        replicates=8, sweep={"categories": list(range(2, 102))}, settings={"episodes": 12}
    )
    status, _ = failing(study, tmp_path, is_bad)
    assert (status.runs, sum(status.failures.values())) == (800, 800 - good)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_running_out_of_memory_halves_the_batch_and_carries_on(
    undisturbed, tmp_path, monkeypatch, capsys, error
):
    full_workspace = Backend.on("cpu").workspace
    sizes = []

    def cramped(self, runs, context, compute=DirectionTask.run):
        sizes.append(len(runs))
        if len(runs) > 6 and context.backend.workspace > full_workspace / 4:
            raise error
        return compute(self, runs, context)

    monkeypatch.setattr(DirectionTask, "run", cramped)
    assert not run(small(trials=27), tmp_path).failures
    assert sizes[1:3] == [sizes[0] // 2, sizes[0] // 4] and max(sizes[3:]) > sizes[0] // 4
    assert "failed" not in capsys.readouterr().err
    assert_same_results(tmp_path, undisturbed)


def test_a_run_too_large_for_any_workspace_fails_and_leaves_the_workspace_whole(
    tmp_path, monkeypatch
):
    workspaces = []

    def greedy(self, runs, context, compute=DirectionTask.run):
        if runs[0].settings["categories"] == 4:
            raise MemoryError("too large")
        workspaces.append(context.backend.workspace)
        return compute(self, runs, context)

    monkeypatch.setattr(DirectionTask, "run", greedy)
    status = run(small(replicates=8), tmp_path)
    assert (status.runs, status.failures) == (16, {"MemoryError: too large": 8})
    assert set(workspaces) == {Backend.on("cpu").workspace}


def test_a_fraction_of_a_device_gets_that_fraction_of_its_workspace():
    whole, half = (Worker("cpu", {}, part)._context.backend.workspace for part in (1, 0.5))
    assert half == whole / 2


@pytest.mark.filterwarnings("always")
def test_a_workers_warning_reaches_the_user_once(tmp_path, monkeypatch, capsys):
    def wary(self, runs, context, compute=DirectionTask.run):
        fall_back("The kernel", ValueError("planted"))
        return compute(self, runs, context)

    monkeypatch.setattr(DirectionTask, "run", wary)
    run(small(trials=9), tmp_path)
    assert capsys.readouterr().err.count("The kernel is not used") == 1
