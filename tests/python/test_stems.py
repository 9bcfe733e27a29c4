"""A first convolution and its max pool in one kernel, which on Hopper may also convert the model's input."""

import re

import numpy as np
import pytest

import trivet
from command_helpers import reported_steps
from onnx_helpers import filter_of, normal, onnxruntime_outputs, parse, relative_error

TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2, "int8": 5e-2}
POOL = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"
AS_IT_IS = "i = Identity (x)"
TOO_LONG = "s0 = Neg (x) " + " ".join(f"s{k + 1} = Neg (s{k})" for k in range(22)) + " i = Neg (s22)"
NORMALISED = """l = Cast <to = 1> (x) m = Sub (l, mean) d = Div (m, deviation)
    i = Transpose <perm = [0, 3, 1, 2]> (d)"""
# The largest gives each warpgroup several patches.
SIZES = [(1, 7, 9), (90, 101, 98), (96, 110, 111)]


def stem(taps=7, stride=2, inputs=3, channels=64, pool=POOL, then="LeakyRelu <alpha = 0.5>", also=""):
    def with_input(first):
        port = f"uint8[n, h, w, {inputs}]" if "Cast" in first else f"float[n, {inputs}, h, w]"
        graph = f"""({port} x) => (y {", z" if also else ""}) {{ {first}
            c = Conv <strides = [{stride}, {stride}], pads = {[taps // 2] * 4}> (i, f, b) r = {then} (c)
            p = MaxPool <strides = [2, 2], {pool}> (r) y = Conv (p, last) {also} }}"""
        weights = {"f": filter_of(channels, inputs, taps, taps), "b": normal(channels)}
        weights |= {"mean": 120 + 9 * normal(inputs), "deviation": 60 + normal(inputs)}
        return parse(graph, other=filter_of(8, inputs, 7, 7), last=filter_of(16, channels, 1, 1), **weights)

    return with_input


STEMS = {
    "resnet's": (stem(), "fp16"),
    "signed bytes": (stem(), "int8"),
    "unsigned bytes": (stem(channels=96, then="Relu"), "int8"),
    "a pool that overhangs": (stem(3, 2, channels=24, pool="kernel_shape = [3, 3], pads = [2, 0, 1, 2]"), "bf16"),
    "a pool of 2x2": (stem(3, 1, channels=40, pool="kernel_shape = [2, 2], pads = [1, 0, 0, 1]"), "fp16"),
    "cells of three pieces": (stem(3, 2, inputs=5, channels=32), "fp16"),
    "a depth that ends in half a step": (stem(5), "int8"),
}


def input_for(model, n, h, w):
    axes = model.graph.input[0].type.tensor_type.shape.dim
    if axes[3].dim_value:
        return np.random.default_rng(n).integers(0, 256, (n, h, w, axes[3].dim_value), np.uint8)
    return normal(n, axes[1].dim_value, h, w)


def build(model, precision, sizes=(SIZES[0], SIZES[-1], SIZES[-1]), **options):
    if precision == "int8":
        options |= {"calibration": [{"x": input_for(model, 4, *sizes[-1][1:])}], "calibration_method": "minmax"}
    shapes = {"x": [input_for(model, *size).shape for size in sizes]}
    return trivet.compile(model.SerializeToString(), precision=precision, shapes=shapes, **options)


def stem_kernel(engine):
    """Its kind, and how many steps it does."""
    tactics = " ".join(step.tactic for step in engine.steps)
    found = re.search(r"(\w+)_stem_wgmma\w+( in_previous_step)*", tactics)
    return found and (found[1], len(found[0].split()))


def check(engine, model, precision, sizes):
    for size in sizes:
        inputs = {"x": input_for(model, *size)}
        assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < TOLERANCES[precision]


def on_gpu(engine, folder):
    engine.save(folder / "engine")
    return trivet.load(folder / "engine")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("name", "first", "kernel"),
    [pytest.param(name, AS_IT_IS, ("converting", 3), id=name) for name in STEMS]
    + [pytest.param(name, TOO_LONG, ("pooled", 2), id=f"{name}, converted apart") for name in STEMS]
    + [pytest.param(name, NORMALISED, ("converting", 3), id=f"{name}, of photos") for name in list(STEMS)[:2]],
)
def test_it_is_right_at_every_size(name, first, kernel, tmp_path):
    with_input, precision = STEMS[name]
    model = with_input(first)
    engine = build(model, precision, target="sm_90")
    assert stem_kernel(engine) == kernel
    check(on_gpu(engine, tmp_path), model, precision, SIZES)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("first", [AS_IT_IS, NORMALISED], ids=["planes", "photos"])
def test_it_converts_a_single_image(first, tmp_path):
    model, size = stem()(first), (1, 301, 250)
    engine = build(model, "fp16", [size] * 3, target="sm_90")
    assert stem_kernel(engine) == ("converting", 3)
    check(on_gpu(engine, tmp_path), model, "fp16", [size])


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", ["resnet's", "signed bytes", "a pool of 2x2"])
def test_other_gpus_pool_in_strips(name, monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CUDA_KERNELS", "ampere")
    with_input, precision = STEMS[name]
    model = with_input(AS_IT_IS)
    engine = build(model, precision, target="sm_90")
    assert engine.steps[1].tactic.startswith("pooled_stem_lines")
    check(on_gpu(engine, tmp_path), model, precision, SIZES)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("target", "is_pooled"), [("sm_75", False), ("sm_80", True), ("sm_120", True)])
def test_strips_need_ampere(target, is_pooled):
    engine = build(stem()(AS_IT_IS), "fp16", [(128, 224, 224)] * 3, target=target)
    assert engine.steps[1].tactic.startswith("pooled_stem_lines") == is_pooled


@pytest.mark.usefixtures("gpu")
def test_the_padding_of_the_depth_does_not_spread_a_nan(tmp_path):
    model = STEMS["a pool of 2x2"][0](AS_IT_IS)
    engine = on_gpu(build(model, "fp16", target="sm_90"), tmp_path)
    x = input_for(model, *SIZES[-1])
    x[:, 0, 20, 21] = np.nan
    spoilt = np.isnan(engine.run({"x": x})["y"][0, 0])
    assert np.argwhere(spoilt).tolist() == [[10, 10], [10, 11], [11, 10], [11, 11]]


@pytest.mark.usefixtures("gpu")
def test_each_config_passes_the_tuners_check(monkeypatch, caplog):
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    caplog.set_level(1, "trivet")
    build(stem()(NORMALISED), "fp16", [(9, 61, 75)] * 3, device="cuda")
    assert len(set(re.findall(r"converting_stem\w+", caplog.text))) > 1


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("first", [AS_IT_IS, NORMALISED], ids=["planes", "photos"])
def test_estimates_have_it_convert_a_large_batch(first):
    assert stem_kernel(build(stem()(first), "fp16", [(128, 224, 224)] * 3, target="sm_90")) == (
        "converting",
        3,
    )


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("last", "quick", "exact"), [("Identity", 3, 0), ("Floor", 0, 8)])
def test_a_division_is_shared_only_where_its_last_bit_cannot_matter(last, quick, exact, tmp_path):
    first = NORMALISED.replace("d = Div (m, deviation)", f"q = Div (m, deviation) d = {last} (q)")
    build(stem()(first), "fp16", [(128, 224, 224)] * 3, target="sm_90", dump_kernels=tmp_path)
    source = (tmp_path / "kernel_000.cu").read_text()
    assert "struct Conversion" in source
    assert (source.count("quick_quotient("), len(re.findall(r"v\d+ / v\d+", source))) == (quick, exact)


NEAR_MISSES = {
    "a long function": stem()(TOO_LONG),
    "the cells are read again": stem(also="z = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (i, other)")(AS_IT_IS),
}


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_convert_apart(name):
    assert stem_kernel(build(NEAR_MISSES[name], "fp16", [(128, 224, 224)] * 3, target="sm_90")) == ("pooled", 2)


@pytest.mark.usefixtures("nvrtc", "driver")
def test_the_report_rates_the_kernel_by_its_products_precision(command, tmp_path):
    build(stem()(AS_IT_IS), "int8", [(2, 40, 40)] * 3, target="sm_90").save(tmp_path / "engine")
    first = reported_steps(command, "engine")[0]
    assert (first["tactic"].split("_")[0], first["precision"]) == ("converting", "int8")
