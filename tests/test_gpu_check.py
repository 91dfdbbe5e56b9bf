"""The page of `make gpu-check`, with its steps replaced by quick ones."""

import sys

import pytest

from benchmarks import gpu_check


def test_its_limits_leave_room_within_nine_minutes():
    assert sum(gpu_check.SECONDS.values()) + 2 * gpu_check.SECONDS["study"] <= 9 * 60 - 30


@pytest.mark.parametrize(
    ("statement", "limit", "outcome"),
    [("pass", 60, "passed"), ("1 / 0", 60, "failed"), ("while True: pass", 0.5, "ran out of time")],
)
def test_a_step_says_how_it_ended(statement, limit, outcome):
    assert gpu_check.run_step("it", limit, "timeit", "-n", "1", statement).outcome == outcome


@pytest.mark.parametrize(("fault", "status"), [("there is no card", False), (None, True)])
def test_the_page_says_what_was_skipped_and_what_failed(tmp_path, monkeypatch, fault, status):
    def run_step(name, limit, *arguments):
        return gpu_check.Step(name, "failed" if "cuda" in arguments else "passed", 1, "its output")

    monkeypatch.setattr(gpu_check, "gpu_fault", lambda: fault)
    monkeypatch.setattr(gpu_check, "run_step", run_step)
    monkeypatch.setattr(sys, "argv", ["gpu_check", str(tmp_path / "page.md")])
    with pytest.raises(SystemExit) as ended:
        gpu_check.main()
    page = (tmp_path / "page.md").read_text()
    assert ended.value.code == status and "| the study on `auto` | passed |" in page
    assert f"| the study on `cuda` | {f'skipped: {fault}' if fault else 'failed'} |" in page
