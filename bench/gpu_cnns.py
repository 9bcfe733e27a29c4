"""Seven kinds of CNN in FP16 on a GPU: Trivet against cuDNN and torch.compile, and each engine's slowest steps.

Trivet starts from the module's ONNX export, with an FP32 NCHW input. The peers get folded normalisations, an FP16
channels-last input and a CUDA graph. All prepare side by side. Then one at a time Trivet builds, is checked against
PyTorch in FP32, and is timed, as are the peers.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn.utils.fusion import fuse_conv_bn_eval

import trivet
from bench.chart import draw_speeds
from bench.checked_time import checked_time
from bench.cnn_models import MODELS, images, seeded_model
from bench.peers import replayed
from bench.roofline import roofline
from bench.workers import Job, Worker, race

TRIVET = "trivet"
PEERS = ["cudnn", "torch.compile"]
TOLERANCE = 1e-2
COMMAND = Path(trivet.__file__).parent / "bin/trivet"

Case = tuple[str, int]  # A model and a batch size


def engine_file(folder: Path, case: Case) -> Path:
    return folder / f"{case[0]}-{case[1]}.engine"


def trivet_task(case: Case, folder: Path) -> Iterator[float | None]:
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    module, file = seeded_model(case[0]), engine_file(folder, case).with_suffix(".onnx")
    axes = {"image": {0: "batch"}}
    torch.onnx.export(module, (images(case[0], 1),), file, input_names=["image"], dynamic_axes=axes, dynamo=False)
    image = images(*case)
    expected = module.cuda()(image.cuda())
    torch.cuda.empty_cache()
    yield None
    model = trivet.compile(file, shapes={"image": tuple(image.shape)}, device="cuda", precision="fp16")
    model.save(engine_file(folder, case))
    yield checked_time(model, {"image": image}, [expected], TOLERANCE)


def peer_task(case: Case, peer: str) -> Iterator[float | None]:
    import torch._inductor.config as inductor

    torch.set_num_threads(2)
    inductor.freezing = torch.backends.cudnn.benchmark = True
    inductor.compile_threads = 1
    module = seeded_model(case[0])
    for parent in list(module.modules()):
        for (name, child), (next_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(child, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(child, norm))
                setattr(parent, next_name, torch.nn.Identity())
    module = module.to("cuda", torch.float16, memory_format=torch.channels_last)
    image = images(*case).to("cuda", torch.float16, memory_format=torch.channels_last)
    run = torch.compile(module, dynamic=False) if peer == "torch.compile" else module
    measure = replayed(lambda: run(image))
    yield None
    yield measure()


def print_slowest_steps(case: Case, folder: Path, count: int) -> None:
    engine, profile = engine_file(folder, case), folder / "profile.json"
    flags = [f"--loadEngine={engine}", f"--exportProfile={profile}", "--duration=0", "--warmUp=20", "--noDataTransfers"]
    subprocess.run([COMMAND, *flags], check=True, capture_output=True)
    times = [1000 * step["medianMs"] for step in json.loads(profile.read_text())[1:]]
    steps = list(zip(times, trivet.inspect(engine)["steps"], strict=True))
    in_loops = sum(time for time, step in steps if step["tactic"] == "loop") / sum(times)
    print(f"\n{case[0]} at batch {case[1]}: {len(steps)} steps, with {in_loops:.0%} of their time in generated loops")
    for time, step in sorted(steps, key=lambda each: -each[0])[:count]:
        print(f"{time:8.1f} us  {step['tactic']:<52} {step['name'][:90]}")


def print_table(cases: list[Case], peers: list[str], times: dict[Job, float]) -> None:
    titles = ["ms", "Batch", *peers, "Trivet", "Times the best peer", "Roofline", "By layer"]
    print(f"\n| {' | '.join(titles)} |\n|---|{'---:|' * (len(titles) - 1)}")
    ratios = []
    for case in cases:
        *others, own = row = [times.get((name, case)) for name in [*peers, TRIVET]]
        cells = [f"{time:.3f}" if time else "failed" for time in row]
        if own and any(others):
            ratios.append(min(filter(None, others)) / own)
        cells.append(f"{ratios[-1]:.2f}" if own and any(others) else "")
        make, side = MODELS[case[0]]
        cells += [f"{time:.3f}" for time in roofline(make(), (case[1], 3, side, side))]
        print(f"| {case[0]} | {case[1]} | {' | '.join(cells)} |")
    if ratios:
        print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f} times the best peer")


def draw_chart(cases: list[Case], peers: list[str], times: dict[Job, float], file: Path) -> None:
    panels: dict[str, dict[str, dict[str, float]]] = {}
    for model, batch in cases:
        by_contender = {name: times[name, (model, batch)] for name in [*peers, TRIVET]}
        panels.setdefault(f"FP16, batch {batch}", {})[model] = by_contender
    draw_speeds(panels, TRIVET, file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64], metavar="N")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="give no names for none")
    parser.add_argument("--steps", type=int, default=5, metavar="N", help="how many of the slowest steps to print")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for preparing, and for each timing")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speeds, if all were measured")
    arguments = parser.parse_args()
    cases: list[Case] = list(itertools.product(arguments.models, arguments.batches))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with contextlib.ExitStack() as cleanup:
            workers: dict[Job, Worker] = {}
            for case, contender in itertools.product(cases, [TRIVET, *arguments.peers]):
                worker = (
                    Worker(trivet_task, case, folder) if contender == TRIVET else Worker(peer_task, case, contender)
                )
                workers[contender, case] = cleanup.enter_context(contextlib.closing(worker))
            _, times = race(workers, arguments.timeout)
        print_table(cases, arguments.peers, times)
        if arguments.chart and arguments.peers and len(times) == len(workers):
            draw_chart(cases, arguments.peers, times, arguments.chart)
        for case in cases:
            if arguments.steps > 0 and (TRIVET, case) in times:
                print_slowest_steps(case, folder, arguments.steps)
    return 0 if len(times) == len(workers) else 1


if __name__ == "__main__":
    sys.exit(main())
