"""What the examples of serving share: a small ResNet with seeded weights, and images for it."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

import trivet
from bench.models import seeded_resnet_weights
from examples.resnet import INPUT, OUTPUT, resnet_to_onnx


def write_model(folder: str) -> Path:
    """From `image` [batch, 3, 224, 224] to `logits`."""
    file = Path(folder) / "resnet.onnx"
    onnx.save(resnet_to_onnx(seeded_resnet_weights(depths=(1, 1), width=8, bottleneck=False), "batch"), file)
    return file


def make_images(count: int) -> NDArray[np.float32]:
    random = np.random.default_rng(0)
    return random.standard_normal((count, 3, 224, 224), np.float32) + random.standard_normal(
        (count, 3, 1, 1), np.float32
    )


def check(file: Path, images: NDArray[np.float32], logits: NDArray[np.float32]) -> None:
    expected = trivet.compile(file, device="cpu").run({INPUT: images})[OUTPUT]
    np.testing.assert_allclose(logits, expected, atol=1e-2 * np.abs(expected).max())
    print(f"The {len(logits)} answers agree with a plain run's.")
