"""The CUDA runtime, against a driver that runs no kernel but checks every call. No GPU is needed."""

import itertools
import logging
import os
import re

import numpy as np
import onnx
import pytest

import trivet
from fake_driver import installed
from onnx_helpers import normal, parse
from python_plugins import Planes, PlanesCreator

GRAPH = """(float[n, 16, 12, 12] x) => (float[n, 64, 6, 6] y) {
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w, b)
    y = Relu (a)
}"""
SHAPES = {"x": ((0, 16, 12, 12), (2, 16, 12, 12), (40, 16, 12, 12))}
WAITS_AND_ALLOCATIONS = ("cuMemAlloc_v2", "cuMemHostAlloc", "cuStreamCreate", "cuStreamSynchronize", "cuCtxSynchronize")


def network(seed=0):
    return parse(GRAPH, w=normal(64, 16, 3, 3, seed=seed), b=normal(64, seed=seed))


def images(batch):
    return {"x": np.zeros((batch, 16, 12, 12), np.float32)}


def build(model, **options):
    try:
        return trivet.compile(model.SerializeToString(), device="cuda", **options)
    except trivet.Error as error:
        if "needs NVRTC" in str(error):
            pytest.skip("NVRTC is not installed")
        raise


@pytest.fixture(scope="module")
def files(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake")
    options = {"precision": "fp16", "shapes": SHAPES, "timing_cache": folder / "timings"}
    with installed(library):
        build(network(), **options).save(folder / "whole")
        build(network(), strip_weights=True, **options).save(folder / "stripped")
    for seed in (0, 1):
        onnx.save(network(seed), folder / f"{seed}.onnx")
    return folder


def error_of(work):
    """The message alone: an exception's traceback would keep engines alive."""
    try:
        work()
    except trivet.Error as error:
        return str(error)
    return ""


def enqueue(engine, x, y, batch=2, stream=0):
    engine.enqueue({"x": x, "y": y}, {"x": (batch, 16, 12, 12)}, stream)


def allocate_tensors(driver, batch=2, spare=0):
    return driver.allocate(batch * 16 * 12 * 12 * 4 + spare), driver.allocate(batch * 64 * 6 * 6 * 4 + spare)


def test_calibration_runs_on_the_gpu_and_times_nothing(driver, tmp_path):
    with pytest.raises(trivet.Error, match="the timing cache lacks"):
        build(
            network(),
            precision="int8",
            shapes=SHAPES,
            calibration=[images(3)],
            calibration_cache=tmp_path / "cache",
            error_on_timing_cache_miss=True,
        )
    assert (tmp_path / "cache").read_text().splitlines()[1:] == ["x: 00000000", "y: 00000000"]


def test_the_default_device_is_the_gpu(driver, caplog):
    with caplog.at_level(logging.INFO, logger="trivet"):
        assert trivet.default_device() == "cuda"
    assert "GPU 0: Fake H100 (sm_90)" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"version": 11080}, "is for CUDA 11.8, and Trivet needs 12.0 or later. Update the driver"),
        ({"init_result": 803}, "the NVIDIA driver does not start"),
    ],
)
def test_a_broken_driver_is_an_error_and_not_a_fall_to_the_cpu(driver, settings, message):
    driver.set(**settings)
    assert message in error_of(trivet.default_device)
    assert trivet.compile(network().SerializeToString(), device="cpu").device == "cpu"


def test_a_library_that_is_no_driver_is_an_error(driver):
    os.environ["TRIVET_CUDA_DRIVER"] = "libm.so.6"
    assert "lacks cuInit. Reinstall the driver" in error_of(trivet.default_device)


@pytest.mark.parametrize(
    ("init_result", "message"), [(None, "driver cannot be loaded"), (100, "finds no GPU"), (34, "toolkit's stub")]
)
def test_without_a_gpu_the_default_is_the_cpu_and_cuda_is_an_error(driver, tmp_path, init_result, message):
    if init_result is None:
        os.environ["TRIVET_CUDA_DRIVER"] = str(tmp_path / "absent.so")
    else:
        driver.set(init_result=init_result)
    assert trivet.default_device() == "cpu"
    error = error_of(lambda: trivet.compile(network().SerializeToString(), device="cuda"))
    assert message in error
    assert "--device=cpu" in error


def test_gpus_are_chosen_by_index(files, driver):
    driver.set(gpus=2)
    assert trivet.load(files / "whole", device=1).device_description.startswith("GPU 1")
    assert "there is no GPU 2: this process sees 2" in error_of(lambda: trivet.load(files / "whole", device=2))


def test_an_engine_for_another_device_says_what_it_needs(files, driver):
    assert 'Choose the device "cuda"' in error_of(lambda: trivet.load(files / "whole", device="cpu"))
    driver.set(architecture=80)
    assert "sm_90), and cannot run on a GPU (Fake H100, sm_80)" in error_of(lambda: trivet.load(files / "whole"))


def test_a_shared_timing_cache_spares_the_timing_and_fixes_the_tactics(files, driver, tmp_path):
    build(network(), precision="fp16", shapes=SHAPES, timing_cache=files / "timings").save(tmp_path / "again")
    assert driver.calls("cuEventElapsedTime") == 0
    assert (tmp_path / "again").read_bytes() == (files / "whole").read_bytes()


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((3, 31, 17), (17, 3, 7, 7), "strides = [2, 2], pads = [3, 0, 2, 1]"),
        ((1000, 1, 1), (3, 1000, 1, 1), "group = 1"),
        ((17, 40, 40), (8, 17, 3, 2), "strides = [9, 1], dilations = [2, 5]"),
        ((8, 2, 2), (8, 8, 3, 3), "pads = [130, 1, 1, 1]"),
    ],
)
def test_odd_convolutions_make_valid_launches(driver, caplog, precision, image, filters, attributes):
    sizes = ", ".join(map(str, image))
    model = parse(f"(float[3, {sizes}] x) => (float[] y) {{ y = Conv <{attributes}> (x, w) }}", w=normal(*filters))
    with caplog.at_level(logging.WARNING, logger="trivet"):
        engine = build(model, precision=precision)
    assert caplog.text == ""
    launches = driver.calls("cuLaunchKernelEx")
    engine.run({"x": normal(3, *image)})
    assert driver.calls("cuLaunchKernelEx") == launches + len(engine.steps)


def test_a_repeated_run_is_one_graph_launch_and_nothing_else(files, driver):
    with driver.context():
        engine = trivet.load(files / "whole")
        x, y = allocate_tensors(driver)
        enqueue(engine, x, y)
        assert driver.calls("cuGraphLaunch") == 0
        enqueue(engine, x, y)
        others = (*WAITS_AND_ALLOCATIONS, "cuLaunchKernelEx", "cuMemcpyAsync", "cuGraphExecKernelNodeSetParams_v2")
        before = driver.calls(*others)
        for _ in range(5):
            enqueue(engine, x, y)
        assert (driver.calls("cuGraphLaunch"), driver.calls(*others)) == (6, before)
        del engine


def test_new_addresses_reach_the_graph(files, driver):
    with driver.context():
        engine = trivet.load(files / "whole")
        pairs = [allocate_tensors(driver) for _ in range(3)]
        for x, y in pairs * 2:
            enqueue(engine, x, y)
            assert driver.addresses_seen(itertools.chain(*pairs)) == {x, y}
        assert driver.calls("cuGraphInstantiateWithFlags") == 1
        del engine


def test_a_misaligned_address_never_reaches_a_kernel(files, driver):
    with driver.context():
        engine = trivet.load(files / "whole")
        x, y = (address + 4 for address in allocate_tensors(driver, spare=4))
        copies = driver.calls("cuMemcpyAsync")
        enqueue(engine, x, y)
        assert driver.addresses_seen([x, y]) == set()
        assert driver.calls("cuMemcpyAsync") == copies + 2
        del engine


def test_a_capturing_stream_gets_the_kernels_themselves(files, driver):
    with driver.context():
        engine = trivet.load(files / "whole")
        x, y = allocate_tensors(driver)
        for _ in range(2):
            enqueue(engine, x, y)
        driver.addresses_seen([])
        with driver.capture() as stream:
            enqueue(engine, x, y, stream=stream)
            assert driver.addresses_seen([x, y]) == set()
        assert driver.addresses_seen([x, y]) == {x, y}
        del engine


@pytest.mark.parametrize("misalignment", [0, 4])
def test_a_callers_graph_outlives_the_growth_of_memory(files, driver, misalignment):
    with driver.context():
        engine = trivet.load(files / "whole")
        x, y = (address + misalignment for address in allocate_tensors(driver, batch=41))
        enqueue(engine, x, y)
        with driver.capture(before_launch=lambda: enqueue(engine, x, y, 40)) as stream:
            enqueue(engine, x, y, stream=stream)
        assert not driver.faults()
        engine = None


def test_a_callers_graph_keeps_its_shape_tensors_values(driver):
    engine = build(
        parse("(float[1] x, int64[1] n) => (float[m] y) { f = Cast<to = 1>(n) s = Add(x, f) y = Expand(s, n) }")
    )
    with driver.context():
        addresses = {name: driver.allocate(64) for name in "xy"}

        def allocations_of(size, stream=0):
            before = driver.calls("cuMemAlloc_v2")
            engine.enqueue(addresses, None, stream, values={"n": np.array([size])})
            return driver.calls("cuMemAlloc_v2") - before

        allocations_of(4)
        assert allocations_of(3) == 0
        with driver.capture() as stream:
            assert allocations_of(3, stream) == 0
        assert [allocations_of(size) for size in (3, 2, 4)] == [0, 1, 0]
        engine = None


def test_changing_shapes_grows_memory_only_as_needed(files, driver):
    engine = trivet.load(files / "whole")
    for batch in (1, 1, 0, 5, 1, 40, 5, 5):  # The graph for 1 outlives two arenas.
        assert engine.run(images(batch))["y"].shape == (batch, 64, 6, 6)
    allocations = driver.calls("cuMemAlloc_v2")
    live = []
    for batch in range(41):
        for _ in range(2):
            engine.run(images(batch))
        live.append(driver.live_objects())
    assert driver.calls("cuMemAlloc_v2") == allocations
    assert live[-1] == live[-10]


def test_running_out_of_memory_is_said_and_survived(files, driver):
    engine = trivet.load(files / "whole")
    driver.set(memory=200_000)
    for _ in range(2):
        engine.run(images(1))
    needed = re.search(r"out of GPU memory: ([\d.]+) KiB more are needed", error_of(lambda: engine.run(images(40))))
    assert 100 < float(needed[1]) < 1024  # The images alone take 360 KiB.
    assert engine.run(images(1))["y"].shape[0] == 1


def test_a_refit_puts_the_same_bytes_in_one_allocation(files, driver):
    engine = trivet.load(files / "whole")
    built = driver.memory_hash()
    engine.refit(files / "1.onnx")
    assert driver.memory_hash() != built
    assert driver.calls("cuMemAlloc_v2") == 1
    engine = trivet.load(files / "stripped")
    engine.refit(files / "0.onnx")
    assert driver.memory_hash() == built


def test_a_refit_uploads_only_what_has_changed(files, driver):
    engine = trivet.load(files / "whole")
    built, b = driver.memory_hash(), normal(64, seed=1)

    def copies_for(weights):
        before = driver.calls("cuMemcpyAsync")
        engine.refit(weights)
        return driver.calls("cuMemcpyAsync") - before

    assert copies_for(files / "0.onnx") == 0
    assert copies_for({"b": b}) == 1
    assert driver.memory_hash() != built
    assert copies_for(files / "0.onnx") == 1
    assert driver.memory_hash() == built


def test_a_refit_from_device_memory(files, driver):
    engine = trivet.load(files / "whole")
    b, refitter = normal(64, seed=1), engine.refitter()
    with driver.context():
        address = driver.allocate(b.nbytes)
        driver.call("cuMemcpyAsync", address, b.ctypes.data, b.nbytes, 0)
        refitter.set_addresses({"b": address})
    refitter.commit()
    from_device = driver.memory_hash()
    engine.refit(files / "0.onnx")
    assert driver.memory_hash() != from_device
    engine.refit({"b": b})
    assert driver.memory_hash() == from_device


def each_failure(driver, work):
    """Runs `work` with each of its driver calls failing in turn, and gives the error of each run."""
    for turn in itertools.count(1):
        driver.fail_call(turn)
        waits = driver.calls("cuCtxSynchronize")
        error = error_of(work)
        failed = driver.failed_call()
        driver.fail_call(0)
        if not failed:
            assert (error, turn > 1) == ("", True)
            return
        assert driver.faults() == "", failed
        # Only a failure while letting go of something, or asking the version, may pass unreported.
        ignorable = any(word in failed for word in ("Destroy", "Free", "Release", "Unload", "cuCtx", "Version"))
        # A release waits by freeing a byte, or else in the plain way.
        ignorable |= failed == "cuMemAlloc_v2" and driver.calls("cuCtxSynchronize") > waits
        assert "CUDA_ERROR_FAKE" in error or (ignorable and not error), failed
        yield error


def test_any_failure_while_loading_and_running_is_reported_and_leaks_nothing(files, driver):
    def load_and_run():
        engine = trivet.load(files / "whole")
        for batch in (1, 1, 3, 1):
            engine.run(images(batch))

    for _ in each_failure(driver, load_and_run):
        assert driver.live_objects() == 0


def test_an_engine_still_runs_after_any_failure(files, driver):
    engines = []

    def run():
        for batch in (1, 1, 3, 1):
            engines[0].run(images(batch))

    engines.append(trivet.load(files / "whole"))
    for _ in each_failure(driver, run):
        run()
        engines[0] = trivet.load(files / "whole")
    engines.clear()


def test_a_refit_that_the_driver_fails_keeps_the_old_weights(files, driver):
    engine = trivet.load(files / "whole")
    built = driver.memory_hash()
    for error in each_failure(driver, lambda: engine.refit(files / "1.onnx")):
        assert engine.has_weights
        assert (driver.memory_hash() == built) == bool(error)
        engine.refit(files / "0.onnx")


def test_a_failure_while_tuning_is_reported_and_leaks_nothing(files, driver):
    for turn in (12, 30, 60, 100, 150, 200, 300):
        driver.fail_call(turn)
        error = error_of(lambda: build(network(), precision="fp16", shapes=SHAPES))
        assert "CUDA_ERROR_FAKE" in error or (driver.failed_call() and not error)
        assert driver.live_objects() == 0


# Its size comes from a shape tensor, and its loop goes on for as long as the data says.
SCRIPT = """(float[n, 64] x, int64[1] turns) => (float[?, 64] last, float[?, ?, 64] all, int64[2, ?] found) {
    count = Squeeze(turns)
    last, all = Loop(count, go, x) <body = turn (int64 i, bool going, float[n, 64] a) => (bool on, float[n, 64] b,
                                                                                         float[n, 64] c) {
        b = Exp(a)
        c = Neg(b)
        on = Identity(going)
    }>
    found = NonZero(last)
}"""


@pytest.fixture(scope="module")
def script(files, library):
    with installed(library):
        build(parse(SCRIPT, go=True)).save(files / "script")
    return files / "script"


def run_script(engine, turns):
    outputs = engine.run({"x": np.zeros((2, 64), np.float32), "turns": np.array([turns])})
    assert (outputs["all"].shape, outputs["found"].shape) == ((turns, 2, 64), (2, 3))


def test_the_turns_of_a_loop_replay_one_graph(script, driver):
    driver.set(kernel_result=3)
    engine = trivet.load(script)
    for turns in (0, 200, 200):
        run_script(engine, turns)
    assert driver.calls("cuMemAlloc_v2") < 40
    others = ("cuMemAlloc_v2", "cuLaunchKernelEx", "cuGraphInstantiateWithFlags", "cuGraphExecKernelNodeSetParams_v2")
    before, launches, waits = driver.calls(*others), driver.calls("cuGraphLaunch"), driver.calls("cuStreamSynchronize")
    run_script(engine, 200)
    assert driver.calls(*others) == before
    assert driver.calls("cuGraphLaunch") - launches >= 200
    assert driver.calls("cuStreamSynchronize") - waits == 2


def test_any_failure_in_a_script_is_survived_and_leaks_nothing(script, driver):
    driver.set(kernel_result=3)
    engines = [trivet.load(script)]
    for _ in each_failure(driver, lambda: run_script(engines[0], 3)):
        run_script(engines[0], 4)
        engines.clear()
        assert driver.live_objects() == 0
        engines.append(trivet.load(script))
    engines.clear()


def test_a_run_that_must_wait_cannot_be_captured(script, driver):
    with driver.context():
        engine = trivet.load(script)
        addresses = {name: lambda shape, size: driver.allocate(size + 1) for name in ("last", "all", "found")}
        addresses["x"] = driver.allocate(2 * 64 * 4)
        shapes, values = {"x": (2, 64)}, {"turns": np.array([2])}
        engine.enqueue(addresses, shapes, values=values)
        turns = driver.allocate(8)
        with driver.capture() as stream:
            error = error_of(lambda: engine.enqueue(addresses, shapes, stream, values=values))
            assert "must wait for the GPU to learn a size" in error
            error = error_of(lambda: engine.enqueue(addresses | {"turns": turns}, shapes, stream))
            assert "must wait for the GPU to fetch a shape tensor" in error
        engine = None


def test_memory_cannot_grow_during_a_capture(files, driver):
    with driver.context():
        engine = trivet.load(files / "whole")
        x, y = allocate_tensors(driver, batch=40)
        enqueue(engine, x, y)
        with driver.capture() as stream:
            assert "Run once at these shapes first" in error_of(lambda: enqueue(engine, x, y, 40, stream))
        engine = None


def test_only_a_run_that_waits_anyway_checks_data(driver):
    engine = build(parse("(float[5] x, int64[3] at) => (float[3] y) { y = Gather(x, at) }"))
    inputs = {"x": normal(5), "at": np.arange(3)}
    assert "cannot run on these inputs" in error_of(lambda: engine.run(inputs))
    with driver.context():
        addresses = {name: driver.allocate(64) for name in ("x", "at", "y")}
        for _ in range(2):
            engine.enqueue(addresses)
        before = driver.calls(*WAITS_AND_ALLOCATIONS)
        engine.enqueue(addresses)
        assert driver.calls(*WAITS_AND_ALLOCATIONS) == before
        engine = None


def test_the_fake_notices_a_tensor_that_was_freed(files, library):
    with pytest.raises(AssertionError, match="not in a live allocation"), installed(library), library.context():
        engine = trivet.load(files / "whole")
        freed = library.create("cuMemAlloc_v2", 1 << 20)
        library.call("cuMemFree_v2", freed)
        assert "CUDA failed" in error_of(lambda: enqueue(engine, freed, library.allocate(1 << 20)))
        engine = None


def test_the_steps_round_a_plugin_keep_their_graphs(driver, nvrtc):
    streams, counted = [], [["cuGraphLaunch"], ["cuLaunchKernelEx"], WAITS_AND_ALLOCATIONS]

    class Noted(Planes):
        def clone(self):
            return Noted()

        def enqueue(self, *arguments):
            streams.append(arguments[-1])

    creator = PlanesCreator()
    creator.create_plugin = lambda name, fields: Noted()
    assert trivet.get_plugin_registry().register_creator(creator)
    graph = "(float[n, 16, 12, 12] x) => (float[n, 64, 6, 6] y) { p = Planes (x) "
    graph += "y = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (p, w) }"
    engine = build(parse(graph, w=normal(64, 16, 3, 3)), precision="fp16", shapes=SHAPES, optimization_level=0)
    assert trivet.get_plugin_registry().deregister_creator(creator)
    with driver.context():
        x, y = allocate_tensors(driver)
        for _ in range(2):
            enqueue(engine, x, y)
        graphs, kernels, waits = (driver.calls(*names) for names in counted)
        enqueue(engine, x, y)
        assert [driver.calls(*names) for names in counted] == [graphs + 2, kernels, waits]
        with driver.capture() as stream:
            enqueue(engine, x, y, stream=stream)
        assert streams == [0, 0, 0, stream]
        del engine


def test_a_shape_tensors_values_are_sent_again_once_a_graph_has_kept_them(driver):
    engine = build(parse("(int64[1] size) => (float[?] y, int64[1] z) { y = ConstantOfShape(size) z = Neg(size) }"))
    size = np.array([5])
    with driver.context():
        addresses, on_device = {name: driver.allocate(64) for name in ("y", "z")}, driver.allocate(8)
        driver.call("cuMemcpyAsync", on_device, size.ctypes.data, 8, 0)
        engine.enqueue(addresses, values={"size": size})
        with driver.capture() as stream:
            engine.enqueue(addresses, stream=stream, values={"size": size})
        engine.enqueue(addresses | {"size": on_device})
        before = driver.calls("cuMemcpyAsync")
        for _ in range(2):
            engine.enqueue(addresses, values={"size": size})
            assert driver.calls("cuMemcpyAsync") == before + 1
        engine = None
