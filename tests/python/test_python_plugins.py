"""Plugins written in Python, and the built-in ones through their creators."""

import gc

import numpy as np
import pytest

import trivet as trt
from detection import corners, detections
from onnx_helpers import assert_same, compile_exact, normal, parse
from python_plugins import FieldType, Operation, Planes, Wrap, read, write
from trt_helpers import build, build_and_run, new_config, new_network, parsed, run


def with_plugin(plugin, *shape_inputs):
    builder, network = new_network()
    sizes = [network.add_input(name, trt.int32, (1,)) for name in shape_inputs]
    layer = network.add_plugin_v3([network.add_input("x", trt.float32, (2, 3))], sizes, plugin)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    return builder, network


def test_from_an_onnx_node(trt_device, python_creator):
    builder, network = parsed(parse('(float[n,3] x) => (float[n,6] y) { y = Wrap <pads = [1, 2], mode = "edge"> (x) }'))
    assert network[0].type == trt.LayerType.PLUGIN_V3
    assert builder.logger.warnings.endswith("has no attribute for these fields of its plugin: unused")
    x = normal(4, 3)
    outputs = build_and_run(builder, network, {"x": x}, shapes={"x": [(1, 3), (2, 3), (4, 3)]})
    assert_same(outputs, {"y": np.pad(np.float32(np.float16(x)), [(0, 0), (1, 2)], "edge")})
    assert python_creator.phases == [trt.TensorRTPhase.BUILD, trt.TensorRTPhase.RUNTIME]


def test_with_a_shape_input(trt_device, python_creator):
    builder, network = with_plugin(Wrap(), "more")
    config, profile = new_config(builder), builder.create_optimization_profile()
    profile.set_shape_input("more", [0], [1], [5])
    config.add_optimization_profile(profile)
    engine, x = build(builder, network, config=config), np.float32([[1, 2, 3], [4, 5, 6]])
    gc.collect()
    destroyed = Wrap.destroyed
    assert_same(run(engine, {"x": x, "more": np.int32([2])}), {"y": x[:, [0, 1, 2, 0, 1]]})
    del engine
    gc.collect()
    assert Wrap.destroyed == destroyed + 2


def test_one_of_version_8_that_insists_on_a_format(trt_device, python_creator):
    builder, network = new_network()
    layer = network.add_plugin_v2([network.add_input("x", trt.float32, (-1, 6, 2, 3))], Planes())
    assert layer.plugin.state == b"four"
    network.mark_output(layer.get_output(0))
    x = normal(2, 6, 2, 3)
    (y,) = build_and_run(builder, network, {"x": x}, shapes={"x": [x.shape, x.shape, (3, 6, 2, 3)]}).values()
    np.testing.assert_array_equal(y, x + np.float32(range(6))[:, None, None])


def test_through_the_short_way(trt_device, python_creator):
    x = normal(1, 2, 2, 2)
    model = compile_exact(parse("(float[n,2,2,2] x) => (float[n,2,2,2] y) { y = Planes (x) }"), trt_device)
    assert_same(model.run({"x": x}), {"y": x + np.float32([0, 1])[:, None, None]})


@pytest.mark.parametrize("method", ["get_output_shapes", "supports_format_combination", "configure_plugin", "enqueue"])
def test_an_exception_is_a_failure(trt_device, capfd, method):
    builder, network = with_plugin(Wrap([trt.PluginField("pads", [1, 1], FieldType.INT32)], method))
    engine = builder.build_engine_with_config(network, new_config(builder))
    if method == "enqueue":
        with pytest.raises(AssertionError):
            run(engine, {"x": normal(2, 3)})
    else:
        assert engine is None
    assert "plugin" in builder.logger.errors
    assert "ZeroDivisionError" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("SUM", 9),
        ("PROD", 14),
        ("MAX", 7),
        ("MIN", 2),
        ("SUB", 5),
        ("EQUAL", 0),
        ("LESS", 0),
        ("FLOOR_DIV", 3),
        ("CEIL_DIV", 4),
    ],
)
def test_operations_on_sizes(trt_device, operation, expected):
    builders = []

    class Sized(Wrap):
        def get_output_shapes(self, inputs, shape_inputs, builder):
            builders.append(builder)
            size = builder.operation(Operation[operation], builder.constant(7), inputs[0][0])
            assert size.get_constant_value() == expected
            return [trt.DimsExprs([size])]

    assert with_plugin(Sized())[1].get_output(0).shape == (expected,)
    with pytest.raises(ValueError, match="last only for the call"):
        builders[0].constant(1)


def test_a_built_in_plugin_from_its_creator(trt_device):
    fields = trt.PluginFieldCollection()
    for name, value in {"score_threshold": 0.5, "iou_threshold": 0.2, "max_output_boxes": 4, "box_coding": 1}.items():
        fields.append(trt.PluginField(name, np.array([value]), FieldType.INT32 if value >= 1 else FieldType.FLOAT32))
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1", "")
    plugin = creator.deserialize_plugin("nms", creator.create_plugin(name="nms", field_collection=fields).serialize())
    inputs = {"boxes": abs(normal(1, 9, 4)), "scores": normal(1, 9, 2)}
    builder, network = new_network()
    layer = network.add_plugin_v2([network.add_input(name, trt.float32, x.shape) for name, x in inputs.items()], plugin)
    for i in range(layer.num_outputs):
        network.mark_output(layer.get_output(i))
    expected = detections(corners(inputs["boxes"])[:, :, None], inputs["scores"], inputs["scores"] >= 0.5, 0.2, 4)
    for got, want in zip(build_and_run(builder, network, inputs).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)


class Positives(Wrap):
    """Gives the positive elements, and how many they are."""

    def __init__(self):
        super().__init__()
        self.num_outputs = 2

    def get_output_data_types(self, input_types):
        return [input_types[0], trt.int32]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        most = builder.operation(Operation.PROD, *inputs[0])
        found = trt.DimsExprs(1)
        found[0] = builder.declare_size_tensor(1, inputs[0][0], most)
        assert found[0].is_size_tensor() and not most.is_size_tensor()
        return [found, trt.DimsExprs(0)]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == (trt.int32 if pos == 2 else trt.float32)

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = read(inputs[0], input_desc[0].dims, trt.float32, stream)
        write(outputs[0], x[x > 0], stream)
        write(outputs[1], np.int32((x > 0).sum()), stream)


def test_one_that_decides_a_size(trt_device, python_creator, monkeypatch):
    monkeypatch.setattr(python_creator, "create_plugin", lambda *_: Positives())
    x = normal(2, 3)
    assert_same(build_and_run(*with_plugin(Positives()), {"x": x}), {"y": x[x > 0]})
