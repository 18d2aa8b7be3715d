"""A Ray cluster of several nodes on 127.0.0.1, which contacts no other address."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from gemmpick.bench.peers.isolation import environment

# Ray reads these when it is imported, and its nodes inherit them.
SETTINGS = {
    # Despite its name, on any system this makes a node's address the loopback. Otherwise Ray
    # finds it by opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}
os.environ.update(SETTINGS)

NODE = {
    "node_ip_address": "127.0.0.1",
    "num_cpus": 0,
    "resources": {"TPU": 0},  # a node that finds a TPU asks the cloud's metadata service about it
    "object_store_memory": 80 * 2**20,
    "include_dashboard": False,
    "include_log_monitor": False,
}


@contextmanager
def local_cluster(*gpus_per_node):
    """Yields the cluster, and its nodes other than the head. The GPUs need not exist."""
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before its settings were made"
    paths = filter(None, (str(Path(__file__).parents[2]), os.getenv("PYTHONPATH")))
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        environment(RAY_TMPDIR=folder, PYTHONPATH=os.pathsep.join(paths)),
        # Even with the dashboard and usage statistics off, this server queries cloud metadata.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        if os.getenv("CUDA_VISIBLE_DEVICES") == "":  # Ray would refuse to count any GPU
            del os.environ["CUDA_VISIBLE_DEVICES"]
        cluster = Cluster(enable_token_auth=False)
        try:
            cluster.add_node(no_monitor=True, **NODE)
            yield cluster, [cluster.add_node(num_gpus=gpus, **NODE) for gpus in gpus_per_node]
        finally:
            for each in [*cluster.worker_nodes, *filter(None, [cluster.head_node])]:
                cluster.remove_node(each, allow_graceful=False)
