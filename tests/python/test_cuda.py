"""What only a real GPU can show: every tactic's results, graph replay and the timing cache."""

import logging

import numpy as np
import pytest

import trivet
from bench.models import seeded_resnet_weights
from examples.resnet import resnet_to_onnx
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(scope="module")
def small_resnet():
    return resnet_to_onnx(seeded_resnet_weights((2, 1, 1, 1), width=32), "batch")


def compile_for_gpu(model, precision="fp16", **options):
    return trivet.compile(model.SerializeToString(), device="cuda", precision=precision, **options)


def batches(least, optimum, most):
    return {"image": [(n, 3, 224, 224) for n in (least, optimum, most)]}


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_every_tactic_is_right_in_a_network(small_resnet, precision, monkeypatch):
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    engine = compile_for_gpu(small_resnet, precision, shapes=batches(1, 3, 9))
    _input_conversion, *steps = engine.steps
    assert sum(step.tactic != "loop" and "pool" not in step.name for step in steps) == 17
    for batch in (3, 1, 9, 2):
        inputs = {"image": normal(batch, 3, 224, 224)}
        first = engine.run(inputs)["logits"]
        assert relative_error(first, onnxruntime_outputs(small_resnet, inputs)["logits"]) < 3e-3
        # Later runs replay a graph whose kernels overlap in one arena: a race would change a bit.
        for _ in range(20):
            np.testing.assert_array_equal(engine.run(inputs)["logits"], first)


def test_tf32_rounds_its_operands_and_fp32_is_exact():
    model = parse("(float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=np.eye(64, dtype=np.float32))
    x = np.full((8, 64), 1 + 2**-10 - 2**-13, np.float32)
    np.testing.assert_array_equal(compile_for_gpu(model, "tf32").run({"x": x})["y"], 1 + 2**-10)
    np.testing.assert_array_equal(compile_for_gpu(model, "fp32").run({"x": x})["y"], x)


def test_a_full_timing_cache_times_nothing_and_gives_the_same_engine(small_resnet, tmp_path, caplog):
    options = {"shapes": batches(2, 2, 2), "timing_cache": tmp_path / "timings"}
    compile_for_gpu(small_resnet, **options).save(tmp_path / "first")
    with caplog.at_level(logging.INFO, "trivet"):
        compile_for_gpu(small_resnet, **options).save(tmp_path / "second")
    assert "Tuning 0 distinct problems" in caplog.text
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_addresses_may_change_on_every_run_and_the_caller_may_capture():
    torch = pytest.importorskip("torch")
    # Deep and narrow, so that the product is likely to be split over a cluster. It works on the caller's memory.
    w = normal(8192, 32) / 90
    engine = compile_for_gpu(parse("(float[4, 8192] x) => (float[4, 32] y) { y = MatMul(x, w) }", w=w), "tf32")
    stream = torch.cuda.Stream()
    runs = []
    with torch.cuda.stream(stream):
        for seed in range(6):
            shift = seed % 3 // 2  # Some addresses are not aligned.
            x = torch.zeros(4 * 8192 + 1, device="cuda")[shift : shift + 4 * 8192]
            x.copy_(torch.from_numpy(normal(4, 8192, seed=seed)).flatten())
            y = torch.zeros(4 * 32 + 1, device="cuda")[shift : shift + 4 * 32]
            engine.enqueue({"x": x.data_ptr(), "y": y.data_ptr()}, stream=stream.cuda_stream)
            runs.append((x, y))

        x, y = runs[0][0], torch.zeros(4 * 32, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            engine.enqueue({"x": x.data_ptr(), "y": y.data_ptr()}, stream=stream.cuda_stream)
        graph.replay()
        runs.append((x, y))
    torch.cuda.synchronize()
    for x, y in runs:
        assert relative_error(y.cpu().numpy().reshape(4, 32), x.cpu().numpy().reshape(4, 8192) @ w) < 2e-3


def test_an_image_of_any_size_needs_no_profile():
    nodes = "a = Conv<strides = [2, 2]>(x, v) b = Relu(a) y = Conv(b, w)"
    weights = {"v": normal(24, 3, 7, 7) / 12, "w": normal(8, 24, 5, 5) / 24}
    model = parse(f"(float[n, 3, h, w] x) => (float[n, 8, rows, columns] y) {{ {nodes} }}", **weights)
    engine = compile_for_gpu(model)
    for shape in [(1, 3, 15, 15), (3, 3, 100, 57), (1, 3, 600, 801)]:
        inputs = {"x": normal(*shape)}
        assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < 2e-3
