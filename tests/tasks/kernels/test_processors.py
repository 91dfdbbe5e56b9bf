"""The kernels that use all of a processor's lanes give the same bits on one that has fewer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import hashlib
from metatransfer.tasks.kernels.cpu.draws.normal import normals
from tests.tasks.helpers import run

print(hashlib.md5(normals((1, 2), range(3, 70), 36, 0).tobytes()).hexdigest())
for size, rate in (7, 0.1), (40, 0.1), (40, 30.0):
    [result] = run(categories=size, inner_lr=rate, episodes=50, intervention="either")
    print(hashlib.md5(result.tables["traces"]["delta"].tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_a_processor_without_wide_vectors_gives_the_same_bits():
    here, plain = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT],
            cwd=Path(__file__).parents[3],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.split()
        for environment in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert len(set(here)) == 4
    assert plain == here
