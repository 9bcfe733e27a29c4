"""Runs a generator in a process of its own, a step at a time, so that a crash or a hang costs only its own result."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

Job = tuple[str, Any]  # A contender, and a batch size or a model.


class WorkerError(Exception):
    """The task raised, died or ran out of time."""


class Worker:
    """Starts `task(*arguments)` at once, and pauses it at each `yield`."""

    def __init__(self, task: Callable[..., Iterator[Any]], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, task, arguments))
        self._process.start()
        theirs.close()

    def result(self, timeout: float) -> Any:
        """What the task yields next. A failure also stops the process."""
        try:
            if self._connection.poll(max(timeout, 0)):
                value = self._connection.recv()
            else:
                value = WorkerError("it ran out of time")
        except (EOFError, OSError):
            value = WorkerError("its process died")
        if isinstance(value, WorkerError):
            self.close()
            raise value
        return value

    def resume(self) -> None:
        with contextlib.suppress(OSError):  # `result` reports a process that has died.
            self._connection.send(None)

    def close(self) -> None:
        """Stops the process, and the compilers that it started."""
        if self._connection.closed:
            return
        assert self._process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # It may not have made its group yet.
        self._process.join()
        self._connection.close()


def note(job: Job, text: str) -> None:
    print(f"{job[0]}, {job[1]}: {text}", file=sys.stderr, flush=True)


def race(workers: dict[Job, Worker], timeout: float) -> tuple[dict[Job, Any], dict[Job, float]]:
    """What each worker yielded when it was ready, and its time. Those that fail are left out."""
    deadline = time.monotonic() + timeout
    ready, times = {}, {}
    for job, worker in workers.items():
        try:
            ready[job] = worker.result(deadline - time.monotonic())
        except WorkerError as error:
            note(job, f"FAILED to prepare: {error}")
    for job in ready:
        workers[job].resume()
        try:
            times[job] = workers[job].result(timeout)
            note(job, f"{times[job]:.3f} ms")
        except WorkerError as error:
            note(job, f"FAILED to run: {error}")
    return ready, times


def _serve(connection: Connection, task: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]) -> None:
    os.setpgid(0, 0)
    try:
        for value in task(*arguments):
            connection.send(value)
            connection.recv()
    except Exception as error:
        traceback.print_exc()
        connection.send(WorkerError(f"{type(error).__name__}: {str(error)[:500]}"))
