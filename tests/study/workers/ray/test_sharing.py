"""The pool fits actors of several sizes onto the nodes. A small simulation stands in for Ray."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from metatransfer import InputError
from metatransfer.study.workers.messages import BatchResult
from metatransfer.study.workers.placement import Kind, Placement
from metatransfer.study.workers.ray import cluster, pool
from metatransfer.tasks.core.cost import Resources

NAMES = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}
NODES = {"a": {"CPU": 4, "memory": 16e9}, "b": {"CPU": 8, "GPU": 2, "memory": 32e9}}
KINDS = [
    Kind(),
    Kind("cpu", Resources(cores=3)),
    Kind("cpu", Resources(cores=8)),
    Kind("cpu", Resources(memory=12 * 10**9)),
    Kind("cuda", Resources(gpu=0.5)),
    Kind("cuda", Resources(cores=2, gpu=2)),
]


class FakeRay:
    """Starts a waiting actor as soon as a node has room for it, the smallest first."""

    def __init__(self):
        self.now, self.actors, self.spawned = 0.0, [], 0

    def remote(self, _):
        def options(max_concurrency, **asked):
            needs = {NAMES[name]: amount or 0 for name, amount in asked.items()}
            return SimpleNamespace(remote=lambda: self.spawn(needs))

        return SimpleNamespace(options=options)

    def spawn(self, needs):
        actor = Actor(self, needs)
        self.actors.append(actor)
        self.spawned += 1
        return actor

    def wait(self, calls, **_):
        self.now += 0.25
        for actor in sorted(self.actors, key=lambda actor: actor.needs["CPU"]):
            for node, has in NODES.items():
                there = [actor, *(other for other in self.actors if other.node == node)]
                fits = all(sum(a.needs[k] for a in there) <= has.get(k, 0) for k in actor.needs)
                if fits and not actor.node:
                    actor.node, actor.ready_at = node, self.now + 2
        return [call for call in calls if call()], []

    def nodes(self):
        return [{"NodeID": node, "Alive": True, "Resources": has} for node, has in NODES.items()]

    def cluster_resources(self):
        return sum(map(Counter, NODES.values()), Counter())

    available_resources = cluster_resources

    def get(self, call):
        return call()

    def put(self, value):
        return value

    def kill(self, actor):
        self.actors.remove(actor)


class Actor:
    def __init__(self, ray, needs):
        self.ray, self.needs, self.node, self.ready_at = ray, needs, None, float("inf")
        self.start, self.run = (
            SimpleNamespace(remote=self._start),
            SimpleNamespace(remote=self._run),
        )

    def _start(self, *_):
        device = "cuda" if self.needs["GPU"] else "cpu"
        return lambda: self.ray.now >= self.ready_at and (self.node, {"device": device}, "")

    def _run(self, batch, patience):
        [(seconds, _)] = batch
        return lambda end=self.ray.now + seconds: self.ray.now >= end and BatchResult()


@pytest.fixture
def ray(monkeypatch):
    fake = FakeRay()
    for module in (pool, cluster):
        monkeypatch.setattr(module, "ray", fake)
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: fake.now))
    monkeypatch.setattr(pool.actor.Code, "at", lambda root: None)
    return fake


def finish(ray, runs, can_grow, seconds=lambda: 5, **options):
    """Run the given number of runs of each kind. Return the most of each that went at once."""
    actors = pool.ActorPool(cluster.Cluster(Placement(**options), can_grow), {}, print)
    left, running, most = Counter(runs), {}, Counter()
    cost = SimpleNamespace(seconds=1e6, preparation_seconds=0)
    while left.total() or running:
        assert ray.now < 2000, "some kind never got its turn"
        for worker in actors.idle():
            if left[kind := actors.offer(worker).kind]:
                left[kind], running[worker] = left[kind] - 1, kind
                job = SimpleNamespace(spec=seconds(), replicates=[0], cost=cost, failures=())
                actors.submit(worker, [job])
        most |= Counter(running.values()) + Counter(all=len(running))
        for worker, _ in actors.wait(+left, block=True):
            del running[worker]
    return most


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("workers", [None, 1, 3])
@pytest.mark.parametrize("can_grow", [False, True])
def test_all_sizes_finish_and_none_waits_for_an_idle_actors_release(
    ray, monkeypatch, can_grow, workers, seed
):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 1e9)
    random = Random(seed)
    runs = {kind: random.randint(1, 6) for kind in random.sample(KINDS, 4)}
    most = finish(ray, runs, can_grow, lambda: random.uniform(1, 15), workers=workers)
    assert most["all"] <= (workers or 12)


@pytest.mark.parametrize(("kind", "fitting"), list(zip(KINDS, [12, 3, 1, 3, 4, 1], strict=True)))
def test_as_many_go_at_once_as_fit_and_no_more_actors_start(ray, kind, fitting):
    assert finish(ray, {kind: 24}, can_grow=False)[kind] == ray.spawned == fitting


def test_small_runs_fill_the_room_beside_a_large_one(ray):
    assert finish(ray, {KINDS[0]: 4, KINDS[2]: 1}, can_grow=False)["all"] == 5


@pytest.mark.parametrize("workers", [None, 2])
def test_a_request_that_no_node_meets_holds_up_no_other_and_says_what_it_waits_for(ray, workers):
    large, done = Kind("cpu", Resources(cores=10, memory=2 * 10**9)), []
    wanted = "with 10 CPU and 2 GB of memory each, .* 12 of 12 CPUs .* no node that large"
    with pytest.raises(InputError, match=f"No worker for 30 s: wanted . {wanted}"):
        finish(
            ray, {large: 3, Kind(): 5}, True, lambda: done.append(1) or 5, wait=30, workers=workers
        )
    assert len(done) == 5
    with pytest.raises(InputError, match=f"This machine is too small: wanted 1 {wanted}"):
        finish(ray, {large: 3}, can_grow=False)
