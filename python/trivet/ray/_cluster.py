"""Joining a Ray cluster, or starting one."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray


def connect(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address` or at `$RAY_ADDRESS`. With neither, starts Ray for this machine alone.

    It does nothing once Ray has been initialised. The options are `ray.init`'s.
    """
    if ray.is_initialized():
        return
    if (address := address or os.environ.get("RAY_ADDRESS") or "local") != "local":
        ray.init(address, **options)
        return
    with on_loopback():
        ray.init(address, include_dashboard=False, **options)


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes that start meanwhile listen on the loopback interface, and contact nothing beyond it."""
    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        # Ray read the second variable when it was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With no dashboard this process serves only usage statistics, and probes cloud metadata even if they are off.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def keep_replica_on_loopback() -> None:
    """In a replica that is starting. Ray Serve gives it a port on every interface, even where its node has none."""
    from ray.serve._private import replica

    add_port, host = getattr(replica, "add_port_to_grpc_server", None), ray.util.get_node_ip_address()
    if add_port and host == "127.0.0.1":
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", host))
