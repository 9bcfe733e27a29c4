"""What a build assumes of its weights' values, which no refit may break."""

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, precisions_of, relative_error

INPUTS = {"x": normal(8, 16)}
HALF = {"precision": "fp32", "layer_precisions": {"*": "fp16"}}


def plain(**changes):
    graph = """(float[8, 16] x) => (float[8, 16] y) {
        [plain] a = MatMul (x, w)
        r = Relu (a)
        [folded] b = MatMul (r, v)
        y = Mul (b, scale)
    }"""
    return parse(graph, **{"w": normal(16, 16), "v": normal(16, 16, seed=1), "scale": normal(16)} | changes)


def quantized(**changes):
    graph = """(float[8, 16] x) => (float[8, 16] y) {
        q = QuantizeLinear (x, scale, zero)
        d = DequantizeLinear (q, scale, zero)
        f = DequantizeLinear (w, scale, other_zero)
        y = MatMul (d, f)
    }"""
    weights = {"w": (normal(16, 16) * 30).astype(np.int8), "scale": np.float32(0.03)}
    return parse(graph, **weights | {"zero": np.int8(0), "other_zero": np.int8(3)} | changes)


def build(model, device, **options):
    return trivet.compile(model.SerializeToString(), device=device, **options)


def assert_computes(engine, model):
    assert relative_error(engine.run(INPUTS)["y"], onnxruntime_outputs(model, INPUTS)["y"]) < 5e-3


def with_outlier(value):
    w = normal(16, 16)
    w[2, 3] = value
    return w


@pytest.mark.parametrize("value", [65505, -1e9, np.inf, np.nan])
def test_a_filter_that_no_longer_fits_is_refused(device, value):
    engine = build(plain(), device, **HALF)
    for weights in {"w": with_outlier(value)}, plain(w=with_outlier(value)).SerializeToString():
        with pytest.raises(trivet.Error, match=r'weight "w" holds .* at element 35, .* -65504 to 65504\. Build a new'):
            engine.refit(weights)
    assert_computes(engine, plain())
    engine.refit({"w": with_outlier(-65504)})


def test_folded_weights_are_judged_by_their_product(device):
    engine = build(plain(), device, **HALF)
    large = {"v": normal(16, 16) * 1000, "scale": normal(16) * 1000}
    with pytest.raises(trivet.Error, match=r'the FP16 weights of "folded.* would be infinite .* Build a new engine'):
        engine.refit(large)
    assert_computes(engine, plain())
    balanced = {"v": normal(16, 16) * 1e6, "scale": normal(16) / 1e6}
    engine.refit(balanced)
    assert_computes(engine, plain(**balanced))


def test_a_stripped_engine_keeps_its_assumptions(device, tmp_path):
    build(plain(), device, strip_weights=True, **HALF).save(tmp_path / "engine")
    engine = trivet.load(tmp_path / "engine", device)
    for changes in {"w": with_outlier(1e5)}, {"scale": normal(16) * 1e6}:
        with pytest.raises(trivet.Error, match="Build a new engine"):
            engine.refit(plain(**changes).SerializeToString())
    assert not engine.has_weights
    engine.refit(plain().SerializeToString())
    assert_computes(engine, plain())


def test_a_kept_constant_cannot_become_a_mask(device):
    graph = """(float[8, 16] x) => (float[8, 16] y) {
        a = MatMul (x, w)
        fill = Constant <value = float {-4}> ()
        l = Less (a, x)
        y = Where (l, a, fill)
    }"""
    engine = build(parse(graph, w=normal(16, 16)), device, **HALF)
    with pytest.raises(trivet.Error, match=r'weight "fill" holds -1e\+09'):
        engine.refit({"fill": np.float32(-1e9)})
    engine.refit({"fill": np.float32(-60000)})
    assert engine.run(INPUTS)["y"].min() == -60000


def test_a_zero_point_that_was_dropped_stays_zero(device):
    engine = build(quantized(), device, precision="fp32")
    for weights in {"zero": np.int8(1)}, quantized(zero=np.int8(1)).SerializeToString():
        with pytest.raises(trivet.Error, match=r'weight "zero" holds 1 at element 0, .* being 0\.'):
            engine.refit(weights)
    engine.refit(quantized(other_zero=np.int8(0)).SerializeToString())
    assert_computes(engine, quantized(other_zero=np.int8(0)))


@pytest.fixture
def moved(device, nvrtc, tmp_path, monkeypatch):
    """Builds a portable engine for the other device, and loads it on this one."""
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))

    def move(model, **options):
        target = "sm_90" if device == "cpu" else "cpu"
        trivet.compile(model.SerializeToString(), target=target, portable=True, **options).save(tmp_path / "engine")
        return trivet.load(tmp_path / "engine", device)

    return move


@pytest.mark.parametrize("stripped", [False, True])
def test_a_rebuild_rests_on_no_stand_in(moved, stripped):
    for _ in "built", "cached":
        engine = moved(quantized(), precision="fp32", strip_weights=stripped)
        if stripped:
            engine.refit(quantized().SerializeToString())
        assert_computes(engine, quantized())
        with pytest.raises(trivet.Error, match='weight "zero"'):
            engine.refit({"zero": np.int8(1)})


def test_a_stripped_rebuild_leaves_wide_what_did_not_fit(moved):
    graph = "(float[8, 16] x) => (float[8, 16] y) { [fits] a = MatMul (x, v)  [does_not] y = MatMul (a, w) }"
    model = parse(graph, v=normal(16, 16), w=with_outlier(1e6))
    engine = moved(model, strip_weights=True, **HALF)
    assert (precisions_of(engine)["fits"], precisions_of(engine)["does_not"]) == ("float16", "float32")
    engine.refit(model.SerializeToString())
    assert_computes(engine, model)


def test_a_cached_rebuild_is_not_used_for_weights_that_break_it(driver, nvrtc, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))
    model = parse("(float[8, 16] x) => (float[8, 16] y) { y = MatMul (x, w) }", w=normal(16, 16))
    # A CPU has no FP16, so the original assumes nothing of the weight, and a refit may take it beyond that type.
    original = trivet.compile(model.SerializeToString(), device="cpu", portable=True, precision="fp16")
    for factor, precision in [(1, "float16"), (1e6, "tf32")]:
        original.refit({"w": normal(16, 16) * np.float32(factor)})
        original.save(tmp_path / "engine")
        assert trivet.load(tmp_path / "engine", "cuda").steps[-1].precision == precision


def test_a_rebuild_keeps_the_types_that_were_asked_for(moved):
    options = {
        "precision": "fp32",
        "layer_precisions": {"plain": "bf16", "folded": "int8"},
        "tensor_ranges": {"r": 12, "x": 4},
        "input_formats": {"x": "int8"},
        "output_formats": {"*": "fp16"},
    }
    engine = moved(plain(), **options)
    assert (precisions_of(engine)["plain"], precisions_of(engine)["folded"]) == ("bfloat16", "uint8")
    got = engine.run({"x": np.round(INPUTS["x"] * 127 / 4).astype(np.int8)})["y"]
    assert got.dtype == np.float16
    assert relative_error(got.astype(np.float32), onnxruntime_outputs(plain(), INPUTS)["y"]) < 0.03
