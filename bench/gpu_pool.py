"""ResNet-50 in FP16 through a pool: 64 threads, of C++ and of Python, each send one image at a time from host memory.

Every thread has its own image, whose answers are held against ONNX Runtime's: all in C++, and a sample in Python. The
benchmark fails if the pool's default settings miss the target from C++. It needs a GPU and a C++ compiler.
"""

import argparse
import inspect
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import trivet
from bench.gpu import TOLERANCE
from bench.models import seeded_resnet50
from bench.reference import onnxruntime_session
from examples.resnet import INPUT, OUTPUT

THREADS = 64
LEAST_GAIN, LEAST_SHARE = 3, 0.85


class Setting(NamedTuple):
    """0 is the default for the first two."""

    contexts: int = 0
    max_batch: int = 0
    microseconds: int = round(1e6 * inspect.signature(trivet.Pool).parameters["max_delay"].default)

    def __str__(self) -> str:
        return ",".join(map(str, self))


class Measured(NamedTuple):
    rate: float
    p50: float
    p99: float
    batch: float
    error: float


def start_compiling(program: Path) -> subprocess.Popen[bytes]:
    home = Path(trivet.__file__).parent
    library = min((home / "lib").glob("libtrivet_runtime.so*"))
    source = Path(__file__).with_name("pool_callers.cpp")
    flags: list[str | Path] = ["-std=c++20", "-O2", "-pthread", f"-I{home}/include", library, f"-Wl,-rpath,{home}/lib"]
    return subprocess.Popen([os.environ.get("CXX", "c++"), source, "-o", program, *flags])


def from_python(
    pool: trivet.Pool, call: Callable[[Any], Any], images: NDArray[Any], logits: NDArray[Any], seconds: float
) -> Measured:
    answers: list[list[Any]] = [[] for _ in images]
    times: list[tuple[float, float]] = []
    may_start, is_over = threading.Event(), threading.Event()

    def send(index: int) -> None:
        inputs, own = {INPUT: images[index : index + 1]}, answers[index]
        may_start.wait()
        for turn in itertools.count():
            sent = time.perf_counter()
            outputs = call(inputs)
            times.append((sent, time.perf_counter()))
            if turn % 16 == 0:
                own.append(outputs[OUTPUT])
            if is_over.is_set():
                return

    threads = [threading.Thread(target=send, args=(index,)) for index in range(THREADS)]
    for thread in threads:
        thread.start()
    may_start.set()
    time.sleep(seconds / 5)
    start, before = time.perf_counter(), pool.statistics
    time.sleep(seconds)
    end, after = time.perf_counter(), pool.statistics
    is_over.set()
    for thread in threads:
        thread.join()

    latencies = [1000 * (answered - sent) for sent, answered in times if answered > start]
    errors = [
        np.linalg.norm(np.concatenate(own) - right, axis=1).max() / np.linalg.norm(right)
        for own, right in zip(answers, logits, strict=True)
    ]
    count = after.answered - before.answered
    p50, p99 = np.percentile(latencies, [50, 99])
    return Measured(count / (end - start), p50, p99, count / (after.runs - before.runs), np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    for language in "cpp", "python":
        parser.add_argument(
            f"--{language}",
            nargs="*",
            default=[],
            type=lambda text: Setting(*map(int, text.split(","))),
            metavar="CONTEXTS,MAX_BATCH,MICROSECONDS",
            help="settings to try besides the default",
        )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compiler = start_compiling(folder / "callers")
        network = seeded_resnet50("batch").SerializeToString()
        images = np.random.default_rng(0).standard_normal((THREADS, 3, 224, 224), np.float32)
        # Noise alone gives nearly the same logits for every image, which would hide an answer that went astray.
        images *= np.linspace(0.5, 2, THREADS, dtype=np.float32)[:, None, None, None]
        images += np.random.default_rng(1).standard_normal((THREADS, 3, 1, 1), np.float32)
        logits = onnxruntime_session(network).run(None, {INPUT: images})[0]
        shapes = {INPUT: [(batch, 3, 224, 224) for batch in (1, 32, 32)]}
        model = trivet.compile(network, device="cuda", precision="fp16", shapes=shapes)
        model.save(folder / "engine")
        images.tofile(folder / "images")
        logits.tofile(folder / "logits")
        if compiler.wait() != 0:
            return 1
        settings = [Setting(), *options.cpp]
        command = ["./callers", "engine", "images", "logits", str(options.seconds), *map(str, settings)]
        limits, *lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()

    synchronous, gpu, copies = map(float, limits.split())
    print(f"{model.device_description}; images a second")
    print(f"One synchronous context: {synchronous:.0f}. The GPU at batch 32: {gpu:.0f}. Copies: {copies:.0f}.")
    print(f"{'Callers':<16}{'Setting':<11}{'images/s':>9}{'gain':>7}{'of limit':>9}  p50 ms  p99 ms  batch    error")

    def report(callers: str, setting: Setting, found: Measured) -> None:
        print(
            f"{callers:<16}{setting!s:<11}{found.rate:>9.0f}{found.rate / synchronous:>6.1f}x"
            f"{found.rate / min(gpu, copies):>9.0%}{found.p50:>8.2f}{found.p99:>8.2f}{found.batch:>7.1f}"
            f"{found.error:>9.1e}",
            flush=True,
        )
        if not found.error < TOLERANCE:
            sys.exit("an answer is wrong")

    results = [Measured(*map(float, line.split())) for line in lines]
    for setting, found in zip(settings, results, strict=True):
        report("C++", setting, found)
    for setting in [Setting(), *options.python]:
        contexts, max_batch, microseconds = setting
        with trivet.Pool(model, contexts=contexts, max_batch=max_batch, max_delay=microseconds / 1e6) as pool:
            report("Python, run", setting, from_python(pool, pool.run, images, logits, options.seconds))
            if setting == Setting():
                found = from_python(pool, lambda each: pool.submit(each).result(), images, logits, options.seconds)
                report("Python, submit", setting, found)
    return int(results[0].rate < max(LEAST_GAIN * synchronous, LEAST_SHARE * min(gpu, copies)))


if __name__ == "__main__":
    sys.exit(main())
