"""The pool: its answers, its batches, its queue, and refits while it runs."""

import asyncio
import concurrent.futures
import gc
import json
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import trivet
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse
from serve_helpers import wait_until

ROOT = Path(__file__).resolve().parents[2]
# No batch is due before a test ends, so only a full one runs.
NEVER = 600
W, B = normal(8, 8), normal(8)
AFFINE = parse(
    "(float[n, s, 8] x) => (float[n, s, 8] y, float[n, s, 8] z) { y = MatMul (x, w)  z = Add (x, b) }", w=W, b=B
)
SHAPES = {"x": ((1, 1, 8), (4, 4, 8), (8, 8, 8))}


@pytest.fixture(scope="module")
def affine(device):
    return compile_exact(AFFINE, device, shapes=SHAPES)


def request(rows=1, length=2, seed=0):
    return {"x": normal(rows, length, 8, seed=seed)}


def assert_answers(outputs, inputs):
    assert_same(outputs, {"y": inputs["x"] @ W, "z": inputs["x"] + B})


def answers_to(pool, requests):
    futures = [pool.submit(each) for each in requests]
    pool.close()
    return futures


def test_requests_are_joined_up_to_the_profiles_maximum(affine):
    requests = [request(rows, seed=seed) for seed, rows in enumerate([1, 3, 2, 2, 7, 1])]
    with trivet.Pool(affine, contexts=1, max_delay=NEVER) as pool:
        assert pool.max_batch == 8
        for future, inputs in zip([pool.submit(each) for each in requests], requests, strict=True):
            assert_answers(future.result(30), inputs)
        assert pool.statistics == (6, 0, 2, 0)


def test_a_lone_request_waits_for_the_delay_and_no_more(affine):
    with trivet.Pool(affine, max_delay=0.05) as pool:
        start = time.monotonic()
        assert_answers(pool.submit(request()).result(30), request())
        assert time.monotonic() - start >= 0.05


def test_a_steady_caller_soon_stops_waiting_for_company(affine):
    with trivet.Pool(affine, max_delay=0.01) as pool:
        times = []
        for _ in range(64):
            start = time.monotonic()
            pool.run(request())
            times.append(time.monotonic() - start)
        assert min(times[:32]) >= 0.01 > min(times[32:])


def test_a_future_is_a_standard_one(affine):
    with trivet.Pool(affine, contexts=1, max_batch=3, max_delay=NEVER) as pool, ThreadPoolExecutor() as threads:
        futures = [pool.submit(request(seed=seed)) for seed in range(2)]
        assert not futures[0].done() and not futures[0].cancel() and futures[0].running()
        for call in futures[0].result, lambda time: threads.submit(futures[1].result, time).result():
            with pytest.raises(concurrent.futures.TimeoutError):
                call(0.001)
        futures.append(pool.submit(request(seed=2)))
        assert set(concurrent.futures.as_completed(futures, 30)) == set(futures)
        for seed, future in enumerate(futures):
            assert threads.submit(future.result).result() is future.result()
            assert future.done() and future.exception() is None
            assert_answers(future.result(), request(seed=seed))
            assert future.result()["y"].flags.writeable


def test_only_like_shapes_are_joined_and_closing_finishes_them_all(affine):
    requests = [request(1, 1 + seed % 3, seed) for seed in range(12)]
    pool = trivet.Pool(affine, contexts=1, max_delay=NEVER)
    for future, inputs in zip(answers_to(pool, requests), requests, strict=True):
        assert_answers(future.result(0), inputs)
    assert pool.statistics.runs == 3
    with pytest.raises(trivet.Error, match="the pool is closed"):
        pool.run(request())


def test_a_request_larger_than_max_batch_runs_alone(affine):
    with trivet.Pool(affine, max_batch=2, max_delay=NEVER) as pool:
        assert_answers(pool.run(request(5)), request(5))


def test_a_batch_stays_within_the_profile_that_takes_its_requests(device):
    profiles = [{"x": ((1, 1, 8), (6, 2, 8), (6, 2, 8))}, {"x": ((1, 3, 8), (2, 8, 8), (2, 8, 8))}]
    pool = trivet.Pool(compile_exact(AFFINE, device, profiles=profiles), contexts=1, max_delay=NEVER)
    requests = [request(1, length, seed) for length in (2, 5) for seed in range(6)]
    for future, inputs in zip(answers_to(pool, requests), requests, strict=True):
        assert_answers(future.result(0), inputs)
    assert pool.statistics.runs == 1 + 3


def test_threads_and_tasks_get_their_own_answers(affine):
    def send(seed):
        inputs = request(1 + seed % 3, 1 + seed % 5, seed)
        assert_answers(pool.run(inputs) if seed % 2 else pool.submit(inputs).result(), inputs)

    async def gather():
        return await asyncio.gather(*(pool.submit(request(seed=seed)) for seed in range(20)))

    with trivet.Pool(affine, contexts=3, max_queue=4) as pool, ThreadPoolExecutor(16) as threads:
        list(threads.map(send, range(300)))
        for seed, outputs in enumerate(asyncio.run(gather())):
            assert_answers(outputs, request(seed=seed))


def test_inputs_are_copied_and_may_be_strided(affine):
    pool = trivet.Pool(affine, max_delay=NEVER)
    dense, strided = request(), {"x": normal(1, 8, 2).transpose(0, 2, 1)}
    futures = [pool.submit(dense), pool.submit(strided)]
    dense["x"][:] = 0
    pool.close()
    assert_answers(futures[0].result(0), request())
    assert_answers(futures[1].result(0), strided)


def test_a_full_queue_pushes_back(affine):
    with trivet.Pool(affine, contexts=1, max_batch=2, max_queue=2, max_delay=NEVER) as pool:
        # The context waits for a second request like the first, so others stay in the queue.
        futures = [pool.submit(request(1, length)) for length in (1, 2, 2)]
        for timeout in 0, 0.01:
            with pytest.raises(trivet.QueueFull):
                pool.submit(request(1, 3), timeout=timeout)
        with ThreadPoolExecutor() as threads:
            blocked = threads.submit(pool.run, request())
            time.sleep(0.02)
            assert not blocked.done()
            assert pool.statistics == (0, 0, 0, 2)
            pool.close()
            with pytest.raises(trivet.Error, match="the pool is closed"):
                blocked.result(30)
    assert [future.result(0)["y"].shape[1] for future in futures] == [1, 2, 2]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'x' is missing"),
        ({"x": normal(1, 2, 8), "w": W}, "the model has no 'w'"),
        ({"x": np.zeros((1, 2, 8))}, "is float64, but the model takes float32"),
        ({"x": normal(1, 2, 7)}, r'input "x" has shape \[1, 2, 7\]'),
        (request(9), "outside the engine's profile"),
        (normal(1, 2, 8), "must be a dict"),
    ],
)
def test_inputs_that_the_engine_does_not_take_are_refused_at_once(affine, inputs, message):
    with trivet.Pool(affine, contexts=1, max_batch=1) as pool:
        for call in pool.submit, pool.run:
            with pytest.raises(trivet.Error, match=message):
                call(inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contexts": 65}, "cannot have 65 contexts"),
        ({"max_queue": 0}, "max_queue must be at least 1"),
        ({"max_batch": -1}, "max_batch must be from 0"),
        ({"max_delay": float("nan")}, "max_delay must be a number of seconds"),
        ({"max_delay": float("inf")}, "max_delay must be from 0 to an hour"),
    ],
)
def test_bad_options(affine, options, message):
    with pytest.raises(trivet.Error, match=message):
        trivet.Pool(affine, **options)


def test_a_stripped_engine_is_refused():
    with pytest.raises(trivet.Error, match="stripped of its weights"):
        trivet.Pool(compile_exact(AFFINE, "cpu", strip_weights=True))


def test_a_request_whose_data_is_bad_fails_alone(device):
    model = parse("(int64[n] ids) => (float[n, 8] y) { y = Gather (w, ids) }", w=W)
    pool = trivet.Pool(compile_exact(model, device), contexts=1, max_delay=NEVER)
    assert pool.max_batch == 32
    good, bad, last = answers_to(pool, [{"ids": np.array(ids)} for ids in ([1, 2], [8], [-1])])
    np.testing.assert_array_equal(good.result(0)["y"], W[[1, 2]])
    np.testing.assert_array_equal(last.result(0)["y"], W[[-1]])
    with pytest.raises(trivet.Error, match="the model cannot run on these inputs"):
        bad.result(0)
    assert pool.statistics == (2, 1, 1 + 3, 0)


UNUSUAL = {
    "static, with a scalar": (
        "(float[2, 3] x, float k) => (float[2, 3] y) { y = Mul (x, k) }",
        lambda n: {"x": normal(2, 3, seed=n), "k": np.float32(n)},
    ),
    "an output's size depends on data": (
        "(float[n] x) => (int64[1, m] y) { r = Relu (x)  y = NonZero (r) }",
        lambda n: {"x": normal(3 * n)},
    ),
    "a shape tensor": (
        "(float[n, 1] x, int64[2] to) => (float[a, b] y) { y = Expand (x, to) }",
        lambda n: {"x": normal(2, 1, seed=n), "to": np.array([2, n])},
    ),
    "no inputs": ("() => (float[2] y) { y = Constant <value = float[2] {1, 2}> () }", lambda n: {}),
    "empty tensors among others": (
        "(float[n, s] x) => (float[n, s] y) { y = Neg (x) }",
        lambda n: {"x": normal(n % 2, n // 2)},
    ),
    "inputs whose rows differ": (
        "(float[n, 2] x, float[m, 2] v) => (float[k, 2] y) { y = Add (x, v) }",
        lambda n: {"x": normal(1 + n % 2, 2, seed=n), "v": normal(1, 2, seed=n + 1)},
    ),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_engines(device, case):
    graph, inputs_for = UNUSUAL[case]
    model, requests = parse(graph), [inputs_for(n) for n in range(5)]
    pool = trivet.Pool(compile_exact(model, device), contexts=2, max_delay=NEVER)
    for future, inputs in zip(answers_to(pool, requests), requests, strict=True):
        assert_same(future.result(0), onnxruntime_outputs(model, {name: np.asarray(x) for name, x in inputs.items()}))


def test_a_type_that_numpy_lacks(device):
    model = compile_exact(parse("(bfloat16[n] x) => (bfloat16[n] y) { y = Neg (x) }"), device)
    x = np.array([1.5, -2], ml_dtypes.bfloat16)
    with trivet.Pool(model) as pool:
        y = pool.run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, [-1.5, 2])


def test_the_caller_may_vouch_for_rows_that_the_build_cannot_prove_apart(device):
    graph = """(float[n, 2] x) => (float[n, 2] y) {
        sum = ReduceMean <axes = [0]> (x)  zero = Sub (sum, sum)  y = Add (x, zero)
    }"""
    model = compile_exact(parse(graph, opset=13), device)
    assert trivet.Pool(model).max_batch == 1
    pool = trivet.Pool(model, contexts=1, max_delay=NEVER, assume_independent_rows=True)
    requests = [{"x": normal(2, 2, seed=seed)} for seed in range(3)]
    for future, inputs in zip(answers_to(pool, requests), requests, strict=True):
        assert_same(future.result(0), {"y": inputs["x"]})
    assert pool.statistics.runs == 1


def test_a_refit_reaches_the_next_request(device):
    model = compile_exact(AFFINE, device, shapes=SHAPES)
    with trivet.Pool(model, max_batch=2) as pool:
        assert_answers(pool.run(request()), request())
        model.refit({"b": 2 * B})
        np.testing.assert_allclose(pool.run(request())["z"], request()["x"] + 2 * B, rtol=1e-6)


def test_a_pool_that_is_dropped_answers_and_leaves_no_thread(affine):
    pool = trivet.Pool(affine, max_delay=NEVER)
    before, future, reference = threading.active_count(), pool.submit(request()), weakref.ref(pool)
    del pool
    assert reference() is None
    assert_answers(future.result(0), request())
    assert threading.active_count() == before - 1


def test_a_futures_callback_may_close_the_pool(affine):
    pool, closed = trivet.Pool(affine, contexts=1, max_batch=2, max_delay=NEVER), threading.Event()
    pool.submit(request()).add_done_callback(lambda _: (pool.close(), closed.set()))
    assert_answers(pool.submit(request()).result(30), request())
    assert closed.wait(30)


def test_a_callback_may_wait_for_another_future_or_try_to_exit(affine, caplog):
    with trivet.Pool(affine, contexts=1, max_batch=2, max_delay=NEVER) as pool:
        first, seen = pool.submit(request()), []
        first.add_done_callback(lambda _: seen.append(pool.submit(request(2)).exception(10)))
        first.add_done_callback(lambda _: sys.exit())
        pool.run(request())
        wait_until(lambda: "SystemExit" in caplog.text)
        pool.submit(request()).add_done_callback(lambda _: seen.append("later"))
    assert seen == [None, "later"]


def test_a_pool_may_be_collected_under_a_lock_that_a_callback_needs(affine):
    pool, lock, seen = trivet.Pool(affine, max_delay=NEVER), threading.Lock(), []
    pool.submit(request()).add_done_callback(lambda _: seen.append(lock.acquire(timeout=10)))
    with lock:
        del pool
    wait_until(lambda: seen)
    assert seen == [True]


def test_a_task_that_stops_waiting_leaves_the_future_whole(affine):
    async def give_up_and_return():
        future = pool.submit(request())
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.001)
        pool.close()
        return await future

    pool = trivet.Pool(affine, max_delay=NEVER)
    assert_answers(asyncio.run(give_up_and_return()), request())


def test_a_process_may_fork_and_exit_with_a_pool_open(tmp_path):
    compile_exact(AFFINE, "cpu").save(tmp_path / "engine")
    script = """
import os, sys, time, numpy, trivet
pool = trivet.Pool(trivet.load(sys.argv[1]), max_delay=600)
inputs = {"x": numpy.ones((1, 1, 8), "float32")}
future = pool.submit(inputs)
future.add_done_callback(lambda _: (time.sleep(0.6), print("answered")))
if os.fork() == 0:
    for call in lambda: pool.run(inputs), future.result, future.exception, future.__await__:
        try:
            call()
        except trivet.Error as error:
            print(error)
else:
    assert os.wait()[1] == 0
"""
    lines = subprocess.check_output([sys.executable, "-c", script, tmp_path / "engine"], text=True, timeout=60)
    assert lines.splitlines() == [
        *["a pool's threads do not survive a fork: load the model again in this process, and make another pool"] * 4,
        "answered",
    ]


def test_a_process_may_fork_and_exit_while_threads_take_turns_at_the_gil(tmp_path):
    compile_exact(AFFINE, "cpu").save(tmp_path / "engine")
    script = """
import os, sys, threading, numpy, trivet
def crowd():
    pool, served = trivet.Pool(trivet.load(sys.argv[1], threads=1)), threading.Semaphore(0)
    def send(inputs={"x": numpy.ones((1, 1, 8), "float32")}):
        for _ in range(20):
            pool.run(inputs)
        served.release()
        try:
            while True:
                pool.run(inputs)
        except trivet.Error:
            pass
    for _ in range(12):
        threading.Thread(target=send, daemon=True).start()
    assert all(served.acquire(timeout=30) for _ in range(12))
crowd()
if os.fork() == 0:
    crowd()
else:
    print(os.wait()[1])
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "engine"], timeout=60) == b"0\n"


def test_on_a_gpu_requests_allocate_and_record_nothing(driver, nvrtc):
    model = compile_exact(AFFINE, "cuda", shapes=SHAPES)
    costly = ("cuMemAlloc_v2", "cuMemHostAlloc", "cuLaunchKernelEx", "cuGraphExecKernelNodeSetParams_v2")
    with trivet.Pool(model, max_delay=0) as pool:
        calls, graphs = driver.calls(*costly), driver.calls("cuGraphLaunch")
        for rows in range(1, 9):
            assert pool.run(request(rows, 4))["y"].shape == (rows, 4, 8)
        assert (driver.calls(*costly), driver.calls("cuGraphLaunch")) == (calls, graphs + 8)
    del model, pool
    gc.collect()


def test_a_pool_outlives_each_failure_of_the_driver(driver, nvrtc):
    def outcome(future):
        return str(future.exception(30) or "answered")

    model = compile_exact(AFFINE, "cuda", shapes=SHAPES)
    with trivet.Pool(model, contexts=1, max_batch=2, max_delay=NEVER) as pool:
        for turn in range(1, 20):
            driver.fail_call(turn)
            futures = [pool.submit(request(1, 4)) for _ in range(2)]
            assert list(map(outcome, futures)) == ["answered"] * 2
        driver.fail_call(0)
        assert pool.statistics.runs > 19
    del model, pool
    gc.collect()


def stress(program, device, requests, folder, **environment):
    compile_exact(AFFINE, device, shapes=SHAPES).save(folder / "engine")
    command = [program, folder / "engine", str(requests)]
    found = json.loads(subprocess.check_output(command, env=os.environ | environment, timeout=900))
    print(found)
    assert found["failed"] == 0
    assert 0.97 * requests < found["answered"] < requests
    assert found["runs"] < found["answered"]
    assert found["refits"] > 0
    return found


def test_each_answer_is_its_own_requests_with_one_version_of_the_weights(trivet_command, device, full, tmp_path):
    program = trivet_command.with_name("pool_stress")
    if not program.exists():
        pytest.skip("the target pool_stress has not been built")
    found = stress(program, device, 100_000 if full else 10_000, tmp_path)
    if full and device == "cpu":
        assert found["late_kilobytes"] - found["early_kilobytes"] < 1024


@pytest.mark.full
def test_thread_sanitizer_finds_no_race(tmp_path):
    folder = ROOT / "build/thread_sanitizer"
    flags = ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_FLAGS=-O1 -g1 -fsanitize=thread"]
    subprocess.run(["cmake", "-G", "Ninja", "-S", ROOT, "-B", folder, "--log-level=WARNING", *flags], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "pool_stress"], check=True)
    stress(folder / "bin/pool_stress", "cpu", 100_000, tmp_path, TSAN_OPTIONS="halt_on_error=1")
