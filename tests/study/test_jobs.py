from collections import Counter

import pytest

from study.cells import expand
from study.jobs import Job, JobQueue
from study.resolve import Resolver
from study.source import load_study
from tasks.contract import Cost, Item
from tasks.streams import Address


def jobs(count, seconds, preparing=0.0, trial=0):
    [cell] = expand(load_study({"seed": 0}), Resolver())
    cost = Cost(seconds, preparing, 0, 0)
    items = (Item({}, Address(0, "tuning", replicate)) for replicate in range(count))
    return [Job(cell, item, {}, 0, trial, "key", cost) for item in items]


def take(queue, worker, alive=(0, 1)):
    return [job.item.address.replicate for job in queue.take(worker, 2, set(alive))]


def test_one_cell_is_shared_by_all_workers():
    queue = JobQueue()
    queue.add(jobs(6, 0.01))
    assert (take(queue, 0), take(queue, 1), bool(queue)) == ([0, 1, 2], [3, 4, 5], False)


def test_batches_are_cut_by_time():
    queue = JobQueue()
    queue.add(jobs(100, 4.0))
    assert take(queue, 0) == [0, 1, 2]


def test_a_costly_replicate_waits_for_the_worker_that_holds_it_while_that_lives():
    queue = JobQueue()
    queue.add(jobs(4, 0.01, preparing=10))
    first = take(queue, 0), take(queue, 1)
    queue.add(jobs(4, 0.01, preparing=10))
    assert take(queue, 1) == first[1]
    assert take(queue, 1) == []
    assert take(queue, 1, alive=[1]) == first[0]


@pytest.mark.parametrize(("preparing", "trials", "replicates"), [(0, 2, 6), (1, 4, 3)])
def test_workers_share_out_trials_only_where_nothing_is_prepared(preparing, trials, replicates):
    queue = JobQueue()
    for trial in range(4):
        queue.add(jobs(6, 0.01, preparing, trial))
    assert (
        list(Counter(job.trial for job in queue.take(0, 2, {0, 1})).values())
        == [replicates] * trials
    )
