from collections import Counter
from pathlib import Path

HARD = 2
"""The only one of the four replicates on which `Unreliable` goes wrong by default."""
SEARCH = {"trials": 12, "replicates": 2, "space": {"x": {"low": 0.0, "high": 1.0}}}


def unreliable(home, settings=None, **changes):
    task = f"{Path(__file__).with_name('unreliable.py')}:Unreliable"
    settings = {"task": task, "home": str(home), **(settings or {})}
    return {"name": "unreliable", "replicates": 4, "settings": settings, **changes}


def arm(fault, **changes):
    return {"name": fault, "settings": {"fault": fault}, **changes}


def attempts(home):
    """How often each fault has struck."""
    path = home / "attempts"
    return Counter(path.read_text().split() if path.exists() else [])
