"""The ASGI application."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from trivet import Error, Pool, trivet_version
from trivet.serve._bodies import Budget, Limits, length_header, receive_body, send_response
from trivet.serve._protocol import VERSION, Refusal, Signature, to_json

__all__ = ["Limits", "create_app"]

_JSON_LENGTH = "Inference-Header-Content-Length"
_CLIENT_LEFT = 499  # Only the metrics see it.
# The runtime's errors have no codes, so these know them by their messages.
_STATUSES = {
    400: re.compile("the model cannot run|the inputs "),
    413: re.compile("a tensor of shape .* is too large"),
    503: re.compile(r"the pool is closed|the pool's queue is full|out of (\w+ )?memory"),
}
_FATAL = re.compile("the GPU is lost to this process|the CUDA context has ended")
_BUCKETS = [scale * 10.0**power for power in range(-3, 2) for scale in (1, 2.5, 5)]


def create_app(pools: Mapping[str, Pool | Sequence[Pool]], limits: Limits | None = None) -> Starlette:
    """Serves each pool under its name, and closes them at its end. A list is of one model on several devices."""
    server = _Server(pools, limits or Limits())

    def get(path: str, answer: Callable[[Request], Any], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            return _json(answer(request))

        return Route(path, endpoint, methods=[method])

    def refuse_loading(_: Request) -> None:
        raise Refusal(400, "this server has only the models that were named when it started")

    extensions = ["binary_tensor_data", "model_configuration"]
    routes = [
        get("/v2", lambda _: {"name": "trivet", "version": trivet_version, "extensions": extensions}),
        get("/v2/health/live", lambda _: server.if_healthy({"live": True})),
        get("/v2/health/ready", lambda _: server.if_healthy({"ready": True})),
        get("/v2/repository/index", lambda _: [each.entry() for each in server.models.values()], "POST"),
        get("/v2/repository/models/{name}/{action}", refuse_loading, "POST"),
        Route("/metrics", server.metrics),
    ]
    for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
        routes += [
            Route(f"{model}/infer", server, methods=["POST"]),
            get(model, lambda request: server.model_of(request).metadata()),
            get(
                f"{model}/ready",
                lambda request: server.if_healthy({"name": server.model_of(request).name, "ready": True}),
            ),
            get(f"{model}/config", lambda request: server.model_of(request).signature.config()),
        ]
    handlers = dict.fromkeys((Refusal, HTTPException, Exception), _on_error)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=server.lifespan)


class _Model:
    """A name, with a pool on each device."""

    def __init__(self, name: str, pools: Pool | Sequence[Pool]) -> None:
        if not name or "/" in name or not name.isprintable():
            raise Error(f"{name!r} cannot be a model's name in a URL")
        self.name = name
        self.pools = list(pools) if isinstance(pools, Sequence) else [pools]
        if not self.pools or not all(isinstance(pool, Pool) for pool in self.pools):
            raise Error(f"model {name!r} needs a trivet.Pool, or a list of them")
        if len({(*pool.model.inputs, None, *pool.model.outputs) for pool in self.pools}) > 1:
            raise Error(f"the pools of model {name!r} differ in their inputs or outputs")
        self.signature = Signature(name, self.pools[0].model)
        self.under_way = dict.fromkeys(self.pools, 0)

    def entry(self) -> dict[str, str]:
        return {"name": self.name, "version": VERSION, "state": "READY"}

    def metadata(self) -> dict[str, Any]:
        device = "; ".join(pool.model.device_description for pool in self.pools)
        return self.signature.metadata() | {"device": device, "max_batch": self.pools[0].max_batch}

    @contextlib.contextmanager
    def admit(self, most: int) -> Iterator[Pool]:
        """Gives the pool with the least to do."""
        if sum(self.under_way.values()) >= most:
            raise Refusal(503, f"model {self.name!r} has its limit of {most} requests under way: try again later")
        pool = min(self.under_way, key=self.under_way.__getitem__)
        self.under_way[pool] += 1
        try:
            yield pool
        finally:
            self.under_way[pool] -= 1


class _Server(Collector):
    """Calling it answers a request to infer. All of it runs on the event loop's thread."""

    def __init__(self, pools: Mapping[str, Pool | Sequence[Pool]], limits: Limits) -> None:
        self.models = {name: _Model(name, each) for name, each in pools.items()}
        self._limits = limits
        self._fatal_error: str | None = None
        self._budget = Budget(limits.max_buffered)
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "trivet_requests", "Requests to infer, by HTTP status", ["model", "code"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "trivet_request_seconds", "Time to answer with outputs", ["model"], buckets=_BUCKETS, registry=registry
        )
        for name in self.models:
            self._requests.labels(name, 200)
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    @contextlib.asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        for model in self.models.values():
            for pool in model.pools:
                await asyncio.to_thread(pool.close)

    def model_of(self, request: Request) -> _Model:
        name, version = request.path_params["name"], request.path_params.get("version", VERSION)
        if name not in self.models:
            raise Refusal(404, f"there is no model {name[:200]!r}; the server has {list(self.models)}")
        if version != VERSION:
            raise Refusal(404, f"model {name!r} has no version {version[:40]!r}, but only {VERSION}")
        return self.models[name]

    def if_healthy(self, answer: dict[str, Any]) -> dict[str, Any]:
        """After a fatal error only a new process helps, so whatever watches this one must hear of it."""
        if self._fatal_error:
            raise Refusal(503, self._fatal_error)
        return answer

    async def metrics(self, _: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type="text/plain; version=0.0.4")

    def collect(self) -> Iterator[Metric]:
        runs = CounterMetricFamily("trivet_runs", "Runs of the engine, each for one batch", labels=["model"])
        under_way = GaugeMetricFamily("trivet_requests_under_way", "Accepted, and not yet answered", labels=["model"])
        for name, model in self.models.items():
            runs.add_metric([name], sum(pool.statistics.runs for pool in model.pools))
            under_way.add_metric([name], sum(model.under_way.values()))
        yield from (runs, under_way)
        yield GaugeMetricFamily("trivet_buffered_bytes", "Held for the requests under way", self._budget.held)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        upload = _Upload(receive)
        request, start, model, status = Request(scope, upload.receive), time.perf_counter(), None, 500
        try:
            model = self.model_of(request)
            with model.admit(self._limits.max_queue) as pool, self._budget.share() as hold:
                response = await self._infer(request, model.signature, pool, hold)
                status = 200
                self._seconds.labels(model.name).observe(time.perf_counter() - start)
                await send_response(response, send, self._limits)
            return
        except Refusal as refusal:
            status, response = refusal.status, _error(refusal.status, str(refusal))
        except ClientDisconnect:
            status = _CLIENT_LEFT
            return
        finally:
            if model:
                self._requests.labels(model.name, status).inc()
        if status != 408:
            await upload.discard(request, self._limits.timeout)
        await send_response(response, send, self._limits)

    async def _infer(self, request: Request, signature: Signature, pool: Pool, hold: Callable[[int], None]) -> Response:
        json_length = length_header(request, _JSON_LENGTH)
        inference = signature.read(await receive_body(request, self._limits, hold), json_length)
        hold(sum(array.nbytes for array in inference.inputs.values()))
        try:
            future = pool.submit(inference.inputs, timeout=0)
        except Error as error:
            raise self._refusal(error, otherwise=400) from None
        inference.inputs.clear()  # The pool has its own copy.
        try:
            outputs = await future
        except Error as error:
            raise self._refusal(error, otherwise=500) from None
        body, json_length = signature.write(inference, outputs)
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, headers={_JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")

    def _refusal(self, error: Error, otherwise: int) -> Refusal:
        message = str(error)
        if _FATAL.search(message):
            self._fatal_error = message
            return Refusal(500, message)
        return Refusal(
            next((status for status, start in _STATUSES.items() if start.match(message)), otherwise), message
        )


class _Upload:
    """Knows whether a request's body has all arrived."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._has_begun = self._has_ended = False

    async def receive(self) -> Message:
        self._has_begun = True
        message = await self._receive()
        self._has_ended = not message.get("more_body", False)
        return message

    async def discard(self, request: Request, timeout: float) -> None:
        """A client that is still sending would lose the answer if its connection closed."""

        async def drain() -> None:
            while not self._has_ended:
                await self.receive()

        will_close = "close" in request.headers.get("Connection", "").lower() or request.scope["http_version"] == "1.0"
        if will_close and (self._has_begun or "Expect" not in request.headers):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(drain(), timeout)


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def _error(status: int, message: str) -> Response:
    return _json({"error": message}, status, {503: {"Retry-After": "1"}, 408: {"Connection": "close"}}.get(status))


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
        return _json({"error": message}, error.status_code, error.headers)
    return _error(error.status, str(error)) if isinstance(error, Refusal) else _error(500, "the server has failed")
