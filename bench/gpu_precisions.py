"""ResNet-50 on a GPU in each precision, beside cuDNN in TF32.

Each time includes converting the FP32 NCHW input. INT8 and FP8 are calibrated on eight images, and what they do not
quantise is FP16. An engine is timed only if its output is near ONNX Runtime's FP32 one.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trivet
from bench.models import seeded_resnet50
from bench.peers import median_gpu_time, prepare_cudnn
from bench.reference import onnxruntime_session, relative_error
from examples.resnet import INPUT, OUTPUT

TOLERANCES = {"tf32": 2e-3, "fp16": 2e-3, "bf16": 2e-2, "int8": 5e-2, "fp8": 1e-1}
PEER = "cuDNN, tf32"
SAMPLES = 8


def sample_images() -> NDArray[np.float32]:
    """Noise all looks alike to the network. With a contrast of its own, an image in the wrong row shows."""
    pixels = np.random.default_rng(0).standard_normal((SAMPLES, 3, 224, 224), np.float32)
    return pixels * np.linspace(0.5, 2, SAMPLES, dtype=np.float32).reshape(-1, 1, 1, 1)


def options_for(precision: str, images: NDArray[np.float32], folder: Path) -> dict[str, Any]:
    if precision not in ("int8", "fp8"):
        return {"precision": precision}
    options: dict[str, Any] = {"precision": [precision, "fp16"], "calibration_cache": folder / precision}
    model = seeded_resnet50(SAMPLES).SerializeToString()
    trivet.compile(model, device="cuda", calibration=[images], calibration_method="minmax", **options)
    return options


def time_engine(model: trivet.Model, pixels: NDArray[Any], expected: NDArray[np.float32]) -> tuple[float, float]:
    """Milliseconds, and the relative error."""
    import torch

    image, logits = torch.from_numpy(pixels).cuda(), torch.full(expected.shape, float("nan"), device="cuda")
    addresses = {INPUT: image.data_ptr(), OUTPUT: logits.data_ptr()}
    stream = torch.cuda.current_stream().cuda_stream
    milliseconds = median_gpu_time(lambda: model.enqueue(addresses, stream=stream))
    return milliseconds, relative_error(logits.cpu().numpy(), expected)


def print_table(batches: list[int], times: dict[str, list[float]]) -> None:
    print(f"\n| Batch | {' | '.join(map(str, batches))} |\n|---|{'---:|' * len(batches)}")
    for name, row in times.items():
        gains = [f" ({base / own:.2f}x)" for base, own in zip(times.get("tf32", row), row, strict=True)]
        cells = (
            f"{own:.3f}{gain if name != 'tf32' and 'tf32' in times else ''}"
            for own, gain in zip(row, gains, strict=True)
        )
        print(f"| {name}, ms | {' | '.join(cells)} |")


def main() -> int:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32, 128], metavar="N")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    arguments = parser.parse_args()

    torch.cuda.set_stream(torch.cuda.Stream())
    images = sample_images()
    (answers,) = onnxruntime_session(seeded_resnet50(SAMPLES).SerializeToString()).run(None, {INPUT: images})
    models = {batch: seeded_resnet50(batch).SerializeToString() for batch in arguments.batches}
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for precision in arguments.precisions:
            options = options_for(precision, images, Path(folder))
            for batch, model in models.items():
                rows = (SAMPLES - 1 - np.arange(batch)) % SAMPLES
                engine = trivet.compile(model, device="cuda", **options)
                milliseconds, error = time_engine(engine, images[rows], answers[rows])
                if not error < TOLERANCES[precision]:
                    sys.exit(f"{precision}, batch {batch}: the output is wrong, with a relative error of {error:.3g}")
                print(f"{precision}, batch {batch}: {milliseconds:.3f} ms, error {error:.1e}", file=sys.stderr)
                times.setdefault(precision, []).append(milliseconds)
    if "tf32" in times:
        times[PEER] = [prepare_cudnn(batch, tf32=True)() for batch in models]
    print_table(list(models), times)
    return 0


if __name__ == "__main__":
    sys.exit(main())
