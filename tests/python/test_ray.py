"""The deployment and the predictor, on a local Ray cluster of two nodes that have a cache folder each."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import trivet
from onnx_helpers import normal, parse
from serve_helpers import LINEAR, Endpoint, W, serving

pytestmark = pytest.mark.full
ROWS = 20_000


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """With a home folder of its own, in which Ray finds a cluster's configuration, and so looks for no cloud."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield pytest.importorskip("ray")


@pytest.fixture(scope="class")
def cluster(ray, tmp_path_factory):
    from ray.cluster_utils import Cluster

    from trivet.ray import connect
    from trivet.ray._cluster import on_loopback

    with on_loopback(), pytest.MonkeyPatch.context() as patch:
        nodes = Cluster()
        nodes.caches = [tmp_path_factory.mktemp("cache") for _ in range(2)]
        try:
            for cache in nodes.caches:
                patch.setenv("TRIVET_CACHE_DIR", str(cache))
                nodes.add_node(num_cpus=2, include_dashboard=False, dashboard_agent_listen_port=0)
            connect(nodes.address)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture
def linear(tmp_path):
    onnx.save(LINEAR, tmp_path / "linear.onnx")
    return tmp_path / "linear.onnx"


def features(ids):
    return np.float32(np.sin(np.outer(ids, [1, 2, 3, 4])))


def on_each_node(ray, task):
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
    return [ray.remote(task).options(scheduling_strategy=place).remote() for place in places]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class TestTwoNodes:
    def test_a_portable_engine_is_built_once_for_both(self, ray, cluster, nvrtc, linear, tmp_path):
        from trivet.ray import SharedModel

        trivet.compile(linear, target="sm_90", portable=True).save(tmp_path / "engine")
        shared, x = SharedModel(tmp_path / "engine"), normal(2, 4)
        (tmp_path / "engine").unlink()
        answers = ray.get(on_each_node(ray, lambda: shared.load().run({"x": x})["y"]))
        np.testing.assert_allclose(answers, [x @ W] * 2, rtol=1e-5, atol=1e-6)
        assert sorted(any(cache.glob("engines/*")) for cache in cluster.caches) == [False, True]

    def test_a_node_takes_over_from_a_builder_that_has_died(self, ray, cluster, linear):
        from trivet.ray import SharedModel

        shared = SharedModel(linear)
        assert ray.get(shared._shelf.claim.remote("cpu", "one that never renews its lease"))
        assert ray.get(on_each_node(ray, lambda: shared.load().device), timeout=120) == ["cpu"] * 2
        # As when the program that shared it has ended
        ray.kill(shared._shelf)
        assert ray.get(on_each_node(ray, lambda: shared.load().device), timeout=120) == ["cpu"] * 2

    def test_the_deployment_goes_on_when_a_replica_is_killed(self, ray, cluster, linear):
        from ray import serve

        from trivet.ray import deployment

        def replicas():
            details = serve.context._get_global_client().get_serve_details()["applications"]["default"]
            return [each for each in details["deployments"]["trivet"]["replicas"] if each["state"] == "RUNNING"]

        with socket.create_server(("127.0.0.1", 0)) as free:
            server = Endpoint(free.getsockname()[1])
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": server.port})
        try:
            serve.run(deployment({"linear": linear}, replicas=2, max_replicas_per_node=1))
            linear.unlink()
            assert len({each["node_id"] for each in replicas()}) == 2
            assert server.ask("/v2/models/linear")[1]["device"].startswith("CPU")
            assert {server.infer(normal(2, 4, seed=seed)) for seed in range(20)} == {200}
            assert server.infer(normal(2, 5)) == 400

            os.kill(killed := replicas()[0]["pid"], signal.SIGKILL)
            statuses = []

            def has_recovered():
                statuses.extend(server.infer(normal(1, 4, seed=len(statuses))) for _ in range(10))
                return len({each["pid"] for each in replicas()} - {killed}) == 2

            eventually(has_recovered)
            print(f"{statuses.count(200)} of {len(statuses)} requests were answered meanwhile")
            # One may have reached the replica as it died.
            assert set(statuses[1:]) == {200}
        finally:
            serve.shutdown()

    @pytest.mark.parametrize("victim", ["worker", "node"])
    def test_a_batch_job_loses_and_repeats_no_row(self, ray, cluster, linear, tmp_path, victim):
        from trivet.ray import Predictor, SharedModel

        (second,), marker = cluster.worker_nodes, tmp_path / "stuck"
        second_id = second.node_id

        class Doomed(Predictor):
            """On the second node it stops once in the middle of a block, until it is killed."""

            batches = 0

            def __call__(self, batch):
                self.batches += 1
                if ray.get_runtime_context().get_node_id() == second_id and self.batches == 8 and not marker.exists():
                    marker.write_text(str(os.getpid()))
                    time.sleep(600)
                time.sleep(0.02)
                return super().__call__(batch)

        def kill():
            pid = int(eventually(lambda: marker.exists() and marker.read_text()))
            if victim == "node":
                cluster.remove_node(second, allow_graceful=False)
            else:
                os.kill(pid, signal.SIGKILL)

        shared = SharedModel(linear, shapes={"x": ((1, 4), (32, 4), (32, 4))})
        table = features(range(ROWS))
        rows = ray.data.range(ROWS, override_num_blocks=40).map_batches(lambda batch: batch | {"x": table[batch["id"]]})
        job = rows.map_batches(
            Doomed,
            fn_constructor_args=[shared],
            batch_size=100,
            compute=ray.data.ActorPoolStrategy(size=2),
            num_cpus=1,
        )
        with ThreadPoolExecutor() as threads:
            killer = threads.submit(kill)
            batches = list(job.iter_batches(batch_size=None))
            killer.result(0)
        ids, y = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "y"))
        np.testing.assert_array_equal(np.sort(ids), np.arange(ROWS))
        np.testing.assert_allclose(y, features(ids) @ W, rtol=1e-4, atol=1e-5)


def test_the_command_starts_ray_by_itself(ray, linear):
    with serving(linear, "--replicas=3", "--device=cpu") as server:
        assert server.infer(normal(3, 4)) == 200


@pytest.mark.parametrize("example", ["ray_serve", "ray_data"])
def test_the_examples(ray, example):
    command = [sys.executable, "-m", f"examples.serving.{example}"]
    assert "agree" in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=300)


@pytest.mark.parametrize("batch", ["1", "4", "n"])
@pytest.mark.parametrize("rows", [0, 3, 9])
def test_a_predictor_fits_any_batch_to_its_engine(ray, tmp_path, batch, rows):
    from trivet.ray import Predictor

    onnx.save(
        parse(f"(float[{batch}, 4] x) => (float[{batch}, 3] y) {{ y = MatMul (x, w) }}", w=W), tmp_path / "m.onnx"
    )
    columns = {"id": np.arange(rows), "x": features(range(rows))}
    result = Predictor(tmp_path / "m.onnx")(columns)
    assert list(result) == ["id", "y"]
    np.testing.assert_allclose(result["y"], columns["x"] @ W, rtol=1e-2, atol=1e-2)


def test_a_predictor_says_what_it_lacks(ray, linear, tmp_path):
    from trivet.ray import Predictor

    with pytest.raises(trivet.Error, match=r"input 'x' is not among the columns \['data'\]"):
        Predictor(linear)({"data": normal(2, 4)})
    onnx.save(parse("(float[n, 4] x) => (float[4, n] y) { y = Transpose (x) }"), tmp_path / "m.onnx")
    with pytest.raises(trivet.Error, match="its first axis is not the rows"):
        Predictor(tmp_path / "m.onnx")({"x": normal(2, 4)})
