"""cuBLASLt as a tactic: where it may compete, and that an engine in which it wins is right."""

import logging
import re

import numpy as np
import pytest

import trivet
from command_helpers import Command
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error
from timing_caches import with_tactics

WEIGHTS = {"w": normal(64, 40) / 8, "b": normal(40), "each_row": normal(3, 1, 1)}
SHAPES = {"x": ((3, 1, 64), (3, 50, 64), (3, 200, 64)), "r": ((3, 1, 40), (3, 50, 40), (3, 200, 40))}
HALVES = {"input_formats": {"*": "fp16"}, "output_formats": {"*": "fp16"}}


def model_of(epilogue, **weights):
    graph = f"(float[3, n, 64] x, float[3, n, 40] r) => (y) {{ s = MatMul (x, w) {epilogue} }}"
    return parse(graph, **WEIGHTS | weights)


def build(model, **options):
    options = {"device": "cuda", "precision": "fp16", "shapes": SHAPES, "cublas_lt": True} | HALVES | options
    return trivet.compile(model.SerializeToString(), **options)


def assert_right(engine, model):
    for rows in (50, 50, 50, 1, 200, 50):
        inputs = {"x": normal(3, rows, 64), "r": normal(3, rows, 40)}
        found = engine.run({name: array.astype(np.float16) for name, array in inputs.items()})["y"]
        assert relative_error(found.astype(np.float32), onnxruntime_outputs(model, inputs)["y"]) < 2e-3


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("only a GPU runs cuBLASLt")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    "epilogue", ["y = Identity (s)", "y = Add (s, b)", "y = Add (r, s)", "t = Add (b, s) y = Add (t, r)"]
)
def test_an_engine_in_which_it_wins(epilogue, monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    model, cache = model_of(epilogue), trivet.TimingCache()
    assert_right(build(model, timing_cache=cache), model)
    engine = build(model, timing_cache=with_tactics(cache, lambda _: "cublas_lt_0"), error_on_timing_cache_miss=True)
    assert [step.tactic for step in engine.steps] == ["cublas_lt_0"]
    assert_right(engine, model)

    engine.save(tmp_path / "engine")
    loaded, changed = trivet.load(tmp_path / "engine"), normal(64, 40, seed=1) / 8
    loaded.refit({"w": changed})
    assert_right(loaded, model_of(epilogue, w=changed))

    monkeypatch.setenv("TRIVET_CUBLAS_LT", str(tmp_path / "absent.so"))
    with pytest.raises(trivet.Error, match=r"node_of_s.*absent\.so"):
        trivet.load(tmp_path / "engine")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    "epilogue",
    ["y = Relu (s)", "y = Sub (s, r)", "y = Add (s, s)", "y = Add (s, each_row)", "t = Add (s, r) y = Add (t, r)"],
)
def test_it_does_not_compete_for_other_epilogues(epilogue, caplog):
    caplog.set_level(1, "trivet")
    model = model_of(epilogue)
    assert_right(build(model), model)
    assert "Timed" in caplog.text
    assert "cublas_lt" not in caplog.text


@pytest.mark.usefixtures("nvrtc", "driver")
@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({}, r"absent\.so, which cannot be loaded"),
        ({"device": None, "target": "sm_90"}, "must be timed on the GPU"),
    ],
)
def test_a_build_goes_on_without_it(options, why, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TRIVET_CUBLAS_LT", str(tmp_path / "absent.so"))
    engine = build(model_of("y = Add (s, b)"), **options)
    assert not any("cublas" in step.tactic for step in engine.steps)
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert any(re.search(f"cuBLASLt does not compete: .*{why}", warning) for warning in warnings)


@pytest.mark.usefixtures("nvrtc")
def test_the_command_takes_it_as_a_tactic_source(trivet_command, tmp_path):
    command = Command(trivet_command, tmp_path)
    command.write("m.onnx", parse("(float[8, 64] x) => (y) { y = MatMul (x, w) }", w=WEIGHTS["w"]))
    flags = ["--onnx=m.onnx", "--target=sm_90"]
    assert "cuBLASLt" in command.passes(*flags, "--tacticSources=-CUDNN,+cublas_lt").stderr
    assert "cuBLASLt" not in command.passes(*flags, "--tacticSources=+CUBLAS,-CUBLAS_LT").stderr
    assert "+ or -" in command.fails(*flags, "--tacticSources=CUBLAS_LT")
    assert "CUBLAS_LT" in command.fails(*flags, "--tacticSources=+BLAS")
