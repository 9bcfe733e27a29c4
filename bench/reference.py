"""The answers that Trivet's are checked against."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray


def onnxruntime_session(model: Path | bytes) -> Any:
    """ONNX Runtime on the CPU, in the model's own types."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its INT8 sums saturate without VNNI
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """In the L2 norm, over the whole array."""
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
