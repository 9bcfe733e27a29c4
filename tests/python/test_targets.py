"""Building for a GPU that is not here, the kernel cache, and dumps of the kernels."""

import os
import re
import subprocess

import pytest

import trivet
from command_helpers import dense
from onnx_helpers import assert_close, normal, onnxruntime_outputs, parse, relative_error

pytestmark = pytest.mark.usefixtures("nvrtc")

# The most shared memory that a block may have, in KiB, from the table of compute capabilities in CUDA's guide.
SHARED = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 120: 99}

EVERY_KIND = """(float[n, 16, 12, 12] x, float[1, 1100, 4] boxes, float[1, 1, 1100] scores)
        => (y, sums, top, places, ranked, ranks, scattered, kept, narrow)
        <int64 axis = {0}, int64[1] k = {5}, int64[1] most = {3}, int64[1] flat = {-1}, int64[1, 1] row = {0},
         int64[1] many = {2100}> {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)
    b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    y = Softmax <axis = 1> (b)
    all = Reshape (x, flat)
    sums = CumSum (all, axis)
    top, places = TopK (all, k)
    ranked, ranks = TopK (all, many)
    scattered = ScatterND <reduction = "add"> (boxes, row, boxes)
    kept = NonMaxSuppression (boxes, scores, most)
    brain = Cast <to = 16> (scores)
    byte = Cast <to = 17> (brain)
    narrow = Cast <to = 11> (byte)
}"""
KINDS = {
    "loop",
    "scan",
    "scan totals",
    "select",
    "sort tiles",
    "merge runs",
    "copy",
    "scatter",
    "compare boxes",
    "suppress",
}


def convolution(seed=0):
    graph = "(float[2, 32, 40, 40] x) => (float[2, 64, 38, 38] y) { a = Conv (x, w) y = Relu (a) }"
    return parse(graph, w=normal(64, 32, 3, 3, seed=seed))


def build(model, target="sm_90", **options):
    return trivet.compile(model.SerializeToString(), target=target, **options)


@pytest.fixture
def no_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CUDA_DRIVER", str(tmp_path / "no such library"))


@pytest.fixture
def command(command):
    command.write("m.onnx", dense(batch=2)[0])
    return command


@pytest.mark.parametrize("architecture", SHARED)
def test_kernels_of_every_kind_compile_and_launch_on_a_small_model(architecture, driver, tmp_path, caplog):
    """The fake driver faults on a tensor map, a cluster or a dependent launch below sm_90."""
    model = parse(EVERY_KIND, opset=19, w=normal(32, 16, 3, 3))
    shapes = {"x": ((1, 16, 12, 12), (2, 16, 12, 12), (64, 16, 12, 12))}
    engine = build(model, f"sm_{architecture}", precision="fp16", shapes=shapes, dump_kernels=tmp_path / "kernels")
    engine.save(tmp_path / "engine")
    assert driver.calls("cuInit") == 0
    tactics = {step.tactic for step in engine.steps}
    tuned = {tactic for tactic in tactics if tactic.startswith("wgmma" if architecture == 90 else "mma")}
    assert tactics - tuned == KINDS
    assert any("convolution.cuh" in file.read_text() for file in tmp_path.glob("kernels/*.cu"))
    if "holds PTX" in caplog.text:
        pytest.skip("this NVRTC is older than the target, and the fake driver takes no PTX")

    driver.set(architecture=architecture, multiprocessors=4, shared_bytes=SHARED[architecture] * 1024)
    loaded = trivet.load(tmp_path / "engine")
    with driver.context():
        addresses = {tensor.name: driver.allocate(1 << 20) for tensor in loaded.inputs + loaded.outputs}
        addresses["kept"] = lambda shape, size: driver.allocate(size + 1)
        for batch in (1, 64, 64):
            loaded.enqueue(addresses, {"x": (batch, 16, 12, 12)})
    assert driver.calls("cuLaunchKernelEx") > 2 * len(KINDS)
    assert (driver.calls("cuTensorMapEncodeTiled") > 0) == (architecture == 90)


@pytest.mark.parametrize(("kernels", "tactic"), [("hopper", "wgmma"), ("ampere", "mma"), ("turing", "mma")])
def test_a_gpu_can_be_held_to_the_kernels_of_an_older_one(kernels, tactic, monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CUDA_KERNELS", kernels)
    engine = build(convolution(), precision="fp16", dump_kernels=tmp_path)
    assert {step.tactic.split("_")[0] for step in engine.steps} == {"loop", tactic}
    assert any("kIsTuring = 1" in file.read_text() for file in tmp_path.glob("*.cu")) == (kernels == "turing")

    monkeypatch.setenv("TRIVET_CUDA_KERNELS", "volta")
    with pytest.raises(trivet.Error, match='TRIVET_CUDA_KERNELS is "volta"'):
        build(convolution())


def test_a_gpu_older_than_turing_is_refused_by_name(driver):
    driver.set(architecture=70)
    with pytest.raises(trivet.Error, match=r"Fake H100 \(sm_70\) is older.*--device=cpu"):
        trivet.compile(convolution().SerializeToString())


def test_loading_demands_only_the_shared_memory_that_kernels_use(driver, tmp_path):
    build(convolution(), precision="fp32").save(tmp_path / "plain")
    build(convolution(), precision="fp16").save(tmp_path / "tuned")
    driver.set(shared_bytes=32 * 1024)
    assert trivet.load(tmp_path / "plain").run({"x": normal(2, 32, 40, 40)})["y"].shape == (2, 64, 38, 38)
    with pytest.raises(trivet.Error, match="cannot run on"):
        trivet.load(tmp_path / "tuned")


def test_an_engine_for_a_target_saves_loads_and_refits_but_does_not_run(no_driver, tmp_path):
    engine = build(convolution(), precision="fp16")
    assert (engine.device, engine.device_description) == ("cuda", "the target sm_90")
    with pytest.raises(trivet.Error, match=r"nothing can run on the target sm_90.*Save the engine"):
        engine.run({"x": normal(2, 32, 40, 40)})

    engine.save(tmp_path / "engine")
    loaded = trivet.load(tmp_path / "engine", target="sm_90")
    loaded.refit(convolution(seed=1).SerializeToString())
    loaded.save(tmp_path / "refitted")
    build(convolution(seed=1), precision="fp16").save(tmp_path / "fresh")
    assert (tmp_path / "refitted").read_bytes() == (tmp_path / "fresh").read_bytes()
    assert (tmp_path / "refitted").read_bytes() != (tmp_path / "engine").read_bytes()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("tf32", 2e-3), ("fp16", 2e-3)])
def test_an_engine_for_this_devices_target_is_right(device, precision, tolerance, tmp_path):
    model, inputs = convolution(), {"x": normal(2, 32, 40, 40)}
    description = trivet.compile(dense()[0].SerializeToString(), device=device, precision="fp32").device_description
    target = re.search(r"sm_\d+", description)[0] if device == "cuda" else "cpu"
    build(model, target, precision=precision).save(tmp_path / "engine")
    y = trivet.load(tmp_path / "engine").run(inputs)["y"]
    assert relative_error(y, onnxruntime_outputs(model, inputs)["y"]) < tolerance


def test_the_cpu_is_a_target_that_runs_even_beside_a_gpu(driver):
    assert_close(build(convolution(), "cpu"), convolution(), {"x": normal(2, 32, 40, 40)})


@pytest.mark.parametrize("target", ["sm_70", "sm_90a", "90", "cuda", ""])
def test_an_unknown_target_is_refused_with_the_choices(target):
    with pytest.raises(trivet.Error, match="sm_90"):
        build(convolution(), target)


def test_the_command_builds_for_a_target_and_says_that_it_does_not_run(command, no_driver):
    result = command.passes("--onnx=m.onnx", "--target=sm_90", "--saveEngine=e")
    assert "[W] The engine is not run: --target=sm_90" in result.stderr
    assert "Try --fp16" in command.passes("--onnx=m.onnx", "--target=sm_75").stderr
    assert "Choose cpu, sm_75" in command.fails("--onnx=m.onnx", "--target=h100")
    assert command.outputs("--onnx=m.onnx", "--target=cpu")["y"].shape == (2, 3)


def test_dumped_kernels_name_their_steps_in_comments_only(command):
    model = dense(batch=2)[0]
    model.graph.node[0].name = "the product\\\n#error */ \r#error"
    command.write("m.onnx", model)
    command.passes("--onnx=m.onnx", "--target=sm_90", "--dumpKernels=new folder/内核")
    folder = command.folder / "new folder/内核"
    sources = [file.read_text() for file in sorted(folder.glob("kernel_*.cu"))]
    assert all("__global__" in source for source in sources)
    named = [line for source in sources for line in source.splitlines() if "#error" in line]
    assert named
    assert all(re.fullmatch(r"// Step \d+: the product.*\)", line) for line in named)
    for file in folder.iterdir():
        assert all((folder / name).is_file() for name in re.findall(r'#include "(.*)"', file.read_text()))

    assert "no generated CUDA" in command.passes("--onnx=m.onnx", "--dumpKernels=unused").stderr
    assert "cannot make the folder" in command.fails("--onnx=m.onnx", "--target=sm_90", "--dumpKernels=m.onnx/below")


def engine_built_with(command, **variables):
    """Every variable that could name a cache folder is unset, but for these."""
    kept = {
        key: value for key, value in os.environ.items() if key not in {"HOME", "XDG_CACHE_HOME", "TRIVET_CACHE_DIR"}
    }
    arguments = [command.program, "--onnx=m.onnx", "--target=sm_80", "--noTF32", "--saveEngine=e"]
    subprocess.run(arguments, cwd=command.folder, env=kept | variables, check=True, capture_output=True, timeout=120)
    return command.read("e")


def test_the_kernel_cache_moves_heals_and_can_be_done_without(command):
    folder = command.folder
    engine = engine_built_with(command)
    assert {file.name for file in folder.iterdir()} == {"m.onnx", "e"}
    # Not even root can make a folder in /proc, or below a file.
    assert engine_built_with(command, HOME="/proc") == engine
    assert engine_built_with(command, TRIVET_CACHE_DIR=str(folder / "m.onnx/cache")) == engine

    places = {"HOME": ".cache/trivet/kernels", "XDG_CACHE_HOME": "trivet/kernels", "TRIVET_CACHE_DIR": "kernels"}
    variables = {}
    for variable, below in places.items():  # Each takes the place of those before.
        variables[variable] = str(folder / variable)
        assert engine_built_with(command, **variables) == engine
        (kernel,) = (folder / variable / below).iterdir()

    good, inode = kernel.read_bytes(), kernel.stat().st_ino
    assert engine_built_with(command, **variables) == engine
    assert kernel.stat().st_ino == inode
    kernel.write_bytes(good[:500] + bytes([good[500] ^ 1]) + good[501:])
    assert engine_built_with(command, **variables) == engine
    assert kernel.read_bytes() == good
