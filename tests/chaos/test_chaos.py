"""The short form of `make chaos`."""

import sys

import pytest

from tests.chaos.faults import chaos


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_each_kind_of_fault_leaves_the_tables_of_an_undisturbed_run(tmp_path):
    with chaos(tmp_path, 0, ["tpe and controls", "adaptation"]) as run:
        run.check("tpe and controls", ["disk", "driver of actors", "actor", "node", "driver"])
        for _ in range(3):
            run.check("adaptation", ["driver", "disk"] * 4)
    assert run.faults.total() >= 5 and len(run.faults) >= 3, run.faults
