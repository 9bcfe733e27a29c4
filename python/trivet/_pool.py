"""Running one engine for many threads."""

import atexit
import concurrent.futures
import ctypes
import logging
import math
import os
import threading
import weakref
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from trivet import _arguments as arguments
from trivet import _frameworks as frameworks
from trivet import _native
from trivet._arguments import Error
from trivet._model import Model

Outputs: TypeAlias = dict[str, NDArray[Any]]
_FOREVER = 2**62  # In microseconds
_FORKED = "a pool's threads do not survive a fork: load the model again in this process, and make another pool"


class QueueFull(Error):
    """A pool's queue had no room for a request in time. The request may be made again."""

    __module__ = "trivet"


class PoolStatistics(NamedTuple):
    """Requests that got outputs and that failed in their run, runs of the engine, and requests now in the queue."""

    answered: int
    failed: int
    runs: int
    waiting: int


class Future(concurrent.futures.Future[Outputs]):
    """A request's outputs by name, from `result()` or from `await`. It cannot be cancelled."""

    __module__ = "trivet"

    # `Future`'s own state is made, and the courier's help is asked, only when something other than `result` needs them.
    # They would double what a request costs.
    def __init__(self, pending: _native.Pending, courier: "_Courier") -> None:
        self._pending = pending
        self._courier = courier
        self._answer: Outputs | Error | None = None
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") or name.startswith("__"):
            raise AttributeError(name)
        self._check_process()
        state: concurrent.futures.Future[Outputs] = concurrent.futures.Future()
        state.set_running_or_notify_cancel()
        with self._lock:
            if is_first := not vars(state).keys() <= vars(self).keys():
                vars(self).update(vars(state))
        if is_first:
            self._courier.watch(self)
        return object.__getattribute__(self, name)

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio  # It takes time, and whoever awaits has it already.

        self._check_process()
        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> Outputs:
        answer = self._waited(timeout)
        if isinstance(answer, Error):
            raise answer
        return answer

    def done(self) -> bool:
        return self._pending.wait(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        answer = self._waited(timeout)
        return answer if isinstance(answer, Error) else None

    def _check_process(self) -> None:
        if self._courier.is_inherited and not self.done():
            raise Error(_FORKED)

    def _waited(self, timeout: float | None) -> Outputs | Error:
        """Only the main thread waits for the courier, so a callback, which the courier runs, may wait too."""
        self._check_process()
        if threading.current_thread() is threading.main_thread() and not self._pending.wait(0):
            super().exception(timeout)  # Ctrl-C can end this wait.
        elif not self._pending.wait(_FOREVER if timeout is None else _microseconds(max(timeout, 0), "timeout")):
            raise concurrent.futures.TimeoutError
        return self._taken()

    def _taken(self) -> Outputs | Error:
        with self._lock:
            if self._answer is None:
                taken = self._pending.take()
                self._answer = Error(taken) if isinstance(taken, str) else self._courier.named(taken)
            return self._answer

    def _settle(self) -> None:
        answer = self._taken()
        if isinstance(answer, Error):
            self.set_exception(answer)
        else:
            self.set_result(answer)


class Pool:
    """Runs a model for many threads or tasks at once, and joins their requests into batches.

    A refit of the model takes effect between requests. Leaving a `with` block closes the pool.

    Args:
        contexts: batches that may be under way at once. By default 3 on a GPU and 1 on a CPU.
        max_batch: the most rows that requests are joined into; 1 joins none. By default the profile's maximum, or 32
            if it has none.
        max_delay: the seconds that a request may wait for others to join it.
        max_queue: the most requests that may wait for a context.
        assume_independent_rows: joins requests even though the build could not prove that each row of the outputs
            depends on that row of the inputs alone. If that is untrue, answers are wrong.
    """

    def __init__(
        self,
        model: Model,
        *,
        contexts: int | None = None,
        max_batch: int | None = None,
        max_delay: float = 0.0005,
        max_queue: int = 256,
        assume_independent_rows: bool = False,
    ) -> None:
        if not isinstance(model, Model):
            raise Error(f"a pool takes a model from trivet.compile or trivet.load, not {type(model).__name__}")
        self.model = model
        self._inputs = {info.name: info.dtype for info in model.inputs}
        options = (
            0 if contexts is None else arguments.whole_number(contexts, "contexts", bits=31),
            0 if max_batch is None else arguments.whole_number(max_batch, "max_batch", bits=63),
            _microseconds(max_delay, "max_delay"),
            arguments.whole_number(max_queue, "max_queue", bits=63),
            bool(assume_independent_rows),
        )
        with model._lock:
            self._pool = _native.Pool.create(model._engine, *options)
        self._courier = _Courier(self._pool, model)
        # The garbage collector may call this in a thread that holds a lock which the courier needs.
        weakref.finalize(self, self._courier.close, patience=0.5)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def contexts(self) -> int:
        return self._pool.options[0]

    @property
    def max_batch(self) -> int:
        """1 if this model's requests cannot be joined."""
        return self._pool.options[1]

    @property
    def statistics(self) -> PoolStatistics:
        return PoolStatistics(*self._pool.statistics)

    def run(self, inputs: Mapping[str, Any]) -> Outputs:
        """As `submit(inputs).result()`, and faster."""
        return self._courier.named(self._pool.run(self._arrays(inputs)))

    def submit(self, inputs: Mapping[str, Any], *, timeout: float | None = None) -> Future:
        """Copies the inputs, after waiting for room in the queue. After `timeout` seconds it raises `QueueFull`.

        Inputs that the model does not take are an error at once. Whatever kind they are, outputs are NumPy arrays.
        """
        patience = _FOREVER if timeout is None else _microseconds(timeout, "timeout")
        pending = self._pool.submit(self._arrays(inputs), patience)
        if pending is None:
            raise QueueFull("the pool's queue is full: try again later")
        return Future(pending, self._courier)

    def close(self) -> None:
        """Refuses further requests, and waits until those that were accepted have their answers."""
        self._courier.close()

    def _arrays(self, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        if self._courier.is_inherited:
            raise Error(_FORKED)
        if type(inputs) is not dict or inputs.keys() != self._inputs.keys():
            arguments.check_names(inputs, self._inputs, "inputs", need_all=True)
        arrays = []
        for name, dtype in self._inputs.items():
            array = inputs[name]
            is_ready = type(array) is np.ndarray and array.dtype is dtype and array.flags.c_contiguous
            arrays.append(array if is_ready else frameworks.host_input(name, array, dtype.name))
        return arrays


class _Courier:
    """The thread that wakes futures' waiters and calls their callbacks. It does not keep the `Pool` alive."""

    def __init__(self, pool: _native.Pool, model: Model) -> None:
        self._futures: dict[int, Future] = {}
        self.is_inherited = False
        self._pool = pool
        self._outputs = model.outputs
        self._thread = threading.Thread(target=self._deliver, name="trivet.Pool", daemon=True)
        self._thread.start()
        _couriers.add(self)

    def named(self, outputs: list[tuple[Any, list[int]]]) -> Outputs:
        return {
            info.name: np.ndarray(shape, info.dtype, data)
            for info, (data, shape) in zip(self._outputs, outputs, strict=True)
        }

    def watch(self, future: Future) -> None:
        self._futures[id(future)] = future
        if not self._pool.subscribe(future._pending, id(future)):
            self._futures.pop(id(future))._settle()

    def close(self, patience: float | None = None) -> None:
        """Waits for every answer, and then for the callbacks for up to `patience` seconds."""
        if self.is_inherited:
            return
        self._pool.close()
        if threading.current_thread() is not self._thread:
            self._thread.join(patience)

    def abandon(self) -> None:
        """In a forked process, where releasing the pool would wait for threads that are not there."""
        self.is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pool))

    def _deliver(self) -> None:
        while tickets := self._pool.collect():
            for ticket in tickets:
                try:
                    self._futures.pop(ticket)._settle()
                except BaseException:  # Such as a callback's sys.exit(), which must not strand the other futures
                    logging.getLogger("concurrent.futures").exception("a callback of a pool's future failed")


_couriers: weakref.WeakSet[_Courier] = weakref.WeakSet()


def _abandon_all() -> None:
    for courier in _couriers:
        courier.abandon()


def _close_all() -> None:
    for courier in list(_couriers):
        courier.close()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_abandon_all)


def _microseconds(seconds: Any, what: str) -> int:
    try:
        if float(seconds) >= 0 and not isinstance(seconds, str):
            return math.ceil(min(float(seconds) * 1e6, _FOREVER))
    except (TypeError, ValueError, OverflowError):
        pass
    raise Error(f"{what} must be a number of seconds from 0 up, not {seconds!r}")
