"""C++ programs that build and run engines, compiled against the installed headers and library."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_helpers import normal, onnxruntime_outputs, parse

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ("version7", "version10")
DIGITS = """(float[1, 1, 28, 28] image) => (float[1, 10] scores) {
    a = Conv (image, w)
    b = Relu (a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Flatten (c)
    scores = MatMul (d, v)
}"""


def call(*command, device=""):
    result = subprocess.run(command, env=os.environ | {"TRIVET_DEVICE": device}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["engines", "layers"])
def test_the_interface_works_from_cpp11(shim, tmp_path, name):
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", f"-I{shim}/include", f"-L{shim}/lib"]
    source, program = ROOT / f"tests/tensorrt/{name}.cpp", tmp_path / name
    call(os.environ.get("CXX", "c++"), source, *flags, f"-Wl,-rpath,{shim}/lib", "-lnvinfer", "-o", program)
    onnx.save(
        parse("(float[n, 2] x) => (float[n, 2] y) { y = Add (x, b) }", b=np.float32([10, 20])), tmp_path / "model"
    )
    call(program, tmp_path / "model", device="cpu")


@pytest.fixture(scope="module")
def examples(shim, tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    folder = tmp_path_factory.mktemp("mnist")
    call("cmake", "-S", ROOT / "examples/tensorrt/mnist", "-B", folder, f"-DCMAKE_PREFIX_PATH={shim}")
    call("cmake", "--build", folder, "--parallel", "2")
    return folder


def assert_each_reads(examples, device, folder, model, images, digits):
    """Each program builds and reads the first image; new processes of both then load its engine for the others."""
    for index, image in enumerate(images):
        image.astype(np.float32).tofile(folder / f"{index}.bin")
    for builder in PROGRAMS:
        engine = folder / f"{builder}.engine"
        assert call(examples / builder, folder / "0.bin", engine, model, device=device) == f"digit {digits[0]}\n"
        for index, program in enumerate((builder, *PROGRAMS)):
            assert (
                call(examples / program, folder / f"{index}.bin", engine, device=device) == f"digit {digits[index]}\n"
            )


def test_the_examples_agree_with_onnx_runtime(examples, device, tmp_path):
    dense = normal(8, 144, 10) / 30
    dense -= dense.mean(1, keepdims=True)  # Or one digit would always win.
    model = parse(DIGITS, w=normal(8, 1, 5, 5) / 5, v=dense.reshape(-1, 10))
    onnx.save(model, tmp_path / "digits.onnx")
    # One for each of three digits, by a margin that FP16 keeps.
    images = {}
    for image in normal(200, 1, 1, 28, 28):
        (scores,) = onnxruntime_outputs(model, {"image": image})["scores"]
        if np.diff(np.sort(scores))[-1] > 0.2:
            images[scores.argmax()] = image
        if len(images) == 3:
            break
    assert_each_reads(examples, device, tmp_path, tmp_path / "digits.onnx", images.values(), list(images))


def test_the_examples_read_mnist(examples, device, shared_data, tmp_path):
    data = np.load(shared_data / "mnist_test.npz")
    assert_each_reads(examples, device, tmp_path, shared_data / "mnist.onnx", data["images"][:3] / 255, data["labels"])
