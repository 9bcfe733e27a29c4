"""How often a trained ResNet picks FP32's class once it is calibrated: on every fifth photo, and judged on the rest.

On a GPU it also holds INT8 against the CPU's from the same ranges, and tries FP8, BF16 and FP16. Top-1 is reported if
each photo is named by its class's index. With a local file of weights it needs no network.
"""

import argparse
import contextlib
import logging
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

import trivet
from bench.accuracy import classify, find_weights, narrow_products, read_photos
from bench.reference import onnxruntime_session, relative_error
from examples.resnet import INPUT, OUTPUT, normalize, resnet_to_onnx

Logits = NDArray[np.float32]
PEER_METHODS = ["MinMax", "Percentile", "Entropy"]


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        named = read_photos(arguments.photos)
        if len(named) < 2:
            raise ValueError(f"{arguments.photos} needs a photo to calibrate on and one to judge")
        photos, stems = np.stack(list(named.values())), np.array([Path(name).stem for name in named])
        is_sample = np.arange(len(photos)) % 5 == 0
        self.samples = [{INPUT: normalize(photo[None])} for photo in photos[is_sample]]
        self.photos = photos[~is_sample]
        self.labels = stems[~is_sample].astype(int) if all(stem.isdecimal() for stem in stems) else None
        self.network = folder / "fp32.onnx"
        model = resnet_to_onnx(load_file(find_weights(arguments.weights)), "batch")
        self.network.write_bytes(model.SerializeToString())
        self.expected = self.onnxruntime_logits(self.network)

    def onnxruntime_logits(self, file: Path) -> Logits:
        session = onnxruntime_session(file)
        return classify(lambda inputs: {OUTPUT: session.run(None, inputs)[0]}, self.photos, self.arguments.batch)

    def report(self, what: str, logits: Logits, note: str = "") -> None:
        top_1 = "" if self.labels is None else f", top-1 {np.mean(logits.argmax(1) == self.labels):.2%}"
        print(f"{what}: {agreement(logits, self.expected)}{top_1}{note}", flush=True)

    def trivet(self, what: str, device: str | None, **options: Any) -> Logits:
        batch = self.arguments.batch
        shapes = {INPUT: [(size, 3, 224, 224) for size in (1, batch, batch)]}
        start = time.perf_counter()
        model = trivet.compile(self.network, device=device, shapes=shapes, **options)
        note = f"; {narrow_products(model)} products in 8 bits, built in {time.perf_counter() - start:.0f} s"
        logits = classify(model.run, self.photos, batch)
        self.report(f"{what} on {model.device_description}", logits, note)
        return logits

    def peer(self, method: str) -> None:
        """Static, with INT8 weights for each channel and UINT8 activations with zero points."""
        from onnxruntime import quantization

        folded, quantized = self.folder / "folded.onnx", self.folder / "quantized.onnx"
        with contextlib.redirect_stdout(None):
            quantization.quant_pre_process(self.network, folded, skip_symbolic_shape=True)
            quantization.quantize_static(
                folded,
                quantized,
                PeerSamples(self.samples),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                calibrate_method=quantization.CalibrationMethod[method],
                # Its histograms keep every tensor of so many photos in memory.
                extra_options={"CalibStridedMinMax": np.gcd(len(self.samples), 10).item()},
            )
        self.report(f"ONNX Runtime's INT8 ({method})", self.onnxruntime_logits(quantized))


class PeerSamples:
    """An ONNX Runtime CalibrationDataReader."""

    def __init__(self, samples: list[dict[str, Any]]) -> None:
        self.samples, self.rest = samples, iter(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.rest = iter(self.samples[start_index:end_index])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.rest, None)


def agreement(logits: Logits, expected: Logits) -> str:
    same = int(np.sum(logits.argmax(1) == expected.argmax(1)))
    return (
        f"the same top class for {same} of {len(logits)} photos ({same / len(logits):.2%}), "
        f"relative L2 error {relative_error(logits, expected):.2e}"
    )


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    bench = Bench(arguments, folder)
    bench.report("ONNX Runtime's FP32", bench.expected)
    for method in arguments.peer:
        bench.peer(method)

    device = arguments.device or trivet.default_device()
    on_gpu = device != "cpu"
    int8 = ["int8", "fp16"] if on_gpu else ["int8"]
    for method in arguments.methods:
        ranges = {"calibration_method": method, "calibration_cache": folder / f"{method}.cache"}
        logits = bench.trivet(f"INT8 ({method})", device, precision=int8, calibration=bench.samples, **ranges)
        if on_gpu:
            on_cpu = bench.trivet(f"INT8 ({method})", "cpu", precision="int8", **ranges)
            print(f"The GPU's INT8 against the CPU's: {agreement(logits, on_cpu)}", flush=True)
            bench.trivet(f"FP8 ({method})", device, precision=["fp8", "fp16"], **ranges)
    for precision in ("bf16", "fp16") if on_gpu else ():
        bench.trivet(precision.upper(), device, precision=precision)
    for limit in arguments.max_errors:
        bench.trivet(f"INT8 with max_error={limit}", device, precision=int8, calibration=bench.samples, max_error=limit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a tar file of 224x224 JPEGs")
    parser.add_argument(
        "--weights", default="timm/resnet50.a1_in1k", help="a timm ResNet: a .safetensors file or a Hugging Face name"
    )
    parser.add_argument("--device", help="cpu, cuda or a GPU's index; default: the GPU if there is one")
    parser.add_argument("--methods", nargs="*", choices=["entropy", "minmax", "percentile"], default=["entropy"])
    parser.add_argument("--max-errors", nargs="*", type=float, default=[0.03], help="a guarded build for each")
    parser.add_argument("--peer", nargs="*", choices=PEER_METHODS, default=[], help="ONNX Runtime's methods to try")
    parser.add_argument("--batch", type=int, default=20)
    parser.add_argument("--verbose", action="store_true", help="print what the builds log")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("trivet").setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments, Path(folder))
    except (OSError, ValueError, tarfile.TarError, trivet.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
