"""The models that the CPU benchmarks time. Each is made or fetched once, and kept in $TRIVET_TEST_CACHE."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from bench.cpu_contenders import Inputs
from bench.models import seeded_resnet50
from conformance.models import CACHE, PUBLISHED, creating

TOKENS = 128
PHONEMES = 64
THIRD_PARTY = {"yolox-nano": "yolox_nano.onnx", "ultraface": "version-RFB-320.onnx", "mnist": "mnist.onnx"}


def images(name: str, *shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {name: np.random.default_rng(1).standard_normal((batch, *shape), np.float32)}


def pixels(batch: int) -> Inputs:
    return {"images": np.random.default_rng(1).uniform(0, 255, (batch, 3, 416, 416)).astype(np.float32)}


def sentences(batch: int) -> Inputs:
    """The rows are padded by up to a quarter."""
    used = TOKENS - (np.arange(batch) + 1) * TOKENS // (4 * batch)
    mask = (np.arange(TOKENS) < used[:, None]).astype(np.int64)
    return {"input_ids": np.random.default_rng(1).integers(1000, 20000, (batch, TOKENS)), "attention_mask": mask}


def typed_sentences(batch: int) -> Inputs:
    return sentences(batch) | {"token_type_ids": np.zeros((batch, TOKENS), np.int64)}


def phonemes(batch: int) -> Inputs:
    """Without noise, so that the outputs can be compared."""
    tokens = np.random.default_rng(1).integers(1, 120, (batch, PHONEMES))
    return {"input": tokens, "input_lengths": np.full(batch, PHONEMES), "scales": np.array([0, 1, 0], np.float32)}


# The inputs of each model, for a batch.
MODELS: dict[str, Callable[[int], Inputs]] = {
    "resnet-50": images("image", 3, 224, 224),
    "mobilenet-v2": images("image", 3, 224, 224),
    "efficientnet-b0": images("image", 3, 224, 224),
    "yolox-nano": pixels,
    "ultraface": images("input", 3, 240, 320),
    "minilm": typed_sentences,
    "bert-base": sentences,
    "vit-b": images("image", 3, 224, 224),
    "whisper-encoder": images("input_features", 80, 3000),
    "piper": phonemes,
}


def third_party_file(name: str) -> Path:
    path = Path(os.environ.get("TRIVET_TEST_DATA", ""), THIRD_PARTY[name])
    if not path.exists():
        raise FileNotFoundError(f"{name} needs {path.name} in the folder that TRIVET_TEST_DATA names")
    return path


def with_open_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The detectors were exported for one image. A 0 in a Reshape's target keeps that axis as it is."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in constants]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    for port in [*graph.input, *graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and (target := constants.get(node.input[1])):
            target.CopyFrom(numpy_helper.from_array(np.array([0, *numpy_helper.to_array(target)[1:]]), target.name))
    return model


def model_file(name: str) -> Path:
    if name in PUBLISHED:
        return Path(hf_hub_download(*PUBLISHED[name]))
    folder = CACHE / f"bench-{name}"
    if folder.exists():
        return folder / "model.onnx"
    with creating(folder) as draft:
        if name == "resnet-50" or name in THIRD_PARTY:
            model = with_open_batch(onnx.load(third_party_file(name))) if name in THIRD_PARTY else seeded_resnet50("n")
            draft.mkdir()
            onnx.save(model, draft / "model.onnx")
        else:
            command = [
                os.environ.get("TRIVET_EXPORT_PYTHON") or sys.executable,
                "-m",
                "bench.cpu_export",
                name,
                str(draft),
            ]
            export = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
            if export.returncode:
                raise RuntimeError(f"the export of {name} failed: {export.stderr[-400:]}")
    return folder / "model.onnx"
