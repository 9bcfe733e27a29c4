"""Profiles, shape tensors and outputs that depend on data, as Python and the command give them."""

import numpy as np
import pytest

import trivet
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse

PRODUCT = "(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }"
# Steps read `shape` too.
RESHAPE = """(float[n] x, int64[2] shape) => (float[?, ?] y, int64[2] twice) {
    y = Reshape(x, shape)
    twice = Add(shape, shape)
}"""
NONZERO = "(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }"
TWO_PROFILES = [{"x": [(1, 16), (2, 16), (4, 16)]}, {"x": [(30, 16), (32, 16), (64, 16)]}]


def product():
    return parse(PRODUCT, w=normal(16, 8))


def test_an_engine_takes_what_fits_any_of_its_profiles(device, tmp_path):
    model = product()
    compile_exact(model, device, profiles=TWO_PROFILES).save(tmp_path / "engine")
    engine = trivet.load(tmp_path / "engine")
    assert engine.profiles == [{"x": tuple(profile["x"])} for profile in TWO_PROFILES]
    for rows, profile in [(1, None), (64, None), (4, 0), (30, 1)]:
        inputs = {"x": normal(rows, 16)}
        assert_same(engine.run(inputs, profile=profile), onnxruntime_outputs(model, inputs))
    for rows, profile, message in [
        (5, None, r"profiles of \[1, 16\] to \[4, 16\] and \[30, 16\] to \[64, 16\]"),
        (2, 1, "outside the selected profile 1"),
        (2, 2, "there is no profile 2"),
    ]:
        with pytest.raises(trivet.Error, match=message):
            engine.run({"x": normal(rows, 16)}, profile=profile)


def test_with_no_profile_an_axis_takes_any_size(device):
    engine = compile_exact(parse("(float[n, m] x) => (float[n, m] y) { y = Relu(x) }"), device)
    for shape in [(0, 3), (2, 0), (1, 1), (1, 100_000), (70_000, 2)]:
        x = normal(*shape)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.maximum(x, 0))


@pytest.mark.parametrize(
    ("graph", "optimum"),
    [
        ("(float[n, 3, h, w] x) => (float[] y) { y = Relu(x) }", (1, 3, 224, 224)),
        ("(float[?, ?, ?, ?] x) => (float[] y) { y = Relu(x) }", (1, 3, 224, 224)),
        ("(float[n, length, 8] x) => (float[] y) { y = Relu(x) }", (1, 128, 8)),
        ("(float[?, ?, ?, ?, ?, ?] x) => (float[] y) { y = Relu(x) }", (1, 16, 16, 16, 16, 16)),
        ("(float[n, k] x) => (float[] y) { y = Reshape(x, s) }", (1, 126)),
    ],
)
def test_the_optimum_of_any_size_is_plausible_and_runs(graph, optimum):
    engine = compile_exact(parse(graph, s=np.array([-1, 7])), "cpu")
    _, chosen, _ = engine.profiles[0]["x"]
    assert chosen == optimum
    assert engine.run({"x": np.ones(chosen, np.float32)})["y"].size == np.prod(chosen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": [{}, {"x": (3, 3)}]}, r'profile 1: input "x": the shape \[3, 3\] has 2 axes'),
        ({"profiles": {"x": (3,)}}, "profiles must be a list of dicts"),
        ({"profiles": [{}], "shapes": {}}, "either shapes or profiles"),
        ({"shapes": {"x": (2**41,)}}, "has a size over"),
        ({"shapes": {"x": trivet.Values([1], [1], [1])}}, "only an integer input's values"),
        ({"shapes": {"shape": trivet.Values([1], [1], [1])}}, "it has 2 elements"),
        ({"shapes": {"shape": trivet.Values([1, 3], [1, 2], [1, 2])}}, "min <= opt <= max"),
        ({"shapes": {"shape": trivet.Values([0.5], [1], [1])}}, "must be whole numbers"),
        ({"optimization_level": 6}, "must be from 0 to 5"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(trivet.Error, match=message):
        compile_exact(parse(RESHAPE), "cpu", **options)


def test_a_shape_tensor_is_held_to_its_range(device):
    engine = compile_exact(parse(RESHAPE), device, shapes={"shape": trivet.Values([-1, 1], [2, 3], [4, 6])})
    assert (engine.shape_tensors, engine.data_dependent_outputs) == (["shape"], [])
    x = normal(12)
    for shape in ([2, 6], [-1, 4], [4, 3]):
        expected = {"y": x.reshape(shape), "twice": 2 * np.array(shape)}
        assert_same(engine.run({"x": x, "shape": np.array(shape)}), expected)
    with pytest.raises(trivet.Error, match=r"has the values \[6, 2\], outside \[-1, 1\] to \[4, 6\]"):
        engine.run({"x": x, "shape": np.array([6, 2])})


def test_scalars_go_in_and_out(device):
    engine = compile_exact(parse("(float x, int64 n) => (float y, int64 m) { y = Neg(x) m = Neg(n) }"), device)
    assert_same(engine.run({"x": np.float32(2), "n": 3}), {"y": np.array(-2, np.float32), "m": np.array(-3)})


class Arrays(dict):
    """Allocates outputs in host memory, which is the CPU's device memory."""

    def allocator(self, name, dtype):
        def allocate(shape, size):
            self[name] = np.zeros(shape, dtype)
            assert self[name].nbytes == size
            return self[name].ctypes.data

        return allocate


def test_enqueue_takes_a_shape_tensor_by_value_or_by_address():
    engine = compile_exact(parse(RESHAPE), "cpu")
    x, outputs = normal(6), Arrays()
    addresses = {"x": x.ctypes.data, "y": outputs.allocator("y", np.float32)}
    addresses["twice"] = outputs.allocator("twice", np.int64)
    for by_value, shape in [(True, [2, 3]), (False, [3, 2]), (False, [6, 1]), (True, [1, 6]), (True, [2, 3])]:
        shape = np.array(shape)
        if by_value:
            engine.enqueue(addresses, {"x": (6,)}, values={"shape": shape})
        else:
            engine.enqueue(addresses | {"shape": shape.ctypes.data})
        assert_same(outputs, {"y": x.reshape(shape), "twice": 2 * shape})


def test_enqueue_asks_for_an_output_that_depends_on_data():
    engine = compile_exact(parse(NONZERO), "cpu")
    assert engine.data_dependent_outputs == ["y"]
    x, outputs = np.zeros(4, np.float32), Arrays()
    with pytest.raises(trivet.Error, match='output "y" depends on data'):
        engine.enqueue({"x": x.ctypes.data, "y": 256}, {"x": (4,)})
    with pytest.raises(ZeroDivisionError):
        engine.enqueue({"x": x.ctypes.data, "y": lambda shape, size: 1 // 0})
    for values in ([0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]):
        x[:] = values
        engine.enqueue({"x": x.ctypes.data, "y": outputs.allocator("y", np.int64)})
        assert_same(outputs, {"y": np.array(np.nonzero(x))})


def test_the_command_builds_several_profiles_and_runs_one(command):
    command.write("model.onnx", product())
    first = ["--profile=0", "--minShapes=x:1x16", "--optShapes=x:2x16"]
    second = ["--profile=1", "--optShapes=x:32x16", "--maxShapes=x:64x16"]
    assert command.outputs("--onnx=model.onnx", *first, *second, "--saveEngine=engine")["y"].shape == (2, 8)
    assert command.outputs("--loadEngine=engine", "--useProfile=1")["y"].shape == (32, 8)
    assert command.outputs("--loadEngine=engine", "--useProfile=1", "--shapes=x:40x16")["y"].shape == (40, 8)
    assert "outside the selected profile 0" in command.fails("--loadEngine=engine", "--shapes=x:40x16")
    assert "the last profile is 1" in command.fails("--loadEngine=engine", "--useProfile=2")
    assert "no --profile=0" in command.fails("--onnx=model.onnx", *second)


def test_the_command_takes_a_shape_tensors_values_as_its_shapes(command):
    command.write("model.onnx", parse(RESHAPE))
    ranges = ["--minShapes=x:1,shape:1x1", "--optShapes=x:6,shape:2x3", "--maxShapes=x:12,shape:4x6"]
    assert command.outputs("--onnx=model.onnx", *ranges, "--saveEngine=engine")["y"].shape == (2, 3)
    outputs = command.outputs("--loadEngine=engine", "--shapes=x:12,shape:4x3")
    assert (outputs["y"].shape, outputs["twice"].tolist()) == ((4, 3), [8, 6])
    command.write("shape.bin", np.array([1, 6]).tobytes())
    assert command.outputs("--loadEngine=engine", "--loadInputs=shape:shape.bin")["y"].shape == (1, 6)
    assert "has the values [6, 1]" in command.fails("--loadEngine=engine", "--shapes=shape:6x1")
    assert "no values were given: using ones" in command.passes("--onnx=model.onnx").stderr


@pytest.mark.parametrize("x", [[0, 2, 0, 3], [0, 0, 0, 0]])
def test_the_command_exports_an_output_that_depends_on_data(command, device, x):
    command.write("model.onnx", parse(NONZERO))
    command.write("x.bin", np.array(x, np.float32).tobytes())
    flags = ["--shapes=x:4", "--loadInputs=x:x.bin", "--iterations=3", f"--device={device}"]
    np.testing.assert_array_equal(command.outputs("--onnx=model.onnx", *flags)["y"], np.nonzero(x))


def test_the_command_can_turn_optimisation_off(command):
    command.write("model.onnx", parse("(float[4] x) => (float[4] y) { a = Exp(x) y = Neg(a) }"))
    logs = [command.passes("--onnx=model.onnx", "--verbose", f"--builderOptimizationLevel={n}").stdout for n in (0, 3)]
    assert logs[0].count("loop") > logs[1].count("loop")
    assert "from 0 to 5" in command.fails("--onnx=model.onnx", "--builderOptimizationLevel=6")
