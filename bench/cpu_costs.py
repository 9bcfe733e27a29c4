"""What the CPU's contenders cost besides arithmetic: a call from Python, starting up, and memory.

Start-up and memory are measured in new processes, with the library imported and the file in the page cache. Trivet and
OpenVINO load what they compiled and saved earlier; ONNX Runtime loads the ONNX file.
"""

import argparse
import importlib
import multiprocessing
import re
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from bench import cpu_contenders
from bench.cpu_contenders import CONTENDERS, Inputs, Run, installed_contenders, race, speed_up

CALLS = 100


def repeat(run: Run) -> None:
    for _ in range(CALLS):
        run()


def start(contender: str, path: Path, inputs: Inputs, threads: int) -> tuple[float, float]:
    """The seconds to the first answer, and the process's peak resident megabytes after a few more."""
    if contender == "OpenVINO":
        cpu_contenders.import_openvino()
    importlib.import_module(contender.lower().replace(" ", ""))
    begin = time.perf_counter()
    run = CONTENDERS[contender](path, inputs, threads)
    run()
    seconds = time.perf_counter() - begin
    for _ in range(3):
        run()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(kilobytes) * 1024 / 1e6


def saved_form(contender: str, path: Path, inputs: Inputs, threads: int, folder: Path) -> Path:
    if contender == "Trivet":
        cpu_contenders.compile_trivet(path, inputs, threads).save(folder / "model.engine")
        return folder / "model.engine"
    if contender == "OpenVINO":
        compiled = cpu_contenders.compile_openvino(path, inputs, threads)
        (folder / "model.blob").write_bytes(compiled.export_model().getvalue())
        return folder / "model.blob"
    return path


def print_row(what: str, costs: dict[str, float]) -> None:
    print(f"| {what} | {' | '.join(f'{cost:.1f}' for cost in costs.values())} | {speed_up(costs):.2f} |", flush=True)


def main() -> None:
    # Here, so that the measured processes import only their own library.
    from bench.cpu_models import MODELS, images, model_file, third_party_file

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=["resnet-50", "bert-base"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    names = installed_contenders()
    print(f"| | {' | '.join(names)} | The best peer's, over Trivet's |\n{'|---' * (len(names) + 2)}|")

    digit = images("Input3", 1, 28, 28)(1)
    runs = {name: CONTENDERS[name](third_party_file("mnist"), digit, arguments.threads) for name in names}
    seconds = race({name: partial(repeat, run) for name, run in runs.items()}, rounds=3)
    print_row("MNIST, one call, µs", {name: 1e6 * own / CALLS for name, own in seconds.items()})

    for model in arguments.models:
        inputs, costs = MODELS[model](1), {}
        with tempfile.TemporaryDirectory() as folder:
            for name in names:
                path = saved_form(name, model_file(model), inputs, arguments.threads, Path(folder))
                with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                    samples = pool.starmap(start, [(name, path, inputs, arguments.threads)] * 3, chunksize=1)
                costs[name] = [statistics.median(column) for column in zip(*samples, strict=True)]
        print_row(f"{model}, loading and one run, ms", {name: 1e3 * own[0] for name, own in costs.items()})
        print_row(f"{model}, peak memory, MB", {name: own[1] for name, own in costs.items()})


if __name__ == "__main__":
    main()
