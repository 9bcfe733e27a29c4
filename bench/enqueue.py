"""ResNet-50 in FP16 through TensorRT's interface in C++, against the command: the GPU's time, and an enqueue's.

The engine is built through that interface too. The command then builds its own from the same timings. It needs a GPU
and nvcc.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import trivet as trt
from bench.models import seeded_resnet50

COMMAND = Path(trt.__file__).parent / "bin/trivet"
MOST_SLOWDOWN = 0.03
MOST_HOST_MICROSECONDS = 15


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def build_engine(model: Path, engine: Path, timings: Path) -> None:
    logger = trt.Logger()
    builder = trt.Builder(logger)
    network, config = builder.create_network(), builder.create_builder_config()
    if not trt.OnnxParser(network, logger).parse_from_file(str(model)):
        sys.exit("the model does not parse")
    config.set_flag(trt.BuilderFlag.FP16)
    cache = config.create_timing_cache(timings.read_bytes() if timings.exists() else b"")
    config.set_timing_cache(cache, ignore_mismatch=False)
    engine.write_bytes(builder.build_serialized_network(network, config))
    timings.write_bytes(cache.serialize())


def compile_program(folder: Path) -> Path:
    shim, program = folder / "shim", folder / "enqueue"
    output_of(COMMAND, "shim", shim)
    flags = [f"-I{shim}/include", f"-L{shim}/lib", f"-Xlinker=-rpath={shim}/lib", "-lnvinfer"]
    output_of("nvcc", "-O2", Path(__file__).with_suffix(".cpp"), "-o", program, *flags)
    return program


def command_times(model: Path, timings: Path) -> list[float]:
    """The medians of the GPU's time and of the host's, in microseconds."""
    flags = ["--fp16", f"--timingCacheFile={timings}", "--duration=1", "--noDataTransfers"]
    report = output_of(COMMAND, f"--onnx={model}", *flags)
    medians = dict(re.findall(r"\] ([\w ]+): min = .*? median = (\S+) ms", report))
    return [1000 * float(medians[name]) for name in ("GPU Compute Time", "Enqueue Time")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    batch = parser.parse_args().batch

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, engine, timings = folder / "resnet50.onnx", folder / "resnet50.engine", folder / "timings"
        onnx.save(seeded_resnet50(batch), model)
        program = compile_program(folder)
        build_engine(model, engine, timings)
        times = {"the command": command_times(model, timings)}
        for addresses in "fixed", "moving":
            times[f"enqueueV3, {addresses} addresses"] = list(map(float, output_of(program, engine, addresses).split()))

    print(f"{f'Batch {batch}':<30}{'GPU':>11}{'':>8}{'host':>10}")
    for label, (gpu, host) in times.items():
        slowdown = gpu / times["the command"][0] - 1
        missed = slowdown > MOST_SLOWDOWN or host > MOST_HOST_MICROSECONDS
        print(f"{label:<30}{gpu:>8.1f} us{slowdown:>+8.1%}{host:>7.1f} us{'  over the target' if missed else ''}")


if __name__ == "__main__":
    main()
