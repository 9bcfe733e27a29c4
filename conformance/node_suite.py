"""Runs ONNX's node tests in exact FP32: as they are, and with all inputs but the first made constant.

python -m conformance.node_suite 'resize|upsample' --device cuda --processes 8
"""

import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import trivet.backend
from bench.reference import onnxruntime_session
from bench.workers import WorkerError
from conformance.arguments import add_pattern, check_parser
from conformance.isolation import run_isolated

INSTALLED_CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
RTOL, ATOL = 1e-3, 1e-7
SECONDS_FOR_A_CASE = 180
# Their data is text or an image file, whatever its element type.
NOT_NUMERIC = {"ImageDecoder", "TfIdfVectorizer"}
# What these expect is the stream of NumPy's generator, which the specification does not ask for.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
# The data of these is itself off. QLinearMatMul's wraps where the specification saturates, and the DFT's holds rounding
# errors above ATOL where the exact answer is 0. MaxUnpool's indices are none that MaxPool gives for its output_shape,
# and Resize's aligns the corners with a fractional length. They never count as passed, and must agree with ONNX Runtime
# instead.
FLAWED = re.compile(
    r"test_(qlinearmatmul_.D_int8_|dft_inverse|maxunpool_export_with_output_shape"
    r"|resize_downsample_scales_(linear|cubic)_align_corners)"
)
FLAWED_ATOL = 1e-4

Group = Literal["tensors", "sequences and optionals"]
# "refused" is an error from the build, and "failed" one from the run.
Verdict = Literal["passed", "refused", "random", "flawed", "failed", "wrong", "crashed"]


class Case(NamedTuple):
    name: str
    group: Group
    constants: bool  # Whether all inputs but the first become initializers.

    def __str__(self) -> str:
        return self.name + (" (constants)" if self.constants else "")


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str = ""


@dataclass(frozen=True)
class Settings:
    source: Path = INSTALLED_CASES  # A folder of cases, or a zip archive of them.
    device: str = "cpu"
    optimization_level: int = 3


@cache
def _open(source: Path) -> Path | zipfile.Path:
    return source if source.is_dir() else zipfile.Path(source)


def _load_model(source: Path, name: str) -> onnx.ModelProto:
    return onnx.load_model_from_string((_open(source) / name / "model.onnx").read_bytes())


def _load_values(source: Path, name: str, kind: str, ports: Sequence[onnx.ValueInfoProto]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for index, port in enumerate(ports):
        data = (_open(source) / name / "test_data_set_0" / f"{kind}_{index}.pb").read_bytes()
        if port.type.HasField("sequence_type"):
            values[port.name] = numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        elif port.type.HasField("optional_type"):
            values[port.name] = numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
        else:
            values[port.name] = numpy_helper.to_array(onnx.TensorProto.FromString(data))
    return values


def find_cases(source: Path, pattern: str = "") -> list[Case]:
    """The cases of numbers and booleans whose names match, each in both forms."""
    cases = []
    for name in sorted(entry.name for entry in _open(source).iterdir() if entry.is_dir()):
        if not re.search(pattern, name):
            continue
        graph = _load_model(source, name).graph
        types = [port.type for port in [*graph.input, *graph.output]]
        has_text = any(each.tensor_type.elem_type == onnx.TensorProto.STRING for each in types)
        if has_text or any(node.op_type in NOT_NUMERIC for node in graph.node):
            continue
        group: Group = "tensors" if all(each.HasField("tensor_type") for each in types) else "sequences and optionals"
        cases += [Case(name, group, constants=False), Case(name, group, constants=True)]
    return cases


def _make_constant(graph: onnx.GraphProto, inputs: dict[str, Any]) -> None:
    for port in graph.input[1:]:
        if port.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(inputs.pop(port.name), port.name))
            graph.input.remove(port)


def _kind(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _difference(name: str, got: Any, want: Any, atol: float) -> str | None:
    if want is None or got is None:
        return None if got is want else f"{name} is {got!r}, expected {want!r}"
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return f"{name} is not a sequence of {len(want)}"
        parts = (_difference(f"{name}[{i}]", got[i], want[i], atol) for i in range(len(want)))
        return next(filter(None, parts), None)
    if _kind(got) != _kind(want):
        return f"{name} is {_kind(got)}, expected {_kind(want)}"
    if want.dtype.kind in "biu":
        wrong = got != want
    else:
        with np.errstate(invalid="ignore"):
            wrong = ~np.isclose(got.astype(np.float64), want.astype(np.float64), RTOL, atol, equal_nan=True)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(at)} is {got[at]}, expected {want[at]} ({wrong.sum()} of {wrong.size} differ)"


def run_case(settings: Settings, case: Case) -> Outcome:
    model = _load_model(settings.source, case.name)
    inputs = _load_values(settings.source, case.name, "input", model.graph.input)
    expected = _load_values(settings.source, case.name, "output", model.graph.output)
    if case.constants:
        _make_constant(model.graph, inputs)
    try:
        engine = trivet.backend.prepare(
            model, settings.device, optimization_level=settings.optimization_level, threads=1
        )
    except trivet.Error as error:
        return Outcome("refused", str(error))
    try:
        outputs: Any = engine.run(inputs)
    except (trivet.Error, TypeError, ValueError) as error:
        return Outcome("failed", str(error))

    def first_difference(wanted: Iterable[Any], atol: float) -> str | None:
        parts = (_difference(name, outputs[name], want, atol) for name, want in zip(expected, wanted, strict=True))
        return next(filter(None, parts), None)

    difference = first_difference(expected.values(), ATOL)
    if difference is None:
        return Outcome("passed")
    if RANDOM.match(case.name) and all(_kind(outputs[name]) == _kind(want) for name, want in expected.items()):
        return Outcome("random", difference)
    if FLAWED.match(case.name):
        second_opinion = onnxruntime_session(model.SerializeToString()).run(None, inputs)
        if first_difference(second_opinion, FLAWED_ATOL) is None:
            return Outcome("flawed", f"{difference}, but ONNX Runtime agrees with Trivet")
    return Outcome("wrong", difference)


def run_cases(settings: Settings, cases: Sequence[Case], processes: int) -> Iterator[tuple[Case, Outcome]]:
    for case, outcome in run_isolated(partial(run_case, settings), cases, processes, SECONDS_FOR_A_CASE):
        yield case, Outcome("crashed", str(outcome)) if isinstance(outcome, WorkerError) else outcome


def pack(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name in sorted({case.name for case in find_cases(folder)}):
            for file in sorted((folder / name).rglob("*.*")):
                packed.write(file, file.relative_to(folder))


def main() -> int:
    parser = check_parser(__doc__)
    add_pattern(parser, "cases' names")
    parser.add_argument("--optimization-level", type=int, default=3)
    parser.add_argument("--only", choices=["inputs", "constants"], help="run one of the two forms")
    parser.add_argument("--cases", type=Path, default=INSTALLED_CASES, help="a folder of cases, or --pack's archive")
    parser.add_argument("--pack", type=Path, metavar="ZIP", help="archive the cases for another machine, and run none")
    arguments = parser.parse_args()
    if not arguments.cases.is_dir() and not zipfile.is_zipfile(arguments.cases):
        parser.error(f"{arguments.cases} is neither a folder of cases nor --pack's archive")
    if arguments.pack:
        pack(arguments.cases, arguments.pack)
        return 0
    cases = find_cases(arguments.cases, arguments.pattern)
    if arguments.only:
        cases = [case for case in cases if case.constants == (arguments.only == "constants")]
    if not cases:
        parser.error(f"no case in {arguments.cases} matches {arguments.pattern!r}")

    settings = Settings(arguments.cases, arguments.device, arguments.optimization_level)
    tallies: dict[tuple[Group, bool], Counter[Verdict]] = {}
    for case, (verdict, reason) in run_cases(settings, cases, arguments.processes):
        tallies.setdefault((case.group, case.constants), Counter())[verdict] += 1
        if verdict != "passed":
            print(f"{verdict.upper()} {case}: {' '.join(reason.split())[:400]}", flush=True)
    for (group, constants), tally in sorted(tallies.items()):
        rest = "".join(f", {count} {verdict}" for verdict, count in sorted(tally.items()) if verdict != "passed")
        form = "with constants" if constants else "as they are"
        print(f"{group}, {form}: {tally['passed']} of {tally.total()} passed{rest}")
    verdicts = {verdict for tally in tallies.values() for verdict in tally}
    # A missing GPU refuses every case, which shows nothing.
    return int(verdicts == {"refused"} or not verdicts <= {"passed", "refused", "random", "flawed"})


if __name__ == "__main__":
    sys.exit(main())
