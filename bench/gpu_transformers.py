"""Transformers on a GPU: Trivet against torch.compile in FP16, on the stock module and on a lean encoder of its size.

Trivet starts from the stock module's ONNX export, with FP32 inputs and outputs but for key/value caches. All prepare
side by side. Then one at a time Trivet builds, is checked against PyTorch in FP32, and is timed, as are the peers.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import trivet
from bench.checked_time import checked_time
from bench.peers import replayed
from bench.transformer_models import CASES, lean_encoder, sentences
from bench.workers import Job, Worker, race
from conformance.export import Flattened, Subject, Tensors, export

PEERS = ["stock", "lean"]
TOLERANCES = {"fp16": 1e-2, "fp8": 2e-1}
FP8_CASE = "bert-32x128"
WITH_LIBRARY = "with_cublas_lt.txt"
CORNERS = [(1, 16), (1, 512), (32, 16), (32, 512)]


def make_subject(case: str) -> Subject:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    return CASES[case].make(*CASES[case].arguments)


def exact_outputs(subject: Subject, inputs: Tensors) -> list[torch.Tensor]:
    torch.backends.cudnn.allow_tf32 = False
    return subject.call(subject.model.cuda(), {name: tensor.cuda() for name, tensor in inputs.items()})


def build(file: Path, inputs: Tensors, precision: str, cublas_lt: bool = False) -> trivet.Model:
    shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
    options: dict[str, Any] = {"shapes": shapes, "cublas_lt": cublas_lt}
    if precision == "fp8":
        options["calibration"] = [{name: tensor.numpy() for name, tensor in inputs.items()}]
    if any(name.startswith("past") for name in inputs):
        options |= {"input_formats": {"past*": "fp16"}, "output_formats": {"*": "fp16"}}
    return trivet.compile(file, device="cuda", precision=sorted({precision, "fp16"}), **options)


def trivet_task(case: str, precision: str, exporter: str, folder: Path) -> Iterator[float | None]:
    subject = make_subject(case)
    export(subject, exporter, folder)
    inputs = subject.inputs[-1]
    expected = exact_outputs(subject, inputs)
    yield None
    model = build(folder / "model.onnx", inputs, precision)
    milliseconds = checked_time(model, inputs, expected, TOLERANCES[precision])
    if precision == "fp16":
        model = build(folder / "model.onnx", inputs, precision, cublas_lt=True)
        won = sum(step.tactic.startswith("cublas") for step in model.steps)
        figure = f"{checked_time(model, inputs, expected, TOLERANCES[precision]):.3f}, in {won} steps"
        (folder / WITH_LIBRARY).write_text(figure)
    yield milliseconds


def peer_task(case: str, peer: str) -> Iterator[float | None]:
    import torch._inductor.config as inductor

    inductor.freezing = True
    inductor.compile_threads = 1
    torch.set_grad_enabled(False)
    lean = CASES[case].lean
    subject = lean_encoder(*lean) if peer == "lean" and lean else make_subject(case)
    module = Flattened(subject).eval().half().cuda()
    inputs = [x.half().cuda() if x.is_floating_point() else x.cuda() for x in subject.inputs[-1].values()]
    compiled = torch.compile(module, dynamic=False)
    measure = replayed(lambda: compiled(*inputs))
    yield None
    yield measure()


def print_table(cases: list[str], times: dict[Job, float], folder: Path) -> None:
    print("\n| ms | torch.compile | on the lean encoder | Trivet | Times the faster | Trivet with cuBLASLt |")
    print("|---|---:|---:|---:|---:|---:|")
    for case, precision in [(case, precision) for case in cases for precision in TOLERANCES]:
        if (precision, case) not in times:
            continue
        peers, own = [times.get((peer, case)) for peer in PEERS], times[precision, case]
        best = min(filter(None, peers), default=float("nan"))
        cells = " | ".join(f"{time:.3f}" if time else "" for time in [*peers, own])
        with_library = (folder / case / precision / WITH_LIBRARY).read_text() if precision == "fp16" else ""
        print(f"| {case}, {precision} | {cells} | {best / own:.2f} | {with_library} |")


def compare_with_peers(arguments: argparse.Namespace, folder: Path) -> bool:
    with contextlib.ExitStack() as cleanup:
        workers: dict[Job, Worker] = {}

        def start(job: Job, *task: Any) -> None:
            workers[job] = cleanup.enter_context(contextlib.closing(Worker(*task)))

        for case in arguments.cases:
            for precision in TOLERANCES if case == FP8_CASE else ["fp16"]:
                start((precision, case), trivet_task, case, precision, arguments.exporter, folder / case / precision)
            for peer in arguments.peers:
                if peer != "lean" or CASES[case].lean:
                    start((peer, case), peer_task, case, peer)
        _, times = race(workers, arguments.timeout)
    print_table(arguments.cases, times, folder)
    return len(times) == len(workers)


def compare_with_fixed_shapes(exporter: str, folder: Path) -> None:
    subject = make_subject("bert-1x128")
    export(subject, exporter, folder)
    shapes = dict.fromkeys(subject.inputs[0], (CORNERS[0], (8, 128), CORNERS[-1]))
    dynamic = trivet.compile(folder / "model.onnx", device="cuda", precision="fp16", shapes=shapes)
    print("| BERT-base, ms | Fixed shapes | One engine | Ratio |\n|---|---:|---:|---:|")
    for corner in CORNERS:
        inputs = sentences(*corner)
        expected = exact_outputs(subject, inputs)
        models = build(folder / "model.onnx", inputs, "fp16"), dynamic
        fixed, own = (checked_time(model, inputs, expected, TOLERANCES["fp16"]) for model in models)
        print(f"| {corner[0]}x{corner[1]} | {fixed:.3f} | {own:.3f} | {own / fixed:.2f} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="give no names for none")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="dynamo")
    parser.add_argument("--dynamic", action="store_true", help="instead, one engine for many shapes against fixed ones")
    parser.add_argument("--timeout", type=float, default=400, help="seconds for preparing, and for each timing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.dynamic:
            return 0 if compare_with_peers(arguments, Path(folder)) else 1
        compare_with_fixed_shapes(arguments.exporter, Path(folder))
    return 0


if __name__ == "__main__":
    sys.exit(main())
