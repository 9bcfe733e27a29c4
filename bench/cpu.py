"""Ten models on the CPU: Trivet against ONNX Runtime and OpenVINO, in one precision and with the same threads.

They take turns, and nothing is timed unless their outputs agree. The exported models need PyTorch, here or in
$TRIVET_EXPORT_PYTHON, and the two detectors need $TRIVET_TEST_DATA. A model that cannot be had is left out.
"""

import argparse
import statistics
import sys
from pathlib import Path

from bench.cpu_contenders import CONTENDERS, Inputs, describe_processor, installed_contenders, race, speed_up
from bench.cpu_models import MODELS, model_file
from bench.reference import relative_error

TOLERANCES = {"fp32": 1e-3, "bf16": 0.1}


def common_arguments(description: str) -> argparse.ArgumentParser:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("it must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batches", type=count, nargs="+", default=[1, 8])
    parser.add_argument("--threads", type=count, nargs="+", help="by default 1, and every allowed core")
    parser.add_argument("--rounds", type=count, default=3, help="turns for each contender")
    parser.add_argument("--least", action="store_true", help="the least times, for a busy machine, not the medians")
    parser.add_argument("--peers", nargs="+", choices=list(CONTENDERS)[1:], default=installed_contenders()[1:])
    return parser


def print_head(description: str, arguments: argparse.Namespace, last: str) -> None:
    print(f"{description}. {'Least' if arguments.least else 'Median'} milliseconds for a batch.\n")
    print(f"| Model | Batch | Threads | Trivet | {' | '.join(arguments.peers)} | Speed-up | {last} |")
    print("|---" * (6 + len(arguments.peers)) + "|")


def print_row(name: str, batch: int, threads: int, seconds: dict[str, float], last: str) -> None:
    times = " | ".join(f"{1e3 * own:.2f}" for own in seconds.values())
    print(f"| {name} | {batch} | {threads} | {times} | {speed_up(seconds):.2f} | {last} |", flush=True)


def compare(path: Path, inputs: Inputs, threads: int, arguments: argparse.Namespace) -> tuple[dict[str, float], float]:
    """Each one's seconds, and Trivet's relative error against the nearest peer."""
    runs = {name: CONTENDERS[name](path, inputs, threads, arguments.precision) for name in ["Trivet", *arguments.peers]}
    ours, *theirs = (run() for run in runs.values())
    error = min(relative_error(ours, answer) if ours.shape == answer.shape else float("inf") for answer in theirs)
    if not error < TOLERANCES[arguments.precision]:
        sys.exit(f"{path}: Trivet's output is not that of any peer (relative error {error:.1e})")
    return race(runs, arguments.rounds, least=arguments.least), error


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    arguments = parser.parse_args()

    description, cores = describe_processor()
    print_head(description, arguments, "Relative error")
    speed_ups = []
    for name in arguments.models:
        try:
            path = model_file(name)
        except (OSError, RuntimeError) as problem:
            print(f"Leaving out {name}: {problem}", file=sys.stderr)
            continue
        for threads in arguments.threads or sorted({1, cores}):
            for batch in arguments.batches:
                seconds, error = compare(path, MODELS[name](batch), threads, arguments)
                print_row(name, batch, threads, seconds, f"{error:.0e}")
                speed_ups.append(speed_up(seconds))
    if speed_ups:
        print(f"\nSpeed-up: geometric mean {statistics.geometric_mean(speed_ups):.2f}, least {min(speed_ups):.2f}")


if __name__ == "__main__":
    main()
