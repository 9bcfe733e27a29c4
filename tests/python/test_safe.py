"""The restricted mode: what it refuses, and what it then promises."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest

import trivet
import trt_helpers
from command_helpers import QUICK, dense
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse, relative_error

X = {"x": normal(2, 16, 12, 12)}


def network():
    """Has each kind of kernel that the subset allows, and a check of data."""
    graph = """(float[2, 16, 12, 12] x) => (float[2, 8] y, float[2, 2, 3] picked) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = Relu (a)
        c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
        d = Conv <group = 32> (c, w2)
        e = Conv (d, w3)
        f = Flatten (e)
        g = MatMul (f, w4)
        y = Softmax (g)
        sums = CumSum (y, axis)
        best, positions = TopK (g, three)
        picked = Gather <axis = 1> (sums, positions)
    }"""
    weights = {"w1": normal(32, 16, 3, 3) / 12, "w2": normal(32, 1, 3, 3) / 3, "w3": normal(16, 32, 1, 1) / 6}
    return parse(graph, **weights, w4=normal(256, 8) / 32, axis=np.int64(1), three=np.int64([3]))


OUTSIDE = """(float[4] x, int64[2] shape, bool flag) => (int64[1, ?] found, float[?, ?] folded, float[4] y) {
    [fine] a = Relu (x)
    [finds] found = NonZero (a)
    [folds] folded = Reshape (a, shape)
    [draws] noise = RandomUniformLike (a)
    [branches] y = If (flag) <then_branch = t () => (float[4] p) { [inner] p = Bernoulli (noise) },
                              else_branch = e () => (float[4] q) { [also_fine] q = Neg (a) }>
}"""


def refusal(model, **options):
    with pytest.raises(trivet.Error) as caught:
        compile_exact(model, "cpu", safe=True, **options)
    return str(caught.value)


def named_nodes(message):
    return set(re.findall(r'node "(.*?)"', message))


@pytest.fixture
def command(command):
    command.write("m.onnx", network())
    command.write("x.bin", X["x"])
    return command


def test_the_command_builds_saves_loads_and_runs(command, device):
    flags = [f"--device={device}", "--loadInputs=x:x.bin", "--safe"]
    built = command.outputs("--onnx=m.onnx", "--noTF32", "--saveEngine=safe.engine", *flags)
    loaded = command.outputs("--loadEngine=safe.engine", *flags)
    for name, want in onnxruntime_outputs(network(), X).items():
        assert relative_error(built[name], want) < 1e-4
        np.testing.assert_array_equal(loaded[name], built[name])
    assert "Safe: yes" in command.run("inspect", "safe.engine").stdout
    assert "give --safe" in command.fails("--loadEngine=safe.engine", f"--device={device}")


def test_only_a_safe_engine_loads_as_one(command):
    command.passes("--onnx=m.onnx", "--saveEngine=plain.engine", "--skipInference")
    assert "not a safe engine" in command.fails("--loadEngine=plain.engine", "--safe")
    with pytest.raises(trivet.Error, match="not a safe engine"):
        trivet.load(command.folder / "plain.engine", safe=True)


def test_stripping_and_refitting_need_the_flag_and_keep_the_mark(command):
    command.passes("--onnx=m.onnx", "--safe", "--saveEngine=a", "--skipInference")
    for arguments in [("strip", "a", "--saveEngine=b"), ("refit", "b", "--onnx=m.onnx", "--saveEngine=c")]:
        assert "give --safe" in command.fails(*arguments)
        command.passes(*arguments, "--safe")
    assert_same(trivet.load(command.folder / "c", safe=True).run(X), onnxruntime_outputs(network(), X))
    command.passes("--loadEngine=b", "--onnx=m.onnx", "--safe")


def test_every_node_outside_the_subset_is_named(command):
    command.write("m.onnx", parse(OUTSIDE))
    message = command.fails("--onnx=m.onnx", "--safe", "--saveEngine=out.engine", "--skipInference")
    assert named_nodes(message) == {"finds", "folds", "draws", "branches", "inner"}


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        ("[n] y = Dropout (x, ratio, training)", "random"),
        ("k = Cast <to = 7> (x) [n] y = Tile (x, k)", "only at run time"),
        ("[n] y = ScatterElements (x, zero, x)", "not in the subset"),
        ("[n] y = NoSuchThing (x)", "not in the subset"),
    ],
)
def test_a_refusal_says_why(nodes, says):
    constants = {"ratio": np.float32(0.5), "training": True, "zero": np.int64([0])}
    message = refusal(parse(f"(float[1] x) => (float[?] y) {{ {nodes} }}", **constants))
    assert named_nodes(message) == {"n"} and says in message


def test_plugins_are_refused(python_creator):
    graph = "(float[1, 2, 3, 3] x) => (float[?, ?, ?, ?] y) { [own] a = Wrap (x) [shipped] y = EfficientNMS_TRT (a) }"
    assert re.findall(r'node "(\w+)".*it is a plugin', refusal(parse(graph))) == ["own", "shipped"]


def test_shapes_must_be_static():
    model, w = dense()
    for shapes in [None, {"x": ((1, 4), (2, 4), (3, 4))}]:
        assert 'input "x": its shape is dynamic' in refusal(model, shapes=shapes)
    fixed = compile_exact(model, "cpu", safe=True, shapes={"x": (2, 4)})
    assert_same(fixed.run({"x": normal(2, 4)}), {"y": normal(2, 4) @ w})
    assert "cannot be portable" in refusal(dense(2)[0], portable=True)


def test_sizes_that_follow_from_shapes_are_allowed():
    graph = "(float[2, 3] x, float[3, 2] like) => (float[3, 2] y) { s = Shape (like) y = Reshape (x, s) }"
    inputs = {"x": normal(2, 3), "like": normal(3, 2)}
    assert_same(compile_exact(parse(graph), "cpu", safe=True).run(inputs), {"y": inputs["x"].reshape(3, 2)})


def test_the_page_lists_the_subset(pytestconfig):
    section = (pytestconfig.rootpath / "docs/safe.md").read_text().partition("### ONNX operators")[2]
    listed = set(re.findall(r"\w+", section.partition("#")[0])) - {"Constant"}
    kinds = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - {"Constant"}
    model = parse("(float[1] x) => () {}", opset=24)
    for kind in sorted(kinds):
        model.graph.node.append(onnx.helper.make_node(kind, ["x"], [kind], name=kind))
        model.graph.output.add(name=kind)
    assert kinds - named_nodes(refusal(model)) == listed


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_runs_allocate_nothing(trivet_command, device, precision, tmp_path):
    program = trivet_command.with_name("count_allocations")
    if not program.exists():
        pytest.skip("the target count_allocations has not been built")

    def allocations(safe):
        options = {"precision": precision, "calibration": [X] if precision == "int8" else None}
        trivet.compile(network().SerializeToString(), device=device, safe=safe, **options).save(tmp_path / "engine")
        return int(subprocess.check_output([program, tmp_path / "engine"]))

    assert allocations(safe=True) == 0
    assert allocations(safe=False) > 0


def test_a_gpu_context_has_its_memory_and_its_graph_from_the_start(driver, nvrtc, monkeypatch):
    monkeypatch.delenv("TRIVET_DEVICE", raising=False)
    builder, parsed = trt_helpers.parsed(dense(2)[0])
    config = trt_helpers.new_config(builder)
    config.engine_capability = trivet.EngineCapability.SAFETY
    context = trt_helpers.build(builder, parsed, config=config).create_execution_context()
    with driver.context():
        x, y = driver.allocate(256), driver.allocate(256)
        costly = (
            "cuMemAlloc_v2",
            "cuMemHostAlloc",
            "cuStreamCreate",
            "cuGraphInstantiateWithFlags",
            "cuLaunchKernelEx",
        )
        before, launches = driver.calls(*costly), driver.calls("cuGraphLaunch")
        for offset in (0, 16, 4):
            assert context.set_tensor_address("x", x + offset) and context.set_tensor_address("y", y + offset)
            assert context.execute_async_v3(0)
        assert (driver.calls(*costly), driver.calls("cuGraphLaunch")) == (before, launches + 3)


def test_results_repeat_across_runs_loads_and_threads(device, tmp_path):
    trivet.compile(network().SerializeToString(), device=device, precision="fp16", safe=True).save(tmp_path / "engine")
    seen = set()
    for threads in (1, 3):
        model = trivet.load(tmp_path / "engine", threads=threads, safe=True)
        for _ in range(5):
            seen.add(b"".join(value.tobytes() for value in model.run(X).values()))
            model.run({"x": -X["x"]})
    assert len(seen) == 1


def test_running_loads_no_vendor_library(command, device):
    command.passes("--onnx=m.onnx", "--safe", "--saveEngine=engine", "--skipInference", f"--device={device}")
    arguments = [command.program, "--loadEngine=engine", "--safe", *QUICK]
    environment = os.environ | {"LD_DEBUG": "files"}
    result = subprocess.run(arguments, cwd=command.folder, env=environment, capture_output=True, text=True, check=True)
    loaded = " ".join(set(re.findall(r"file=(\S+)", result.stderr)))
    assert "libtrivet" in loaded
    assert not re.search("cudnn|cublas|cudart|nvrtc|dnnl|mkl|openblas", loaded)


def safety_config(builder, how):
    config = trt_helpers.new_config(builder, *[trivet.BuilderFlag.SAFETY_SCOPE] * (how == "scope"))
    if how == "capability":
        config.engine_capability = trivet.EngineCapability.SAFETY
    return config


@pytest.mark.parametrize("how", ["capability", "scope"])
def test_tensorrts_interface(trt_device, how):
    builder, parsed = trt_helpers.parsed(network())
    config = safety_config(builder, how)
    assert builder.is_network_supported(parsed, config)
    engine = trt_helpers.build(builder, parsed, config=config)
    assert engine.engine_capability == config.engine_capability
    assert_same(trt_helpers.run(engine, X), onnxruntime_outputs(network(), X))

    builder, layers = trt_helpers.new_network()
    rectified = layers.add_activation(layers.add_input("x", trivet.float32, (4,)), trivet.ActivationType.RELU)
    finds = layers.add_non_zero(rectified.get_output(0))
    finds.name = "finds"
    layers.mark_output(finds.get_output(0))
    assert not builder.is_network_supported(layers, safety_config(builder, how))
    assert builder.build_serialized_network(layers, safety_config(builder, how)) is None
    assert named_nodes(builder.logger.errors) == {"finds"}
