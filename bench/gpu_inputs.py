"""ResNet-50 on a GPU from inputs other than FP32: the most images a second in INT8, and photos as they are decoded.

Inputs are on the device. An engine is timed only if its output is near ONNX Runtime's FP32 one.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import trivet
from bench.gpu_precisions import SAMPLES, TOLERANCES, options_for, sample_images, time_engine
from bench.models import seeded_resnet50
from bench.reference import onnxruntime_session
from examples.resnet import INPUT

MEAN, DEVIATION = np.array([[124, 116, 104], [58, 57, 57.5]], np.float32)


def for_photos(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same network for UINT8 channels-last pixels, which it normalises itself."""
    graph = model.graph
    graph.node[0].input[0] = "planes"
    nodes = [
        helper.make_node("Cast", [INPUT], ["levels"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["levels", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "deviation"], ["normalised"]),
        helper.make_node("Transpose", ["normalised"], ["planes"], perm=[0, 3, 1, 2]),
    ]
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    graph.initializer.extend([numpy_helper.from_array(MEAN, "mean"), numpy_helper.from_array(DEVIATION, "deviation")])
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", 224, 224, 3]))
    return model


def timer(
    model: onnx.ModelProto, samples: NDArray[Any], answers: NDArray[np.float32], batch: int, **options: Any
) -> Callable[[], float]:
    rows = np.arange(batch) % SAMPLES
    shapes = {INPUT: (batch, *samples.shape[1:])}
    engine = trivet.compile(model.SerializeToString(), device="cuda", shapes=shapes, **options)

    def milliseconds() -> float:
        time, error = time_engine(engine, samples[rows], answers[rows])
        if not error < TOLERANCES[options["precision"][0]]:
            sys.exit(f"batch {batch}: the output is wrong, with a relative error of {error:.3g}")
        return time

    return milliseconds


def main() -> int:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", nargs="*", type=int, default=[256, 512, 1024, 2048], metavar="N", help="for INT8")
    arguments = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())
    model = seeded_resnet50("batch")
    session = onnxruntime_session(model.SerializeToString())

    photos = np.clip(sample_images().transpose(0, 2, 3, 1) * DEVIATION + MEAN, 0, 255).astype(np.uint8, order="C")
    images = np.ascontiguousarray(((photos - MEAN) / DEVIATION).transpose(0, 3, 1, 2))
    (answers,) = session.run(None, {INPUT: images})
    # With one timing cache the engines differ only in their stems, and by turns a drifting clock favours neither.
    shared: dict[str, Any] = {"precision": ["fp16"], "timing_cache": trivet.TimingCache()}
    timers = [
        timer(model, images, answers, 128, **shared),
        timer(for_photos(seeded_resnet50("batch")), photos, answers, 128, **shared),
    ]
    turns = np.array([[each() for each in timers] for _ in range(5)])
    for title, times in zip(["FP32", "UINT8"], turns.T, strict=True):
        print(
            f"FP16 from {title}, batch 128: {np.median(times):.3f} ms ({min(times):.3f} to {max(times):.3f})",
            flush=True,
        )
    if not arguments.batches:
        return 0

    largest = float(np.abs(images).max())
    levels = np.rint(images * (127 / largest)).astype(np.int8)
    with tempfile.TemporaryDirectory() as folder:
        options = options_for("int8", images, Path(folder))
        options |= {"input_formats": {INPUT: "int8"}, "tensor_ranges": {INPUT: largest}}
        for batch in arguments.batches:
            time = timer(model, levels, answers, batch, **options)()
            print(f"INT8 from INT8, batch {batch}: {time:.3f} ms, {1000 * batch / time:,.0f} images/s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
