"""Some stored trials get another attempt before a study goes on.

A trial that timed out does once the limit is higher. So do the last trials of a search, if they
and all its reported runs have failed, since their class had then stopped working altogether. What
was proposed from their scores is set aside too, so the search ends as if they had never failed.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.searches.selection import Trial, race_sizes
from metatransfer.schema import FAILED_STATUSES
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.study.search.tuning import Search
from metatransfer.study.storage.index import StoredRaces, StoredTrials
from metatransfer.study.storage.store import Store, is_among

_Key = tuple[str, int]
"""A search is known by its cell's id and its repeat."""


def reopen_searches(store: Store) -> int:
    """Move the trials that get another attempt, and all that follows, aside. Return how many."""
    results = Results(store.folder, store.manifest)
    with_failures = _searches(results, "trials", pc.field("failure").is_valid())
    with_failures |= _searches(results, "races", pc.field("failure").is_valid())
    if not with_failures:
        return 0
    cells = {cell.cell_id: cell for cell in store.manifest.cells}
    trials, races = StoredTrials(results), StoredRaces(results)
    working = _searches(results, "runs", ~pc.field("status").isin(FAILED_STATUSES))
    due: set[tuple[str, int, int]] = set()
    later: set[tuple[str, int, int]] = set()
    reopened: set[_Key] = set()
    for key in with_failures:
        cell = cells[key[0]]
        if cell.removed or not (cell.search and cell.search.sampler in SAMPLERS):
            continue  # Its trials could not be proposed or run again.
        search = Search(store.manifest, cell, key[1], trials.of(*key), races.of(*key))
        numbers = set(_due_trials(search.finished, cell, key in working))
        if numbers or any(_is_due(t, cell, key in working) for t in search.races.values()):
            reopened.add(key)
        if numbers:
            due |= {(*key, number) for number in numbers}
            next_round = search.round_of(min(numbers)).stop
            later |= {(*key, number) for number in search.finished if number >= next_round}
            for other in _dependent_cells(cell, min(numbers), cells):
                reopened.add((other, key[1]))
                later |= {(other, key[1], number) for number in trials.of(other, key[1])}
    # The due trials go last: until then, a driver that follows a kill comes to the same result.
    columns = "cell_id", "repeat", "trial"
    followers = defaultdict(list)
    for cell_id, root in results.roots.items():
        followers[root.cell_id].append(cell_id)
    stale = {(each, *trial) for cell_id, *trial in due | later for each in followers[cell_id]}
    store.supersede("runs", is_among(columns, stale))
    store.supersede("races", is_among(columns[:2], reopened))
    for moved in later - due, due:
        store.supersede("trials", is_among(columns, moved))
    store.drop_unscored_curves(keep=True)
    return len(due | later)


def supersede_earlier_races(store: Store) -> None:
    """Move aside what searches have raced before they gained trials, or lost their race."""
    results = Results(store.folder, store.manifest)
    cells = {cell.cell_id: cell for cell in store.manifest.cells}
    keys = results.arrow("races", ["cell_id", "repeat"]).to_pydict()
    counts: Counter[_Key] = Counter(zip(keys["cell_id"], keys["repeat"], strict=True))
    sizes = {name: sum(race_sizes(cell.search)) for name, cell in cells.items() if cell.search}
    crowded = [key for key, count in counts.items() if count > sizes.get(key[0], count)]
    if not crowded:
        return
    trials, races, unused = StoredTrials(results), StoredRaces(results), []
    for key in crowded:
        search = Search(store.manifest, cells[key[0]], key[1], trials.of(*key), races.of(*key))
        if (outcome := search.outcome()).winners:
            unused += [(*key, *stage) for stage in search.races if stage not in outcome.raced]
    store.supersede("races", is_among(["cell_id", "repeat", "trial", "stage"], unused))
    store.drop_unscored_curves(keep=True)


def _searches(results: Results, table: str, where: pc.Expression) -> set[_Key]:
    rows = results.arrow(table, ["cell_id", "repeat"], where).group_by(["cell_id", "repeat"])
    return set(zip(*rows.aggregate([]).to_pydict().values(), strict=True))


def _due_trials(trials: dict[int, Trial], cell: CellRecord, is_working: bool) -> Iterator[int]:
    for number in sorted(trials, reverse=True):
        is_working = is_working or trials[number].ranked_score is not None
        if _is_due(trials[number], cell, is_working):
            yield number


def _is_due(trial: Trial, cell: CellRecord, is_working: bool) -> bool:
    if trial.timed_out_after:
        return trial.timed_out_after < (cell.time_limit or math.inf)
    return bool(trial.failure) and trial.ranked_score is None and not is_working


def _dependent_cells(source: CellRecord, trial: int, cells: dict[str, CellRecord]) -> set[str]:
    """Return the cells whose first trials depend on a trial of `source`, also through others."""
    found: set[str] = set()
    waiting = [(source.cell_id, trial)]
    while waiting:
        changed, first_changed = waiting.pop()
        for cell in cells.values():
            trials_used = cell.search.starts_from.get(changed, 0) if cell.search else 0
            if first_changed < trials_used and cell.cell_id not in found:
                found.add(cell.cell_id)
                waiting.append((cell.cell_id, 0))
    return found - {source.cell_id}
