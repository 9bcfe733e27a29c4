"""Plugins written in C++, through the native API and TensorRT's, and the example that has one."""

import ctypes
import gc
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trivet
import trivet as trt
from command_helpers import Command
from detection import corners, detections, sigmoid
from examples.tensorrt.memory import DeviceArray
from onnx_helpers import assert_same, compile_exact, normal, parse, relative_error, steps_of
from trt_helpers import Log, build, new_config, new_network, parsed, run

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/tensorrt/layers"
SHAPES = {"x": ((1, 3), (2, 3), (5, 3))}


@pytest.fixture(scope="module")
def compiler(device, shim):
    """Builds a source as a TensorRT user would: with nvcc for the GPU, and with g++ alone for the CPU."""

    def start(source, output):
        if device == "cuda":
            command = ["nvcc", "-arch=native", "-Xcompiler=-fPIC", f"-Xlinker=-rpath={shim}/lib"]
        else:
            command = ["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-fPIC", f"-Wl,-rpath={shim}/lib", "-xc++"]
        command += [source, "-o", output, f"-I{shim}/include", f"-L{shim}/lib", "-lnvinfer", "-lnvinfer_plugin"]
        return subprocess.Popen(command + ["-shared"] * (output.suffix == ".so"))

    def compile_all(*jobs):
        assert [process.wait() for process in [start(*job) for job in jobs]] == [0] * len(jobs)

    return compile_all


class Library:
    def __init__(self, path):
        self.path = path
        self._loaded = ctypes.CDLL(str(path))
        self._loaded.take_calls.restype = ctypes.c_char_p

    def calls(self):
        """Since it was last asked."""
        gc.collect()
        return self._loaded.take_calls().decode().splitlines()

    def alive(self):
        gc.collect()
        return self._loaded.count_alive()


@pytest.fixture(scope="module")
def library(compiler, tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins") / "a library é.so"
    compiler((ROOT / "tests/plugins/library.cpp", path))
    registry = trt.get_plugin_registry()
    earlier = {(creator.name, creator.plugin_version) for creator in registry.all_creators}
    trivet.load_plugin_library(path)
    yield Library(path)
    # The other device's library has the same names.
    for creator in registry.all_creators:
        if (creator.name, creator.plugin_version) not in earlier:
            registry.deregister_creator(creator)


def scaled(op, factor=3.0, x="float[n,3]", y="float[n,3]", more=""):
    return parse(f"({x} x) => ({y} y) {{ a = Neg (x) b = {op} <factor = {factor} {more}> (a) y = Add (b, x) }}")


@pytest.mark.parametrize("op", ["Plain", "Extended", "WithFormats", "Dynamic"])
def test_each_older_interface_converts_saves_and_loads(device, library, op, tmp_path):
    compile_exact(scaled(op, x="float16[n,3]", y="float16[n,3]"), device, shapes=SHAPES).save(tmp_path / "engine")
    assert "initialize" in library.calls()
    model = trivet.load(tmp_path / "engine", device=device)
    for batch in (5, 1, 1, 1):
        x = normal(batch, 3).astype(np.float16)
        assert_same(model.run({"x": x}), {"y": -2 * x})
    assert ("enqueue 5x3" if op == "Dynamic" else "enqueue 5") in library.calls()
    assert [step["tactic"] for step in steps_of(tmp_path / "engine")] == ["loop", f"plugin {op}", "loop"]
    del model
    assert library.alive() == 0


def test_order_of_calls(trt_device, library):
    library.calls()
    builder, network = parsed(scaled("Dynamic"))
    (layer,) = (layer for layer in network if layer.type == trt.LayerType.PLUGIN_V2)
    layer.__class__ = trt.IPluginV2Layer
    assert (layer.plugin.plugin_type, layer.get_output(0).shape) == ("Dynamic", (-1, 3))
    plan = builder.build_serialized_network(network, new_config(builder, shapes=SHAPES))
    built = [call for call in library.calls() if call not in ("clone", "destroy")]
    assert built == ["configure -1x3 1x3 2x3 5x3", "serialize", "initialize", "terminate"]

    engine = trt.Runtime(builder.logger).deserialize_cuda_engine(plan)
    assert library.calls() == ["deserialize", "initialize"]
    contexts = [engine.create_execution_context() for _ in range(2)]
    assert library.calls() == ["clone", "attach"] * 2
    for batch, configures in [(2, True), (2, False), (4, True), (2, True)]:
        x = normal(batch, 3)
        assert_same(run(engine, {"x": x}, contexts[0]), {"y": -2 * x})
        assert library.calls() == ["configure" + f" {batch}x3" * 4] * configures + [f"enqueue {batch}x3"]
    del engine, contexts
    assert library.calls() == ["detach", "destroy"] * 2 + ["terminate", "destroy"]


def test_implicit_batch_with_a_constant(trt_device, library):
    builder, network = new_network()
    builder.max_batch_size = 4
    creator = trt.get_plugin_registry().get_plugin_creator("WithFormats", "1")
    assert [(field.name, field.type) for field in creator.field_names] == [("factor", trt.PluginFieldType.FLOAT32)]
    plugin = creator.create_plugin("", [trt.PluginField("factor", np.float32([2]), trt.PluginFieldType.FLOAT32)])
    x, constant = normal(3, 2, 5), normal(2, 5)
    doubled = [
        network.add_plugin_v2([tensor], plugin).get_output(0)
        for tensor in (
            network.add_input("x", trt.float32, (2, 5)),
            network.add_constant((2, 5), constant).get_output(0),
        )
    ]
    assert doubled[0].shape == (2, 5)
    y = network.add_elementwise(*doubled, trt.ElementWiseOperation.SUM).get_output(0)
    network.mark_output(y)
    context = build(builder, network).create_execution_context()
    given, result = DeviceArray(x), DeviceArray(np.zeros_like(x))
    assert context.execute(3, [int(given), int(result)])
    np.testing.assert_allclose(result.numpy(), 2 * (x + constant), rtol=1e-6)
    assert {"configure 2x5", "enqueue 3", "enqueue 1"} <= set(library.calls())


@pytest.mark.parametrize("is_implicit", [True, False])
def test_default_axes_wait_until_the_batch_is_known(trt_device, library, is_implicit):
    """Old programs set their batch size last, and how an old plugin's input is split depends on it."""
    builder, network = new_network()
    plugin = trt.get_plugin_registry().get_plugin_creator("Sums", "1").create_plugin("", [])
    x = normal(2, 3, 4, 5)
    image = network.add_input("x", trt.float32, x.shape[is_implicit:])
    sums = network.add_plugin_v2([image], plugin).get_output(0)
    joined = network.add_concatenation([sums, sums])
    softmax = network.add_softmax(joined.get_output(0))
    assert softmax.get_output(0).shape == (2, 6, 1, 1)[is_implicit:]
    assert (joined.axis, softmax.axes) == ((0, 1) if is_implicit else (1, 2))
    network.mark_output(softmax.get_output(0))
    if is_implicit:
        build(builder, network)
        assert "call setMaxBatchSize first" in builder.logger.warnings
        builder.logger.messages.clear()
        builder.max_batch_size = 2

    given, result = DeviceArray(x), DeviceArray(np.zeros((2, 6), np.float32))
    assert build(builder, network).create_execution_context().execute(2, [int(given), int(result)])
    powers = np.exp(np.tile(x.sum((2, 3)), 2))
    np.testing.assert_allclose(result.numpy(), powers / powers.sum(1, keepdims=True), rtol=1e-4)
    assert not builder.logger.errors + builder.logger.warnings


def test_sizes_that_a_plugin_decides(device, library, tmp_path):
    model = parse("(float[n,3] x) => (float[k] y) { a, count = Above <factor = 0.25> (x) y = Neg (a) }")
    compile_exact(model, device, shapes=SHAPES).save(tmp_path / "engine")
    library.calls()
    engine = trivet.load(tmp_path / "engine", device=device)
    for x in (normal(5, 3), -abs(normal(2, 3))):
        assert_same(engine.run({"x": x}), {"y": -x[x > 0.25]})
    assert library.calls() == ["create to run", "attach", "tactic 5", "shapes 5x3", "tactic 5", "shapes 2x3"]
    del engine
    assert library.alive() == 0


def test_python_adds_a_plugin_of_version_10_that_is_written_in_cpp(trt_device, library):
    builder, network = new_network()
    fields = trt.PluginFieldCollection([trt.PluginField("factor", np.float32([0.25]), trt.PluginFieldType.FLOAT32)])
    plugin = trt.get_plugin_registry().get_creator("Above", "1").create_plugin("", fields, trt.TensorRTPhase.BUILD)
    layer = network.add_plugin_v3([network.add_input("x", trt.float32, (5, 3))], [], plugin.clone())
    assert (layer.plugin.plugin_name, layer.num_outputs) == ("Above", 2)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    x = normal(5, 3)
    assert_same(run(build(builder, network), {"x": x}), {"y": x[x > 0.25]})


def test_in_a_branch_and_a_loop(device, library):
    model = parse("""(float[2,3] x, int64 turns, bool taken) => (float[2,3] y) {
        a = Dynamic <factor = 2.0> (x)
        b = Loop (turns, , a) <body = g (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w) {
            d = Identity (c)  u = Plain <factor = 3.0> (v)  w = Add (u, a) }>
        y = If (taken) <then_branch = t () => (float[2,3] p) { p = Dynamic <factor = -1.0> (b) },
                        else_branch = e () => (float[2,3] q) { q = Identity (b) }> }""")
    engine, x = compile_exact(model, device), normal(2, 3)
    for turns, taken, factor in [(2, True, -26), (0, False, 2)]:
        assert_same(engine.run({"x": x, "turns": np.int64(turns), "taken": np.bool_(taken)}), {"y": factor * x})


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_between_tuned_layers_that_are_calibrated_stripped_and_refitted(device, library, precision, tmp_path):
    graph = "(float[4,32] x) => (float[4,32] y) { a = MatMul (x, w) b = Dynamic <factor = 0.5> (a) y = MatMul (b, w) }"
    x, w = normal(4, 32), normal(32, 32)
    model = parse(graph, w=w).SerializeToString()
    options = {"calibration": [{"x": x}], "calibration_method": "minmax"} if precision == "int8" else {}
    trivet.compile(model, device=device, precision=precision, **options).save(tmp_path / "e", strip_weights=True)
    engine = trivet.load(tmp_path / "e", device=device)
    engine.refit({"w": -w})
    for _ in range(3):
        assert relative_error(engine.run({"x": x})["y"], x @ w @ w / 2) < 0.04


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (scaled("Dynamic"), {}, "workspace grows with a size that has no upper bound"),
        (scaled("Plain", x="float[2,n]", y="float[2,n]"), {}, "a batch of tensors of one fixed shape"),
        (scaled("Plain", 0.0), {}, r'"node_of_b" \(Plain\): the plugin\'s createPlugin returned null'),
        (
            scaled("Plain", 13.0),
            {"shapes": SHAPES},
            r"\(plugin Plain\): the plugin's initialize failed with the status 13",
        ),
        (scaled("Plain", 7.0), {"shapes": SHAPES}, r"\(plugin Plain\): the plugin's enqueue failed with the status 7"),
        (scaled("Plain", x="int8[1,3]", y="int8[1,3]"), {}, "takes no combination of types and formats"),
        (scaled("Plain", more=', plugin_version = "2"'), {}, "the operator is not supported"),
        (scaled("Plain"), {"portable": True}, "is a plugin, .* cannot be portable"),
    ],
)
def test_failures(device, library, model, options, message):
    with pytest.raises(trivet.Error, match=message):
        compile_exact(model, device, **options).run({"x": normal(1, 3)})


def test_an_engine_names_the_plugin_that_it_lacks(device, library, trivet_command, tmp_path):
    model = scaled("Dynamic", x="float[2,3]", y="float[2,3]", more=', plugin_namespace = "listed"')
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())

    def command(*flags):
        flags += f"--device={device}", "--duration=0", "--warmUp=0"
        return subprocess.run([trivet_command, *flags], cwd=tmp_path, capture_output=True, text=True)

    assert command("--onnx=m.onnx", "--saveEngine=e", f"--plugins={library.path}").returncode == 0
    assert command("--loadEngine=e", f"--dynamicPlugins={library.path}").returncode == 0
    assert (
        'no plugin "Dynamic" of version "1" is registered in the namespace "listed"' in command("--loadEngine=e").stderr
    )
    assert "e: cannot load the plugin library" in command("--loadEngine=e", "--plugins=e").stderr


def test_the_command_profiles_a_plugin(device, library, trivet_command, tmp_path):
    model, x = scaled("Dynamic", x="float[2,3]", y="float[2,3]"), normal(2, 3)
    model.graph.node[1].name = "my plugin"
    command = Command(trivet_command, tmp_path)
    command.write("m.onnx", model)
    command.write("x.bin", x.data)
    flags = ["--onnx=m.onnx", f"--device={device}", f"--staticPlugins={library.path}", "--loadInputs=x:x.bin"]
    y = command.outputs(*flags, "--useCudaGraph", "--streams=2", "--exportProfile=p.json")["y"]
    np.testing.assert_allclose(y, -2 * x, rtol=1e-3)
    assert {step["name"]: step["timeMs"] for step in json.loads(command.read("p.json"))[1:]}["my plugin"] > 0


def test_the_command_checks_a_model_with_a_plugin(device, library, trivet_command, tmp_path):
    command = Command(trivet_command, tmp_path)
    command.write("m.onnx", scaled("Dynamic", x="float[2,3]", y="float[2,3]"))
    result = command.passes("check", "m.onnx", f"--device={device}", f"--plugins={library.path}", "--verbose")
    assert "(tactic plugin Dynamic" in result.stdout


def test_registry(trt_device, library):
    registry, log = trt.get_plugin_registry(), Log()
    assert trt.Builder(log).get_plugin_registry() is trt.Runtime(log).get_plugin_registry() is registry
    assert trt.init_libnvinfer_plugins(log, "other")
    assert registry.get_plugin_creator("EfficientNMS_TRT", "1", "other").plugin_namespace == "other"
    assert registry.load_library("/no/such/library.so") is None
    assert "/no/such/library.so: cannot load" in log.errors

    trt.Builder(log).create_builder_config().plugins_to_serialize = [str(library.path)]
    assert "an engine holds no library" in log.errors

    handle = registry.load_library(library.path)
    assert (trt.ILogger.INFO, "found the logger") in log.messages
    assert isinstance(registry.get_creator("Above", "1"), trt.IPluginCreatorV3One)
    assert registry.get_plugin_creator("Above", "1") is None
    assert {"Plain", "EfficientNMS_TRT"} <= {creator.name for creator in registry.plugin_creator_list}
    registry.deregister_library(handle)
    assert (registry.get_creator("Above", "1"), registry.get_creator("Dynamic", "1", "listed")) == (None, None)
    assert not registry.register_creator(registry.get_creator("Plain", "1"), "")
    assert registry.load_library(library.path) == handle


class Reference:
    """The example's networks in NumPy. It makes up each weight when that is first needed."""

    def __init__(self):
        self.weights = {}

    def weight(self, name, *shape, scale=1.0):
        self.weights[name] = normal(*shape, seed=len(self.weights)) * np.float32(scale)
        return self.weights[name].astype(np.float64)

    def convolve(self, x, name, channels, side, stride=1, padding=0):
        filters = self.weight(name + ".weight", channels, x.shape[1], side, side, scale=1.5 / side / x.shape[1] ** 0.5)
        x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
        windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwij,ocij->nohw", windows, filters) + self.weight(name + ".bias", channels, 1, 1, scale=0.1)

    def dense(self, x, name, outputs):
        return x @ self.weight(name + ".weight", outputs, x.shape[1], scale=0.1).T + self.weight(
            name + ".bias", outputs
        )

    def block(self, x, name, channels, stride):
        x = self.convolve(x, name, channels, 3, stride, 1)
        x = x * self.weight(name + ".scale", channels, 1, 1) + self.weight(name + ".shift", channels, 1, 1, scale=0.1)
        return x * sigmoid(x)

    def head(self, x, name, stride, anchors):
        batch, _, side, _ = x.shape
        y = sigmoid(self.convolve(x, name, 16, 1)).reshape(batch, 2, 8, side, side).transpose(0, 1, 3, 4, 2)
        centres = (y[..., :2] + np.stack(np.meshgrid(range(side), range(side)), -1)) * stride
        boxes = np.concatenate([centres, 2 * y[..., 2:4] * np.reshape(anchors, (2, 1, 1, 2))], -1)
        return boxes.reshape(batch, -1, 1, 4), (y[..., 4:5] * y[..., 5:]).reshape(batch, -1, 3)

    @staticmethod
    def pool(x, reduce):
        return reduce(x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2), (3, 5))

    def lenet(self, x):
        for name, channels in [("conv1", 6), ("conv2", 16)]:
            x = self.pool(self.convolve(x, name, channels, 5).clip(0), np.mean)
        x = np.exp(
            self.dense(self.dense(self.dense(x.reshape(-1, 400), "fc1", 120).clip(0), "fc2", 84).clip(0), "fc3", 10)
        )
        return {"probabilities": x / x.sum(1, keepdims=True)}

    def detector(self, x):
        x = self.block(self.block(x, "stem", 16, 2), "down", 32, 2)
        fine = self.pool(x + self.block(x, "residual", 32, 1), np.max)
        coarse = self.block(fine, "deep", 32, 2)
        small = self.head(np.concatenate([coarse.repeat(2, 2).repeat(2, 3), fine], 1), "small", 8, [10, 14, 22, 18])
        large = self.head(coarse, "large", 16, [24, 36, 44, 30])
        boxes, scores = (np.concatenate(parts, 1) for parts in zip(small, large, strict=True))
        found = detections(corners(boxes), scores, scores >= 0.4, 0.45, 20)
        return dict(zip(["count", "boxes", "scores", "classes"], found, strict=True))

    def save(self, path):
        lines = [
            f"{name} {w.size} " + " ".join(map("{:x}".format, w.view(np.uint32).flat))
            for name, w in self.weights.items()
        ]
        path.write_text("\n".join([str(len(lines)), *lines]))


def test_example(device, compiler, tmp_path):
    compiler(
        (EXAMPLE / "box_decoder.cu", tmp_path / "libbox_decoder.so"),
        (EXAMPLE / "build.cpp", tmp_path / "build"),
        (EXAMPLE / "infer.cpp", tmp_path / "infer"),
    )

    def command(*words):
        environment = os.environ | {"TRIVET_DEVICE": device}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    for name, images, plugins in [
        ("lenet", normal(3, 1, 32, 32), []),
        ("detector", normal(2, 3, 64, 64), ["libbox_decoder.so"]),
    ]:
        reference = Reference()
        expected = getattr(reference, name)(images)
        reference.save(tmp_path / "weights")
        images.tofile(tmp_path / "images")
        built = command("./build", name, "weights", "engine", *plugins)
        assert built.returncode == 0, built.stderr
        ran = command("./infer", "engine", "images", *plugins)
        assert ran.returncode == 0, ran.stderr
        outputs = {words[0]: np.float64(words[1:]) for words in map(str.split, ran.stdout.splitlines())}
        assert outputs.keys() == expected.keys()
        for output, want in expected.items():
            np.testing.assert_allclose(outputs[output], want.ravel(), rtol=1e-3, atol=1e-3, err_msg=output)
    assert outputs["count"].min() > 5
    assert 'no plugin "BoxDecoder"' in command("./infer", "engine", "images").stderr
