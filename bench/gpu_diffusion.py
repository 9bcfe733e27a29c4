"""Stable Diffusion 1.5's UNet and VAE decoder for one 512x512 picture, with seeded weights: Trivet against PyTorch.

Both run in FP16, and their errors are against PyTorch in FP32. Trivet starts from an FP32 ONNX export, and builds from
cold caches in a process of its own. With --device cpu, its FP32 answers are checked and no run is timed.
"""

import argparse
import contextlib
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

import trivet
from bench.checked_time import checked_time
from bench.peers import replayed
from bench.reference import relative_error
from bench.workers import Job, Worker, WorkerError, note, race
from conformance.export import Flattened, Subject, Tensors, export, load

PEERS = ["eager", "torch.compile"]
PRECISIONS = {"cuda": "fp16", "cpu": "fp32"}
TOLERANCES = {"fp16": 1e-2, "fp32": 1e-4}


def seeded(kind: Any, **config: Any) -> Any:
    model = load(lambda config: kind(**config), "", config, "random")
    # PyTorch's own small matrices would spread attention evenly, which would hide mistakes in the scores.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.normal_(std=layer.in_features**-0.5)
    return model


def unet(small: bool) -> Subject:
    """One step of guided sampling, which takes a batch of two. The small one keeps the sizes of heads and groups."""
    narrow = {
        "block_out_channels": (80, 160, 320, 320),
        "layers_per_block": 1,
        "attention_head_dim": 2,  # Despite its name, the number of heads
        "norm_num_groups": 8,
    }
    model = seeded(diffusers.UNet2DConditionModel, cross_attention_dim=768, **(narrow if small else {}))
    side = 32 if small else 64
    inputs = {
        "sample": torch.randn(2, 4, side, side),
        "timestep": torch.tensor([981]),
        "encoder_hidden_states": torch.randn(2, 77, 768),
    }
    return Subject(model, lambda model, x: [model(**x).sample], [inputs], {name: {} for name in inputs})


def vae_decoder(small: bool) -> Subject:
    model = seeded(
        diffusers.AutoencoderKL,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=(32, 64, 128, 128) if small else (128, 256, 512, 512),
        layers_per_block=1 if small else 2,
        norm_num_groups=8 if small else 32,
    )
    side = 16 if small else 64
    inputs = {"latent": torch.randn(1, 4, side, side)}
    return Subject(model, lambda model, x: [model.decode(x["latent"]).sample], [inputs], {"latent": {}})


CASES = {"unet": unet, "vae-decoder": vae_decoder}


@dataclass
class Figures:
    error: float
    milliseconds: float | None
    build_seconds: float
    build_bytes: int
    engine_bytes: int
    activation_bytes: int


def make_subject(case: str, small: bool) -> Subject:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    return CASES[case](small)


def moved(subject: Subject, device: str, dtype: torch.dtype) -> tuple[Flattened, list[torch.Tensor]]:
    inputs = [x.to(device, dtype if x.is_floating_point() else x.dtype) for x in subject.inputs[0].values()]
    return Flattened(subject).eval().to(device, dtype), inputs


def export_task(case: str, arguments: argparse.Namespace, folder: Path) -> Iterator[float | None]:
    """Saves the model, its inputs and FP32's answer. Yields PyTorch's own error in FP16."""
    subject = make_subject(case, arguments.small)
    export(subject, arguments.exporter, folder)
    torch.backends.cudnn.allow_tf32 = False

    def answer(dtype: torch.dtype) -> Any:
        module, inputs = moved(subject, arguments.device, dtype)
        return module(*inputs)[0].float().cpu().numpy()

    expected = answer(torch.float32)
    np.save(folder / "expected.npy", expected)
    yield relative_error(answer(torch.float16), expected) if arguments.device == "cuda" else None


def peer_task(case: str, peer: str, small: bool) -> Iterator[float | None]:
    """Both are replayed as CUDA graphs. Eager GroupNorm copies channels-last images, so it is given none."""
    import torch._inductor.config as inductor

    inductor.freezing = True
    torch.backends.cudnn.benchmark = True
    module, inputs = moved(make_subject(case, small), "cuda", torch.float16)
    if peer == "torch.compile":
        module = torch.compile(module.to(memory_format=torch.channels_last), dynamic=False)
    measure = replayed(lambda: module(*inputs))
    yield None
    yield measure()


def peak_resident_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def trivet_task(device: str, folder: Path) -> Iterator[Figures]:
    os.environ["TRIVET_CACHE_DIR"] = str(folder / "cache")
    inputs, expected = dict(np.load(folder / "inputs_0.npz")), np.load(folder / "expected.npy")
    start, bytes_before = time.perf_counter(), peak_resident_bytes()
    model = trivet.compile(folder / "model.onnx", device=device, precision=PRECISIONS[device])
    seconds, build_bytes = time.perf_counter() - start, peak_resident_bytes() - bytes_before
    model.save(folder / "engine")

    (actual,) = model.run(inputs).values()
    error, tolerance = relative_error(actual, expected), TOLERANCES[PRECISIONS[device]]
    milliseconds = None
    if device == "cuda" and error < tolerance:
        tensors: Tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        milliseconds = checked_time(model, tensors, [torch.from_numpy(expected)], tolerance)
    yield Figures(
        error, milliseconds, seconds, build_bytes, (folder / "engine").stat().st_size, model.activation_bytes()
    )


def print_table(figures: dict[str, Figures], torch_errors: dict[str, float | None], times: dict[Job, float]) -> None:
    def row(title: str, style: str, values: list[float | None]) -> None:
        if any(value is not None for value in values):
            print(f"| {title} | {' | '.join('' if value is None else format(value, style) for value in values)} |")

    own = figures.values()
    print(f"\n| | {' | '.join(figures)} |\n|---|{'---:|' * len(figures)}")
    for peer in PEERS:
        row(f"PyTorch, {peer}, ms", ".2f", [times.get((peer, case)) for case in figures])
    row("Trivet, ms", ".2f", [each.milliseconds for each in own])
    row("PyTorch's relative L2 error", ".1e", [torch_errors[case] for case in figures])
    row("Trivet's relative L2 error", ".1e", [each.error for each in own])
    row("Build, s", ".1f", [each.build_seconds for each in own])
    row("Peak host memory that the build adds, MB", ".0f", [each.build_bytes / 1e6 for each in own])
    row("Engine, MB", ".0f", [each.engine_bytes / 1e6 for each in own])
    row("Activations, MB", ".0f", [each.activation_bytes / 1e6 for each in own])


def compare(arguments: argparse.Namespace, folder: Path) -> bool:
    figures: dict[str, Figures] = {}
    torch_errors: dict[str, float | None] = {}
    with contextlib.ExitStack() as cleanup:

        def start(*task: Any) -> Worker:
            return cleanup.enter_context(contextlib.closing(Worker(*task)))

        exports = {case: start(export_task, case, arguments, folder / case) for case in arguments.cases}
        jobs = [(peer, case) for peer in arguments.peers for case in exports if arguments.device == "cuda"]
        peers = {(peer, case): start(peer_task, case, peer, arguments.small) for peer, case in jobs}
        for case, worker in exports.items():
            try:
                torch_errors[case] = worker.result(arguments.timeout)
            except WorkerError as error:
                note(("export", case), f"FAILED: {error}")
            worker.close()
        _, times = race(peers, arguments.timeout)
        for case in torch_errors:
            try:
                figures[case] = start(trivet_task, arguments.device, folder / case).result(arguments.timeout)
                note(("trivet", case), str(figures[case]))
            except WorkerError as error:
                note(("trivet", case), f"FAILED: {error}")
    if figures:
        print_table(figures, torch_errors, times)
    tolerance = TOLERANCES[PRECISIONS[arguments.device]]
    wrong = [case for case in figures if not figures[case].error < tolerance]
    for case in wrong:
        note(("trivet", case), f"WRONG: its error is not below {tolerance:g}")
    return not wrong and len(figures) == len(exports) and len(times) == len(peers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="give no names for none")
    parser.add_argument("--small", action="store_true", help="narrower and shallower networks, and smaller pictures")
    parser.add_argument("--device", choices=PRECISIONS, default="cuda")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="dynamo")
    parser.add_argument("--timeout", type=float, default=400, help="seconds for each export, build and timing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if compare(arguments, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
