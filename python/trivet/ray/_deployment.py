"""The server as a Ray Serve application."""

from collections.abc import Mapping
from typing import Any

import ray
from starlette.applications import Starlette

from trivet import Error, Pool
from trivet import _arguments as arguments
from trivet._arguments import FilePath
from trivet.ray._cluster import connect, keep_replica_on_loopback
from trivet.ray._shared_model import SharedModel
from trivet.serve import Limits, create_app


def deployment(
    models: Mapping[str, SharedModel | FilePath],
    *,
    replicas: int = 1,
    cpus: float = 1,
    gpus: float | None = None,
    limits: Limits | None = None,
    pool_options: Mapping[str, Any] | None = None,
    **serve_options: Any,
) -> Any:
    """The application of `trivet.serve`, for `ray.serve.run`.

    Args:
        models: by the names that they are served under.
        cpus: for each replica.
        gpus: likewise. By default 1 if the cluster has any, and otherwise 0.
        limits: of each replica.
        pool_options: `trivet.Pool`'s.
        serve_options: further ones for `ray.serve.deployment`.
    """
    from ray import serve  # It takes a second, which a predictor's workers need not spend.

    arguments.check_mapping(models, "models")
    if arguments.whole_number(replicas, "replicas", bits=31) == 0:
        raise Error("replicas must be at least 1")
    shared = {name: each if isinstance(each, SharedModel) else SharedModel(each) for name, each in models.items()}
    limits = limits or Limits()
    pool_options = {"max_queue": limits.max_queue, **(pool_options or {})}
    connect()
    if gpus is None:
        gpus = 1 if ray.cluster_resources().get("GPU") else 0

    def build() -> Starlette:
        keep_replica_on_loopback()
        return create_app({name: Pool(each.load(), **pool_options) for name, each in shared.items()}, limits)

    options = {
        "name": "trivet",
        "num_replicas": None if "autoscaling_config" in serve_options else replicas,
        "max_ongoing_requests": limits.max_queue,
        "max_queued_requests": limits.max_queue,
        **serve_options,
        "ray_actor_options": {"num_cpus": cpus, "num_gpus": gpus, **serve_options.get("ray_actor_options", {})},
    }
    given = {name: value for name, value in options.items() if value is not None}
    return serve.deployment(**given)(serve.ingress(build)()).bind()
