"""Quantised models on the CPU: Trivet against ONNX Runtime, on the same file and with the same number of threads.

The models have seeded weights, and ONNX Runtime's own tools quantise them: the convolutional ones statically, to Q/DQ
with a scale for each channel, and the encoder dynamically. Without VNNI its default kernels saturate, so there it runs
with `session.x64quantprecision`. The two take turns, and nothing is timed unless their outputs agree.
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

import trivet
from bench.cpu import describe_processor, take_turn
from bench.models import seeded_encoder, seeded_mobilenet_v2, seeded_resnet50
from bench.reference import relative_error

MODELS = {"resnet50": seeded_resnet50, "mobilenet": seeded_mobilenet_v2, "encoder": seeded_encoder}
ACTIVATIONS = {"uint8": quantization.QuantType.QUInt8, "int8": quantization.QuantType.QInt8}

Inputs = dict[str, NDArray[np.float32]]


def random_inputs(model: onnx.ModelProto, batch: int, seed: int) -> Inputs:
    (port,) = model.graph.input
    shape = [batch, *(axis.dim_value for axis in port.type.tensor_type.shape.dim[1:])]
    return {port.name: np.random.default_rng(seed).standard_normal(shape, np.float32)}


class Samples:
    """What ONNX Runtime calibrates from."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._batches: Iterator[Inputs] = iter([random_inputs(model, 2, seed=0)])

    def get_next(self) -> Inputs | None:
        return next(self._batches, None)


def open_session(model: onnx.ModelProto, threads: int, *, has_vnni: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not has_vnni:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def quantize(model: onnx.ModelProto, activations: str) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        if activations == "dynamic":
            onnx.save(model, source)
            quantization.quantize_dynamic(source, result, per_channel=True)
        else:
            # As its guide asks, this first folds BatchNormalization into the convolutions.
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(source)
            onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
            quantization.quantize_static(
                source, result, Samples(model), per_channel=True, activation_type=ACTIVATIONS[activations]
            )
        return onnx.load(result)


def compare(model: onnx.ModelProto, session: Any, inputs: Inputs, threads: int, exact: Any, rounds: int) -> str:
    """The last cells of a row of the table. `exact` is the answer of the model in floats."""
    shapes = {name: x.shape for name, x in inputs.items()}
    engine = trivet.compile(model.SerializeToString(), device="cpu", precision="fp32", threads=threads, shapes=shapes)
    (ours,), (theirs,) = engine.run(inputs).values(), session.run(None, inputs)
    # A level that rounds the other way changes many after it, so the two differ by about what quantising costs.
    errors = [relative_error(answer, exact) for answer in (ours, theirs)]
    if not errors[0] < 1.25 * errors[1]:
        sys.exit(f"Trivet's output is {errors[0]:.1e} from that in floats, and ONNX Runtime's {errors[1]:.1e}")

    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        times[0].extend(take_turn(partial(engine.run, inputs)))
        times[1].extend(take_turn(partial(session.run, None, inputs)))
    cells = [f"{1e3 * statistics.median(seconds):.2f} ({1e3 * min(seconds):.2f})" for seconds in times]
    ratio = f"{statistics.median(times[1]) / statistics.median(times[0]):.2f} ({min(times[1]) / min(times[0]):.2f})"
    return f"{cells[0]} | {cells[1]} | {ratio} | {errors[0]:.1e}, {errors[1]:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["resnet50"])
    parser.add_argument("--activations", nargs="+", choices=ACTIVATIONS, default=list(ACTIVATIONS))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--threads", type=int, nargs="+", help="by default 1, and every allowed core")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    parser.add_argument("--steps", action="store_true", help="print each of Trivet's steps' least time to stderr")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.batches, *(arguments.threads or [])) < 1:
        parser.error("batches, threads and rounds must be at least 1")

    logging.getLogger().setLevel(logging.ERROR)
    description, cores = describe_processor()
    if arguments.steps:
        os.environ["TRIVET_CPU_STEP_TIMES"] = "1"
    print(f"{description}; ONNX Runtime {onnxruntime.__version__}. Milliseconds for a batch: median (least).\n")
    print("| Model | Activations | Batch | Threads | Trivet | ONNX Runtime | Speed-up | Their errors against floats |")
    print("|---|---|---|---|---|---|---|---|")
    for name in arguments.models:
        floats = MODELS[name]("batch")
        inputs = {batch: random_inputs(floats, batch, seed=1) for batch in arguments.batches}
        reference = open_session(floats, cores)
        exact = {batch: reference.run(None, inputs[batch])[0] for batch in inputs}
        for activations in ["dynamic"] if name == "encoder" else arguments.activations:
            model = quantize(floats, activations)
            for threads in arguments.threads or sorted({1, cores}):
                session = open_session(model, threads, has_vnni="VNNI" in description or "AMX" in description)
                for batch in inputs:
                    cells = compare(model, session, inputs[batch], threads, exact[batch], arguments.rounds)
                    print(f"| {name} | {activations} | {batch} | {threads} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
