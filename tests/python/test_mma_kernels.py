"""Every config of the kernels for other GPUs, run on the one that is here. Each case costs about ten compilations."""

import numpy as np
import pytest

import test_convolution_sweep as sweep
import test_fused_attention as attention
import test_integer_products as integers
from onnx_helpers import normal, parse, relative_error


@pytest.fixture(autouse=True)
def use_kernels(kernels, gpu, monkeypatch):
    monkeypatch.setenv("TRIVET_CUDA_KERNELS", kernels)
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")


def uses(engine, tactic):
    return any(step.tactic.startswith(tactic) for step in engine.steps)


@pytest.mark.parametrize(
    ("kernels", "name", "precision"),
    [
        ("ampere", "deep and wide", "fp16"),
        ("ampere", "stem", "fp16"),
        ("ampere", "two odd terms", "tf32"),
        ("turing", "large ragged patches", "fp16"),
    ],
)
def test_convolution(kernels, name, precision):
    assert uses(sweep.Target("cuda", precision).check_convolution(sweep.CONVOLUTIONS[name]), "mma")


@pytest.mark.parametrize(("kernels", "name"), [("ampere", "narrow groups"), ("turing", "pointwise and odd")])
def test_integers(kernels, name):
    integers.check_conv_integer(integers.Target("cuda"), integers.CONVOLUTIONS[name])


@pytest.mark.parametrize("kernels", ["ampere"])
def test_a_batch_of_products_in_bf16(kernels):
    model = parse("(float[2, 3, 70, 33] a, float[1, 3, 33, 29] b) => (y) { y = MatMul(a, b) }")
    engine = sweep.Target("cuda", "bf16").compile(model)
    a, b = normal(2, 3, 70, 33), normal(1, 3, 33, 29)
    assert uses(engine, "mma")
    assert relative_error(engine.run({"a": a, "b": b})["y"], a @ b) < attention.LIMITS["bf16"]


@pytest.mark.parametrize(
    ("kernels", "depth", "features", "queries", "keys", "precision"),
    [("ampere", 64, 64, 197, 197, "fp16"), ("ampere", 40, 40, 60, 45, "tf32"), ("turing", 5, 3, 601, 9, "fp16")],
)
def test_attention(kernels, depth, features, queries, keys, precision):
    mask = attention.additive(attention.keep(2, 1, queries, keys))
    case = attention.scored(attention.ADDED, mask, depth=depth, features=features, queries=queries, keys=keys)
    case.weights["scale"] = np.float32(depth**-0.5)
    assert uses(case.check("cuda", precision), "attention_mma")
