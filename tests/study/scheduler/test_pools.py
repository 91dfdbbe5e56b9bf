import math

import pytest

from metatransfer.study.scheduler import pools
from metatransfer.study.workers.placement import Placement


@pytest.mark.parametrize(
    ("options", "runs", "cores"),
    [
        ({}, 1, 8),
        ({}, 3, 2),
        ({}, 8, 1),
        ({}, math.inf, 1),
        ({"workers": 0}, math.inf, 8),
        ({"workers": 1}, 1, None),
        ({"cores": 3}, 1, 3),
        ({"address": "127.0.0.1:6379"}, 1, None),
    ],
)
def test_few_runs_on_this_machine_share_its_cores(monkeypatch, options, runs, cores):
    monkeypatch.setattr(pools, "usable_cores", lambda: 8)
    assert pools.with_spare_cores(Placement(**options), runs).cores == cores
