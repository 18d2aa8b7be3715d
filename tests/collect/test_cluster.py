"""A real Ray cluster of several nodes on this machine."""

import math
import os
import socket
from importlib import import_module
from importlib.util import find_spec

import pytest

from gemmpick.collect import opening
from gemmpick.collect.collector import collect
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import load
from gemmpick.kernels.dense import families
from tests.collect.faults import GOOD, CrowdedBenchmarker
from tests.collect.local_ray import local_cluster
from tests.collect.replay import ReplaySource
from tests.collect.replayed import COUNTS, timings
from tests.conftest import HAS_GPU
from tests.dataset.samples import GPU, SETUP, dataset, results

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the cluster extra")


@pytest.mark.skipif(HAS_GPU, reason="pretends to GPUs that a machine with real ones may not have")
def test_a_node_that_ends_midway_costs_nothing(tmp_path, library_is_absent):
    out, stored, arrived = tmp_path / "out.parquet", timings(), []
    with (
        local_cluster(2, 1) as (cluster, nodes),
        opening.on_cluster(cluster.address, lambda _: ReplaySource(stored, 0.3)) as [source],
    ):

        def end_a_node(sweep):
            arrived.append(sweep.problem)
            if len(arrived) == 4:
                cluster.remove_node(nodes[0], allow_graceful=False)

        with pytest.warns(UserWarning, match="others do its work: the Ray node") as caught:
            collect(source, COUNTS, families.space(), out, math.inf, on_sweep=end_a_node)
        assert sum("is left out" in str(each.message) for each in caught) == 2
        with pytest.raises(InputError, match=r"^the replayed dataset has no timings of 3x3x3"):
            list(source.measure([Job(Problem(3, 3, 3), (VENDOR,))], math.inf))
    assert sorted(arrived, key=str) == sorted(COUNTS, key=str)
    assert results(load([out])) == results(stored)


@pytest.mark.skipif(HAS_GPU, reason="the next test does this on the card")
def test_an_actor_runs_the_live_source_and_passes_on_its_warnings():
    def opener(cards):
        return LiveSource(60, CrowdedBenchmarker, cards=cards)

    jobs = [Job(Problem(m, 16, 16, dtype="float16"), (GOOD, VENDOR)) for m in (16, 17)]
    with (
        local_cluster(1) as (cluster, _),
        opening.on_cluster(cluster.address, opener) as [source],
        pytest.warns(UserWarning, match="GPU 0 of 127.0.0.1.*another process"),
    ):
        sweeps = list(source.measure(jobs, math.inf))
    assert [row.outcome for each in sweeps for row in each.measurements] == ["ok"] * 4


@pytest.mark.skipif(HAS_GPU, reason="pretends to GPUs that a machine with real ones may not have")
def test_each_actor_sees_one_card_even_where_ray_would_show_it_all(monkeypatch):
    def opener(cards):
        shown = GPU._replace(name=os.environ["CUDA_VISIBLE_DEVICES"])
        return ReplaySource(dataset(setup=SETUP._replace(gpu=shown)))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
    with local_cluster(2) as (cluster, _), opening.on_cluster(cluster.address, opener) as found:
        assert [source.setup.gpu.name for source in found] == ["2", "5"]


def test_a_node_that_lacks_a_package_is_told_what_to_install():
    class Opener:
        def __reduce__(self):  # fails as it is unpickled, as the real one does without torch
            return import_module, ("absent_package",)

    with (
        local_cluster(1) as (cluster, _),
        pytest.raises(InputError, match=r"needs gemmpick\[gpu\] installed .*absent_package"),
        opening.on_cluster(cluster.address, Opener()),
    ):
        pass


@pytest.mark.gpu
def test_collect_through_ray_on_the_card(cli, tmp_path):
    (tmp_path / "one.csv").write_text("m,n,k\n1024,1024,256\n")
    with local_cluster(1) as (cluster, _):
        done = cli("collect", "--workload", "one.csv", "--out", "d", "--ray", cluster.address)
    assert done.returncode == 0, done.stderr
    outcomes = load([tmp_path / "d"]).rows["outcome"]
    assert (outcomes == "ok").sum() > 20
    assert set(outcomes) <= {"ok", "infeasible"}


def test_a_node_with_other_kernels_is_refused():
    with pytest.raises(InputError, match="other code of the dense tma kernels"):
        opening._open_on_node(60, opening._family_digests() | {"dense tma": "older"}, 1)


@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{port}", "refused"), ("local", "HOST:PORT"), ("", "HOST:PORT")],
)
def test_an_address_with_no_cluster(address, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with (
            pytest.raises(InputError, match=f"cannot join a Ray cluster .*{cause}"),
            opening.open_source(address.format(port=deaf.getsockname()[1])),
        ):
            pass


def test_a_head_that_answers_and_then_fails_gives_one_message(monkeypatch):
    import ray

    def fail(*_, **__):
        raise ray.exceptions.RpcError("the connection was reset")

    monkeypatch.setattr(ray, "init", fail)
    with (
        socket.create_server(("127.0.0.1", 0)) as head,
        pytest.raises(InputError, match=r"cannot join a Ray cluster .*was reset"),
        opening.open_source(f"127.0.0.1:{head.getsockname()[1]}"),
    ):
        pass
