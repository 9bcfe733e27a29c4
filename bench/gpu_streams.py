"""ResNet-50 in FP16 through the command: its GPU time against the GPU benchmark's, and four streams against one.

All use one engine, whose output is first held against ONNX Runtime's. It fails if a target is missed.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import trivet
from bench.gpu import TOLERANCE
from bench.models import seeded_resnet50
from bench.peers import median_gpu_time
from bench.reference import onnxruntime_session, relative_error
from examples.resnet import INPUT, OUTPUT

COMMAND = Path(trivet.__file__).parent / "bin/trivet"
MOST_DISAGREEMENT = 0.03
LEAST_GAIN = 1.5
ONE, FOUR = "--streams=1", "--streams=4"
OTHERS = ["--noDataTransfers", "--streams=2", "--streams=4 --threads --useCudaGraph"]


@dataclass
class Run:
    gpu_milliseconds: float
    queries_per_second: float


def run_command(folder: Path, flags: str) -> Run:
    files = ["--loadEngine=engine", f"--loadInputs={INPUT}:image.npy", "--exportOutput=output.json"]
    report = subprocess.check_output([COMMAND, *files, "--duration=0.5", *flags.split()], cwd=folder, text=True)
    expected = np.load(folder / "expected.npy")
    (output,) = json.loads((folder / "output.json").read_text())
    error = relative_error(np.array(output["values"], np.float32).reshape(expected.shape), expected)
    if not error < TOLERANCE:
        sys.exit(f"with {flags} the output is wrong: its relative error against ONNX Runtime is {error:.3g}")
    (milliseconds,) = re.findall(r"GPU Compute Time: .*? median = (\S+) ms", report)
    (rate,) = re.findall(r"Throughput: (\S+) qps", report)
    return Run(float(milliseconds), float(rate))


def benchmark_milliseconds(folder: Path) -> float:
    """As bench/gpu.py times it."""
    import torch

    model, stream = trivet.load(folder / "engine"), torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    image, logits = (torch.from_numpy(np.load(folder / name)).cuda() for name in ("image.npy", "expected.npy"))
    addresses = {INPUT: image.data_ptr(), OUTPUT: logits.data_ptr()}
    return median_gpu_time(lambda: model.enqueue(addresses, stream=stream.cuda_stream))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1, help="the target for streams holds only at 1")
    batch = parser.parse_args().batch

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "resnet50.onnx"
        onnx.save(seeded_resnet50(batch), model)
        image = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        np.save(folder / "image.npy", image)
        np.save(folder / "expected.npy", onnxruntime_session(model).run(None, {INPUT: image})[0])
        trivet.compile(model, device="cuda", precision="fp16").save(folder / "engine")

        runs = {}
        for flags in ONE, FOUR, *OTHERS:
            run = runs[flags] = run_command(folder, flags)
            print(f"{flags:<38}{run.gpu_milliseconds:>8.4f} ms{run.queries_per_second:>8.0f} qps")
        benchmark = benchmark_milliseconds(folder)

    disagreement = runs[ONE].gpu_milliseconds / benchmark - 1
    gain = runs[FOUR].queries_per_second / runs[ONE].queries_per_second
    print(f"The command's GPU time against the benchmark's {benchmark:.4f} ms: {disagreement:+.1%}")
    print(f"Four streams' throughput over one's: {gain:.2f}")
    return int(abs(disagreement) > MOST_DISAGREEMENT or (batch == 1 and gain < LEAST_GAIN))


if __name__ == "__main__":
    sys.exit(main())
