"""Trivet and its peers on the CPU, behind one signature. Each imports its library only when it is opened."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
Run = Callable[[], NDArray[Any]]  # Gives the model's first output.
SHORTEST_TURN = 0.2  # Seconds


def describe_processor() -> tuple[str, int]:
    """Trivet's own description, such as "CPU: 16 threads, AVX-512", and the threads that it may use."""
    import onnx.parser

    import trivet

    tiny = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> tiny (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    description = trivet.compile(tiny.SerializeToString(), device="cpu").device_description
    return description, int(description.split()[1])


def compile_trivet(path: Path, inputs: Inputs, threads: int, precision: str = "fp32") -> Any:
    import trivet

    shapes = {name: x.shape for name, x in inputs.items()}
    return trivet.compile(path, device="cpu", precision=precision, threads=threads, shapes=shapes)


def open_trivet(path: Path, inputs: Inputs, threads: int, precision: str = "fp32") -> Run:
    import trivet

    saved = path.suffix == ".engine"
    model = (
        trivet.load(path, device="cpu", threads=threads) if saved else compile_trivet(path, inputs, threads, precision)
    )
    first = model.outputs[0].name
    return lambda: model.run(inputs)[first]


def open_onnxruntime(path: Path, inputs: Inputs, threads: int, precision: str = "fp32") -> Run:
    """At its default settings, but that without VNNI its INT8 sums are kept from saturating. It has no BF16."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if "vnni" not in Path("/proc/cpuinfo").read_text():
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Then it reports to nobody.
    import openvino

    return openvino


def compile_openvino(path: Path, inputs: Inputs, threads: int, precision: str = "fp32") -> Any:
    """For latency, at fixed shapes, and held to the precision: by default it would take BF16 where it can."""
    core = import_openvino().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "ENABLE_CPU_PINNING": False,  # It would pin the caller's thread, which the others share.
    }
    if path.suffix == ".blob":
        return core.import_model(path.read_bytes(), "CPU", settings)
    model = core.read_model(path)
    model.reshape({name: x.shape for name, x in inputs.items()})
    return core.compile_model(model, "CPU", settings)


def open_openvino(path: Path, inputs: Inputs, threads: int, precision: str = "fp32") -> Run:
    request = compile_openvino(path, inputs, threads, precision).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


CONTENDERS = {"Trivet": open_trivet, "ONNX Runtime": open_onnxruntime, "OpenVINO": open_openvino}


def installed_contenders() -> list[str]:
    return [name for name in CONTENDERS if importlib.util.find_spec(name.lower().replace(" ", ""))]


def wait_until_idle() -> None:
    """The peers' threads spin for a while after a run."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.001:
            return


def take_turn(run: Callable[[], object]) -> list[float]:
    """The first run only warms the caches, unless it is long enough for that not to matter."""
    wait_until_idle()
    seconds: list[float] = []
    while sum(seconds) < SHORTEST_TURN:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds[1:] or seconds


def race(runs: Mapping[str, Callable[[], object]], rounds: int, *, least: bool = False) -> dict[str, float]:
    """The median or the least seconds of each. They take turns, so that all meet the same machine."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            seconds[name] += take_turn(run)
    return {name: min(own) if least else statistics.median(own) for name, own in seconds.items()}


def speed_up(costs: Mapping[str, float]) -> float:
    """Over the best peer."""
    return min(cost for name, cost in costs.items() if name != "Trivet") / costs["Trivet"]
