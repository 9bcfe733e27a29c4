"""Bad input gets one message that names the file, exit status 1, and no change to any file (see Command.fails)."""

import resource
import subprocess

import pytest

from command_helpers import dense
from onnx_helpers import normal, parse

MODEL = dense()[0].SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 102400\n"


@pytest.fixture
def command(command):
    command.write("m.onnx", MODEL)
    command.passes("--onnx=m.onnx", "--saveEngine=old.engine", "--skipInference")
    return command


@pytest.mark.parametrize(
    ("content", "says"),
    [
        pytest.param(None, "No such file", id="missing"),
        pytest.param(b"", "empty", id="empty"),
        pytest.param(MODEL[: len(MODEL) // 2], "truncated", id="truncated"),
        pytest.param(b"<!DOCTYPE html><title>Not found</title>", "ONNX", id="not ONNX"),
        pytest.param(LFS_POINTER, "LFS", id="LFS pointer"),
        pytest.param(parse("(float[1] x) => (float[1] y) { y = Frobnicate(x) }"), "Frobnicate", id="unknown operator"),
    ],
)
def test_a_bad_model_leaves_the_existing_engine(command, content, says):
    if content is not None:
        command.write("bad модель.onnx", content)
    for action in [], ["refit", "old.engine"]:
        message = command.fails(*action, "--onnx=bad модель.onnx", "--saveEngine=old.engine")
        assert message.count("bad модель.onnx") == 1
        assert action or says in message


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda engine: b"", id="empty"),
        pytest.param(lambda engine: engine[:-1], id="truncated"),
        pytest.param(lambda engine: engine[:-9] + bytes([engine[-9] ^ 1]) + engine[-8:], id="flipped bit"),
        pytest.param(lambda engine: MODEL, id="a model"),
    ],
)
def test_a_damaged_engine(command, damage):
    command.write("bad.engine", damage(command.read("old.engine")))
    assert command.fails("--loadEngine=bad.engine").count("bad.engine") == 1
    assert command.fails("refit", "bad.engine", "--onnx=m.onnx", "--saveEngine=old.engine").count("bad.engine") == 1


def test_an_input_file_of_the_wrong_size(command):
    command.write("x.bin", normal(5).data)
    for engine in ["--loadEngine=old.engine"], ["--onnx=m.onnx", "--saveEngine=new.engine"]:
        message = command.fails(*engine, "--loadInputs=x:x.bin", "--exportOutput=o.json")
        assert 'x.bin holds 20 bytes, but input "x" (float32 1x4) takes 16' in message


def test_a_limit_on_the_size_of_files_leaves_no_part_of_an_engine(command):
    before = set(command.folder.iterdir())
    result = subprocess.run(
        [command.program, "--onnx=m.onnx", "--device=cpu", "--skipInference", "--saveEngine=new.engine"],
        cwd=command.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert result.returncode == 1
    assert "[E] new.engine: cannot write" in result.stderr
    assert set(command.folder.iterdir()) == before


def test_refitting_from_another_network(command):
    command.write("wider.onnx", dense(width=5)[0])
    message = command.fails("refit", "old.engine", "--onnx=wider.onnx", "--saveEngine=old.engine")
    assert "wider.onnx" in message and '"w"' in message


def test_cuda_without_a_driver(command, why_no_gpu):
    if not why_no_gpu:
        pytest.skip("this machine has a working GPU")
    message = command.fails("--onnx=m.onnx", "--device=cuda", "--saveEngine=old.engine")
    assert "m.onnx" in message and ("driver" in message or "NVRTC" in message)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("--frobnicate=1", "Unknown option: --frobnicate"),
        ("m.onnx", "Unknown option: m.onnx. Did you mean --onnx=m.onnx?"),
        ("--save-engine=e", "Did you mean --saveEngine?"),
        ("--fp61", "Did you mean --fp16?"),
        ("-best", "Did you mean --best?"),
        ("--spinWait", "SpinWait?"),
        ("--zzzzzz", "trivet --help lists"),
        ("tuen", "Did you mean trivet tune?"),
        ("tune --latency=2ms", "tune needs a model"),
        ("tune m.onnx --latency=soon", "--latency: expected a number"),
        ("--onnx=m.onnx --streams=0", "--streams: expected a whole number, at least 1"),
        ("--onnx=m.onnx --infStreams=257", "at most 256 streams"),
        ("--onnx=m.onnx --percentile=50,101", "from 0 to 100"),
        ("--onnx=m.onnx --sparsity=force", "does not prune"),
        ("--onnx=m.onnx --memPoolSize=workspace:lots", "expected a size"),
        ("--onnx=m.onnx --exportTimes=a --exportLayerInfo=./a", "would destroy the layers"),
        ("--onnx=m.onnx --loadInputs=x:old.engine --exportProfile=old.engine", "would destroy an input"),
        ("--onnx m.onnx", "--onnx=FILE"),
        ("--fp16", "--onnx=FILE or --loadEngine=FILE"),
        ("--loadEngine=old.engine --saveEngine=new.engine", "cannot be used together"),
        ("--loadEngine=none.engine", "none.engine"),
        ("refit old.engine --onnx=m.onnx", "--saveEngine=OUT"),
        ("--onnx=m.onnx --saveEngine=none/new.engine", "none/new.engine: the folder none does not exist"),
        ("--onnx=m.onnx --saveEngine=.", "this is a folder"),
        ("--onnx=m.onnx --saveEngine=./m.onnx", "would destroy the model"),
        ("--loadEngine=old.engine --exportOutput=old.engine", "would destroy the engine"),
        ("--onnx=m.onnx --saveEngine=new.engine --exportOutput=./new.engine", "would destroy the engine"),
        ("--onnx=m.onnx --saveEngine=old.engine --maxShapes=x:2x4 --shapes=x:3x4", "3x4, which is outside the profile"),
        ("--onnx=m.onnx --saveEngine=new.engine --exportOutput=none/o.json", "none/o.json"),
        ("--onnx=m.onnx --saveEngine=new.engine --loadInputs=x:none.bin", "none.bin"),
        ("--onnx=m.onnx --loadInputs=z:m.onnx", 'm.onnx: --loadInputs names "z", but the inputs are: "x"'),
        ("--onnx=m.onnx --optShapes=z:1x4", 'm.onnx: --optShapes names "z"'),
        ("--onnx=m.onnx --shapes=x:1x5", "m.onnx"),
        ("--onnx=m.onnx --shapes=x:4", "m.onnx"),
        ("--onnx=m.onnx --shapes=x:4611686018427387904x4", "m.onnx"),
        ("--onnx=m.onnx --minShapes=x:3x4 --optShapes=x:2x4", "m.onnx"),
        ("--onnx=m.onnx --shapes=1x4", "--shapes: expected name:value"),
        ("--onnx=m.onnx --shapes='x:1x4", "--shapes: expected 'name':value"),
        ("--onnx=m.onnx --shapes=x:1x4,x:2x4", "listed twice"),
        ("--onnx=m.onnx --shapes=x:-1x4", "--shapes: expected a shape"),
        ("--onnx=m.onnx --shapes=x:1x4x", "--shapes: expected a shape"),
        ("--onnx=m.onnx --iterations=1.5", "--iterations: expected a whole number"),
        ("--onnx=m.onnx --cpuThreads=-1", "--cpuThreads: expected a whole number"),
        ("--onnx=m.onnx --duration=nan", "--duration: expected a number"),
        ("--onnx=m.onnx --warmUp=-1", "--warmUp: expected milliseconds"),
        ("--onnx=m.onnx --device=tpu", "tpu"),
    ],
)
def test_a_bad_command_line(command, arguments, says):
    assert says in command.fails(*arguments.split())
