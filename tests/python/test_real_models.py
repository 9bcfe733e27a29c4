"""Published and exported models, against ONNX Runtime. The image classifiers are in test_classifiers.py."""

import numpy as np
import onnx
import onnxruntime
import pytest

import trivet
from conformance import models
from onnx_helpers import assert_close, compile_exact, normal, parse, steps_of


@pytest.mark.full
@pytest.mark.parametrize("weights", ["random", "pretrained"])
@pytest.mark.parametrize("name", models.NAMES)
def test_one_engine_matches_at_three_shapes(device, name, weights):
    errors = models.compare(name, weights, device).errors
    assert [error < models.LIMIT for error in errors] == [True] * 3, errors


@pytest.mark.parametrize(
    ("file", "port", "shape", "brightest"),
    [("yolox_nano.onnx", "images", (1, 3, 416, 416), 255), ("version-RFB-320.onnx", "input", (1, 3, 240, 320), 1)],
)
def test_detector(device, shared_data, file, port, shape, brightest):
    model = onnx.load(shared_data / file)
    image = np.random.default_rng(0).random(shape, np.float32) * brightest
    assert_close(compile_exact(model, device), model, {port: image})


@pytest.mark.parametrize("antialias", [0, 1])
def test_model_that_prepares_its_own_photo(device, antialias):
    graph = f"""(uint8[batch,height,width,3] photo) => (float[batch,10] logits)
            <int64[1] last = {{-1}}, int64[1] past_first = {{-4}}, int64[2] side = {{64,64}}, float white = {{255}}> {{
        rgb = Slice (photo, last, past_first, last, last)
        planes = Transpose <perm = [0,3,1,2]> (rgb)
        real = Cast <to = 1> (planes)
        leading = Shape <end = 2> (real)
        sizes = Concat <axis = 0> (leading, side)
        resized = Resize <mode = "linear", antialias = {antialias}> (real, "", "", sizes)
        unit = Div (resized, white)
        centred = Sub (unit, mean)
        image = Div (centred, deviation)
        features = Conv <strides = [2,2], pads = [3,3,3,3]> (image, filters)
        active = Relu (features)
        pooled = MaxPool <kernel_shape = [4,4], strides = [4,4]> (active)
        rows = Flatten (pooled)
        logits = MatMul (rows, classes)
    }}"""
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)
    model = parse(graph, mean=mean, deviation=deviation, filters=normal(8, 3, 7, 7), classes=normal(512, 10))
    engine = compile_exact(model, device)
    for shape in [(1, 480, 640, 3), (2, 37, 101, 3), (1, 64, 64, 3)]:
        assert_close(engine, model, {"photo": np.random.default_rng(0).integers(0, 256, shape, np.uint8)})


# Of the two layers, or two of each kind. A decoder's has both self-attention and cross-attention.
ATTENTIONS = {"bert": 2, "distilbert": 2, "vit": 2, "dinov2": 2, "gpt2": 2, "t5": 6, "whisper": 6, "detr": 6}
# The newest opset of each exporter comes last.
EXPORTERS = ["torchscript-14", "torchscript-17", "torchscript-20", "dynamo-14", "dynamo-17", "dynamo-25"]


@pytest.mark.full
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("architecture", ATTENTIONS)
def test_attention_is_fused_in_every_layer(architecture, exporter):
    name = f"{architecture}-{exporter}"
    path, input_sets = models.fetch(name, "tiny")
    engine = trivet.compile(path, device="cpu")
    assert [step["tactic"] for step in steps_of(engine)].count("attention") == ATTENTIONS[architecture]
    if name != "gpt2-dynamo-17":
        assert max(models.compare(name, "tiny", "cpu").errors) < models.LIMIT
        return
    # PyTorch leaves an attribute of opset 18 on its Splits, which ONNX Runtime refuses.
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "Split":
            node.attribute.remove(next(each for each in node.attribute if each.name == "num_outputs"))
    for inputs in input_sets:
        assert_close(engine, model, inputs)


@pytest.mark.full
def test_gpt2_writes_the_same_fifty_tokens():
    path, (example, *_) = models.fetch("gpt2-torchscript", "pretrained")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    engine = trivet.compile(path, device="cpu", precision="fp32")
    names = [port.name for port in session.get_outputs()]
    prompt = [464, 1266, 835, 284, 2193, 257, 3303, 318]

    def greedy(run):
        tokens, new = list(prompt), prompt
        cache = {name: x[:1, :, :0] for name, x in example.items() if name.startswith("past_")}
        for _ in range(50):
            outputs = run(
                {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(tokens)), np.int64), **cache}
            )
            logits, *present = (outputs[name] for name in names)
            cache, new = dict(zip(cache, present, strict=True)), [int(logits[0, -1].argmax())]
            tokens += new
        return tokens

    assert greedy(engine.run) == greedy(lambda inputs: dict(zip(names, session.run(None, inputs), strict=True)))
