"""Exports one of the CPU benchmark's models, with seeded weights: python -m bench.cpu_export NAME FOLDER"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch

from bench.transformer_models import bert, vit, whisper_encoder
from conformance.export import Subject, export, load


def classifier(architecture: str) -> Subject:
    model = load(timm.create_model, "", architecture, "random")
    inputs = [{"image": torch.randn(2, 3, 224, 224)}]
    return Subject(model, lambda model, x: [model(x["image"])], inputs, {"image": {0: "batch"}})


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "mobilenet-v2": partial(classifier, "mobilenetv2_100"),
    "efficientnet-b0": partial(classifier, "efficientnet_b0"),
    "bert-base": partial(bert, 1, 128),
    "vit-b": partial(vit, 1),
    "whisper-encoder": whisper_encoder,
}


def main() -> None:
    name, folder = sys.argv[1:]
    torch.manual_seed(0)
    # Both peers know this exporter's patterns best.
    export(SUBJECTS[name](), "torchscript", Path(folder), opset=17)


main()
