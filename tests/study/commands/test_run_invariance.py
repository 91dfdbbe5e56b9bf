"""How settings are chosen for invariant prediction, and where its digits come from."""

import gzip
import importlib.util

import numpy as np
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.tasks.invariance.sources import mnist
from tests.study.helpers import run

SEARCH = {"trials": 2, "replicates": 1, "space": {"penalty": {"low": 1, "high": 100}}}


def study(search=None, **settings):
    return {"replicates": 2, "settings": {"task": "invariance", **settings}, "search": search}


def write_digits(folder, count=240, suffix=""):
    random = np.random.default_rng(0)
    opener = gzip.open if suffix else open
    folder.mkdir(parents=True)
    for name, header, size in (
        ("images-idx3", (2051, count, 28, 28), 784),
        ("labels-idx1", (2049, count), 1),
    ):
        with opener(folder / f"train-{name}-ubyte{suffix}", "wb") as file:
            file.write(np.array(header, ">u4").tobytes())
            file.write(random.integers(10, size=count * size, dtype=np.uint8).tobytes())


@pytest.mark.parametrize("scm", ["linear", "colored_mnist"])
def test_a_search_is_honest_unless_an_oracle_is_asked_for(tmp_path, scm):
    page = run(study(SEARCH, scm=scm, fit_steps=3), tmp_path / "a", report=True).report
    assert set(metatransfer.load(tmp_path / "a", "trials")["objective"]) == {"validation_risk"}
    assert "(oracle)" not in page.read_text()
    peeking = SEARCH | {"objective": "test_risk"}
    with pytest.raises(InputError, match=r"search\.oracle: true"):
        metatransfer.plan(study(peeking, scm=scm))
    asked = study(peeking | {"oracle": True}, scm=scm, fit_steps=3)
    assert "(oracle)" in run(asked, tmp_path / "b", report=True).report.read_text()


def test_standard_files_are_read_plain_or_compressed_and_the_results_say_so(tmp_path):
    write_digits(tmp_path / "plain")
    write_digits(tmp_path / "torchvision/MNIST/raw", suffix=".gz")
    for folder in ("plain", "torchvision"):
        run(
            study(scm="colored_mnist", digits=str(tmp_path / folder), fit_steps=2), tmp_path / "out"
        )
    runs = metatransfer.load(tmp_path / "out")
    assert runs[["digits", "digit_count"]].values.tolist() == [[str(tmp_path / folder), 240]] * 2
    assert metatransfer.load(tmp_path / "out", "superseded/runs").empty
    assert metatransfer.replay(tmp_path / "out", runs["run_id"][0]).replayed["status"] == "done"


def test_missing_or_damaged_digits_say_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no train-images.*leave `digits` out"):
        metatransfer.plan(study(scm="colored_mnist", digits=str(tmp_path / "none")))
    write_digits(tmp_path / "cut")
    path = tmp_path / "cut/train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="cut short"):
        metatransfer.plan(study(scm="colored_mnist", digits=str(path.parent)))
    write_digits(tmp_path / "corrupt", suffix=".gz")
    path = tmp_path / "corrupt/train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:40] + bytes(range(255, 0, -1)))
    with pytest.raises(InputError, match=r"cannot read .*train-images"):
        metatransfer.plan(study(scm="colored_mnist", digits=str(path.parent)))
    mnist._bundled.cache_clear()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'metatransfer\[mnist\]'"):
        metatransfer.plan(study(scm="colored_mnist"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"environments": 1}, "only one environment.*set environments to 2 or more"),
        ({"environments": 2, "held_out": True}, "set environments to 3 or more, or leave held_out"),
        ({"method": "separating_set"}, "does not work on scm 'linear'. Choose context"),
        ({"method": "icp", "dimensions": 20}, "icp takes 16 features at most"),
        ({"dimensions": 7}, "multiple of 2"),
    ],
)
def test_mistakes_say_what_to_do(settings, message):
    with pytest.raises(InputError, match=message):
        metatransfer.plan(study(**settings))


def test_the_excess_risk_is_drawn_against_every_swept_size(tmp_path):
    sweeps = {"environments": [3, 6, 12, 24], "samples": [20, 40, 80, 160]}
    arms = [{"name": name, "sweep": {name: sizes}} for name, sizes in sweeps.items()]
    spec = study(method="erm", noise="homoskedastic") | {"replicates": 8, "arms": arms}
    figures = run(spec, tmp_path, report=True).report.parent / "figures"
    assert {path.stem for path in figures.glob("*excess_risk*.png")} == {
        "invariance-excess_risk",
        "invariance-excess_risk-samples",
    }
