"""Every config of the kernels for other GPUs, run on the one that is here."""

import numpy as np
import pytest

import test_convolution_sweep as sweep
import test_fused_attention as attention
import test_integer_products as integers
from onnx_helpers import normal, parse, relative_error


@pytest.fixture(params=["ampere", "turing"])
def kernels(request, device, monkeypatch):
    if device != "cuda":
        pytest.skip("a test of the GPU")
    monkeypatch.setenv("TRIVET_CUDA_KERNELS", request.param)
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    return request.param


def needs_precision(kernels, precision):
    if kernels == "turing" and precision != "fp16":
        pytest.skip("Turing's tensor cores lack it")


def uses(engine, tactic):
    return any(step.tactic.startswith(tactic) for step in engine.steps)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("stem", "fp16"),
        ("large ragged patches", "fp16"),
        ("deep and wide", "fp16"),
        ("two odd terms", "fp16"),
        ("narrow groups", "fp16"),
        ("dilated and strided", "tf32"),
        ("two terms", "tf32"),
    ],
)
def test_convolution(kernels, name, precision):
    needs_precision(kernels, precision)
    assert uses(sweep.Target("cuda", precision).check_convolution(sweep.CONVOLUTIONS[name]), "mma")


@pytest.mark.parametrize("name", ["pointwise and odd", "dilated", "narrow groups"])
def test_integers(kernels, name):
    integers.check_conv_integer(integers.Target("cuda"), integers.CONVOLUTIONS[name])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_batch_of_products(kernels, precision):
    needs_precision(kernels, precision)
    model = parse("(float[2, 3, 70, 33] a, float[1, 3, 33, 45] b) => (y) { y = MatMul(a, b) }")
    engine = sweep.Target("cuda", precision).compile(model)
    a, b = normal(2, 3, 70, 33), normal(1, 3, 33, 45)
    assert uses(engine, "mma")
    assert relative_error(engine.run({"a": a, "b": b})["y"], a @ b) < attention.LIMITS[precision]


@pytest.mark.parametrize(
    ("depth", "features", "queries", "keys", "precision"),
    [
        (64, 64, 197, 197, "fp16"),
        (5, 3, 601, 9, "fp16"),
        (300, 300, 67, 131, "fp16"),
        (128, 128, 70, 261, "bf16"),
        (40, 40, 70, 77, "tf32"),
    ],
)
def test_attention(kernels, depth, features, queries, keys, precision):
    needs_precision(kernels, precision)
    mask = attention.additive(attention.keep(2, 1, queries, keys))
    case = attention.scored(attention.ADDED, mask, depth=depth, features=features, queries=queries, keys=keys)
    case.weights["scale"] = np.float32(depth**-0.5)
    assert uses(case.check("cuda", precision), "attention_mma")
