"""Precisions and types that are asked for single layers, and for inputs and outputs."""

import logging
import re

import ml_dtypes
import numpy as np
import pytest

import trivet
from onnx_helpers import compile_exact, normal, onnxruntime_outputs, parse, precisions_of, relative_error, steps_of

INPUTS = {"x": normal(2, 16, 6, 6)}


def block():
    graph = """(float[2, 16, 6, 6] x) => (float[2, 16, 6, 6] y) {
        ["stem/conv"] a = Conv (x, w)
        ["stem/norm"] b = BatchNormalization (a, scale, bias, bias, scale)
        ["stem/relu"] r = Relu (b)
        ["block/main"] m = Conv (r, v)
        ["block/shortcut"] s = Conv (x, v)
        ["block/add"] t = Add (m, s)
        [softmax] y = Softmax <axis = 1> (t)
    }"""
    filters = {"w": normal(16, 16, 1, 1) / 4, "v": normal(16, 16, 1, 1, seed=1) / 4}
    return parse(graph, scale=np.abs(normal(16)) + 1, bias=normal(16, seed=1), **filters)


def products(engine):
    found = precisions_of(engine)
    return [found[name] for name in ("stem/conv", "block/main", "block/shortcut")]


def error_of(engine):
    return relative_error(engine.run(INPUTS)["y"], onnxruntime_outputs(block(), INPUTS)["y"])


def are_one_step(engine, *names):
    return any(set(names) <= set(step["nodes"]) for step in steps_of(engine))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"stem/conv": "fp16"}, ["float16", "float32", "float32"]),
        ({"block/*": "bf16"}, ["float32", "bfloat16", "bfloat16"]),
        ({"*": "fp16", "block/*": "bf16", "block/main": "fp32"}, ["float16", "float32", "bfloat16"]),
        ({"*cut": "fp16"}, ["float32", "float32", "float16"]),
    ],
)
def test_the_most_exact_name_wins_and_no_merge_loses_it(device, asked, expected):
    engine = compile_exact(block(), device, layer_precisions=asked, precision_constraints="obey")
    assert products(engine) == expected
    assert 1e-5 < error_of(engine) < 2e-2


def test_layers_that_agree_are_still_merged(device):
    engine = compile_exact(block(), device, layer_precisions={"*": "fp16"}, precision_constraints="obey")
    assert are_one_step(engine, "block/main", "block/shortcut")
    assert are_one_step(engine, "stem/conv", "stem/norm", "stem/relu")


def test_a_norm_does_not_raise_the_convolution_before_it(device):
    asked = {"stem/conv": "fp16", "stem/norm": "fp32"}
    assert products(compile_exact(block(), device, layer_precisions=asked))[0] == "float16"


def test_fp32_by_name_is_exact_on_any_device(device):
    engine = trivet.compile(block().SerializeToString(), device=device, layer_precisions={"*": "fp32"})
    assert products(engine) == ["float32"] * 3
    assert error_of(engine) < 1e-5


def test_a_layer_that_is_no_product_has_its_inputs_rounded(device):
    model = parse("(float[64] x) => (float[64] y) { [wave] y = Tanh (x) }")
    x = normal(64)
    engine = compile_exact(model, device, layer_precisions={"wave": "bf16"}, precision_constraints="obey")
    np.testing.assert_allclose(engine.run({"x": x})["y"], np.tanh(x.astype(ml_dtypes.bfloat16).astype("f")), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer_precisions": {"stem/cnv": "fp16"}}, r'"stem/cnv", but the model has no such layer.* "stem/conv"'),
        ({"layer_precisions": {"shortcut": "fp16"}}, r'The nearest is "block/shortcut"'),
        ({"layer_precisions": {"head/*": "fp16"}}, r'"head/\*", but the model has no such layer'),
        ({"layer_precisions": {"*conv*": "fp16"}}, r"only one \*"),
        ({"layer_output_types": {"sofmax": "fp16"}}, r'an output type is given for "sofmax".* "softmax"'),
        ({"layer_output_types": {"softmax": ["fp16", "fp32"]}}, r'2 output types .* "softmax", which has 1 output\.'),
        ({"input_formats": {"z": "fp16"}}, r'no such input. The nearest is "x"'),
        ({"input_formats": {"x": "int8"}, "tensor_ranges": {"y": 1}}, r'input "x": .* it has no range'),
        ({"output_formats": {"y": "int32"}}, r'output "y": it is float32 in the model, and cannot be int32'),
        ({"strongly_typed": True, "output_formats": {"y": "fp16"}}, r'output "y": .* strongly typed'),
        ({"strongly_typed": True, "precision": "fp16"}, "strongly typed"),
        ({"strongly_typed": True, "layer_precisions": {"softmax": "fp32"}}, "strongly typed"),
        ({"strongly_typed": True, "layer_output_types": {"softmax": "fp32"}}, "strongly typed"),
        ({"strongly_typed": True, "calibration": [INPUTS]}, "strongly typed"),
        ({"strongly_typed": True, "calibration": [INPUTS], "max_error": 0.1}, "strongly typed"),
    ],
)
def test_a_bad_request_is_named(options, message):
    with pytest.raises(trivet.Error, match=message):
        trivet.compile(block().SerializeToString(), device="cpu", **options)


def test_a_strongly_typed_build_may_choose_a_layout(device):
    engine = compile_exact(block(), device, strongly_typed=True, input_formats={"x": "fp32:hwc"})
    assert engine.inputs[0].shape == (2, 6, 6, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer_precisions": {"softmax": "int8"}, "tensor_ranges": {"x": 4}}, 'layer "softmax" cannot be INT8'),
        ({"layer_output_types": {"softmax": "int32"}}, 'output "y" of layer "softmax" cannot be int32'),
    ],
)
def test_constraints_decide_what_becomes_of_a_request_that_cannot_be_met(options, message, caplog):
    with pytest.raises(trivet.Error, match=message):
        compile_exact(block(), "cpu", precision_constraints="obey", **options)
    for constraints in "prefer", "none":
        caplog.clear()
        with caplog.at_level(logging.WARNING, "trivet"):
            assert error_of(compile_exact(block(), "cpu", precision_constraints=constraints, **options)) < 1e-5
        assert (message in caplog.text) == (constraints == "prefer")


def test_none_ignores_what_could_be_had():
    engine = compile_exact(block(), "cpu", layer_precisions={"*": "fp16"}, precision_constraints="none")
    assert products(engine) == ["float32"] * 3


def test_a_gpu_has_int8_but_no_fp8_for_groups(nvrtc):
    model = parse(
        "(float[1, 32, 4, 4] x) => (float[1, 32, 4, 4] y) { [grouped] y = Conv <group = 2> (x, w) }",
        w=normal(32, 16, 1, 1),
    )
    options = {"target": "sm_90", "tensor_ranges": {"x": 4}, "precision_constraints": "obey"}
    engine = trivet.compile(model.SerializeToString(), layer_precisions={"grouped": "int8"}, **options)
    assert precisions_of(engine)["grouped"] == "int8"
    with pytest.raises(trivet.Error, match='layer "grouped" cannot be FP8'):
        trivet.compile(model.SerializeToString(), layer_precisions={"grouped": "fp8"}, **options)


def test_fp16_cannot_be_had_for_what_does_not_fit():
    model = parse("(float[4] x) => (float[4] y) { [scale] y = Mul (x, c) }", c=np.float32(1e6))
    with pytest.raises(trivet.Error, match='layer "scale" cannot be float16'):
        compile_exact(model, "cpu", layer_output_types={"scale": "fp16"}, precision_constraints="obey")


def in_steps(x, limit=4):
    return np.clip(np.round(x * np.float32(127 / limit)), -128, 127).astype(np.int8)


def test_each_output_of_a_layer_has_its_own_type(device):
    graph = """(float[3, 64] x) => (float[1, 64] a, float[1, 64] b, float[1, 64] c) {
        [split] a, b, c = Split <num_outputs = 3> (x)
    }"""
    x = normal(3, 64)
    options = {"layer_output_types": {"split": ["bf16", "fp32", "int8"]}, "tensor_ranges": {"c": 4}}
    got = compile_exact(parse(graph), device, precision_constraints="obey", **options).run({"x": x})
    np.testing.assert_array_equal(got["a"], x[:1].astype(ml_dtypes.bfloat16).astype(np.float32))
    np.testing.assert_array_equal(got["b"], x[1:2])
    np.testing.assert_allclose(got["c"], in_steps(x[2:]) * np.float32(4 / 127), rtol=1e-6)


def test_calibration_finds_the_range_of_an_int8_layer_output(device):
    options = {"calibration": [INPUTS], "calibration_method": "minmax", "precision_constraints": "obey"}
    assert 1e-3 < error_of(compile_exact(block(), device, layer_output_types={"stem/conv": "int8"}, **options)) < 3e-2


def test_an_fp32_output_is_not_rounded(device):
    graph = "(float[16, 16] x) => (float[16, 16] y) { [product] a = MatMul (x, w)  y = Transpose (a) }"
    model, x = parse(graph, w=np.eye(16, dtype=np.float32) * 1000), np.round(normal(16, 16) * 100)
    options = {"layer_precisions": {"product": "fp16"}}
    assert np.isinf(compile_exact(model, device, **options).run({"x": x})["y"]).any()
    engine = compile_exact(model, device, layer_output_types={"product": "fp32"}, **options)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x.T * 1000)


# The spatial axes, the multiple of the channels, and whether they are in blocks.
LAYOUTS = {
    "chw2": (2, 2, True),
    "chw4": (2, 4, True),
    "chw16": (2, 16, True),
    "chw32": (2, 32, True),
    "cdhw32": (3, 32, True),
    "hwc": (2, 1, False),
    "hwc8": (2, 8, False),
    "hwc16": (2, 16, False),
    "dhwc": (3, 1, False),
    "dhwc8": (3, 8, False),
}


def arranged(x, layout, fill=0):
    spatial, lanes, blocked = LAYOUTS[layout]
    axis = x.ndim - spatial - 1
    x = np.pad(x, [(0, -size % lanes if i == axis else 0) for i, size in enumerate(x.shape)], constant_values=fill)
    if blocked:
        x = x.reshape(*x.shape[:axis], -1, lanes, *x.shape[axis + 1 :])
    return np.ascontiguousarray(np.moveaxis(x, axis + blocked, -1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_ignore_an_inputs_padding_and_zero_an_outputs(device, layout):
    sizes = (35, 2, 3) if LAYOUTS[layout][0] == 2 else (35, 4, 2, 3)
    shape = ", ".join(["n", *map(str, sizes[:-1]), "w"])
    model = parse(f"(float[{shape}] x) => (float[{shape}] y, float[{shape}] z) {{ y = Neg (x)  z = Abs (x) }}")
    shapes = ((1, *sizes[:-1], 1), (2, *sizes), (4, *sizes[:-1], 9))
    formats = {"input_formats": {"x": (None, layout)}, "output_formats": {"z": ("fp16", layout)}}
    engine = compile_exact(model, device, shapes={"x": shapes}, **formats)
    assert engine.profiles == [{"x": tuple(arranged(np.zeros(each), layout).shape for each in shapes)}]
    x = normal(3, *sizes)
    got = engine.run({"x": arranged(x, layout, np.nan)})
    np.testing.assert_array_equal(got["y"], -x)
    np.testing.assert_array_equal(got["z"], arranged(np.abs(x).astype(np.float16), layout), strict=True)


@pytest.mark.parametrize(
    ("shape", "layout", "message"),
    [("4, 4", "hwc", "needs at least 3 axes"), ("4, 4, 4", "dhwc8", "at least 4"), ("1, c, 4, 4", "chw4", "be fixed")],
)
def test_a_layout_needs_its_axes(shape, layout, message):
    model = parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg (x) }}")
    with pytest.raises(trivet.Error, match=f'input "x": the format {layout} .*{message}'):
        compile_exact(model, "cpu", input_formats={"x": (None, layout)})


def test_integers_change_their_width_and_do_not_wrap(device):
    model = parse("(int64[3] x) => (int64[3] y) { y = Mul (x, c) }", c=np.int64(1 << 20))
    engine = compile_exact(model, device, input_formats={"x": "int32"}, output_formats={"y": "int32"})
    got = engine.run({"x": np.int32([-5000, 3, 5000])})["y"]
    np.testing.assert_array_equal(got, np.int32([-(1 << 31), 3 << 20, (1 << 31) - 1]), strict=True)


def test_a_shape_tensor_may_be_narrower(device):
    model = parse("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape (x, s) }")
    engine = compile_exact(model, device, input_formats={"s": "int32"})
    assert engine.shape_tensors == ["s"]
    assert engine.run({"x": normal(6), "s": np.int32([3, 2])})["y"].shape == (3, 2)


def convolution():
    graph = "(float[2, 32, 6, 6] x) => (float[2, 32, 6, 6] y) { [conv] y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    return parse(graph, w=normal(32, 32, 3, 3) / 17)


def test_int8_ports_feed_an_int8_convolution_directly(device):
    x = in_steps(normal(2, 32, 6, 6))
    formats = {"input_formats": {"x": "int8:hwc"}, "output_formats": {"y": "int8"}, "tensor_ranges": {"x": 4, "y": 5}}
    engine = trivet.compile(convolution().SerializeToString(), device=device, precision="int8", **formats)
    steps = steps_of(engine)
    assert "conv" in steps[0]["nodes"]
    assert {step["precision"] for step in steps} == {"int8"}
    want = onnxruntime_outputs(convolution(), {"x": x * np.float32(4 / 127)})["y"]
    got = engine.run({"x": arranged(x, "hwc")})["y"]
    assert got.dtype == np.int8
    assert np.abs(got.astype(int) - in_steps(want, 5)).max() <= 1


def test_calibration_finds_the_ranges_of_int8_ports(device, caplog):
    caplog.set_level("INFO", "trivet")
    x = normal(2, 32, 6, 6)
    want = onnxruntime_outputs(convolution(), {"x": x})["y"]
    options = {"calibration": [{"x": x}], "calibration_method": "minmax"}
    engine = compile_exact(
        convolution(), device, input_formats={"x": "int8:hwc"}, output_formats={"y": "int8"}, **options
    )
    got = engine.run({"x": arranged(in_steps(x, np.abs(x).max()), "hwc")})["y"]
    assert relative_error(got * np.abs(want).max() / 127, want) < 0.03
    steps = {name: float(step) for name, step in re.findall(r'"(\w)" is int8, in steps of (\S+)\.', caplog.text)}
    assert steps == pytest.approx({"x": np.abs(x).max() / 127, "y": np.abs(want).max() / 127}, rel=1e-4)


@pytest.mark.parametrize(("precision", "port"), [("fp16", "fp16:hwc8"), ("int8", "int8:hwc16")])
def test_a_channels_last_input_reaches_a_gpus_convolution_with_no_copy(nvrtc, precision, port):
    options = {"precision": precision, "input_formats": {"x": port}, "tensor_ranges": {"x": 4}}
    first = steps_of(trivet.compile(convolution().SerializeToString(), target="sm_90", **options))[0]
    assert "conv" in first["nodes"]
    assert first["tactic"] != "loop"


@pytest.mark.usefixtures("nvrtc")
def test_a_gpu_has_int8_for_groups_and_says_that_it_lacks_fp8():
    model = parse("(float[2, 32, 6, 6] x) => (y) { [conv] y = Conv <group = 2> (x, w) }", w=normal(32, 16, 3, 3))

    def build(precision):
        options = {"layer_precisions": {"conv": precision}, "tensor_ranges": {"x": 4}, "precision_constraints": "obey"}
        return trivet.compile(model.SerializeToString(), target="sm_90", **options)

    build("int8")
    with pytest.raises(trivet.Error, match="FP8 has none for groups"):
        build("fp8")
