import json
from pathlib import Path

import pandas as pd

from metatransfer.analysis.tables.overview import overview
from tests.study.helpers import run, table

CASES = Path(__file__).parent / "cases"
UNIT = {"low": 0.0, "high": 1.0}


def toy(settings=None, sweep=None, fresh=4, seed=0, **search):
    """A study of `toy.py`, which searches x and y unless told otherwise."""
    return {
        "name": "toy",
        "seed": seed,
        "replicates": fresh,
        "settings": {"task": f"{Path(__file__).with_name('toy.py')}:Toy", **(settings or {})},
        "sweep": sweep or {},
        "search": {"replicates": 1, "repeats": 1, "space": {"x": UNIT, "y": UNIT}} | search,
    }


def points(folder):
    """The searched values of each trial, in order."""
    return pd.DataFrame(map(json.loads, table(folder, "trials")["params"]))


def notes(status):
    """What the terminal prints below its table."""
    return "\n".join(overview(status._cells).notes)


def winner(study, folder):
    return run(study, folder)._cells[0].winners[0]
