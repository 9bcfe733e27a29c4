"""Runs many small jobs in other processes, so that a crash or a hang costs only the job that caused it."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from bench.workers import Worker, WorkerError

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_isolated(
    function: Callable[[Job], Result], jobs: Sequence[Job], processes: int, timeout: float
) -> Iterator[tuple[Job, Result | WorkerError]]:
    """Each job with its result, as they finish. `timeout` is in seconds for one job."""
    finished: queue.SimpleQueue[tuple[Job, Result | WorkerError]] = queue.SimpleQueue()
    shares = [deque(jobs[first::processes]) for first in range(processes)]
    abandoned = threading.Event()

    def work_off(share: deque[Job]) -> None:
        while share and not abandoned.is_set():
            try:
                worker = Worker(_apply_to_each, function, list(share))
            except Exception as error:  # If this thread died, the caller would wait for ever.
                finished.put((share.popleft(), WorkerError(f"its process could not start: {error}")))
                continue
            try:
                while share and not abandoned.is_set():
                    finished.put((share[0], worker.result(timeout)))
                    share.popleft()
                    worker.resume()
            except WorkerError as error:
                finished.put((share.popleft(), error))
            finally:
                worker.close()

    for share in shares:
        threading.Thread(target=work_off, args=(share,)).start()
    try:
        for _ in jobs:
            yield finished.get()
    finally:
        abandoned.set()


def _apply_to_each(function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    yield from map(function, jobs)
