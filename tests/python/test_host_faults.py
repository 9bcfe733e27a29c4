"""Full disks, kills, builds that share their caches, and Ctrl-C."""

import itertools
import json
import logging
import os
import re
import shutil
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


def files_in(folder):
    """Their bytes, or where they lead."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def run_failing(command, library, arguments, turn):
    """The result, and the file that it blames, if any."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library))
        patch.setenv("FAILING_DISK", f"{turn} 0 1")
        result = command.run(*arguments)
    error = re.search(r"(\S+): cannot [^:]*: No space left on device", result.stderr)
    assert result.returncode == (1 if error else 0), result.stderr
    return result, error and error[1]


def is_whole(name, content, expected):
    """Some files hold times, which vary."""
    if name.endswith(".json"):
        return bool(json.loads(content))
    return content.endswith(b"</html>\n") if name.endswith(".html") else content == expected


def fail_each_write(command, library, arguments, names, enough=None):
    """The files of those names are there before. Each must stay as it was, or be whole, and no other may appear.

    It goes on to the last write, or until `enough` files have been blamed.
    """
    old = b"old"

    def run(turn):
        for name in names:
            command.write(name, old)
        return *run_failing(command, library, arguments, turn), files_in(command.folder)

    _, culprit, expected = run(0)
    assert not culprit and old not in expected.values()
    blamed = set()
    for turn in itertools.count(1):
        result, culprit, files = run(turn)
        assert files.keys() == expected.keys()
        kept = {name for name in names if files[name] == old}
        assert culprit in kept if culprit else not kept, result.stderr
        assert all(is_whole(name, files[name], expected[name]) for name in set(names) - kept)
        blamed |= {culprit} - {None}
        if "failed call" not in result.stderr or len(blamed) == enough:
            break
    assert len(blamed) == (enough or len(names))


ON_CPU = ["--device=cpu", *QUICK]
EXPORTS = {f"--export{what}={what}.json": f"{what}.json" for what in ("Output", "Times", "Profile", "LayerInfo")}
# What makes the inputs, the command, and the files that it writes.
WRITERS = {
    "exports": (
        [],
        ["--onnx=m.onnx", "--separateProfileRun", "--dumpRawBindingsToFile", "--saveEngine=e", *EXPORTS, *ON_CPU],
        [*EXPORTS.values(), "e", "x.input.2.4.fp32.raw", "y.output.2.3.fp32.raw"],
    ),
    "refit": (
        ["--stripWeights", "--skipInference", "--saveEngine=stripped"],
        ["refit", "stripped", "--onnx=m.onnx", "--saveEngine=e", *ON_CPU],
        ["e"],
    ),
    "report": ([], ["--onnx=m.onnx", "--report=page.html", *ON_CPU], ["page.html"]),
    "trace": (["--exportTimes=times"], ["trace", "times", "--perfetto=t.json"], ["t.json"]),
    "profile": (["--exportProfile=steps"], ["profile", "steps", "--perfetto=t.json"], ["t.json"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_any_write_of_the_command_may_fail(command, failing_disk, writer):
    preparation, arguments, names = WRITERS[writer]
    if preparation:
        command.passes("--onnx=m.onnx", *preparation)
    fail_each_write(command, failing_disk, arguments, names)


def test_any_write_of_the_kernels_source_may_fail(command, failing_disk, nvrtc):
    command.write("m.onnx", parse("(float[9] x) => (float[9] y) { y = Sin (x) }"))
    arguments = ["--onnx=m.onnx", "--target=sm_80", "--dumpKernels=cuda"]
    assert run_failing(command, failing_disk, arguments, 1)[1] == "cuda"
    command.passes(*arguments)
    names = [f"cuda/{name}" for name in files_in(command.folder / "cuda")]
    fail_each_write(command, failing_disk, arguments, names, enough=3)  # One loop writes them all.


def put(place, content):
    """The inverse of `files_in`, for one file. None removes it."""
    place.unlink(missing_ok=True)
    if isinstance(content, Path):
        place.symlink_to(content)
    elif content is not None:
        place.write_bytes(content)


def test_any_write_of_a_shim_may_fail_and_the_next_call_finishes_it(command, failing_disk, tmp_path):
    shim, manifest = tmp_path / "shim", ".trivet-shim"
    home = shutil.copytree(command.program.resolve().parents[1], tmp_path / "older", symlinks=True)
    (home / "share/trivet/shim/tensorrt/__init__.py").write_text("older")
    subprocess.run([home / "bin/trivet", "shim", shim], check=True, capture_output=True)
    older = files_in(shim)

    def run(turn):
        return *run_failing(command, failing_disk, ["shim", "shim"], turn), files_in(shim)

    *_, expected = run(0)
    # One of each kind is to be written: a link and a file that are older, and two that are missing.
    old = {name: older[name] for name in [manifest, "lib/libnvinfer.so", "tensorrt/__init__.py"]}
    old |= {"bin/trtexec": None, "tensorrt_lean/__init__.py": None}
    blamed = set()
    for turn in itertools.count(1):
        for name, content in old.items():
            put(shim / name, content)
        (shim / "tensorrt_lean").rmdir()
        result, culprit, files = run(turn)
        assert files.keys() <= expected.keys()
        assert all(files.get(name) in (old.get(name, new), new) for name, new in expected.items() if name != manifest)
        if culprit:
            blamed.add(culprit.removeprefix("shim/"))
            *_, files = run(0)
        assert files == expected
        if "failed call" not in result.stderr:
            break
    assert blamed == {*old, "tensorrt_lean"}


def test_a_result_that_cannot_be_printed_is_an_error(command):
    command.passes("--onnx=m.onnx", "--saveEngine=e", "--exportTimes=t", "--exportProfile=p", "--separateProfileRun")
    for arguments in ["trace", "t"], ["profile", "p"], ["inspect", "e"], ["shim", "shim"], ["doctor"]:
        with open("/dev/full", "w") as full:
            result = subprocess.run(
                [command.program, *arguments], cwd=command.folder, stdout=full, stderr=subprocess.PIPE, text=True
            )
        assert result.returncode == 1 and "cannot write the output: No space left" in result.stderr, arguments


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
