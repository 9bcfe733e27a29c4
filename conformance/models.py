"""Holds real models to ONNX Runtime in exact FP32: one engine, built with no profile, on inputs of three shapes.

python -m conformance.models 'bert|piper' --weights random --device cuda --processes 4

Exports are kept in $TRIVET_TEST_CACHE, by default ~/.cache/trivet-tests, and made by $TRIVET_EXPORT_PYTHON, by default
this Python. Random weights need no network, once that folder holds the *-skeleton.onnx files.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import numpy_helper

import trivet
from bench.reference import relative_error
from bench.workers import WorkerError
from conformance.arguments import add_pattern, check_parser
from conformance.isolation import run_isolated

Inputs = dict[str, NDArray[Any]]
CACHE = Path(os.environ.get("TRIVET_TEST_CACHE") or Path.home() / ".cache" / "trivet-tests")
LIMIT = 1e-4
SECONDS_FOR_A_MODEL = 1800
SMALL_WEIGHT = 4096  # Elements.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTED = [
    f"{architecture}-{exporter}"
    for architecture in ["bert", "vit", "gpt2", "t5", "detr", "whisper"]
    for exporter in ["torchscript", "dynamo"]
]
NAMES = [*PUBLISHED, *EXPORTED]


class Report(NamedTuple):
    build_seconds: float
    errors: list[float]  # For each set of inputs, the relative L2 error of the worst output.


def published_inputs(name: str) -> list[Inputs]:
    random = np.random.default_rng(0)
    sets: list[Inputs] = []
    for batch, length in [(1, 25), (2, 9), (1, 3)] if name == "piper" else [(2, 9), (1, 1), (3, 130)]:
        tokens, lengths = random.integers(1, 120, (batch, length)), length - np.arange(batch)
        if name == "piper":  # The first and last scales are those of its noise.
            sets.append({"input": tokens, "input_lengths": lengths, "scales": np.array([0, 1, 0], np.float32)})
        else:
            mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
            sets.append({"input_ids": tokens * 200, "attention_mask": mask, "token_type_ids": tokens % 2})
    return sets


def skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    """Keeps only the deviation of each large weight, so that the model is small enough to carry anywhere."""
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > SMALL_WEIGHT:
            deviation = numpy_helper.to_array(tensor).std()
            tensor.ClearField("raw_data")
            tensor.float_data[:] = [deviation]
    return model


def flesh_out(model: onnx.ModelProto) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if len(tensor.float_data) == 1 < np.prod(tensor.dims):
            values = random.standard_normal(tuple(tensor.dims), np.float32) * np.float32(tensor.float_data[0])
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Where to write a file or folder, which takes the name `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder) / path.name
        (Path(folder) / path.name).rename(path)


def fetch(name: str, weights: str) -> tuple[Path, list[Inputs]]:
    """The model's file and its inputs. The name of an export may end in an opset, as bert-dynamo-17 does."""
    if name in PUBLISHED and weights == "pretrained":
        return Path(hf_hub_download(*PUBLISHED[name])), published_inputs(name)
    if name in PUBLISHED:
        bones, path = CACHE / f"{name}-skeleton.onnx", CACHE / f"{name}-random.onnx"
        if not bones.exists():
            with creating(bones) as draft:
                onnx.save(skeleton(onnx.load(hf_hub_download(*PUBLISHED[name]))), draft)
        if not path.exists():
            with creating(path) as draft:
                onnx.save(flesh_out(onnx.load(bones)), draft)
        return path, published_inputs(name)
    folder = CACHE / f"{name}-{weights}"
    if not folder.exists():
        architecture, exporter, *opset = name.split("-")
        command = [os.environ.get("TRIVET_EXPORT_PYTHON") or sys.executable, str(Path(__file__).with_name("export.py"))]
        with creating(folder) as draft:
            command += [architecture, str(draft), f"--exporter={exporter}", f"--weights={weights}"]
            command += [f"--opset={number}" for number in opset]
            export = subprocess.run(command, capture_output=True, text=True)
            if export.returncode:
                raise RuntimeError(f"the export failed: {export.stderr[-400:]}")
    return folder / "model.onnx", [dict(np.load(file)) for file in sorted(folder.glob("inputs_*.npz"))]


def compare(name: str, weights: str, device: str) -> Report:
    path, input_sets = fetch(name, weights)
    start = time.perf_counter()
    engine = trivet.compile(path, device=device, precision="fp32")
    build_seconds = time.perf_counter() - start

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    errors = []
    for inputs in input_sets:
        outputs = engine.run(inputs)
        pairs = zip((outputs[port.name] for port in session.get_outputs()), session.run(None, inputs), strict=True)
        errors.append(np.max([relative_error(got, want) if got.shape == want.shape else np.inf for got, want in pairs]))
    return Report(build_seconds, errors)


def main() -> int:
    parser = check_parser(__doc__)
    add_pattern(parser, ", ".join(NAMES))
    parser.add_argument("--weights", choices=["pretrained", "random"], default="pretrained")
    arguments = parser.parse_args()
    names = [name for name in NAMES if re.search(arguments.pattern, name)]
    if not names:
        parser.error(f"no model matches {arguments.pattern!r}: they are {', '.join(NAMES)}")
    task = partial(compare, weights=arguments.weights, device=arguments.device)
    matches = 0
    for name, report in run_isolated(task, names, arguments.processes, SECONDS_FOR_A_MODEL):
        if isinstance(report, WorkerError):
            print(f"{name}: {report}", flush=True)
        else:
            matches += all(error < LIMIT for error in report.errors)
            errors = ", ".join(f"{error:.1e}" for error in report.errors)
            print(f"{name}: built in {report.build_seconds:.1f} s; errors {errors}", flush=True)
    print(f"{matches} of {len(names)} models match")
    return int(matches < len(names))


if __name__ == "__main__":
    sys.exit(main())
