"""INetworkDefinition, ITensor and ILayer."""

import gc

import numpy as np
import pytest

import trivet as trt
from onnx_helpers import normal, parse
from trt_helpers import build, build_and_run, new_config, new_network, parsed, run

pytestmark = pytest.mark.usefixtures("cpu_unless_chosen")

SUM = trt.ElementWiseOperation.SUM
STRONGLY_TYPED = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
STEPS = np.int8([-100, -10, 50, 127])


def relu(network, x):
    return network.add_activation(x, trt.ActivationType.RELU)


def mark(network, tensor, name="y"):
    tensor.name = name
    network.mark_output(tensor)
    return tensor


def why_not_built(builder, network):
    assert builder.build_serialized_network(network, new_config(builder)) is None
    return builder.logger.errors


def test_a_network_lists_its_parts():
    builder, network = new_network()
    network.name = "réseau"
    x = network.add_input("x", trt.float32, (2, 3))
    layer = relu(network, x)
    y = layer.get_output(0)
    assert (layer.name, y.name) == ("(Unnamed Layer* 0) [Activation]", "(Unnamed Layer* 0) [Activation]_output")
    network.mark_output(y)
    network.mark_output(y)
    assert (network.name, network.num_inputs, network.num_outputs, len(network)) == ("réseau", 1, 1, 1)
    assert (x.is_network_input, x.is_network_output, y.is_network_input, y.is_network_output) == (1, 0, 0, 1)
    assert {network.get_input(0), layer.get_input(0), x} == {x} and network.get_output(0) == y != x
    assert (layer.num_inputs, layer.num_outputs, layer.get_input(1)) == (1, 1, None)
    layer.metadata = "from a test"

    plain = network[-1]
    assert type(plain) is trt.ILayer and plain.type == trt.LayerType.ACTIVATION
    assert list(network) == [plain] == [layer] and hash(plain) == hash(layer) and plain.metadata == "from a test"
    plain.__class__ = trt.IActivationLayer
    assert plain.type == trt.ActivationType.RELU

    network.unmark_output(y)
    assert network.num_outputs == 0 and not y.is_network_output
    assert not builder.logger.errors
    del builder, network, layer, plain, x
    gc.collect()
    assert y.shape == (2, 3)


def test_shapes_and_types_follow_edits():
    _, network = new_network()
    x = network.add_input("x", trt.float32, (1, 3, 8, 8))
    pooling = network.add_pooling_nd(x, trt.PoolingType.MAX, (2, 2))
    y = relu(network, pooling.get_output(0)).get_output(0)
    assert y.shape == (1, 3, 7, 7)
    pooling.stride_nd = (2, 2)
    assert y.shape == (1, 3, 4, 4)
    x.shape = (-1, 3, 8, -1)
    assert y.shape == (-1, 3, 4, -1)
    pooling.set_input(0, network.add_input("z", trt.float16, (5, 1, 2, 2)))
    assert (y.shape, y.dtype) == ((5, 1, 1, 1), trt.float16)
    network.remove_tensor(x)
    assert [network.get_input(i).name for i in range(network.num_inputs)] == ["z"]


def test_a_long_chain_is_shaped_as_it_grows_and_again_after_an_edit():
    _, network = new_network()
    x = y = network.add_input("x", trt.float32, (-1, 4))
    for _ in range(10_000):
        y = relu(network, y).get_output(0)
        assert y.shape == (-1, 4)
    x.shape = (2, 5)
    assert y.shape == (2, 5)


def test_an_invalid_layer_is_named_and_spoils_no_other(trt_device):
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (2, 3))
    bad = network.add_shuffle(x)
    bad.name, bad.reshape_dims = "bad", (4, 4)
    after, beside = relu(network, bad.get_output(0)).get_output(0), relu(network, x).get_output(0)
    assert beside.shape == (2, 3) and not builder.logger.errors
    assert after.shape == trt.Dims(None) and '"bad"' in builder.logger.errors
    mark(network, after)
    assert '"bad"' in why_not_built(builder, network)
    bad.reshape_dims = (3, 2)
    assert after.shape == (3, 2)
    value = normal(2, 3)
    np.testing.assert_array_equal(build_and_run(builder, network, {"x": value})["y"], value.clip(0).reshape(3, 2))


def make_cycle(network, x):
    first = relu(network, x)
    last = relu(network, first.get_output(0)).get_output(0)
    first.set_input(0, last)
    return last.shape


MISUSES = {
    "already": lambda network, x: network.add_input("x", trt.float32, (1,)),
    "or -1": lambda network, x: network.add_input("z", trt.float32, (-2,)),
    "is an input": lambda network, x: network.mark_output(x),
    "not an input": lambda network, x: setattr(relu(network, x).get_output(0), "shape", (6,)),
    "no input 1": lambda network, x: relu(network, x).set_input(1, x),
    "no output 1": lambda network, x: relu(network, x).get_output(1),
    "there are 0": lambda network, x: network.get_layer(0),
    "another network": lambda network, x: relu(network, new_network()[1].add_input("z", trt.float32, (1,))),
    "no dimension 2": lambda network, x: x.set_dimension_name(2, "n"),
    "in order": lambda network, x: x.set_dynamic_range(1, -1),
    "DLA": lambda network, x: setattr(x, "allowed_formats", 1 << int(trt.TensorFormat.DLA_LINEAR)),
    "on the host": lambda network, x: setattr(x, "location", trt.TensorLocation.HOST),
    "no weights are named": lambda network, x: network.mark_weights_refittable("w"),
    "debug tensors": lambda network, x: network.mark_debug(x),
    "cycle": make_cycle,
}


@pytest.mark.parametrize("words", MISUSES)
def test_a_misuse_is_reported(words):
    builder, network = new_network()
    MISUSES[words](network, network.add_input("x", trt.float32, (2, 3)))
    assert words in builder.logger.errors


def test_ports_need_names_of_their_own_and_others_do_not(trt_device):
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (3,))
    assert "no outputs" in why_not_built(builder, network)
    y = x
    for value in (1, 2):
        constant = network.add_constant((3,), np.full(3, value, np.float32))
        layer = network.add_elementwise(y, constant.get_output(0), SUM)
        constant.name = layer.name = "same"
        y = layer.get_output(0)
        y.name = "x"
    network.mark_output(y)
    assert 'named "x"' in why_not_built(builder, network)
    x.name = "renamed"
    assert build_and_run(builder, network, {"renamed": np.zeros(3, np.float32)})["x"].tolist() == [3, 3, 3]


def test_weights_are_read_by_each_build_and_not_after(trt_device):
    builder, network = new_network()
    weights = np.zeros(3, np.float32)
    x = network.add_input("x", trt.float32, (3,))
    y = mark(network, network.add_elementwise(x, network.add_constant((3,), weights).get_output(0), SUM).get_output(0))
    assert y.shape == (3,)
    engines = []
    for value in (1, 2):
        weights[:] = value
        engines.append(builder.build_engine_with_config(network, new_config(builder)))
    weights[:] = 9
    assert [run(engine, {"x": np.zeros(3, np.float32)})["y"][0] for engine in engines] == [1, 2]


def test_named_weights_are_shared_and_refitted(trt_device):
    builder, network = new_network()
    shared, own = np.ones(3, np.float32), np.full(3, 10, np.float32)
    y = network.add_input("x", trt.float32, (3,))
    for weights in (shared, shared, own):
        constant = network.add_constant((3,), weights)
        y = network.add_elementwise(y, constant.get_output(0), SUM).get_output(0)
    constant.name = "last"
    mark(network, y)
    assert network.set_weights_name(shared, "shared") and not network.set_weights_name(own, "shared")

    engine = build(builder, network, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.set_named_weights("shared", shared * 2)
    assert refitter.set_weights("last", trt.WeightsRole.CONSTANT, own * 10)
    assert refitter.refit_cuda_engine()
    assert run(engine, {"x": np.zeros(3, np.float32)})["y"].tolist() == [104] * 3

    assert network.mark_weights_refittable("shared") and network.are_weights_marked_refittable("shared")
    engine = build(builder, network, trt.BuilderFlag.REFIT_INDIVIDUAL)
    assert trt.Refitter(engine, builder.logger).get_all_weights() == ["shared"]
    assert network.unmark_weights_refittable("shared") and not network.are_weights_marked_refittable("shared")


def test_ports_take_the_types_that_they_are_given(trt_device):
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (4,))
    outputs = {name: mark(network, relu(network, x).get_output(0), name) for name in ("half", "whole", "steps")}
    x.dtype, outputs["half"].dtype, outputs["whole"].dtype = trt.float16, trt.float16, trt.int32
    outputs["steps"].dtype = trt.int8
    assert x.dynamic_range is None
    outputs["steps"].dynamic_range = (-12.7, 12.7)
    assert outputs["steps"].dynamic_range == pytest.approx((-12.7, 12.7))
    assert (x.dtype, outputs["whole"].dtype) == (trt.float16, trt.int32)
    got = build_and_run(builder, network, {"x": np.float16([-1, 0.5, 2.5, 7])})
    assert {name: (y.dtype.name, y.tolist()) for name, y in got.items()} == {
        "half": ("float16", [0, 0.5, 2.5, 7]),
        "whole": ("int32", [0, 0, 2, 7]),
        "steps": ("int8", [0, 5, 25, 70]),
    }


@pytest.mark.parametrize("constraints", [[], [trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS]])
@pytest.mark.parametrize("kind", ["identity", "cast", "fill"])
def test_int8_from_a_layer_that_converts_counts_in_steps_of_its_range(trt_device, kind, constraints):
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (4,))
    if kind == "fill":
        layer = network.add_fill((4,), trt.FillOperation.LINSPACE)
        layer.alpha, layer.beta = -0.5, 0.4
    else:
        layer = network.add_identity(x) if kind == "identity" else network.add_cast(x, trt.float16)
    layer.set_output_type(0, trt.int8)
    steps = mark(network, layer.get_output(0), "steps")
    steps.dynamic_range = (-1.27, 1.27)
    mark(network, relu(network, steps).get_output(0))
    assert steps.dtype == trt.int8
    got = build_and_run(builder, network, {"x": np.float32([-0.5, -0.1, 0.3, 0.7])}, *constraints)
    assert (got["steps"].dtype, got["steps"].tolist()) == (np.int8, [-50, -10, 30, 70])
    np.testing.assert_allclose(got["y"], [0, 0, 0.3, 0.7], atol=1e-3)


@pytest.mark.parametrize("kind", ["identity", "cast"])
def test_an_outputs_type_does_not_undo_its_layers_conversion(trt_device, kind):
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (2,))
    layer = network.add_cast(x, trt.int32) if kind == "cast" else network.add_identity(x)
    if kind == "identity":
        layer.set_output_type(0, trt.int32)
    mark(network, layer.get_output(0)).dtype = trt.float32
    y = build_and_run(builder, network, {"x": np.float32([-2.5, 7.75])})["y"]
    assert (y.dtype, y.tolist()) == (np.float32, [-2, 7])


@pytest.mark.parametrize("source", ["layers", "onnx"])
def test_a_range_does_not_scale_an_input_that_the_network_dequantizes(trt_device, source):
    if source == "onnx":
        graph = "(int8[4] x) => (float[4] y) { moved = Identity(x) y = DequantizeLinear(moved, scale) }"
        builder, network = parsed(parse(graph, scale=np.float32(0.5)))
        network.get_input(0).dynamic_range = (-2, 2)
    else:
        builder, network = new_network()
        x = network.add_input("x", trt.int8, (4,))
        x.dynamic_range = (-2, 2)
        scale = network.add_constant((), np.float32([0.5])).get_output(0)
        mark(network, network.add_dequantize(network.add_shuffle(x).get_output(0), scale).get_output(0))
    assert build_and_run(builder, network, {"x": STEPS}, trt.BuilderFlag.INT8)["y"].tolist() == [-50, -5, 25, 63.5]


def test_a_range_scales_an_input_that_the_network_quantizes_again(trt_device):
    builder, network = new_network()
    x = network.add_input("x", trt.int8, (4,))
    x.dynamic_range = (-12.7, 12.7)
    scale = network.add_constant((), np.float32([0.5])).get_output(0)
    mark(network, network.add_dequantize(network.add_quantize(x, scale).get_output(0), scale).get_output(0))
    assert build_and_run(builder, network, {"x": STEPS})["y"].tolist() == [-10, -1, 5, 12.5]


def test_a_port_takes_a_format_that_it_allows():
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (1, 3, 2, 2))
    y = mark(network, relu(network, x).get_output(0))
    y.allowed_formats = 1 << int(trt.TensorFormat.DLA_LINEAR) | 1 << int(trt.TensorFormat.HWC)
    engine = build(builder, network)
    assert [engine.get_tensor_format(name) for name in engine] == [trt.TensorFormat.LINEAR, trt.TensorFormat.HWC]
    assert (x.allowed_formats, y.allowed_formats) == (1, 0b11 << 8)


def test_a_layer_takes_the_types_that_it_is_given(trt_device):
    builder, network = new_network()
    layer = relu(network, network.add_input("x", trt.float32, (1,)))
    mark(network, relu(network, layer.get_output(0)).get_output(0))
    assert not layer.precision_is_set and not layer.output_type_is_set(0)
    layer.precision = trt.float32
    layer.set_output_type(0, trt.float16)
    assert (layer.precision_is_set, layer.precision, layer.get_output_type(0)) == (True, trt.float32, trt.float16)
    inputs, obey = {"x": np.float32([1.0001])}, trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS
    assert build_and_run(builder, network, inputs, obey)["y"] == 1
    layer.reset_precision()
    layer.reset_output_type(0)
    assert not layer.precision_is_set and build_and_run(builder, network, inputs, obey)["y"] == inputs["x"]


def test_a_strongly_typed_network_takes_no_requests():
    builder, network = new_network(STRONGLY_TYPED)
    assert network.get_flag(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) and network.flags == STRONGLY_TYPED
    layer = relu(network, network.add_input("x", trt.float32, (1,)))
    y = layer.get_output(0)
    layer.precision = y.dtype = trt.float16
    layer.set_output_type(0, trt.float16)
    assert not y.set_dynamic_range(-1, 1)
    assert builder.logger.errors.count("strongly typed") == 4
    assert y.dtype == trt.float32 and not layer.precision_is_set


def test_shape_tensors_are_those_that_decide_sizes():
    _, network = new_network()
    x, sizes = network.add_input("x", trt.float32, (6,)), network.add_input("sizes", trt.int32, (2,))
    picks = network.add_input("picks", trt.int32, (2,))
    mark(network, network.add_gather(x, picks, 0).get_output(0), "picked")
    shuffle = network.add_shuffle(x)
    assert not sizes.is_shape_tensor
    shuffle.set_input(1, sizes)
    y = mark(network, shuffle.get_output(0))
    assert y.shape == (-1, -1) and network.add_shape(y).get_output(0).is_shape_tensor
    assert [tensor.is_shape_tensor for tensor in (x, sizes, picks, y)] == [False, True, False, False]
    assert sizes.location == trt.TensorLocation.HOST and picks.is_execution_tensor


def test_axes_with_one_name_have_one_size():
    builder, network = new_network()
    a, b = (network.add_input(name, trt.float32, (-1,)) for name in "ab")
    mark(network, network.add_concatenation([a, b]).get_output(0))
    for tensor in (a, b):
        tensor.set_dimension_name(0, "n")
    assert a.get_dimension_name(0) == "n"
    context = build(builder, network, shapes=dict.fromkeys("ab", ((1,), (2,), (4,)))).create_execution_context()
    assert context.set_input_shape("a", (2,)) and context.set_input_shape("b", (2,))
    assert context.get_tensor_shape("y") == (4,)
    assert not context.set_input_shape("b", (3,)) or context.get_tensor_shape("y") != (5,)


def test_shapes_are_shown_before_an_implicit_batch_is_revealed():
    builder, network = new_network()
    x = network.add_input("x", trt.float32, (2, 5, 5))
    y = network.add_convolution_nd(x, 4, (3, 3), normal(4, 2, 3, 3)).get_output(0)
    assert y.shape == (4, 3, 3) and not builder.logger.errors
