"""Each public function has an example in its docstring, and the example is true."""

import doctest
import inspect
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import metatransfer
from tests.study.helpers import run

FUNCTIONS = [
    name for name in metatransfer.__all__ if not inspect.isclass(getattr(metatransfer, name))
]
DEMO = {
    "name": "demo",
    "replicates": 8,
    "settings": {"episodes": 200},
    "sweep": {"categories": [5, 10, 20, 40]},
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run(DEMO, tmp_path_factory.mktemp("demo")).folder


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_of_a_public_function_is_true(name, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / "results/demo")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metatransfer.study.commands.doctor._TIMED_SECONDS", 1e-9)
    text = inspect.getdoc(getattr(metatransfer, name)).partition("\nExamples:\n")[2]
    names = {"metatransfer": metatransfer, "np": np, "pd": pd}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert any(example.want for example in test.examples), "it has no `Examples:` with any output"
    report = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    plt.close("all")
    assert not outcome.failed, "".join(report)
