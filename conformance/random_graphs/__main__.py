"""Compares Trivet, at optimisation levels 0 and 3, with ONNX Runtime on seeded random graphs.

python -m conformance.random_graphs --seed 0 --count 20000 --device cpu --processes 4
"""

import sys
from pathlib import Path

from conformance.arguments import check_parser, positive
from conformance.random_graphs.search import Settings, search


def main() -> int:
    parser = check_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph; the others follow")
    parser.add_argument("--count", type=positive, default=1000)
    parser.add_argument("--precision", choices=["fp32", "tf32", "fp16"], default="fp32")
    parser.add_argument("--no-shrink", action="store_true", help="report each failing graph whole")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each failing model and its inputs")
    arguments = parser.parse_args()
    settings = Settings(arguments.device, arguments.precision, shrinks=not arguments.no_shrink)
    failures = 0
    for finding in search(settings, range(arguments.seed, arguments.seed + arguments.count), arguments.processes):
        failures += 1
        print(finding, flush=True)
        if arguments.save:
            finding.save(arguments.save)
    print(f"{arguments.count - failures} of {arguments.count} graphs agree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
