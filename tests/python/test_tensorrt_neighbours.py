"""Running beside other CUDA code: its contexts, streams, events, graphs and memory."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error
from trt_helpers import Log, new_config, parsed

GRAPH = """(float[n, 32, 8, 8] x) => (float[n, 32, 8, 8] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)
    b = Relu (a)
    y = Conv <pads = [1, 1, 1, 1]> (b, w)
}"""
MODEL = parse(GRAPH, w=normal(32, 32, 3, 3) / 17)
SHAPE = (2, 32, 8, 8)


def build_plan():
    builder, network = parsed(MODEL)
    config = new_config(builder, trt.BuilderFlag.FP16, shapes={"x": [SHAPE, SHAPE, (8, 32, 8, 8)]})
    return bytes(builder.build_serialized_network(network, config))


def new_context(plan, shape=SHAPE):
    context = trt.Runtime(Log()).deserialize_cuda_engine(plan).create_execution_context()
    assert context.set_input_shape("x", shape)
    return context


def enqueue(context, x, y, stream):
    assert context.set_tensor_address("x", x) and context.set_tensor_address("y", y)
    assert context.execute_async_v3(stream)


def assert_right(x, y):
    assert relative_error(y, onnxruntime_outputs(MODEL, {"x": x})["y"]) < 5e-3


@pytest.fixture(scope="module")
def plan(gpu):
    pytest.importorskip("cuda.bindings")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRIVET_DEVICE", raising=False)
        yield build_plan()


@pytest.fixture
def torch(plan):
    return pytest.importorskip("torch")


def fill_late(torch, x):
    """Queues a wait, and then new values. Work that is out of order reads the old ones."""
    torch.cuda._sleep(20_000_000)
    x.normal_()


@pytest.mark.parametrize("which", ["default", "legacy", "per thread", "side"])
def test_runs_keep_their_place_in_the_callers_stream_as_addresses_change(plan, torch, which):
    context, side = new_context(plan), torch.cuda.Stream()
    handle = {"default": 0, "legacy": 1, "per thread": 2, "side": side.cuda_stream}[which]
    pairs = [(torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")) for _ in range(5)]
    torch.cuda.synchronize()
    # The per-thread stream and the default one wait for each other.
    with torch.cuda.stream(side if which == "side" else torch.cuda.default_stream()):
        results = []
        for x, y in pairs:
            fill_late(torch, x)
            enqueue(context, x.data_ptr(), y.data_ptr(), handle)
            results.append(y.clone())
    torch.cuda.synchronize()
    for (x, _), y in zip(pairs, results, strict=True):
        assert_right(x.cpu().numpy(), y.cpu().numpy())


def test_execute_v2_follows_the_default_stream_and_waits(plan, torch):
    context = new_context(plan)
    x, y = torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    for _ in range(3):
        fill_late(torch, x)
        assert context.execute_v2([x.data_ptr(), y.data_ptr()])
        assert torch.cuda.default_stream().query()
        assert_right(x.cpu().numpy(), y.cpu().numpy())


def test_the_input_consumed_event_follows_the_run(plan, torch):
    context, event = new_context(plan), torch.cuda.Event()
    x, y = torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    event.record()
    assert context.set_input_consumed_event(event.cuda_event)
    fill_late(torch, x)
    enqueue(context, x.data_ptr(), y.data_ptr(), 0)
    event.synchronize()
    assert torch.cuda.default_stream().query()


def test_one_context_is_captured_at_two_shapes_with_no_warm_up(plan, torch):
    gc.collect()  # Releasing an engine waits for the GPU, which would spoil a capture.
    context, captures = new_context(plan), []
    for batch in 2, 8:
        x, y = torch.zeros(batch, *SHAPE[1:], device="cuda"), torch.zeros(batch, *SHAPE[1:], device="cuda")
        graph = torch.cuda.CUDAGraph()
        assert context.set_input_shape("x", tuple(x.shape))
        with torch.cuda.graph(graph):
            enqueue(context, x.data_ptr(), y.data_ptr(), torch.cuda.current_stream().cuda_stream)
        captures.append((graph, x, y))
    for graph, x, y in captures * 2:
        x.normal_()
        graph.replay()
        assert_right(x.cpu().numpy(), y.cpu().numpy())


def test_cupy_lends_its_stream_and_arrays(plan):
    cupy = pytest.importorskip("cupy")
    context, values = new_context(plan), normal(*SHAPE)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.asarray(values), cupy.empty(SHAPE, np.float32)
        enqueue(context, x.data.ptr, y.data.ptr, stream.ptr)
        assert_right(values, y.get(stream))


def test_a_thread_with_no_cuda_context_may_run(plan):
    context, x, y = new_context(plan), DeviceArray(normal(*SHAPE)), DeviceArray(np.zeros(SHAPE, np.float32))
    thread = threading.Thread(target=context.execute_v2, args=([int(x), int(y)],))
    thread.start()
    thread.join()
    assert_right(x.numpy(), y.numpy())


# As a PyCUDA program does it, down to ending the context while the engine lives.
OWN_CONTEXT = """
import ctypes, sys
import numpy as np
from cuda.bindings import driver
import trivet as trt

def call(function, *arguments):
    status, *results = function(*arguments)
    assert int(status) == 0, status
    return results[0] if results else None

call(driver.cuInit, 0)
gpu = call(driver.cuDeviceGet, 0)
own = ctypes.c_void_p()
assert ctypes.CDLL("libcuda.so.1").cuCtxCreate_v2(ctypes.byref(own), 0, int(gpu)) == 0
context = trt.Runtime(trt.Logger()).deserialize_cuda_engine(open("plan", "rb").read()).create_execution_context()
x = np.load("x.npy")
y = np.zeros_like(x)
stream, addresses = call(driver.cuStreamCreate, 0), [int(call(driver.cuMemAlloc, x.nbytes)) for _ in "xy"]
call(driver.cuMemcpyHtoD, addresses[0], x.ctypes.data, x.nbytes)
assert context.set_input_shape("x", x.shape)
for _ in range(3):
    assert context.execute_async_v2(addresses, int(stream))
call(driver.cuMemcpyDtoH, y.ctypes.data, addresses[1], y.nbytes)
np.save("y.npy", y)
assert int(call(driver.cuCtxGetCurrent)) == own.value
assert not driver.cuDevicePrimaryCtxGetState(gpu)[2], "the primary context was started"
call(driver.cuCtxDestroy, driver.CUcontext(own.value))
del context
"""


def test_an_engine_lives_in_the_callers_own_context_and_may_outlive_it(plan, tmp_path, monkeypatch):
    (tmp_path / "plan").write_bytes(plan)
    np.save(tmp_path / "x.npy", normal(*SHAPE))
    prelude = f"import os; os.chdir({str(tmp_path)!r}); import sys; sys.path[:0] = {sys.path!r}"
    subprocess.run([sys.executable, "-c", prelude + OWN_CONTEXT], check=True)
    assert_right(normal(*SHAPE), np.load(tmp_path / "y.npy"))


def test_a_run_neither_allocates_nor_waits_and_a_new_address_only_patches(on_fake_gpu):
    fake = on_fake_gpu
    with fake.context():
        context = new_context(build_plan())
        x, y, z = (fake.allocate(4 * trt.volume(SHAPE)) for _ in range(3))
        costly = ("cuMemAlloc_v2", "cuStreamSynchronize", "cuCtxSynchronize")
        before = fake.calls(*costly)
        with fake.capture() as stream:
            enqueue(context, x, y, stream)
        enqueue(context, x, y, 0)
        enqueue(context, x, y, 0)
        launches, patches = fake.calls("cuLaunchKernelEx"), fake.calls("cuGraphExecKernelNodeSetParams_v2")
        fake.addresses_seen([])
        enqueue(context, x, z, 0)
        assert fake.addresses_seen([x, y, z]) == {x, z}
        assert (fake.calls(*costly), fake.calls("cuLaunchKernelEx")) == (before, launches)
        assert fake.calls("cuGraphExecKernelNodeSetParams_v2") == patches + 1
        del context
        gc.collect()


def test_nothing_is_released_into_a_context_that_has_ended(on_fake_gpu):
    fake = on_fake_gpu
    context = new_context(build_plan())
    alive = fake.live_objects()
    fake.set(context_id=1)
    del context
    gc.collect()
    assert fake.live_objects() == alive > 0
    fake.reset()
