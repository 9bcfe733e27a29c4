"""Full disks, kills, builds that share their caches, and Ctrl-C."""

import itertools
import json
import logging
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trivet
from bench.large_graphs import large_graph
from command_helpers import QUICK, dense
from onnx_helpers import parse

KILLED_WHILE_SAVING = """
import resource, signal, trivet
model = trivet.compile("m.onnx", device="cpu")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
model.save("e")
"""


@pytest.fixture
def command(command):
    command.write("m.onnx", dense(batch=2)[0])
    return command


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "flag", ["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo", "report"]
)
def test_a_full_disk_is_an_error(command, flag):
    message = command.fails("--onnx=m.onnx", f"--{flag}=/dev/full")
    assert "/dev/full" in message and "No space left on device" in message


@pytest.fixture
def failing_disk():
    path = Path(__file__).resolve().parents[2] / "build/tests/libfailing_disk.so"
    if not path.is_file():
        pytest.skip(f"{path} has not been built; build the target failing_disk")
    return path


def fail_each_write(command, library, arguments, names):
    """The files of those names are there before. Each must stay as it was, or be whole, and no other may appear."""
    old = b"old"

    def run(turn):
        for name in names:
            command.write(name, old)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library))
            patch.setenv("FAILING_DISK", f"{turn} 0 1")
            result = command.run(*arguments, "--device=cpu", *QUICK)
        return result, {file.name: file.read_bytes() for file in command.folder.iterdir()}

    result, expected = run(0)
    assert result.returncode == 0, result.stderr
    assert old not in expected.values()
    blamed = set()
    for turn in itertools.count(1):
        result, files = run(turn)
        assert files.keys() == expected.keys()
        kept = {name for name in names if files[name] == old}
        if result.returncode == 0:
            assert not kept
        else:
            error = re.search(r"(\S+): cannot .*: No space left on device", result.stderr)
            assert result.returncode == 1 and error and error[1] in kept, result.stderr
            blamed.add(error[1])
        for name in set(names) - kept:
            if name.endswith(".json"):  # Some hold times, which vary.
                assert json.loads(files[name])
            else:
                assert files[name] == expected[name]
        if "failed call" not in result.stderr:
            break
    assert blamed == set(names)


def test_any_write_of_the_commands_exports_may_fail(command, failing_disk):
    files = {f"export{what}": f"{what}.json" for what in ("Output", "Times", "Profile", "LayerInfo")}
    files["saveEngine"] = "e"
    flags = [f"--{flag}={name}" for flag, name in files.items()]
    arguments = ["--onnx=m.onnx", "--separateProfileRun", "--dumpRawBindingsToFile", *flags]
    raw = ["x.input.2.4.fp32.raw", "y.output.2.3.fp32.raw"]
    fail_each_write(command, failing_disk, arguments, [*files.values(), *raw])


def test_any_write_of_the_commands_refit_may_fail(command, failing_disk):
    command.passes("--onnx=m.onnx", "--stripWeights", "--skipInference", "--saveEngine=stripped")
    fail_each_write(command, failing_disk, ["refit", "stripped", "--onnx=m.onnx", "--saveEngine=e"], ["e"])


def test_a_kill_while_saving_leaves_the_old_engine_and_nothing_else(command):
    command.write("e", b"the old engine")
    environment = os.environ | {"PYTHONPATH": os.path.dirname(trivet.__path__[0])}
    result = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING], cwd=command.folder, env=environment)
    assert result.returncode == -signal.SIGXFSZ
    assert command.read("e") == b"the old engine"
    if has_unnamed_files(command.folder):
        assert sorted(os.listdir(command.folder)) == ["e", "m.onnx"]


def build_for_a_gpu(command, *before):
    """The engine. It goes through a pipe, which no limit on files binds."""
    reader, writer = os.pipe()
    arguments = [
        *before,
        command.program,
        "--onnx=m.onnx",
        "--target=sm_80",
        "--noTF32",
        f"--saveEngine=/dev/fd/{writer}",
    ]
    environment = os.environ | {"TRIVET_CACHE_DIR": str(command.folder)}
    with subprocess.Popen(
        arguments, cwd=command.folder, env=environment, pass_fds=[writer], stdout=subprocess.DEVNULL
    ) as process:
        os.close(writer)
        with open(reader, "rb") as pipe:
            engine = pipe.read()
    assert process.returncode == 0
    return engine


def test_eight_builds_share_a_kernel_cache_that_is_full_empty_or_damaged(command, nvrtc):
    engine = build_for_a_gpu(command, "sh", "-c", 'ulimit -f 1 && exec "$@"', "sh")
    assert engine and not os.listdir(command.folder / "kernels")

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(build_for_a_gpu, [command] * 8)) == [engine] * 8
    (kernel,) = (command.folder / "kernels").iterdir()
    good = kernel.read_bytes()
    for damaged in (b"", good[:-1]):
        kernel.write_bytes(damaged)
        assert build_for_a_gpu(command) == engine
        assert kernel.read_bytes() == good


@pytest.fixture(scope="module")
def slow_model():
    return large_graph("products", 6_000).SerializeToString()


def test_ctrl_c_ends_the_command_at_once(command, slow_model):
    command.write("m.onnx", slow_model)
    arguments = [command.program, "--onnx=m.onnx", "--device=cpu", "--saveEngine=e", "--duration=60"]
    # A shell's background job inherits a SIGINT that is ignored. A handler is not inherited.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, cwd=command.folder, stdout=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, before)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT


@pytest.fixture
def ctrl_c_in_the_build(caplog, request):
    """The opening of the device is logged just before a build. The timer counts work, however busy the machine is."""

    def start_timer(record):
        if record.getMessage().startswith(getattr(request, "param", "Device:")):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    logger = logging.getLogger("trivet")
    caplog.set_level(logging.INFO, logger.name)
    before = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGVTALRM, signal.SIGINT)}
    logger.addFilter(start_timer)
    yield
    logger.removeFilter(start_timer)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    for each, handler in before.items():
        signal.signal(each, handler)


def test_ctrl_c_stops_a_build_in_python_before_it_writes_its_kernels(nvrtc, slow_model, ctrl_c_in_the_build, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        trivet.compile(slow_model, target="sm_80", dump_kernels=tmp_path / "kernels")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("ctrl_c_in_the_build", ["Wrote the kernels' source"], indirect=True)
def test_ctrl_c_stops_the_compiler_within_a_kernel(nvrtc, ctrl_c_in_the_build, tmp_path, monkeypatch):
    """The source is written just before it is compiled, and a compilation that ends fills the cache."""
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))
    model = parse(
        "(float16[64, 64] x) => (float16[64, 64] y) { y = MatMul (x, w) }", w=np.ones((64, 64), np.float16)
    ).SerializeToString()
    with pytest.raises(KeyboardInterrupt):
        trivet.compile(model, target="sm_90", precision="fp16", dump_kernels=tmp_path / "source")
    assert not list(tmp_path.glob("kernels/*"))
