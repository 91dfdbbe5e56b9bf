"""Reported values become a row for each step, and what is no number is refused."""

import numpy as np
import pytest
import torch

import metatransfer
from metatransfer.tasks.core import reporting
from metatransfer.tasks.core.heartbeat import heartbeat_count
from metatransfer.tasks.core.reporting import Curve, recording


def test_calls_become_rows_as_a_dict_of_dicts_has_them():
    random, curve, rows = np.random.default_rng(0), Curve(), {}
    steps = dict.fromkeys("abc", 0)
    for _ in range(300):
        name, value = str(random.choice(list(steps))), random.choice([np.inf, random.normal()])
        steps[name] += int(random.integers(3))
        curve.add(steps[name], {name: value})
        rows.setdefault(steps[name], {})[name] = value
    columns = curve.columns()
    assert list(columns["step"]) == sorted(rows)
    for name in steps:
        expected = [rows[step].get(name, np.nan) for step in sorted(rows)]
        np.testing.assert_array_equal(columns[name], expected)


def test_numbers_of_every_library_are_taken_and_count_as_progress():
    values = [2, np.float16(2), np.array([2]), torch.full((1, 1), 2.0, requires_grad=True), None]
    before = heartbeat_count()
    with recording(Curve()) as curve:
        for step, value in zip([0, 1.0, np.int8(2), torch.tensor(3), 4], values, strict=True):
            reporting.report(step, {"x": value})
    assert {k: list(v) for k, v in curve.columns().items()} == {"step": [0, 1, 2, 3], "x": [2] * 4}
    assert heartbeat_count() >= before + 5


@pytest.mark.parametrize(
    ("step", "values", "words"),
    [
        *[(step, {"x": 1}, "whole number") for step in (-1, 5.5, "6", None, True, np.nan, 2**63)],
        (4, {"x": 1}, "x at step 4 after step 5"),
        (5, {"x": "1"}, "one number for 'x', not '1'"),
        (5, {"x": np.zeros(3)}, r"shape \(3,\)"),
        (5, {"x": torch.zeros(2)}, r"shape \(2,\)"),
        (5, {"X": 1}, "clashes with the column 'x'"),
        (5, {"Trial": 1}, "clashes with the column 'trial'"),
        (5, {"=1+1": 1}, "cannot take the name"),
        (5, {f"x{n}": 1 for n in range(100)}, "100 names"),
    ],
)
def test_what_cannot_be_stored_is_refused(step, values, words):
    (curve := Curve()).add(5, {"x": 0.0})
    with pytest.raises((TypeError, ValueError), match=words):
        curve.add(step, values)


def test_a_run_cannot_report_without_end(monkeypatch):
    monkeypatch.setattr(reporting, "_MAX_BYTES", reporting._ENTRIES_START + reporting._ENTRY_BYTES)
    (curve := Curve()).add(0, {"x": 0.0})
    with pytest.raises(ValueError, match="Report less often"):
        curve.add(1, {"x": 0.0})


def test_a_stop_rule_sees_each_restored_call_once():
    calls, seen, earlier = (
        [(0, {"a": 1.0}), (1, {"a": 2.0, "b": 3.0}), (1, {"c": 4.0})],
        [],
        Curve(),
    )
    for call in calls:
        earlier.add(*call)
    curve = Curve(lambda *call: seen.append(call))
    curve.add(*calls[0])
    curve.restore(earlier.log)
    curve.add(*calls[0])
    assert seen == calls and curve.log == earlier.log


def test_a_class_keeps_its_own_things_of_the_same_names():
    class Trainer:
        report = save = restore = staticmethod(lambda: "theirs")

    class Old(metatransfer.Task, Trainer):
        def run(self, random, device):
            self.run_folder = "mine"
            return self.report(), self.save(), self.restore(), self.run_folder

    assert Old(None).run(None, "cpu") == ("theirs", "theirs", "theirs", "mine")
