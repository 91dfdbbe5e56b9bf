"""Which runs on fresh SCMs are missing, and what is set aside. Nothing is computed or stored."""

from types import SimpleNamespace
from unittest.mock import Mock, call

import numpy as np

from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study
from metatransfer.study.scheduler.fresh_runs import FreshRuns, Ledger, Winner
from metatransfer.study.storage.index import run_ids
from metatransfer.study.workers.jobs import JobMaker

SLOW, FAST = Winner(0, {"inner_lr": 0.1}), Winner(1, {"inner_lr": 1.0})
UNTUNED = Winner(None, {})
SEARCH = {"trials": 2, "space": {"inner_lr": [0.1, 1.0]}}


class Index:
    """Stands for `StoredRuns`. It has `replicates` of one cell and repeat, run under `winner`."""

    def __init__(self, cell_id, replicates, winner):
        self._key = cell_id, None if winner is UNTUNED else 0
        self._replicates, self._winner = np.array(replicates, int), winner

    def replicates(self, *key):
        return self._replicates if key == self._key else self._replicates[:0]

    def first_id(self, cell_id, repeat):
        return run_ids(cell_id, 0, "evaluation", [int(self._replicates[0])], self._winner.tuned)[0]


def fresh_runs(stored=(), failed=(), stored_winner=UNTUNED, **study):
    planned = plan_study(load_study({"replicates": 6} | study, None))
    cell_id, manifest = planned.cells[0].id, planned.manifest
    indexes = (Index(cell_id, replicates, stored_winner) for replicates in (stored, failed))
    jobs = JobMaker(planned.resolve, manifest, "cpu")
    ledger = Ledger(manifest, *indexes, writer=Mock(), jobs=jobs, done=len(stored))
    return FreshRuns(planned.cells, ledger), SimpleNamespace(ledger=ledger, cell_id=cell_id)


def replicates_of(jobs):
    return [job.replicates.tolist() for job in jobs]


def test_only_missing_runs_get_a_job_and_only_once():
    fresh, study = fresh_runs(stored=[0, 3], failed=[4])
    fresh.choose(None, [UNTUNED])
    jobs = fresh.take_jobs()
    assert replicates_of(jobs) == [[1, 2, 5], [4]]
    assert [job.is_rerun for job in jobs] == [False, True]
    assert not fresh.has_missing(None) and fresh.take_jobs() == []
    for job in jobs:
        fresh.count(job)
    assert fresh.finished == study.ledger.done == study.ledger.planned == 6


def test_stored_runs_beyond_the_wanted_ones_stand_in_for_none():
    fresh, _ = fresh_runs(stored=[0, 1, 2, 3, 4, 9])
    fresh.choose(None, [UNTUNED])
    assert replicates_of(fresh.take_jobs()) == [[5]]


def test_repeats_share_out_the_replicates_and_each_waits_for_its_winner():
    fresh, _ = fresh_runs(search=SEARCH | {"repeats": 2})
    assert fresh.take_jobs() == []
    for repeat, winner, replicates in (1, FAST, [1, 3, 5]), (0, SLOW, [0, 2, 4]):
        fresh.choose(repeat, [winner])
        [job] = fresh.take_jobs()
        assert (job.replicates.tolist(), job.spec.tuned) == (replicates, winner.tuned)


def test_stored_runs_stay_if_their_trial_wins_again():
    fresh, study = fresh_runs(range(6), stored_winner=SLOW, search=SEARCH)
    fresh.choose(0, [SLOW])
    assert fresh.take_jobs() == [] and study.ledger.writer.mock_calls == []


def test_stored_runs_are_set_aside_if_another_trial_wins():
    fresh, study = fresh_runs(range(5), [5], stored_winner=SLOW, search=SEARCH)
    fresh.choose(0, [FAST])
    assert study.ledger.writer.mock_calls == [call.supersede(study.cell_id, 0)]
    [job] = fresh.take_jobs()
    assert (job.replicates.tolist(), job.is_rerun, study.ledger.done) == ([*range(6)], False, 0)


def test_a_leader_that_loses_has_its_runs_written_before_they_are_set_aside():
    fresh, study = fresh_runs(search=SEARCH)
    fresh.choose(0, [SLOW], is_final=False)
    [early] = fresh.take_jobs()
    fresh.count(early.with_replicates(early.replicates[:2]))
    fresh.choose(0, [FAST])
    assert study.ledger.writer.mock_calls == [call.flush(), call.supersede(study.cell_id, 0)]
    [late] = fresh.take_jobs()
    assert fresh.is_wanted(late.spec) and not fresh.is_wanted(early.spec)
    assert (len(late.replicates), fresh.finished, study.ledger.done) == (6, 0, 0)


def test_controls_run_the_same_winner_on_the_same_replicates():
    fresh, study = fresh_runs(search=SEARCH, controls=True)
    fresh.choose(0, [FAST])
    jobs = fresh.take_jobs()
    assert len({job.spec.control for job in jobs}) == 3 and study.ledger.planned == 18
    assert replicates_of(jobs) == [[*range(6)]] * 3
    assert {job.spec.settings["inner_lr"] for job in jobs} == {1.0}


def test_a_front_is_planned_as_far_as_it_has_points():
    objectives = ["samples_to_converge", "episodes_to_converge"]
    fresh, study = fresh_runs(search=SEARCH | {"objective": objectives})
    assert study.ledger.planned == 6
    fresh.choose(0, [SLOW, FAST])
    assert [(job.spec.front_point, job.spec.trial) for job in fresh.take_jobs()] == [(0, 0), (1, 1)]
    assert study.ledger.planned == 12


def test_a_precision_asks_for_more_runs_until_it_is_met_twice():
    fresh, study = fresh_runs(replicates=100, precision=0.1)
    fresh.choose(None, [UNTUNED])
    asked = []
    while jobs := fresh.take_jobs():
        [job] = jobs
        fresh.count(job)
        wants_more = fresh.add_headlines(None, job.replicates, np.full(len(job.replicates), 50.0))
        asked.append((len(job.replicates), wants_more))
    assert asked == [(16, True), (4, False)] and study.ledger.planned == 20
