"""Edits of a parsed network that must reach all of it, and that nothing may undo."""

import numpy as np
import onnx
import pytest

import trivet as trt
from onnx_helpers import assert_same, normal, onnxruntime_outputs, parse
from trt_helpers import build, build_and_run, new_network, parsed, run

pytestmark = pytest.mark.usefixtures("cpu_unless_chosen")

ZEROS = {"x": np.zeros(2, np.float32)}


def typed(layer, kind):
    layer.__class__ = kind
    return layer


def sum_with(weights):
    return parse(f"(float[{len(weights)}] x) => (float[] y) {{ y = Add (x, w) }}", w=np.float32(weights))


def refit(engine, logger, **weights):
    refitter = trt.Refitter(engine, logger)
    assert all(refitter.set_named_weights(name, value) for name, value in weights.items())
    assert refitter.refit_cuda_engine(), logger.errors


def test_subgraphs_follow_the_inputs_that_are_set():
    graph = """(bool c, int64 n, float[2] u, float[2] v) => (float[] y) {{
        y = If (c) <then_branch = t () => (float[2] p) {{ p = Sub ({0}, {1}) }},
                    else_branch = e () => (float[2] q) {{
            q = Loop (n, "", {1}) <body = b (int64 i, bool on, float[2] a) => (bool more, float[2] z) {{
                more = Identity (on)
                z = Mul (a, {0})
            }}>
        }}>
    }}"""
    builder, network = parsed(parse(graph.format("u", "v")))
    (layer,) = network
    places = {layer.get_input(i).name: i for i in range(layer.num_inputs)}
    assert places.keys() == {"c", "n", "u", "v"} and layer.num_inputs == 4
    u, v = layer.get_input(places["u"]), layer.get_input(places["v"])
    layer.set_input(places["u"], v)
    layer.set_input(places["v"], network.add_identity(u).get_output(0))
    engine = build(builder, network)
    for taken in True, False:
        inputs = {"c": np.array(taken), "n": np.array(2), "u": np.float32([2, 3]), "v": np.float32([5, 7])}
        assert_same(
            run(engine, inputs), onnxruntime_outputs(parse(graph.format("v", "u").replace("[] y", "[2] y")), inputs)
        )


@pytest.mark.parametrize("is_external", [False, True])
def test_a_parsed_network_is_apart_from_its_files(tmp_path, is_external):
    file, data = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(sum_with([1, 2]), file, save_as_external_data=is_external, location=data.name, size_threshold=0)
    builder, network = new_network()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(file))
    holder = data if is_external else file
    holder.write_bytes(bytes(holder.stat().st_size))
    assert build_and_run(builder, network, ZEROS)["y"].tolist() == [1, 2]
    typed(network[0], trt.IConstantLayer).weights[1] = 7
    assert build_and_run(builder, network, ZEROS)["y"].tolist() == [1, 7]


def test_a_constants_old_weights_outlive_their_replacement():
    builder, network = parsed(parse("(float[2] x) => (float[] y) <float[2] w = {1, 2}> { y = Add (x, w) }"))
    constant = typed(network[0], trt.IConstantLayer)
    old = constant.weights
    constant.weights = np.float32([3, 4])
    assert build_and_run(builder, network, ZEROS)["y"].tolist() == [3, 4]
    constant.weights = old
    assert build_and_run(builder, network, ZEROS)["y"].tolist() == [1, 2]


def test_a_refit_from_the_file_does_not_undo_a_replaced_constant():
    model = sum_with([1, 2])
    builder, network = parsed(model)
    typed(network[0], trt.IConstantLayer).weights = np.float32([3, 4])
    engine = build(builder, network, trt.BuilderFlag.STRIP_PLAN)
    parser = trt.OnnxParserRefitter(trt.Refitter(engine, builder.logger), builder.logger)
    assert not parser.refit_from_bytes(model.SerializeToString())
    assert '"w CONSTANT", which this model lacks' in parser.get_error(0).desc()
    refit(engine, builder.logger, **{"w CONSTANT": np.float32([5, 6])})
    assert run(engine, ZEROS)["y"].tolist() == [5, 6]


@pytest.mark.parametrize("added_is_last", [False, True])
def test_a_name_reaches_parsed_and_added_layers_alike(added_is_last):
    graph = "(float[1, 2, 3, 3] x) => (float[] y) { a = Conv (x, w) y = Conv (a, v) }"
    builder, network = parsed(parse(graph, w=normal(2, 2, 1, 1), v=normal(2, 2, 1, 1, seed=1)))
    first, second = (typed(layer, trt.IConvolutionLayer) for layer in network)
    second.kernel = kernel = first.kernel
    assert network.set_weights_name(kernel, "tied")
    added = network.add_convolution_nd(
        second.get_output(0) if added_is_last else network.get_input(0), 2, (1, 1), kernel
    )
    if added_is_last:
        network.unmark_output(second.get_output(0))
        network.mark_output(added.get_output(0))
    else:
        first.set_input(0, added.get_output(0))
    engine = build(builder, network, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.get_all_weights() == ["tied"]
    assert sorted(refitter.get_all()[0]) == sorted(layer.name for layer in network)
    refit(engine, builder.logger, tied=np.float32([2, 0, 0, 2]))
    (got,) = run(engine, {"x": normal(1, 2, 3, 3)}).values()
    np.testing.assert_array_equal(got, 8 * normal(1, 2, 3, 3))


def test_a_name_that_is_made_up_is_no_other_layers():
    builder, network = new_network()
    total = network.add_input("x", trt.float32, (2,))
    for name, value in ("k_1", 1), ("k", 10), ("k", 100):
        constant = network.add_constant((1,), np.float32([value]))
        constant.name = name
        total = network.add_elementwise(total, constant.get_output(0), trt.ElementWiseOperation.SUM).get_output(0)
    network.mark_output(total)
    total.name = "y"
    engine = build(builder, network, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.set_weights("k_1", trt.WeightsRole.CONSTANT, np.float32([2])) and refitter.refit_cuda_engine()
    assert run(engine, ZEROS)["y"].tolist() == [112, 112]


def test_a_setter_does_not_give_a_pool_the_window_that_onnx_drops():
    pool = "MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)"
    builder, network = parsed(parse(f"(float[1, 1, 3, 3] x) => (float[] y) {{ y = {pool} }}"))
    typed(network[0], trt.IPoolingLayer).average_count_excludes_padding = False
    assert "cannot be changed" in builder.logger.errors
    assert network.get_output(0).shape == (1, 1, 2, 2)
