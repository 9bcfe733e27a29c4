"""trivet check: that it finds faults where they are, and none where there are none."""

import re
import shlex

import numpy as np
import onnx
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse

IMAGE = normal(2, 16, 12, 12)


def blocks(second_pads="1, 1, 1, 1", batch=2):
    graph = f"""(float[{batch}, 16, 12, 12] x) => (float[{batch}, 8] y) {{
        [conv1] a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        [norm1] b = BatchNormalization (a, gain, shift, shift, gain)
        [relu1] c = Relu (b)
        [conv2] d = Conv <pads = [{second_pads}]> (c, w2)
        [relu2] e = Relu (d)
        [conv3] f = Conv (e, w3)
        [sum] g = Add (f, c)
        [relu3] h = Relu (g)
        [pool] i = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (h)
        [flatten] j = Flatten (i)
        [dense] y = MatMul (j, w4)
    }}"""
    weights = {"w1": normal(32, 16, 3, 3) / 12, "w2": normal(32, 32, 3, 3) / 12, "w3": normal(32, 32, 1, 1) / 6}
    return parse(graph, **weights, w4=normal(288, 8) / 17, gain=1 + normal(32) ** 2 / 4, shift=normal(32) / 4)


def transformer(key_seed=1, scale=0.25, epsilon=1e-5):
    graph = f"""(float[2, 6, 32] x) => (float[2, 6, 32] y) {{
        pq = MatMul (x, wq) [query] q = Add (pq, bias)
        pk = MatMul (x, wk) [key] k = Add (pk, key_bias)
        pv = MatMul (x, wv) [value] v = Add (pv, bias)
        hq = Reshape (q, heads) tq = Transpose <perm = [0, 2, 1, 3]> (hq)
        hk = Reshape (k, heads) tk = Transpose <perm = [0, 2, 3, 1]> (hk)
        hv = Reshape (v, heads) tv = Transpose <perm = [0, 2, 1, 3]> (hv)
        scores = MatMul (tq, tk) scaled = Mul (scores, scale) weights = Softmax (scaled)
        [attend] mixed = MatMul (weights, tv)
        joined = Transpose <perm = [0, 2, 1, 3]> (mixed) flat = Reshape (joined, whole)
        projected = MatMul (flat, wo) [residual] sum = Add (projected, x)
        [norm] normed = LayerNormalization <epsilon = {epsilon}> (sum, bias)
        y = MatMul (normed, wo)
    }}"""
    weights = {name: normal(32, 32, seed=ord(name[1])) / 6 for name in ("wq", "wk", "wv", "wo")}
    shapes = {"heads": np.int64([2, 6, 2, 16]), "whole": np.int64([2, 6, 32])}
    return parse(
        graph, **weights, **shapes, scale=np.float32(scale), bias=normal(32), key_bias=normal(32, seed=key_seed)
    )


def swelling(kind="float"):
    """Its tensor "large" is far beyond FP16, though no weight is, and nor is the output."""
    graph = f"""({kind}[8, 32] x) => ({kind}[8, 32] y) {{
        [first] small = MatMul (x, w1)
        [rectify] positive = Relu (small)
        [swell] large = MatMul (positive, w2)
        [shrink] back = MatMul (large, w3)
        [last] y = Neg (back)
    }}"""
    factors = {"w1": 100, "w2": 100, "w3": 1e-3}
    dtype = np.float32 if kind == "float" else np.float16
    return parse(
        graph, **{name: (normal(32, 32, seed=ord(name[1])) * by).astype(dtype) for name, by in factors.items()}
    )


@pytest.fixture
def command(command):
    command.write("m.onnx", blocks())
    command.write("x.bin", IMAGE)
    return command


def errors(command, *arguments):
    """Of a check that passes, by tensor."""
    text = command.passes("check", *arguments, "--verbose").stdout
    assert "No tensor departs" in text
    return {name: float(error) for name, error in re.findall(r'(?:Tensor|Output) "(.*?)" .*: error ([^,]+)', text)}


def blamed(message):
    """The tensor, and the name of its step."""
    return re.search(r'first tensor that departs is "(.*?)" \(.*\n.*made by step \d+, "(.*?)" \(', message).groups()


def saved_part(command, *arguments):
    """What a failing check says, the subgraph that it saves, and the flag for that one's inputs."""
    result = command.run("check", *arguments, "--saveSubgraph=part.onnx")
    assert result.returncode == 1, result.stderr
    part = onnx.load_from_string(command.read("part.onnx"))
    onnx.checker.check_model(part, full_check=True)
    (inputs,) = shlex.split(re.search(r"Its inputs are: (.*)", result.stdout)[1])
    return result.stderr, part, inputs


@pytest.mark.parametrize(("flag", "most"), [("--noTF32", 1e-5), ("--fp16", 3e-3), ("--int8", 0.1)])
def test_a_right_engine_passes_and_is_the_usual_one(command, device, flag, most):
    np.save(command.folder / "samples.npy", IMAGE)
    flags = [flag, f"--device={device}", "--timingCacheFile=timings", "--loadInputs=x:x.bin"]
    flags += ["--calibData=samples.npy", "--calibMethod=minmax"] * (flag == "--int8")
    found = errors(command, "m.onnx", *flags, "--saveEngine=checked.engine")
    assert {"c", "e", "y"} <= set(found) and max(found.values()) < most
    if flag == "--int8":
        assert min(found.values()) > 1e-3 and ("x" in found or device == "cuda")
    assert not {"a", "b", "d"} & set(found)
    command.passes("--onnx=m.onnx", *flags, "--saveEngine=usual.engine", "--skipInference")
    assert command.read("checked.engine") == command.read("usual.engine")


def test_it_names_the_step_with_a_wrong_tactic(command, device):
    """The engine's kernel for "conv2" reads its image one pixel off. All else in it is the model's."""
    command.write("planted.onnx", blocks(second_pads="1, 0, 1, 2"))
    flags = [f"--device={device}", "--fp16"]
    command.passes("--onnx=planted.onnx", "--saveEngine=planted.engine", "--skipInference", *flags)
    message = command.fails("check", "m.onnx", "--loadEngine=planted.engine", *flags)
    (step,) = [each for each in trivet.inspect(command.folder / "planted.engine")["steps"] if "conv2" in each["nodes"]]
    assert blamed(message) == ("e", step["name"])
    assert f"tactic {step['tactic']}" in message and "fed by" not in message

    errors(command, "planted.onnx", "--loadEngine=planted.engine", *flags)
    errors(command, "m.onnx", "--loadEngine=planted.engine", "--tolerance=10", *flags)


@pytest.mark.parametrize(
    ("fault", "tensor", "node"),
    [
        ({"key_seed": 2}, "k", "key"),
        ({"scale": 0.33}, "mixed", "attend"),
        ({"epsilon": 0.5}, "normed", "norm"),
    ],
)
def test_it_names_the_wrong_step_of_a_transformer(command, fault, tensor, node):
    command.write("m.onnx", transformer())
    command.write("planted.onnx", transformer(**fault))
    command.passes("--onnx=planted.onnx", "--saveEngine=planted.engine", "--skipInference")
    steps = trivet.inspect(command.folder / "planted.engine")["steps"]
    assert any({"query", "key", "value"} <= set(step["nodes"]) for step in steps)
    last = max(number for number, step in enumerate(steps) if node in step["nodes"])
    message = command.fails("check", "m.onnx", "--loadEngine=planted.engine")
    assert blamed(message)[0] == tensor and f"made by step {last}," in message
    assert {"q", "k", "v"} <= set(errors(command, "planted.onnx", "--loadEngine=planted.engine"))


def test_it_saves_a_stripped_engine_if_asked(command):
    command.passes("check", "m.onnx", "--stripWeights", "--saveEngine=e")
    assert "stripped of its weights" in command.fails("--loadEngine=e")


def test_a_fault_that_no_build_repeats_saves_nothing(command):
    command.write("planted.onnx", blocks(second_pads="1, 0, 1, 2"))
    command.passes("--onnx=planted.onnx", "--saveEngine=planted.engine", "--skipInference")
    result = command.run("check", "m.onnx", "--loadEngine=planted.engine", "--saveSubgraph=part.onnx")
    assert result.returncode == 1 and "No part of the model fails" in result.stderr
    assert not list(command.folder.glob("part*"))


@pytest.mark.parametrize("source", ["flag", "model"])
def test_it_names_the_tensor_that_overflows_and_saves_its_subgraph(command, device, source):
    command.write("m.onnx", swelling("float16" if source == "model" else "float"))
    # A CPU computes in FP32 whatever --fp16 says, but does store a layer's output as it is told.
    narrowing = "--fp16" if device == "cuda" else "--layerOutputTypes=swell:fp16"
    flags = [f"--device={device}", narrowing if source == "flag" else "--stronglyTyped"]
    message, part, inputs = saved_part(command, "m.onnx", *flags)
    assert blamed(message) == ("large", "swell")
    assert "likely an overflow" in message
    assert [node.name for node in part.graph.node] in (["swell"], ["swell", "shrink"])
    assert blamed(command.fails("check", "part.onnx", inputs, *flags)) == ("large", "swell")


def test_a_part_takes_the_nodes_that_prepare_its_weights_and_sizes(command):
    graph = """(float[n, 4, 8] x, bool flag) => (float[n, 32] y) {
        [before] a = Tanh (x)
        [measure] sizes = Shape <end = 1> (a)
        [extend] shape = Concat <axis = 0> (sizes, rest)
        [fold] b = Reshape (a, shape)
        [unpack] w = DequantizeLinear (levels, scale)
        [swell] large = MatMul (b, w)
        [branch] c = If (flag) <then_branch = t () => (float[n, 32] p) { p = LeakyRelu <alpha = 0.5> (large) },
                                else_branch = e () => (float[n, 32] q) { q = Neg (large) }>
        [after] y = MatMul (c, mixing)
    }"""
    levels = np.arange(32 * 32).reshape(32, 32) % 15 - 7
    model = parse(graph, opset=21, rest=np.int64([-1]), mixing=normal(32, 32), scale=np.float32(5e3))
    model.graph.initializer.append(onnx.helper.make_tensor("levels", onnx.TensorProto.INT4, (32, 32), levels.ravel()))
    model.ir_version = 10
    command.write("m.onnx", model)
    flags = ["--device=cpu", "--layerOutputTypes=swell:fp16", "--minShapes=x:1x4x8", "--maxShapes=x:5x4x8"]
    message, part, _ = saved_part(command, "m.onnx", *flags, "--shapes=x:3x4x8")
    assert blamed(message)[0] == "large"
    assert [node.name for node in part.graph.node] == ["unpack", "swell"]
    b = np.frombuffer(command.read("part.input0.bin"), np.float32).reshape(3, 32)
    np.testing.assert_allclose(onnxruntime_outputs(part, {"b": b})["large"], b @ levels * 5e3, atol=1)

    # Only the branch rounds, so it is in the part with what it reads.
    message, part, inputs = saved_part(
        command, "m.onnx", "--device=cpu", "--layerOutputTypes=branch:fp16", "--shapes=x:3x4x8"
    )
    assert blamed(message)[0] == "c"
    assert [node.name for node in part.graph.node] == ["branch"]
    assert blamed(command.fails("check", "part.onnx", inputs, "--layerOutputTypes=branch:fp16"))[0] == "c"


def test_a_branch_that_is_always_taken_is_looked_into(command):
    graph = """(float16[8, 32] x) => (float16[8, 32] y) {
        [before] a = Tanh (x)
        [branch] y = If (always) <
            then_branch = t () => (float16[8, 32] p) { [swell] large = MatMul (a, w) p = Softmax (large) },
            else_branch = e () => (float16[8, 32] q) { q = Neg (a) }>
    }"""
    command.write("m.onnx", parse(graph, always=True, w=np.float16(np.sign(normal(32, 32)) * 3e4)))
    message, part, _ = saved_part(command, "m.onnx", "--device=cpu")
    assert blamed(message) == ("large", "swell")
    assert [node.name for node in part.graph.node] == ["branch"]


def test_it_names_a_tensor_whose_range_is_too_small(command, device):
    ranges = "--tensorRanges=x:5,c:6,e:0.1,h:8,i:8,j:8"
    assert blamed(command.fails("check", "m.onnx", "--int8", ranges, f"--device={device}"))[0] == "e"


def test_a_quantised_model_is_compared_in_real_values(command):
    graph = """(float[2, 16, 12, 12] x) => (float[2, 16, 12, 12] y) {
        xq = QuantizeLinear (x, step, middle)
        xd = DequantizeLinear (xq, step, middle)
        w = DequantizeLinear (levels, small)
        a = Conv (xd, w)
        b = Relu (a)
        bq = QuantizeLinear (b, step, least)
        bd = DequantizeLinear (bq, step, least)
        y = Conv (bd, w)
    }"""
    scales = {"step": np.float32(0.03), "small": np.float32(0.01), "middle": np.uint8(100), "least": np.int8(-128)}
    command.write("m.onnx", parse(graph, levels=(normal(16, 16, 1, 1) * 25).astype(np.int8), **scales))
    found = errors(command, "m.onnx")
    assert {"xd", "bd", "y"} <= set(found) and max(found.values()) < 0.01


@pytest.mark.parametrize(
    "graph",
    [
        "(float[n, 3] x) => (int64[2, ?] y) { a = Relu (x) y = NonZero (a) }",
        "(float[0, 3] x) => (float[0, 3] y) { a = Softmax (x) y = Neg (a) }",
        "(float[3] x) => (float[3] x, float[2] y) { y = Constant <value_floats = [1.0, 2.0]> () }",
        "(float[4] x) => (float[4] y) { a = RandomNormalLike <seed = 1.0> (x) y = Add (a, x) }",
        "(float[4] x, int64[3] at) => (float[3] y) { a = Softmax (x) y = Gather (a, at) }",
        "(float16[5, 1, 4] x) => (float16[5, 1, 1, 4] y) { y = RNN <hidden_size = 4> (x, half, half) }",
        """(float[4] x) => (float[4] y) {
            a = Loop (turns, , x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] next) {
                on = Identity (go) next = Softmax (v) }>
            y = Neg (a) }""",
    ],
)
def test_unusual_models_pass(command, graph):
    command.write("m.onnx", parse(graph, half=np.float16(normal(1, 4, 4) / 2), turns=np.int64(3)))
    assert "y" in errors(command, "m.onnx")


def test_a_mean_that_is_only_noise_does_not_depart(command):
    graph = """(float[8, 64] x) => (float[8, 64] y) {
        a = MatMul (x, w)
        mean = ReduceMean (a, last)
        y = Sub (a, mean)
    }"""
    w = normal(64, 64)
    command.write("m.onnx", parse(graph, w=w - w.mean(1, keepdims=True), last=np.int64([1])))
    assert set(errors(command, "m.onnx", "--layerOutputTypes=node_of_a:fp16")) == {"a", "y"}


def test_shapes_formats_and_the_references_device(command, device):
    command.write("m.onnx", blocks(batch="n"))
    shapes = ["--minShapes=x:1x16x12x12", "--maxShapes=x:4x16x12x12", "--optShapes=x:3x16x12x12"]
    formats = ["--inputIOFormats=fp16:hwc8", "--outputIOFormats=fp16:chw"]
    found = errors(command, "m.onnx", *shapes, *formats, f"--device={device}", "--cpuReference")
    assert "e" in found and 1e-5 < found["y"] < 5e-3


def test_the_references_own_nan_is_a_warning(command):
    command.write("m.onnx", parse("(float[64] x) => (float[64] y) { y = Sqrt (x) }"))
    assert 'The reference has NaN itself, first in "y"' in command.passes("check", "m.onnx").stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "check needs a model"),
        (["m.onnx", "--tolerance=-1"], "0 or more"),
        (["m.onnx", "--saveSubgraph=m.onnx"], "would destroy the model"),
        (["m.onnx", "--saveSubgraph=nowhere/part.onnx"], "does not exist"),
        (["m.onnx", "--target=sm_90"], "needs the GPU itself"),
        (["m.onnx", "--loadEngine=unfused.engine"], "other steps or buffers"),
    ],
)
def test_what_cannot_be_checked_is_refused(command, arguments, says):
    command.passes("--onnx=m.onnx", "--builderOptimizationLevel=0", "--saveEngine=unfused.engine", "--skipInference")
    assert says in command.fails("check", *arguments)


def test_new_weights_are_refused_and_not_passed_over(command):
    command.passes("--onnx=m.onnx", "--saveEngine=engine", "--skipInference")
    for flag in ("--weights=new.npz", "--refitFromOnnx=m.onnx"):
        assert "the model's own weights" in command.fails("check", "m.onnx", "--loadEngine=engine", flag)
