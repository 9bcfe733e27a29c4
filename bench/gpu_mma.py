"""On a Hopper GPU, the share of its speed that the kernels for other GPUs reach: mma.sync and cp.async, in FP16."""

import argparse
import os

import numpy as np
import onnx
import torch

import trivet
from bench.checked_time import checked_time
from bench.models import seeded_encoder, seeded_resnet50
from bench.reference import onnxruntime_session

SWITCH = "TRIVET_CUDA_KERNELS"
TOLERANCE = 1e-2


def both_times(model: onnx.ModelProto) -> tuple[float, float]:
    """Milliseconds with Hopper's kernels and with Ampere's."""
    (port,), serialized = model.graph.input, model.SerializeToString()
    shape = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = [torch.from_numpy(each) for each in onnxruntime_session(serialized).run(None, {port.name: x})]

    def time() -> float:
        engine = trivet.compile(serialized, device="cuda", precision="fp16")
        return checked_time(engine, {port.name: torch.from_numpy(x)}, expected, TOLERANCE)

    os.environ.pop(SWITCH, None)
    own = time()
    os.environ[SWITCH] = "ampere"
    return own, time()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| ms | Hopper's kernels | Ampere's | Share of the speed |\n|---|--:|--:|--:|")
    for title, model in [
        ("ResNet-50, batch 32", seeded_resnet50(32)),
        ("BERT-base's twelve layers, 32×128", seeded_encoder(32, layers=12)),
        ("ResNet-50, batch 1", seeded_resnet50(1)),
    ]:
        own, other = both_times(model)
        print(f"| {title} | {own:.3f} | {other:.3f} | {own / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
