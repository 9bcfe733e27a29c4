"""What only the CPU does with images: its pools, chains of layers that share lines, and concatenations in place."""

import numpy as np
import pytest

import trivet
from onnx_helpers import (
    assert_close,
    assert_same,
    compile_exact,
    filter_of,
    normal,
    onnxruntime_outputs,
    parse,
    relative_error,
)


@pytest.fixture(params=["baseline", "avx2", "amx"])
def _each_instruction_set(request, monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_ISA", request.param)


def tactics_of(engine):
    return [step.tactic for step in engine.steps]


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize(
    ("node", "tactic"),
    [
        ("MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", "max pool"),
        (
            "MaxPool<kernel_shape = [2, 3], strides = [3, 2], dilations = [2, 3], pads = [1, 2, 0, 1], ceil_mode = 1>",
            "max pool",
        ),
        ("MaxPool<kernel_shape = [13, 13], pads = [6, 6, 6, 6]>", "max pool"),
        ("AveragePool<kernel_shape = [3, 2], strides = [1, 2], pads = [2, 1, 1, 0]>", "sum pool"),
    ],
)
def test_pools(node, tactic):
    for channels in 5, 83:
        model = parse(f"(float[2, {channels}, 9, 11] x) => (y) {{ y = {node}(x) }}")
        engine, inputs = compile_exact(model, "cpu"), {"x": normal(2, channels, 9, 11)}
        assert tactic in tactics_of(engine)
        assert_same(engine.run(inputs), onnxruntime_outputs(model, inputs))


def test_a_nan_is_the_largest_in_its_window():
    x = normal(1, 16, 4, 4)
    x[0, range(4), [0, 0, 1, 1], [0, 1, 0, 1]] = np.nan
    model = parse("(float[1, 16, 4, 4] x) => (y) { y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) }")
    np.testing.assert_array_equal(
        compile_exact(model, "cpu").run({"x": x})["y"], x.reshape(1, 16, 2, 2, 2, 2).max((3, 5))
    )


CENTRES = {
    "3x3": "Conv<group = 72, pads = [1, 1, 1, 1]>(b, three)",
    "5x5, strided": "Conv<group = 72, pads = [1, 2, 2, 0], strides = [2, 2]>(b, five)",
    "skipping lines": "Conv<group = 72, pads = [4, 1, 5, 1], strides = [5, 1]>(b, three)",
    "dilated down": "Conv<group = 72, pads = [2, 1, 2, 1], dilations = [2, 1]>(b, three)",
    "pool": "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)",
}


def steps_run(model, inputs, threads, monkeypatch, capfd):
    """The outputs, and the lines of TRIVET_CPU_STEP_TIMES."""
    monkeypatch.setenv("TRIVET_CPU_STEP_TIMES", "1")
    outputs = compile_exact(model, "cpu", threads=threads).run(inputs)
    return outputs, capfd.readouterr().err


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("centre", CENTRES)
@pytest.mark.parametrize("also", ["", ", b", ", c"], ids=["whole", "first is read", "second is read"])
def test_a_chain_gives_the_bits_of_its_layers(centre, also, monkeypatch, capfd):
    nodes = f"""first = Conv(x, narrow) a = Conv(first, widen) gate = Sigmoid(a) b = Mul(a, gate) c = {CENTRES[centre]}
                d = Conv(c, project) y = Relu(d)"""
    weights = {"narrow": filter_of(20, 8, 1, 1), "widen": filter_of(72, 20, 1, 1), "project": filter_of(20, 72, 1, 1)}
    weights |= {"three": filter_of(72, 1, 3, 3), "five": filter_of(72, 1, 5, 5)}
    model = parse(f"(float[3, 8, 47, 45] x) => (y{also}) {{ {nodes} }}", **weights)
    inputs = {"x": normal(3, 8, 47, 45)}
    apart, steps = steps_run(model, inputs, 16, monkeypatch, capfd)
    assert "chain" not in steps
    assert_same(apart, onnxruntime_outputs(model, inputs))
    for threads in 1, 2:
        together, steps = steps_run(model, inputs, threads, monkeypatch, capfd)
        assert also or "chain from direct" in steps
        assert_same(together, apart, rtol=0, atol=0)


JOINS = {
    "two products": ("j = Concat<axis = 1>(a, b)", 0),
    "a pool of a part": ("p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a) j = Concat<axis = 1>(a, p)", 0),
    "nested": ("i = Concat<axis = 1>(a, b) c = Conv(i, w) j = Concat<axis = 1>(c, i)", 0),
    "one part twice": ("j = Concat<axis = 1>(a, a)", 1),
    "a function of a part": ("n = Neg(a) j = Concat<axis = 1>(n, a, b)", 1),
    "the input": ("j = Concat<axis = 1>(b, x)", 1),
    "a part of two": ("i = Concat<axis = 1>(a, b) c = Conv(i, w) j = Concat<axis = 1>(c, b)", 1),
    "along the lines": ("j = Concat<axis = 2>(a, a)", None),
    "a part that is flattened too": (
        "j = Concat<axis = 1>(a, b) f = Flatten(b) t, places = TopK(f, one)",
        None,
    ),
}


@pytest.mark.parametrize("name", JOINS)
def test_parts_are_written_into_their_concatenation(name):
    nodes, copies = JOINS[name]
    weights = {"u": filter_of(7, 5, 3, 3), "v": filter_of(18, 5, 1, 1), "w": filter_of(6, 25, 1, 1), "one": [1]}
    model = parse(
        f"""(float[n, 5, h, 6] x) => (y{", t" if "TopK" in nodes else ""}) {{
            a = Conv<pads = [1, 1, 1, 1]>(x, u) b = Conv(x, v) {nodes}
            y = MaxPool<kernel_shape = [2, 2]>(j) }}""",
        **weights,
    )
    engine = compile_exact(model, "cpu")
    # The other two loops change the layouts of the input and of the output.
    assert copies is None or tactics_of(engine).count("loop") == copies + 2
    for shape in (1, 5, 2, 6), (3, 5, 9, 6):
        assert_close(engine, model, {"x": normal(*shape)})


def test_an_engine_for_bf16_runs_on_any_processor(monkeypatch, tmp_path):
    nodes = "a = Conv<pads = [1, 1, 1, 1]>(x, u) b = Relu(a) c = Conv<group = 2, strides = [2, 1]>(b, v) y = Tanh(c)"
    model = parse(f"(float[2, 3, 13, 9] x) => (y) {{ {nodes} }}", u=filter_of(70, 3, 3, 3), v=filter_of(90, 35, 2, 2))
    engine = trivet.compile(model.SerializeToString(), device="cpu", precision="bf16")
    if "direct bf16" not in tactics_of(engine):
        pytest.skip("this processor has no dot products of BF16")
    engine.save(tmp_path / "model.engine")
    inputs = {"x": normal(2, 3, 13, 9)}
    for cap in "amx", "avx512vnni", "avx2", "baseline":
        monkeypatch.setenv("TRIVET_CPU_ISA", cap)
        got = trivet.load(tmp_path / "model.engine").run(inputs)["y"]
        assert 1e-4 < relative_error(got, onnxruntime_outputs(model, inputs)["y"]) < 1e-2


@pytest.mark.parametrize(
    ("node", "x", "w"),
    [("MatMul", [15, 33], [33, 33]), ("MatMul", [12, 1], [1, 100]), ("Conv<group = 2>", [1, 6, 9, 9], [40, 3, 3, 3])],
)
def test_a_bf16_filter_of_odd_depth_takes_nothing_from_the_run_before(node, x, w):
    nodes = f"a = {node}(x, w) b = Softmax(a) c = Softmax<axis = 0>(b) y = Add(b, c)"
    model = parse(f"(float{x} x, float{w} w) => (y) {{ {nodes} }}")
    engine = trivet.compile(model.SerializeToString(), device="cpu", precision="bf16")
    if "direct bf16" not in tactics_of(engine):
        pytest.skip("this processor has no dot products of BF16")
    inputs = {"x": normal(*x), "w": filter_of(*w)}
    engine.run({name: np.full_like(value, np.nan) for name, value in inputs.items()})
    assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < 2e-2
