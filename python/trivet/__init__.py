"""Compiles ONNX models into tuned engines, and runs them on a GPU or a CPU.

model = trivet.compile("resnet50.onnx", precision="fp16")
logits = model.run({"image": pixels})["logits"]

Messages go to the logger named "trivet".
"""

import importlib
from types import ModuleType

from trivet._arguments import Error, Values
from trivet._calibration import Calibrator
from trivet._compile import compile
from trivet._inspect import inspect
from trivet._model import Model, Step, TensorInfo, default_device, load
from trivet._native import version as __version__
from trivet._refitter import Refitter, WeightInfo
from trivet._timing_cache import TimingCache

__all__ = [
    "Calibrator",
    "Error",
    "Model",
    "Refitter",
    "Step",
    "TensorInfo",
    "TimingCache",
    "Values",
    "WeightInfo",
    "__version__",
    "compile",
    "default_device",
    "inspect",
    "load",
]


def __getattr__(name: str) -> ModuleType:
    """`trivet.backend` is loaded when it is first used, since only it needs the `onnx` package."""
    if name == "backend":
        return importlib.import_module("trivet.backend")
    raise AttributeError(f"module 'trivet' has no attribute {name!r}")
