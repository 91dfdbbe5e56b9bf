"""The curves that a cell's runs or trials have reported, thinned so that they are quick to draw."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.curves import read_curves, read_names
from metatransfer.analysis.results.frames import FrameResults
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import CURVE_KEYS

STEP, EPISODES, TRIAL = "step", "episodes_seen", "trial"
MEDIAN, LONGER, DONE, WINNER = "median", "beyond the shortest run", "ran to its end", "winner"
RUNNING, FAILED, STOPPED = "not finished yet", "failed", "stopped early"
MAX_ALIKE, MAX_ALONE = 100, 10
"""A cell uses this many runs that ended alike, and draws this many of a kind by themselves."""
_POINTS = 80
"""A curve keeps this many points at even distances, and a quarter as many more near its start."""


class ReportedCurve(NamedTuple):
    """Holds the curve of one run, or a median with its quartiles. `state` says which."""

    state: str
    label: str
    x: Floats
    y: Floats
    band: Sequence[Floats] = ()


def reported_names(cells: Sequence[CellResults]) -> list[str]:
    """Return every name that has been reported so far in the folders of some cells."""
    folders = dict.fromkeys(c.results for c in cells if not isinstance(c.results, FrameResults))
    return list(dict.fromkeys(name for results in folders for name in read_names(results)))


def reported_curves(
    cell: CellResults, tuning: bool, axis: str = STEP
) -> dict[str, list[ReportedCurve]]:
    """Return by name the curve of each trial, or else the runs' median and those outside it."""
    curves, counts = defaultdict(list), Counter[str]()
    for state, label, rows in (_trials if tuning else _runs)(cell):
        counts[state] += 1
        if counts[state] > MAX_ALIKE or axis not in rows:
            continue
        x = rows[axis].to_numpy(float)
        if axis == STEP:  # Steps that begin again at an update are laid end to end.
            x = x + np.append(0, np.where(np.diff(x) > 0, 0, x[:-1] + (x[1:] == 0))).cumsum()
        for name in (name for name in rows.columns if name not in CURVE_KEYS):
            y = rows[name].to_numpy(float)
            if len(kept := np.flatnonzero(np.isfinite(x + y))):
                kept = _thin(kept[np.append(np.diff(x[kept]) > 0, True)])
                curves[name].append(ReportedCurve(state, label, x[kept], y[kept]))
    return {name: each if tuning else _pool(each) for name, each in curves.items()}


def _runs(cell: CellResults) -> Iterator[tuple[str, str, pd.DataFrame]]:
    failed = set(cell.units.replicates[cell.failed])
    table = read_curves(cell.results, cell.record.cell_id)
    for (replicate, is_running), rows in table.groupby(["replicate", "is_running"]):
        state = RUNNING if is_running else FAILED if replicate in failed else DONE
        yield state, f"replicate {replicate}", rows


def _trials(cell: CellResults) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the first run of each trial, which is the one that may be stopped early."""
    states: dict[object, str] = {}
    for trial in cell.trials.to_dict("records"):
        is_stopped = pd.notna(trial.get("stopped_at_step"))
        state = FAILED if trial.get("failed") else STOPPED if is_stopped else DONE
        states[trial["repeat"], trial["trial"]] = state
    states |= {(repeat, s.winner): WINNER for repeat, s in cell.selections.items() if s.has_best}
    table = read_curves(cell.results, cell.record.cell_id, tuning=True)
    for key, rows in table[table["stage"] == 0].groupby(["repeat", "trial"]):
        first = rows[rows["replicate"] == rows["replicate"].min()]
        yield states.get(key, RUNNING), "search {}, trial {}".format(*key), first


def _thin(values: np.ndarray) -> np.ndarray:
    places = np.linspace(1, len(values), _POINTS), np.geomspace(1, len(values), _POINTS // 4)
    return values[np.unique(np.concatenate(places).round().astype(int)) - 1]


def _pool(curves: Sequence[ReportedCurve]) -> list[ReportedCurve]:
    """Take quartiles where all finished runs have a curve, so that none jumps as a run ends."""
    done = [curve for curve in curves if curve.state == DONE]
    alone = [c for s in (RUNNING, FAILED) for c in [c for c in curves if c.state == s][:MAX_ALONE]]
    if not done:
        return alone
    x = np.unique(np.concatenate([curve.x for curve in done]))
    x = x[(x >= max(curve.x[0] for curve in done)) & (x <= min(curve.x[-1] for curve in done))]
    if not len(x):
        return [*done[:MAX_ALONE], *alone]
    x = _thin(x) if len(x) > max(len(curve.x) for curve in done) else x
    values = [np.interp(x, curve.x, curve.y) for curve in done]
    low, y, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="inverted_cdf")
    for curve in [curve for curve in done if curve.x[-1] > x[-1]][:MAX_ALONE]:
        rest = np.append(x[-1], curve.x[curve.x > x[-1]])
        alone.append(ReportedCurve(LONGER, curve.label, rest, np.interp(rest, curve.x, curve.y)))
    return [ReportedCurve(MEDIAN, "", x, y, (low, high)), *alone]
