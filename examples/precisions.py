"""Trains a small PyTorch network, exports it to ONNX, and compares its FP32, FP16 and calibrated INT8 engines.

It draws its own data, so it needs no download.
"""

import argparse
import functools
import io
import logging
import timeit
import warnings

import numpy as np
import torch
from numpy.typing import NDArray

import trivet

SIZE = 32
CLASSES = ["disc", "ring", "square", "frame", "diamond", "cross"]

Floats = NDArray[np.float32]


def draw_shapes(count: int, random: np.random.Generator) -> tuple[Floats, NDArray[np.int64]]:
    """Noisy colour images [count, 3, SIZE, SIZE] of one shape each, and their classes."""
    labels = random.integers(len(CLASSES), size=count)
    centre = random.uniform(12, SIZE - 12, (2, count, 1, 1))
    y, x = abs(np.mgrid[:SIZE, :SIZE][:, None] - centre) / random.uniform(6, 11, (count, 1, 1))
    disc, square = np.hypot(x, y), np.maximum(x, y)
    shapes = [
        disc < 1,
        (disc < 1) & (disc > 0.6),
        square < 1,
        (square < 1) & (square > 0.6),
        x + y < 1,
        (square < 1) & (np.minimum(x, y) < 0.3),
    ]
    images = np.stack(shapes)[labels, np.arange(count), None] * random.uniform(0.3, 1, (count, 3, 1, 1))
    return np.asarray(images + random.normal(0, 0.4, images.shape), np.float32), labels


def train(steps: int, random: np.random.Generator) -> torch.nn.Module:
    torch.manual_seed(0)
    nn = torch.nn
    layers = []
    for channels, filters, stride in (3, 32, 2), (32, 64, 2), (64, 64, 1):
        layers += [nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(CLASSES)))
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        images, labels = map(torch.from_numpy, draw_shapes(32, random))
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def export(network: torch.nn.Module) -> bytes:
    file = io.BytesIO()
    # The older of PyTorch's exporters is deprecated, but needs no further package.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network,
            (torch.zeros(2, 3, SIZE, SIZE),),
            file,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()


def milliseconds(engine: trivet.Model, images: Floats) -> float:
    """Of a whole call, with its copies to and from the device."""
    return 1000 * min(timeit.repeat(functools.partial(engine.run, {"image": images}), number=1, repeat=20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu or cuda (default: the GPU if there is one)")
    parser.add_argument("--steps", type=int, default=300, help="of training (default: %(default)s)")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    random = np.random.default_rng(0)

    print(f"Training a network to tell {', '.join(CLASSES)} apart...", flush=True)
    network = train(arguments.steps, random)
    images, labels = draw_shapes(1024, random)
    with torch.no_grad():
        expected = network(torch.from_numpy(images)).numpy()

    shapes = {"image": [(batch, 3, SIZE, SIZE) for batch in (1, 256, len(images))]}
    build = functools.partial(trivet.compile, export(network), device=arguments.device, shapes=shapes)
    samples = ({"image": draw_shapes(32, random)[0]} for _ in range(8))
    engines = {
        "FP32": build(precision="fp32"),
        "FP16": build(precision="fp16"),
        "INT8": build(precision="int8", calibration=samples),
    }

    print(f"\nOn {engines['FP32'].device_description}, with {len(images)} new images:\n")
    print("Engine     Batch 1   Batch 256   Accuracy   Same class as PyTorch   Relative error")
    for name, engine in engines.items():
        logits = engine.run({"image": images})["logits"]
        accuracy, agreement = (np.mean(logits.argmax(1) == right) for right in (labels, expected.argmax(1)))
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        times = "".join(f"{milliseconds(engine, images[:batch]):9.3f} ms" for batch in (1, 256))
        print(f"{name:6}{times}{accuracy:11.1%}{agreement:24.1%}{error:17.1e}")


if __name__ == "__main__":
    main()
