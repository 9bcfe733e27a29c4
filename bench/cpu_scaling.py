"""How the CPU back end scales with threads, and what each precision and instruction set gives. It needs no download.

In FP32 it takes turns with ONNX Runtime. Every result must be the same bits with any number of threads. An engine in
BF16 or INT8 is run with the best instructions and with lesser ones, and the answers must agree.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import trivet
from bench import cpu_contenders
from bench.cpu_contenders import Inputs, compile_trivet, open_onnxruntime, open_trivet, race
from bench.models import seeded_encoder, seeded_mobilenet_v2, seeded_resnet50
from bench.reference import relative_error

MODELS = {"resnet-50": seeded_resnet50, "mobilenet-v2": seeded_mobilenet_v2, "two BERT layers": seeded_encoder}
# From the answer in FP32, and between instruction sets, which sum BF16 products in different orders.
LIMITS = {"bf16": (0.03, 0.02), "int8": (0.2, 0.0)}


def scale(name: str, path: Path, inputs: Inputs, counts: list[int]) -> None:
    engine = path.with_suffix(".engine")
    compile_trivet(path, inputs, counts[-1]).save(engine)
    answers, cells = [], []
    for threads in counts:
        runs = {"Trivet": open_trivet(engine, inputs, threads), "peer": open_onnxruntime(path, inputs, threads)}
        answers.append(runs["Trivet"]())
        if not np.array_equal(answers[0], answers[-1]) or not relative_error(answers[0], runs["peer"]()) < 1e-4:
            sys.exit(f"{name}: the answer with {threads} threads is wrong")
        ours, theirs = race(runs, rounds=1).values()
        cells.append(f"{1e3 * ours:.2f} ({theirs / ours:.2f})")
    print(f"| {name} | {len(answers[0])} | {' | '.join(cells)} |", flush=True)


def narrow(name: str, path: Path, inputs: Inputs, precision: str, cores: int) -> None:
    exact = open_onnxruntime(path, inputs, cores)()
    calibration = inputs if precision == "int8" else None
    engine = path.with_suffix(".engine")
    shapes = {port: x.shape for port, x in inputs.items()}
    trivet.compile(path, device="cpu", precision=precision, calibration=calibration, shapes=shapes).save(engine)
    answers, cells = [], []
    for cap, threads in ("amx", 1), ("amx", cores), ("avx512vnni", 1):
        os.environ["TRIVET_CPU_ISA"] = cap
        run = open_trivet(engine, inputs, threads)
        answers.append(run())
        cells.append(f"{1e3 * race({cap: run}, rounds=1)[cap]:.2f}")
    del os.environ["TRIVET_CPU_ISA"]
    errors = relative_error(answers[0], exact), relative_error(answers[0], answers[2])
    print(f"| {name} | {precision} | {' | '.join(cells)} | {errors[0]:.1e} | {errors[1]:.1e} |", flush=True)
    if not np.array_equal(answers[0], answers[1]) or not np.all(np.less_equal(errors, LIMITS[precision])):
        sys.exit(f"{name}: the answer in {precision} is wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turn", type=float, default=0.2, help="the seconds for which each is timed")
    cpu_contenders.SHORTEST_TURN = parser.parse_args().turn
    with tempfile.TemporaryDirectory() as folder:
        cases = {}
        for number, (name, make) in enumerate(MODELS.items()):
            model, path = make("batch"), Path(folder, f"{number}.onnx")
            onnx.save(model, path)
            (port,) = model.graph.input
            shape = [8, *(axis.dim_value for axis in port.type.tensor_type.shape.dim[1:])]
            cases[name] = path, port.name, np.random.default_rng(1).standard_normal(shape, np.float32)

        description, cores = cpu_contenders.describe_processor()
        print(f"{description}. Median milliseconds at batch 1.\n")
        print(f"| Model | Precision | 1 thread | {cores} threads | 1, without AMX | Error | Difference without AMX |")
        print("|---" * 7 + "|")
        for name, (path, port_name, x) in cases.items():
            for precision in LIMITS:
                narrow(name, path, {port_name: x[:1]}, precision, cores)

        counts = sorted({1, min(4, cores), cores})
        print("\nFP32: median milliseconds by threads (and the speed-up over ONNX Runtime).\n")
        print(f"| Model | Batch | {' | '.join(map(str, counts))} |\n{'|---' * (2 + len(counts))}|")
        for name, (path, port_name, x) in cases.items():
            for batch in 1, 8:
                scale(name, path, {port_name: x[:batch]}, counts)


if __name__ == "__main__":
    main()
