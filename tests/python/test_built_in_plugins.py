"""TensorRT's own plugins as ONNX nodes, which need nothing registered."""

import numpy as np
import pytest
from onnx import helper

import trivet
from detection import corners, detections, ordered, sigmoid
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs

FOUND = ["count", "found_boxes", "found_scores", "classes"]
EFFICIENT = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": 12}
BATCHED = {"shareLocation": 1, "numClasses": 3, "topK": 40, "keepTopK": 12, "scoreThreshold": 0.6, "iouThreshold": 0.3}


def model_of(op, inputs, outputs, domain="TRT", batch=None, **fields):
    def declared(name, value):
        shape = value.shape if batch is None else (batch, *value.shape[1:])
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)

    node = helper.make_node(op, list(inputs), outputs, domain=domain, **fields)
    graph = helper.make_graph(
        [node],
        op,
        [declared(*each) for each in inputs.items()],
        list(map(helper.make_empty_tensor_value_info, outputs)),
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(each, 18) for each in {"", domain}])


def check(device, op, inputs, expected, **fields):
    outputs = compile_exact(model_of(op, inputs, list(expected), **fields), device).run(inputs)
    assert_same(outputs, expected, atol=1e-4)


def scene(box_classes=1, count=40, batch=2):
    """Centres and sizes, and scores that all differ."""
    random = np.random.default_rng([box_classes, count])
    boxes = random.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (batch, count, box_classes, 4)).astype(np.float32)
    return boxes, (
        random.permutation(batch * count * 3).reshape(batch, count, 3) / np.float32(batch * count * 3)
    ).astype(np.float32)


@pytest.mark.parametrize(
    ("box_classes", "has_anchors", "fields"),
    [
        (1, False, {}),
        (3, False, {"background_class": [1], "max_output_boxes": 200}),
        (1, False, {"class_agnostic": 1, "box_coding": 1, "score_activation": 1}),
        (1, True, {"box_coding": 1}),
        (3, True, {"score_threshold": 0.9}),
    ],
)
def test_efficient_nms(device, box_classes, has_anchors, fields):
    fields = EFFICIENT | fields
    given, scores = scene(box_classes)
    centred = fields.get("box_coding")
    given = given if centred else corners(given)[..., [2, 1, 0, 3]]
    inputs = {"boxes": given[:, :, 0] if box_classes == 1 else given, "scores": scores}
    boxes = corners(given) if centred else given
    if has_anchors:
        anchors = scene()[0][:1]
        inputs["anchors"] = anchors[:, :, 0]
        moved = [given[..., :2] * anchors[..., 2:] + anchors[..., :2], np.exp(given[..., 2:]) * anchors[..., 2:]]
        boxes = corners(np.concatenate(moved, -1)) if centred else ordered(given) + ordered(anchors)
    scores = sigmoid(scores) if fields.get("score_activation") else scores
    passes = (scores >= np.float32(fields["score_threshold"])) & (np.arange(3) != fields.get("background_class", -1))
    expected = detections(boxes, scores, passes, 0.3, fields["max_output_boxes"], fields.get("class_agnostic"))
    assert 0 < expected[0].sum() < passes.sum()
    check(device, "EfficientNMS_TRT", inputs, dict(zip(FOUND, expected, strict=True)), **fields)


def test_efficient_nms_with_an_open_batch_in_fp16_and_portable(device, tmp_path):
    boxes, scores = (each.astype(np.float16) for each in scene(count=30, batch=3))
    inputs = {"boxes": corners(boxes)[:, :, 0], "scores": scores}
    model = model_of("EfficientNMS_TRT", inputs, FOUND, batch="n", **EFFICIENT)
    trivet.compile(model.SerializeToString(), device="cpu", portable=True).save(tmp_path / "engine")
    engine = trivet.load(tmp_path / "engine", device=device)
    assert [output.shape for output in engine.outputs] == [(-1, 1), (-1, 12, 4), (-1, 12), (-1, 12)]
    scores[1] = 0
    count, *rest, classes = detections(corners(boxes).astype(np.float32), scores, scores >= 0.6, 0.3, 12)
    expected = count, *(each.astype(np.float16) for each in rest), classes
    assert_same(engine.run(inputs), dict(zip(FOUND, expected, strict=True)))


@pytest.mark.parametrize(
    ("op", "fields"),
    [
        ("BatchedNMSDynamic_TRT", {"backgroundLabelId": 0, "keepTopK": 200}),
        ("BatchedNMS_TRT", {"shareLocation": 0, "topK": 5, "isNormalized": 0, "clipBoxes": 0}),
    ],
)
def test_batched_nms(device, op, fields):
    fields = BATCHED | fields
    boxes, scores = scene(1 if fields["shareLocation"] else 3)
    in_pixels = "isNormalized" in fields
    boxes = corners(boxes) * np.float32(4 if in_pixels else 1)
    passes = (scores > np.float32(0.6)) & (np.arange(3) != fields.get("backgroundLabelId", -1))
    passes &= (-scores).argsort(1).argsort(1) < fields["topK"]
    count, found, best, classes = detections(boxes, scores, passes, 0.3, fields["keepTopK"], False, in_pixels, -1)
    count = count if "Dynamic" in op else count[:, 0]
    expected = count, found if in_pixels else found.clip(0, 1), best, classes.astype(np.float32)
    check(device, op, {"boxes": boxes, "scores": scores}, dict(zip(FOUND, expected, strict=True)), domain="", **fields)


def test_instance_normalization(device):
    x, scales, bias = normal(2, 3, 4, 5), normal(3), normal(3, seed=1)
    y = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 0.01)
    y = y * scales[:, None, None] + bias[:, None, None]
    fields = {"epsilon": 0.01, "scales": scales.tolist(), "bias": bias.tolist(), "relu": 1, "alpha": 0.25}
    check(device, "InstanceNormalization_TRT", {"x": x}, {"y": np.maximum(y, y / 4)}, plugin_version="2", **fields)


def test_roi_align(device):
    inputs = {"x": normal(2, 3, 8, 9), "r": np.float32([[1, 2, 9, 12], [0, 3, 17, 7]]), "i": np.int64([1, 0])}
    fields = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    standard = model_of("RoiAlign", inputs, ["y"], "", **fields)
    standard.ir_version = 9
    inputs_as_exported = inputs | {"i": np.int32([1, 0])}
    check(device, "ROIAlign_TRT", inputs_as_exported, onnxruntime_outputs(standard, inputs), **fields)


def bilinear(image, row, column):
    """Of [..., rows, columns], with zeros round it."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(n) - at), 0) for n, at in zip(image.shape[-2:], (row, column), strict=True)
    )
    return image @ columns @ rows


def test_modulated_deformable_convolution(device):
    x, offsets, mask = normal(1, 4, 5, 4), normal(1, 2, 6, 2, 3, 3), normal(1, 2, 6, 3, 3)
    weight, bias = normal(2, 2, 3, 2), normal(2)
    y = np.zeros((1, 2, 3, 3), np.float32) + bias[:, None, None]
    for out, own, tap, row, column in np.ndindex(2, 2, 6, 3, 3):
        down, across = offsets[0, out, tap, :, row, column]
        sample = bilinear(x[0, 2 * out + own], 2 * row - 1 + tap // 2 + down, column + tap % 2 + across)
        y[0, out, row, column] += sample * mask[0, out, tap, row, column] * weight[out, own].flat[tap]
    inputs = {"x": x, "o": offsets.reshape(1, 24, 3, 3), "m": mask.reshape(1, 12, 3, 3), "w": weight, "b": bias}
    check(device, "ModulatedDeformConv2d", inputs, {"y": y}, stride=[2, 1], padding=[1, 0], group=2, deformable_group=2)


def test_multiscale_deformable_attention(device):
    shapes, starts = np.int32([[3, 4], [2, 1]]), np.int32([0, 12])
    values, places, weights = normal(2, 14, 2, 5), normal(2, 3, 2, 2, 4, 2) / 2 + 0.5, normal(2, 3, 2, 2, 4)
    y = np.zeros((2, 3, 2, 5), np.float32)
    for index in np.ndindex(weights.shape):
        image, query, head, level, _ = index
        maps = values[image, starts[level] :, head][: shapes[level].prod()].T.reshape(5, *shapes[level])
        y[image, query, head] += weights[index] * bilinear(maps, *(places[index][::-1] * shapes[level] - 0.5))
    inputs = {"v": values, "shapes": shapes, "starts": starts, "places": places, "w": weights}
    check(device, "MultiscaleDeformableAttnPlugin_TRT", inputs, {"y": y})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_output_boxes": 0}, 'the field "max_output_boxes" is 0, but must be an integer from 1'),
        ({"iou_threshold": None}, 'the field "iou_threshold" is missing'),
        ({"box_coding": "corners"}, 'the field "box_coding" must hold numbers'),
        ({"plugin_version": "2"}, "the operator is not supported"),
    ],
)
def test_bad_fields(fields, message):
    boxes, scores = scene()
    with pytest.raises(trivet.Error, match=message):
        compile_exact(model_of("EfficientNMS_TRT", {"b": boxes, "s": scores}, FOUND, **EFFICIENT | fields), "cpu")
