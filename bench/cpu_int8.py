"""Quantised models on the CPU: Trivet against ONNX Runtime and OpenVINO, on one file and with the same threads.

ONNX Runtime's own tools quantise them, with a scale for each channel: the convolutional ones statically, to Q/DQ, and
the encoders dynamically. The contenders take turns, and nothing is timed unless Trivet is as accurate as a peer.
"""

import logging
import sys
import tempfile
from pathlib import Path

import onnxruntime
from onnxruntime import quantization

from bench.cpu import common_arguments, print_head, print_row
from bench.cpu_contenders import CONTENDERS, Inputs, describe_processor, open_onnxruntime, race
from bench.cpu_models import MODELS, model_file
from bench.reference import relative_error
from conformance.models import CACHE, creating

ENCODERS = ["minilm", "bert-base"]
ACTIVATIONS = {"uint8": quantization.QuantType.QUInt8, "int8": quantization.QuantType.QInt8}


class Samples:
    """What ONNX Runtime calibrates from."""

    def __init__(self, inputs: Inputs) -> None:
        self._batches = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self._batches, None)


def quantized_file(name: str, activations: str) -> Path:
    path = CACHE / f"bench-{name}-{'dynamic' if name in ENCODERS else activations}.onnx"
    if path.exists():
        return path
    with creating(path) as draft, tempfile.TemporaryDirectory() as folder:
        if name in ENCODERS:
            quantization.quantize_dynamic(model_file(name), draft, per_channel=True)
        else:
            # As its guide asks, this first folds BatchNormalization into the convolutions.
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = folded = str(Path(folder, "folded.onnx"))
            onnxruntime.InferenceSession(model_file(name), options, providers=["CPUExecutionProvider"])
            samples = Samples(MODELS[name](2))
            quantization.quantize_static(
                folded, draft, samples, per_channel=True, activation_type=ACTIVATIONS[activations]
            )
    return path


def main() -> None:
    parser = common_arguments(__doc__)
    choices = ["resnet-50", "mobilenet-v2", *ENCODERS]
    parser.add_argument("--models", nargs="+", choices=choices, default=["resnet-50", "minilm"])
    parser.add_argument("--activations", choices=ACTIVATIONS, default="uint8", help="of the convolutional models")
    arguments = parser.parse_args()

    logging.getLogger().setLevel(logging.ERROR)
    description, cores = describe_processor()
    print_head(description, arguments, "Their errors against floats")
    for name in arguments.models:
        path = quantized_file(name, arguments.activations)
        for batch in arguments.batches:
            inputs = MODELS[name](batch)
            exact = open_onnxruntime(model_file(name), inputs, cores)()
            for threads in arguments.threads or sorted({1, cores}):
                runs = {each: CONTENDERS[each](path, inputs, threads) for each in ["Trivet", *arguments.peers]}
                # A level that rounds the other way changes many after it, so they differ by what quantising costs.
                errors = [relative_error(run(), exact) for run in runs.values()]
                if not errors[0] < 1.25 * max(errors[1:]):
                    sys.exit(f"{name}: Trivet's output is further from that in floats than its peers': {errors}")
                seconds = race(runs, arguments.rounds, least=arguments.least)
                print_row(name, batch, threads, seconds, ", ".join(f"{error:.1e}" for error in errors))


if __name__ == "__main__":
    main()
