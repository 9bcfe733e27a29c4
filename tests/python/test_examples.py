"""The examples and benchmarks, as far as they go without a network or a GPU."""

import contextlib
import os
import re
import subprocess
import sys
import tarfile
import time

import numpy as np
import onnx
import pytest
from PIL import Image

from bench.models import seeded_resnet50, seeded_resnet_weights
from bench.workers import Worker, WorkerError
from examples.resnet import resnet_to_onnx
from onnx_helpers import compile_exact, normal, onnxruntime_outputs, parse


@pytest.fixture
def run_offline(pytestconfig, tmp_path):
    for package in "huggingface_hub", "safetensors", "skimage":
        pytest.importorskip(package)

    def run(module, *arguments):
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no models")}
        command = [sys.executable, "-m", module, *arguments]
        result = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def small_resnet_weights():
    return seeded_resnet_weights(depths=(1, 1), width=8, bottleneck=False)


def test_the_demo_reads_a_digit_when_offline(run_offline, device, tmp_path):
    output = run_offline("examples.demo", "--device", device, "--folder", tmp_path)
    assert "no network" in output
    assert re.findall(r"The (\w+) engine, on .*\n.*% +(\w+)", output) == [("normal", "seven"), ("refitted", "seven")]
    assert (tmp_path / "digits.stripped.engine").stat().st_size < (tmp_path / "digits.engine").stat().st_size


def test_the_pytorch_example_keeps_its_accuracy_in_each_precision(pytestconfig, device):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "examples.precisions", "--device", device, "--steps", "150"]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    rows = re.findall(r"(\w+) .* ms +(\S+)% +(\S+)% +(\S+)", output)
    assert [name for name, *_ in rows] == ["FP32", "FP16", "INT8"]
    for (_, accuracy, agreement, error), most in zip(rows, [1e-4, 1e-2, 1e-1], strict=True):
        assert float(accuracy) > 80 and float(agreement) > 97 and float(error) < most


def test_the_cpp_example_finds_the_top_class(trivet_command, tmp_path):
    program = trivet_command.with_name("classify")
    if not program.exists():
        pytest.skip(f"{program} is not built")
    network, image = resnet_to_onnx(small_resnet_weights()), normal(1, 3, 224, 224)
    onnx.save(network, tmp_path / "m.onnx")
    image.tofile(tmp_path / "image.bin")
    output = subprocess.check_output([program, "m.onnx", "image.bin"], cwd=tmp_path, text=True)
    assert output.startswith(f"class {onnxruntime_outputs(network, {'image': image})['logits'].argmax()} on ")


@pytest.mark.parametrize("example", ["pool", pytest.param("triton_client", marks=pytest.mark.full)])
def test_the_serving_examples(run_offline, example):
    if example == "triton_client":
        for package in "starlette", "uvicorn", "prometheus_client", "tritonclient.http":
            pytest.importorskip(package)
    assert "answers agree" in run_offline(f"examples.serving.{example}")


def test_the_cpp_example_of_a_pool(trivet_command, tmp_path):
    program = trivet_command.with_name("pool")
    if not program.exists():
        pytest.skip(f"{program} is not built")
    compile_exact(parse("(float[n, 2] x) => (float[n, 2] y) { y = Mul (x, x) }"), "cpu").save(tmp_path / "engine")
    output = subprocess.check_output([program, tmp_path / "engine"], text=True)
    assert list(map(float, output.split())) == [number**2 for number in range(8)]

    compile_exact(parse("(int64[n, 2] x) => (int64[n, 2] y) { y = Neg (x) }"), "cpu").save(tmp_path / "engine")
    result = subprocess.run([program, tmp_path / "engine"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "takes int64" in result.stderr


def test_the_accuracy_benchmarks_take_fp16_weights(run_offline, tmp_path):
    from safetensors.numpy import save_file

    save_file({name: value.astype(np.float16) for name, value in small_resnet_weights().items()}, tmp_path / "w")
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        for colour in "red", "green", "blue":
            Image.new("RGB", (224, 224), colour).save(tmp_path / f"{colour}.jpg")
            tar.add(tmp_path / f"{colour}.jpg", f"{colour}.jpg")
    flags = ["--weights", tmp_path / "w", "--device", "cpu", "--batch", "2"]
    assert run_offline("bench.accuracy", tmp_path / "photos.tar", *flags).count("for 3 of 3 photos") == 2
    output = run_offline("bench.accuracy_int8", tmp_path / "photos.tar", *flags, "--peer", "MinMax")
    assert output.count(" of 2 photos") == 4
    assert "INT8 with max_error=0.03" in output


def test_the_seeded_resnet50_keeps_its_activations_alive_and_small():
    network = seeded_resnet50()
    assert sum(node.op_type == "Conv" for node in network.graph.node) == 53
    relus = [node.output[0] for node in network.graph.node if node.op_type == "Relu"]
    network.graph.output.extend(onnx.ValueInfoProto(name=name) for name in relus)
    for name, values in onnxruntime_outputs(network, {"image": normal(1, 3, 224, 224)}).items():
        assert np.mean(values > 0) > 0.25 and 1 < values.max() < 200, name


def misbehave(how):
    yield "ready"
    if how == "crash":
        os._exit(1)
    if how == "hang":
        time.sleep(600)
    raise ValueError("no such kernel")


@pytest.mark.parametrize(
    ("how", "timeout", "says"), [("raise", 60, "no such kernel"), ("crash", 60, "died"), ("hang", 0.1, "out of time")]
)
def test_a_benchmarks_worker_reports_its_failure(how, timeout, says):
    with contextlib.closing(Worker(misbehave, how)) as worker:
        assert worker.result(timeout=60) == "ready"
        worker.resume()
        with pytest.raises(WorkerError, match=says):
            worker.result(timeout)
