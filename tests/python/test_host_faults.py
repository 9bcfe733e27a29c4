"""Full disks, kills, builds that share their caches, and Ctrl-C."""

import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trivet
from bench.large_graphs import large_graph
from command_helpers import dense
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


@pytest.mark.parametrize("flag", ["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"])
def test_a_full_disk_is_an_error(command, flag):
    message = command.fails("--onnx=m.onnx", f"--{flag}=/dev/full")
    assert "/dev/full" in message and "No space left on device" in message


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
