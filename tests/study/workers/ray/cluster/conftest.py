"""The tests of this folder share one head. Each removes the nodes that it has added."""

import sys
from functools import partial

import pytest
import ray
from ray import cloudpickle
from ray.cluster_utils import Cluster

from metatransfer.study.workers.ray.compat import without_monitoring
from metatransfer.study.workers.ray.local_cluster import confinement
from tests.study.workers.ray.cluster import saboteur
from tests.study.workers.ray.helpers import agent_options, join_node


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A head without CPUs, on loopback, to which this process is connected."""
    head = {"num_cpus": 0, "include_dashboard": False, **agent_options()}
    with confinement(), without_monitoring(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        ray_cluster = Cluster(True, head_node_args=head, shutdown_at_exit=True)
        try:
            ray.init(ray_cluster.address, log_to_driver=False, logging_level="ERROR")
            yield ray_cluster
        finally:
            ray.shutdown()
            ray_cluster.shutdown()


@pytest.fixture
def add_node(cluster):
    """Adds nodes for one test."""
    before = set(cluster.worker_nodes)
    yield partial(join_node, cluster)
    for node in cluster.worker_nodes - before:
        cluster.remove_node(node)


@pytest.fixture
def sabotage(request, monkeypatch, tmp_path):
    """Makes the actors `Saboteur`s. Returns the folder of their log."""
    for module in (saboteur, sys.modules[request.module.__name__]):
        cloudpickle.register_pickle_by_value(module)
    # These tiny studies are then spread over the workers as large ones are.
    monkeypatch.setattr("metatransfer.study.scheduler.driver._SERVICE_SECONDS", 1e-9)
    monkeypatch.setattr("metatransfer.study.scheduler.queue._DISPATCH_SECONDS", 1e-9)

    def install(mischief=None):
        worker = partial(saboteur.Saboteur, folder=str(tmp_path), mischief=mischief)
        monkeypatch.setattr("metatransfer.study.workers.ray.pool.Worker", worker)
        return tmp_path

    return install
