"""The ONNX parser, and what can be done to a network that it has filled."""

import numpy as np
import onnx
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray
from onnx_helpers import assert_same, normal, onnxruntime_outputs, parse
from trt_helpers import build, build_and_run, new_config, new_network, parsed, run

pytestmark = pytest.mark.usefixtures("cpu_unless_chosen")

Type = trt.LayerType


def classifier(batch=1, stride=1, activation="Relu", target=None, seed=0, **weights):
    graph = f"""(float[{batch}, 2, 6, 6] x) => (float[{batch}, 3] y) {{
        [conv] a = Conv <pads = [1, 0, 1, 2], strides = [{stride}, {stride}]> (x, w, b)
        [act] c = {activation} (a)
        d = GlobalAveragePool (c)
        [flat] e = Reshape (d, target)
        [dense] y = MatMul (e, m)
    }}"""
    usual = {"w": normal(4, 2, 3, 3, seed=seed), "b": normal(4, seed=seed), "m": normal(4, 3, seed=seed)}
    return parse(graph, target=target or [-1, 4], **usual | weights)


def layer_named(network, name, typed=trt.ILayer):
    (layer,) = (layer for layer in network if layer.name == name)
    layer.__class__ = typed
    return layer


def assert_matches(engine, model, batch=1):
    inputs = {"x": normal(batch, 2, 6, 6)}
    assert_same(run(engine, inputs), onnxruntime_outputs(model, inputs))


def new_parser():
    builder, network = new_network()
    return builder, network, trt.OnnxParser(network, builder.logger)


def test_nodes_are_layers():
    builder, network = parsed(classifier(stride=2))
    assert [(layer.name, layer.type, layer.num_inputs, layer.get_output(0).shape) for layer in network] == [
        ("conv", Type.CONVOLUTION, 1, (1, 4, 3, 3)),
        ("act", Type.ACTIVATION, 1, (1, 4, 3, 3)),
        ("node_of_d", Type.REDUCE, 1, (1, 4, 1, 1)),
        ("flat", Type.SHUFFLE, 1, (1, 4)),
        ("m", Type.CONSTANT, 0, (4, 3)),
        ("dense", Type.MATRIX_MULTIPLY, 2, (1, 3)),
    ]
    conv, constant = layer_named(network, "conv", trt.IConvolutionLayer), layer_named(network, "m", trt.IConstantLayer)
    assert (conv.kernel_size_nd, conv.stride_nd, conv.num_output_maps, conv.num_groups) == ((3, 3), (2, 2), 4, 1)
    assert (conv.pre_padding, conv.post_padding) == ((1, 0), (1, 2))
    for weights, values in (conv.kernel, normal(4, 2, 3, 3)), (conv.bias, normal(4)), (constant.weights, normal(4, 3)):
        np.testing.assert_array_equal(weights, values.ravel())
    assert network[-1].get_input(1) == constant.get_output(0)
    assert not builder.logger.errors


# The node, its constants, its class, and what that must say of it.
VIEWS = [
    ("Conv <auto_pad = \"SAME_LOWER\", group = 2> (x, w)", {"w": normal(2, 1, 2, 2)}, "Convolution",
     {"padding_mode": trt.PaddingMode.SAME_LOWER, "num_groups": 2}),
    ("ConvTranspose <strides = [2, 1], pads = [1, 0, 0, 1]> (x, w)", {"w": normal(2, 3, 2, 2)}, "Deconvolution",
     {"num_output_maps": 3, "stride_nd": (2, 1)}),
    ("AveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1], count_include_pad = 1> (x)", {}, "Pooling",
     {"type": trt.PoolingType.AVERAGE, "window_size_nd": (3, 2), "average_count_excludes_padding": False}),
    ("MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)", {}, "Pooling",
     {"padding_mode": trt.PaddingMode.EXPLICIT_ROUND_UP}),
    ("Clip (x, low, high)", {"low": np.float32(-0.5), "high": np.float32(1)}, "Activation",
     {"type": trt.ActivationType.CLIP, "alpha": -0.5, "beta": 1}),
    ("Selu (x)", {}, "Activation", {"type": trt.ActivationType.SELU}),
    ("Softplus (x)", {}, "Activation", {"alpha": 1, "beta": 1}),
    ("Sub (x, w)", {"w": normal(1, 2, 1, 1)}, "ElementWise", {"op": trt.ElementWiseOperation.SUB}),
    ("Erf (x)", {}, "Unary", {"op": trt.UnaryOperation.ERF}),
    ("ReduceMax <keepdims = 0> (x, axes)", {"axes": [-1, 1]}, "Reduce",
     {"op": trt.ReduceOperation.MAX, "axes": 0b1010, "keep_dims": False}),
    ("Softmax (x)", {}, "SoftMax", {"axes": 0b1000}),
    ("Concat <axis = -2> (x, x)", {}, "Concatenation", {"axis": 2}),
    ("Transpose <perm = [0, 2, 3, 1]> (x)", {}, "Shuffle", {"first_transpose": (0, 2, 3, 1, 4, 5, 6, 7)}),
    ("Reshape (x, target)", {"target": [0, -1, 3]}, "Shuffle", {"reshape_dims": (0, -1, 3)}),
    ("Slice (x, a, b, axes, steps)", {"a": [-1], "b": [0], "axes": [2], "steps": [-2]}, "Slice",
     {"start": (0, 0, 5, 0), "shape": (1, 2, 3, 6), "stride": (1, 1, -2, 1)}),
    ("Resize <mode = \"linear\"> (x, , scales)", {"scales": np.float32([1, 1, 2, 3])}, "Resize",
     {"resize_mode": trt.InterpolationMode.LINEAR, "scales": [1, 1, 2, 3]}),
    ("Gather <axis = -1> (x, picks)", {"picks": [4, -1]}, "Gather", {"axis": 3, "mode": trt.GatherMode.DEFAULT}),
    ("LRN <size = 3, alpha = 0.5> (x)", {}, "LRN", {"window_size": 3, "alpha": 0.5, "k": 1}),
    ("MatMul (x, x)", {}, "MatrixMultiply", {"op0": trt.MatrixOperation.NONE}),
]  # fmt: skip


@pytest.mark.parametrize(("node", "constants", "typed", "settings"), VIEWS, ids=[view[0][:12] for view in VIEWS])
def test_a_nodes_settings_make_a_layer_that_does_the_same(node, constants, typed, settings):
    model = parse(f"(float[1, 2, 6, 6] x) => (float[] y) {{ [it] y = {node} }}", **constants)
    builder, network = parsed(model)
    layer = layer_named(network, "it", getattr(trt, f"I{typed}Layer"))
    assert {name: getattr(layer, name) for name in settings} == settings
    # Any change turns it into a layer of the layer API.
    layer._handle.set("unknown", (0, 0))
    assert {name: getattr(layer, name) for name in settings} == settings
    assert not builder.logger.errors
    assert_matches(build(builder, network), model)


@pytest.mark.parametrize(
    ("node", "typed", "settings"),
    [
        ("Clip (x, k)", "Activation", {"type": trt.ActivationType.CLIP}),
        ("Gemm <transB = 1> (m, m)", "MatrixMultiply", {"op1": trt.MatrixOperation.TRANSPOSE}),
        ("CumSum <reverse = 1> (x, i)", "Cumulative", {"reverse": True, "exclusive": False}),
        ('GridSample <padding_mode = "border"> (x, x)', "GridSample", {"sample_mode": trt.SampleMode.CLAMP}),
        ("RandomNormalLike <mean = 3.0> (m)", "Fill", {"operation": trt.FillOperation.RANDOM_NORMAL, "alpha": 3}),
        ("LayerNormalization <axis = 2> (x, m)", "Normalization", {"axes": 0b1100}),
        ("ArgMin <axis = 1> (x)", "TopK", {"op": trt.TopKOperation.MIN, "axes": 0b10, "k": 1}),
    ],
)
def test_a_node_that_no_layer_equals_is_only_read(node, typed, settings):
    graph = f"(float[1, 2, 2, 2] x, float[2, 2] m, float k) => (float[] y) {{ [it] y = {node} }}"
    builder, network = parsed(parse(graph, i=np.int64(1)))
    layer = layer_named(network, "it", getattr(trt, f"I{typed}Layer"))
    assert {name: getattr(layer, name) for name in settings} == settings and not builder.logger.errors
    layer._handle.set("unknown", (0, 0))
    assert "cannot be changed" in builder.logger.errors


def test_a_batch_normalization_is_a_scale_that_cannot_be_changed():
    constants = {"g": [2, 3], "b": [1, 0], "m": [1, 2], "v": [4, 9]}
    graph = "(float[1, 2, 6] x) => (float[] y) { [it] y = BatchNormalization <epsilon = 0.0> (x, g, b, m, v) }"
    builder, network = parsed(parse(graph, **{name: np.float32(values) for name, values in constants.items()}))
    layer = layer_named(network, "it", trt.IScaleLayer)
    assert [layer.scale.tolist(), layer.shift.tolist()] == [[1, 1], [0, -2]]
    layer.channel_axis = 1
    assert not builder.logger.errors
    layer.channel_axis = 2
    assert "cannot be changed" in builder.logger.errors and layer.channel_axis == 1


def test_setters_change_a_parsed_network(trt_device):
    builder, network = parsed(classifier())
    conv, kernel, matrix = layer_named(network, "conv", trt.IConvolutionLayer), normal(72, seed=1), normal(12, seed=1)
    conv.kernel = kernel
    conv.stride_nd = (2, 2)
    layer_named(network, "act", trt.IActivationLayer).type = trt.ActivationType.TANH
    layer_named(network, "m", trt.IConstantLayer).weights = matrix
    assert conv.get_output(0).shape == (1, 4, 3, 3)
    wanted = classifier(stride=2, activation="Tanh", w=kernel.reshape(4, 2, 3, 3), m=matrix.reshape(4, 3))
    assert_matches(build(builder, network), wanted)


def test_a_parsed_network_is_rewired_extended_and_refitted(trt_device, tmp_path):
    builder, network = parsed(classifier())
    x, y = network.get_input(0), network.get_output(0)
    x.name, x.shape = "image", (-1, 2, 6, 6)
    assert y.shape == (-1, 3)
    conv = layer_named(network, "conv")
    conv.set_input(0, network.add_unary(x, trt.UnaryOperation.NEG).get_output(0))
    conv.name, conv.precision = "first", trt.float32
    layer_named(network, "m").get_output(0).name = "matrix"
    network.unmark_output(y)
    for tensor, name in (network.add_unary(y, trt.UnaryOperation.EXP).get_output(0), "exp"), (y, "scores"):
        tensor.name = name
        network.mark_output(tensor)
    flags = trt.BuilderFlag.STRIP_PLAN, trt.BuilderFlag.REFIT, trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS
    engine = build(builder, network, *flags, shapes={"image": [(batch, 2, 6, 6) for batch in (1, 2, 4)]})
    assert list(engine) == ["image", "exp", "scores"]

    refitter = trt.Refitter(engine, builder.logger)
    parser = trt.OnnxParserRefitter(refitter, builder.logger)
    onnx.save(classifier(seed=1), tmp_path / "other.onnx")
    sources = {1: lambda: parser.refit_from_file(str(tmp_path / "other.onnx"))}
    sources[2] = lambda: parser.refit_from_bytes(classifier(seed=2).SerializeToString())
    image = normal(3, 2, 6, 6)
    for seed, give_weights in sources.items():
        assert give_weights() and refitter.refit_cuda_engine(), builder.logger.errors
        scores = onnxruntime_outputs(classifier(batch=3, seed=seed), {"x": -image})["y"]
        assert_same(run(engine, {"image": image}), {"exp": np.exp(scores), "scores": scores})

    assert not parser.refit_from_bytes(classifier(activation="Tanh").SerializeToString())
    assert parser.num_errors == 1 and parser.get_error(0).code() == trt.ErrorCode.REFIT_FAILED
    parser.clear_errors()
    assert parser.num_errors == 0


def test_a_subgraph_follows_edits_round_it():
    graph = """(bool c, float[2] x) => (float[] y, float[] k) {
        a = Relu (x)
        y = If (c) <then_branch = t () => (float[] p) { p = Add (a, k) },
                    else_branch = e () => (float[] q) { q = Neg (a) }>
    }"""
    builder, network = parsed(parse(graph, k=np.float32([5])))
    network.get_input(1).shape = (3,)
    network.get_output(1).name = "five"
    assert network.get_output(0).shape == (3,)
    got = build_and_run(builder, network, {"c": np.bool_(True), "x": np.float32([-1, 1, 2])})
    assert (got["y"].tolist(), got["five"].tolist()) == ([5, 6, 7], [5])


def test_every_faulty_node_is_reported_and_nothing_is_built():
    graph = """(float[2, 3] x) => (float[] y, float[] z, float[] v) {
        k = Constant <value = float[2] {1, 2}> ()
        [odd] a = Odd (x)
        [fine] b = Relu (a)
        [rare] y = my.Rare (b)
        [sum] z = Add (x, k)
        [extra] v = Relu <more = 1> (x)
    }"""
    builder, network, parser = new_parser()
    is_supported, runs = parser.supports_model(parse(graph).SerializeToString())
    assert not is_supported and runs == [([0], True), ([1], False), ([2], True), ([3, 4, 5], False)]
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    assert [(error.node(), error.node_name(), error.node_operator(), error.code().name) for error in errors] == [
        (1, "odd", "Odd", "UNSUPPORTED_NODE"),
        (3, "rare", "Rare", "UNSUPPORTED_NODE"),
        (4, "sum", "Add", "INVALID_NODE"),
        (5, "extra", "Relu", "UNSUPPORTED_NODE_ATTR"),
    ]
    first = errors[0]
    assert isinstance(first, trt.ParserError)
    assert (
        str(first) == f"In node 1 with name: odd and operator: Odd ({first.func()}): UNSUPPORTED_NODE: {first.desc()}"
    )
    assert "Plugin not found" in first.desc() and first.desc() in builder.logger.errors and "[2, 3]" in errors[2].desc()
    parser.clear_errors()
    assert parser.num_errors == 0 and parser.get_error(0) is None
    assert builder.build_serialized_network(network, new_config(builder)) is None
    assert "parsing failed" in builder.logger.errors
    assert parser.supports_operator("Relu") and not parser.supports_operator("Odd")


def test_what_is_no_model_is_reported(tmp_path):
    builder, network, parser = new_parser()
    assert not parser.parse(b"") and not parser.parse(b"\xff" * 9) and not parser.parse_from_file(tmp_path / "no.onnx")
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    assert [(error.code(), error.node()) for error in errors] == [(trt.ErrorCode.MODEL_DESERIALIZE_FAILED, -1)] * 3
    assert errors[2].file().endswith("no.onnx") and errors[2].line() == 0
    assert not parser.parse(parse("(float[1] x) => (float[1] y) { y = Add (x, y) }").SerializeToString())
    assert parser.get_error(3).code() == trt.ErrorCode.INVALID_GRAPH
    assert parser.parse(bytearray(classifier().SerializeToString()))
    assert_matches(build(builder, network), classifier())


def test_external_data_is_found_beside_the_path(tmp_path):
    path = tmp_path / "模型 1.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="weights", size_threshold=100)
    assert not new_parser()[2].parse(path.read_bytes())
    for read in (
        lambda parser: parser.parse(path.read_bytes(), str(path)),
        lambda parser: parser.parse_from_file(path),
    ):
        builder, network, parser = new_parser()
        assert read(parser)
        assert parser.get_layer_output_tensor("dense", 0) == network.get_output(0)
        assert_matches(build(builder, network), classifier())


def test_an_initializer_is_replaced_before_parsing():
    builder, network, parser = new_parser()
    bias = normal(4, seed=5)
    assert parser.load_model_proto(classifier().SerializeToString())
    assert parser.load_initializer("b", bias.ctypes.data, bias.nbytes) and parser.parse_model_proto()
    assert_matches(build(builder, network), classifier(b=bias))


def test_flags_are_kept():
    parser, flag = new_parser()[2], trt.OnnxParserFlag.NATIVE_INSTANCENORM
    parser.clear_flag(flag)
    assert not parser.get_flag(flag) and parser.flags == 0
    parser.set_flag(flag)
    assert parser.get_flag(flag) and parser.flags == 1


def test_doubles_are_floats_at_the_ports():
    builder, network = parsed(parse("(double[2] x) => (double[2] y) { y = Add (x, k) }", k=np.float64(1)), flags=2)
    assert (network.get_input(0).dtype, network.get_output(0).dtype) == (trt.float32, trt.float32)
    assert_same(build_and_run(builder, network, {"x": np.float32([1, 2])}), {"y": np.float32([2, 3])})


@pytest.mark.parametrize("target", [[32, 4], [32, -1]])
def test_an_implicit_batch_takes_the_place_of_the_exported_one(trt_device, target):
    builder, network, parser = new_parser()
    builder.max_batch_size = 5
    assert parser.parse(classifier(batch=32, target=target).SerializeToString())
    assert network.has_implicit_batch_dimension
    assert (network.get_input(0).shape, network.get_output(0).shape) == ((2, 6, 6), (3,))
    scores = network.get_output(0)
    network.unmark_output(scores)
    network.mark_output(network.add_softmax(scores).get_output(0))
    context = builder.build_cuda_engine(network).create_execution_context()
    for batch in (1, 5):
        image = normal(batch, 2, 6, 6)
        x, y = DeviceArray(image), DeviceArray(np.zeros((batch, 3), np.float32))
        assert context.execute(batch, [int(x), int(y)])
        wanted = np.exp(onnxruntime_outputs(classifier(batch=batch), {"x": image})["y"])
        np.testing.assert_allclose(y.numpy(), wanted / wanted.sum(1, keepdims=True), rtol=2e-2)


def with_implicit_batch(nodes, **constants):
    model = parse(f"(float[1, 4, 6] x) => (float[1, 4, 6] y) {{ {nodes} }}", **constants)
    builder, network, parser = new_parser()
    builder.max_batch_size = 3
    assert parser.parse(model.SerializeToString())
    return model, builder.build_cuda_engine(network), builder.logger


@pytest.mark.parametrize("target", [[1, -1], [4, -1], [2, 0, -1], [8, 3]])
def test_a_reshape_may_join_an_implicit_batch_with_more(target):
    nodes = "a = Reshape (x, target) b = Softmax (a) y = Reshape (b, back)"
    model, engine, _ = with_implicit_batch(nodes, target=target, back=[1, 4, 6])
    x, y = DeviceArray(normal(3, 4, 6)), DeviceArray(np.zeros((3, 4, 6), np.float32))
    assert engine.create_execution_context().execute(3, [x, y])
    want = np.concatenate([onnxruntime_outputs(model, {"x": sample[None]})["y"] for sample in x.numpy()])
    assert_same({"y": y.numpy()}, {"y": want})


@pytest.mark.parametrize(
    ("nodes", "mixes"),
    [("y = Softmax (x)", False), ("y = Softmax <axis = 0> (x)", True), ("m = ReduceMean (x) y = Sub (x, m)", True)],
)
def test_a_model_that_mixes_an_implicit_batch_draws_a_warning(nodes, mixes):
    _, engine, log = with_implicit_batch(nodes)
    assert engine is not None and ("may depend on the others" in log.warnings) == mixes
