"""Folders of earlier formats open with no code of `tasks` or `study`, and stay as they are."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

STORAGE = Path(__file__).parents[1] / "study" / "storage"
FOLDERS = sorted(
    path.parent.relative_to(STORAGE).as_posix() for path in STORAGE.glob("format-[12]/*/results")
)
LAWS = "format-2/laws"
REPORTED = ("format-1/three-tasks", "format-2/checksums", LAWS)
"""Reports take most of the time. These have both formats, searches, failures and laws."""
SCRIPT = """
import json, sys
from pathlib import Path

sys.modules["metatransfer.tasks"] = sys.modules["metatransfer.study"] = None
import metatransfer

def first_row(function, folder, **options):
    try:
        return json.loads(function(folder, **options).iloc[0].to_json(double_precision=15))
    except metatransfer.InputError as error:
        return str(error)

found = {}
for name, is_reported in json.loads(sys.argv[1]).items():
    folder = Path(name, "results")
    axes = metatransfer.plot(folder)
    found[name] = {
        "runs": len(metatransfer.load(folder)),
        "cells": len(metatransfer.summary(folder)),
        "drawn": axes.has_data() or bool(axes.texts),
        "page": is_reported and metatransfer.report(folder).read_text(),
        "fit": first_row(metatransfer.fit, folder),
        "predict": first_row(metatransfer.predict, folder, at={"categories": 1000}),
    }
Path("found.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Copy every stored folder, and open them all in one process that has `analysis` alone."""
    root = tmp_path_factory.mktemp("old")
    for name in FOLDERS:
        shutil.copytree(STORAGE / name, root / name)
    reported = json.dumps({name: name in REPORTED for name in FOLDERS})
    subprocess.run([sys.executable, "-c", SCRIPT, reported], cwd=root, check=True, timeout=600)
    return root


@pytest.fixture(scope="module")
def found(copies):
    return json.loads((copies / "found.json").read_text())


def contents(folder):
    """Read every file but the report, which is written into the folder."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {file: (folder / file).read_bytes() for file in files if file.parts[0] != "report"}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_whole_and_stays_unchanged(copies, found, name):
    stored = STORAGE / name / "results"
    manifest = json.loads((stored / "manifest.json").read_text())
    assert found[name]["cells"] == sum(not cell.get("control_of") for cell in manifest["cells"])
    assert found[name]["runs"] == len(pd.read_parquet(stored / "runs")) > 0
    assert found[name]["drawn"]
    if name in REPORTED:
        assert all(task in found[name]["page"] for task in manifest["tasks"])
    assert contents(copies / name / "results") == contents(stored)


@pytest.mark.parametrize("name", [name for name in FOLDERS if name != LAWS])
def test_a_folder_without_sizes_says_that_it_has_no_law(found, name):
    assert "a law needs a sweep over a positive number" in found[name]["fit"]
    assert found[name]["predict"] == found[name]["fit"]


def test_a_law_and_its_prediction_agree_with_the_release_that_wrote_the_folder(found):
    law, prediction = found[LAWS]["fit"], found[LAWS]["predict"]
    # That release left out the scatter between sizes, and gave the interval [0.723, 0.801].
    assert law["exponent"] == pytest.approx(0.761759, rel=1e-5)
    assert 0.7 < law["low"] < 0.723 and 0.801 < law["high"] < 0.82
    assert prediction["estimate"] == pytest.approx(12518, rel=0.1)
    assert "power law is supported from categories = 40 to 320" in found[LAWS]["page"]
