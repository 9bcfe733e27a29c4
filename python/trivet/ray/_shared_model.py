"""Bringing a model to the nodes of a cluster, and building it once for each kind of them."""

import contextlib
import math
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import trivet
from trivet import _arguments as arguments
from trivet._arguments import FilePath
from trivet._files import is_onnx, open_model
from trivet.ray._cluster import connect

_BEAT_SECONDS = 0.5
_LEASE_SECONDS = 20  # A builder that is silent for this long has died.


class SharedModel:
    """An ONNX model or an engine that every node can load, with no shared file system.

    An .onnx file becomes a portable engine, with `trivet.compile`'s options. The cluster holds it while this program
    runs. After that, a node that needs it reads `path`.
    """

    def __init__(self, path: FilePath, **build_options: Any) -> None:
        self.path = Path(path).absolute()
        self._build_options = build_options
        if is_onnx(path):
            options: dict[str, Any] = {**build_options, "target": "cpu", "portable": True}
            model = trivet.compile(path, **options)
            description, engine = trivet.inspect(model), _serialized(model)
        else:
            description, engine = trivet.inspect(path), self.path.read_bytes()
        if not description["has_weights"]:
            raise trivet.Error(f"{path}: the engine was stripped of its weights. Refit it first.")
        self._is_portable = description["portable"]
        connect()
        beside_this = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self._shelf = ray.remote(_Shelf).options(num_cpus=0, scheduling_strategy=beside_this).remote([ray.put(engine)])

    def load(self) -> trivet.Model:
        """In a task or an actor: on its GPU if Ray gave it one, and otherwise on its share of the CPU."""
        device, threads = worker_device()
        try:
            if not self._is_portable:
                return _deserialized(ray.get(self._shelf.original.remote()), None, threads)
            return self._load_portable(device, threads)
        except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError):
            return open_model(self.path, device if self._is_portable else None, threads, **self._build_options)

    def _load_portable(self, device: str, threads: int) -> trivet.Model:
        # A CPU's engine runs on any CPU.
        kind = "cpu" if device == "cpu" else re.sub(r"GPU \d+: ", "", arguments.open_device(device, 1).description)
        builder = uuid.uuid4().hex
        while not ray.get(self._shelf.claim.remote(kind, builder)):
            if built := ray.get(self._shelf.built.remote(kind)):
                return _deserialized(built, device, threads)
            time.sleep(_BEAT_SECONDS)
        with self._lease(kind, builder):
            model = _deserialized(ray.get(self._shelf.original.remote()), device, threads)
            ray.get(self._shelf.publish.remote(kind, _serialized(model)))
        return model

    @contextlib.contextmanager
    def _lease(self, kind: str, builder: str) -> Iterator[None]:
        is_over = threading.Event()

        def renew() -> None:
            while not is_over.wait(_BEAT_SECONDS):
                self._shelf.claim.remote(kind, builder)

        thread = threading.Thread(target=renew, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            self._shelf.give_up.remote(kind, builder)


class _Shelf:
    """An actor that holds a model's engines by kind of node, and knows who is building each.

    References travel in lists, or Ray would put their objects in their places.
    """

    def __init__(self, original: list[Any]) -> None:
        self._original = original
        self._built: dict[str, list[Any]] = {}
        self._leases: dict[str, tuple[str, float]] = {}

    def original(self) -> list[Any]:
        return self._original

    def built(self, kind: str) -> list[Any] | None:
        return self._built.get(kind)

    def claim(self, kind: str, builder: str) -> bool:
        """Whether this one is to build it."""
        holder, end = self._leases.get(kind, (builder, 0))
        if kind in self._built or (holder != builder and time.monotonic() < end):
            return False
        self._leases[kind] = builder, time.monotonic() + _LEASE_SECONDS
        return True

    def publish(self, kind: str, engine: bytes) -> None:
        self._built[kind] = [ray.put(engine)]

    def give_up(self, kind: str, builder: str) -> None:
        if kind in self._leases and self._leases[kind][0] == builder:
            del self._leases[kind]


def worker_device() -> tuple[str, int]:
    """The device and the number of threads that Ray has given this task or actor."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.worker.mode != ray.WORKER_MODE:
        return trivet.default_device(), 0
    resources = context.get_assigned_resources()
    return "cuda" if resources.get("GPU") else "cpu", max(1, math.ceil(resources.get("CPU", 1)))


def _serialized(model: trivet.Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder) / "engine")
        return file.read_bytes()


def _deserialized(reference: list[Any], device: str | None, threads: int) -> trivet.Model:
    with tempfile.NamedTemporaryFile(suffix=".engine") as file:
        file.write(ray.get(reference[0]))
        file.flush()
        return trivet.load(file.name, device, threads=threads)
