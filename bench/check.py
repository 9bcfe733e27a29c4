"""The most error that `trivet check` finds in any tensor of right engines, which its default tolerances must allow."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import load_file

import trivet
from bench.accuracy import find_weights, read_photos
from bench.models import seeded_encoder, seeded_mobilenet_v2, seeded_resnet50
from examples.resnet import normalize, resnet_to_onnx

COMMAND = Path(trivet.__file__).resolve().parent / "bin/trivet"
CALIBRATION = ["--calibData=samples.npy", "--calibMethod=minmax"]
FLAGS = {
    "cpu": {"FP32": [], "INT8": ["--int8", *CALIBRATION]},
    "cuda": {
        "FP32": ["--noTF32"],
        "TF32": [],
        "FP16": ["--fp16"],
        "BF16": ["--bf16"],
        "INT8": ["--best", *CALIBRATION],
        "FP8": ["--fp8", "--fp16", *CALIBRATION],
    },
}


def check(model: onnx.ModelProto, inputs: NDArray[np.float32], device: str, folder: Path) -> bool:
    """Runs the first input, and calibrates on the rest. Returns whether each precision passed."""
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "samples.npy", inputs[1:])
    inputs[0].tofile(folder / "input.bin")
    command = [str(COMMAND), "check", "model.onnx", f"--device={device}", "--loadInputs=*:input.bin"]
    passed = True
    for precision, flags in FLAGS[device].items():
        start = time.perf_counter()
        result = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True, check=False)
        lines = re.findall(r"\[I\] ((?:Compared|No tensor).*)", result.stdout)
        print(f"  {precision}, {time.perf_counter() - start:.0f} s:", *lines, flush=True)
        if result.returncode != 0:
            print(result.stderr)
            passed = False
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(FLAGS), default=trivet.default_device())
    parser.add_argument("--photos", type=Path, help="a tar file of 224x224 JPEGs, for a trained ResNet too")
    parser.add_argument("--weights", default="timm/resnet50.a1_in1k", help="its .safetensors file or repository")
    arguments = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for make in (seeded_resnet50, seeded_mobilenet_v2, seeded_encoder):
            print(make.__name__, flush=True)
            model = make()
            shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
            inputs = np.random.default_rng(0).standard_normal((5, *shape[1:]), np.float32)
            passed &= check(model, inputs, arguments.device, Path(folder))
        if arguments.photos:
            print(arguments.weights, flush=True)
            photos = normalize(np.stack(list(read_photos(arguments.photos).values())[::25]))
            model = resnet_to_onnx(load_file(find_weights(arguments.weights)))
            passed &= check(model, photos, arguments.device, Path(folder))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
