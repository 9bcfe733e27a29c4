"""Which models a pool joins requests for: those whose rows the build proves apart, and no near miss."""

import random

import numpy as np
import pytest

import trivet
from bench.models import seeded_resnet_weights
from examples.resnet import resnet_to_onnx
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse

CONSTANTS = {
    "w": normal(4, 4),
    "v": normal(4),
    "filter": normal(4, 4, 3),
    "zero": np.array([0]),
    "one": np.array([1]),
    "minus": np.array([-1]),
    "least": np.array([-(2**62)]),
    "axis0": np.array(0),
    "axis1": np.array(1),
    "heads": np.array([0, 0, 2, -1]),
    "same": np.array([0, 0, 4]),
    "flat": np.array([-1, 4]),
    "order": np.array([3, 1, 0, 2]),
    "pads": np.array([0, 1, 0, 0, 0, 0]),
    "shift": np.array([1, 0, 0, -1, 0, 0]),
}
# Reads x again, flattened, at the places that a formula gives from each row's number i and each position's number j.
BY_PLACE = """s = Shape (x)  n = Gather (s, axis0)  length = Gather (s, axis1)  rows = Range (axis0, n, axis1)
    i = Unsqueeze (rows, one)  j = Range (axis0, length, axis1)  {}  f = Reshape (x, flat)  y = Gather (f, places)"""
BY_PAIR = """s = Shape (x)  n = Gather (s, axis0)  {}  i = Unsqueeze (rows, one)  j = Sub (i, i)
    pairs = Concat <axis = 1> (i, j)  y = GatherND (x, pairs)"""
# Each is from x [n, s, 4] to y.
APART = {
    "products": "p = MatMul (x, w)  y = Add (p, v)",
    "a norm": "y = LayerNormalization (x, v)",
    "a norm of an image": """t = Transpose <perm = [0, 2, 1]> (x)  u = Unsqueeze (t, minus)
        y = InstanceNormalization (u, v, v)""",
    "a convolution and a pool": """t = Transpose <perm = [0, 2, 1]> (x)  c = Conv <pads = [1, 1]> (t, filter)
        y = MaxPool <kernel_shape = [2], pads = [1, 0]> (c)""",
    "attention": """h = Reshape (x, heads)  q = Transpose <perm = [0, 2, 1, 3]> (h)
        k = Transpose <perm = [0, 2, 3, 1]> (h)  p = MatMul (q, k)  a = Softmax (p)  o = MatMul (a, q)
        t = Transpose <perm = [0, 2, 1, 3]> (o)  y = Reshape (t, same)""",
    "rows flattened and back": "s = Shape (x)  f = Reshape (x, flat)  p = MatMul (f, w)  y = Reshape (p, s)",
    "the sequence first and back": """t = Transpose <perm = [1, 0, 2]> (x)  s = Shape (t)  f = Reshape (t, flat)
        p = MatMul (f, w)  r = Reshape (p, s)  y = Transpose <perm = [1, 0, 2]> (r)""",
    "a class token": """n = Shape <end = 1> (x)  s = Concat <axis = 0> (n, one, one)  t = Expand (v, s)
        y = Concat <axis = 1> (t, x)""",
    "other axes": """c = CumSum (x, axis1)  g = Gather <axis = 2> (c, order)  p = Pad (g, pads)
        r = Slice (p, minus, least, one, minus)  y = ReduceMax (r, one)""",
    "each row's own places": BY_PLACE.format("first = Mul (i, length)  places = Add (first, j)"),
    "each row's own number": BY_PAIR.format("rows = Range (axis0, n, axis1)"),
    "the length": "s = Shape (x)  n = Gather (s, axis1)  f = Cast <to = 1> (n)  y = Div (x, f)",
    "the largest": "y, i = TopK (x, one)",
}
MIXED = {
    "a softmax of the batch": "y = Softmax <axis = 0> (x)",
    "the batch's mean": "m = ReduceMean (x, zero)  y = Sub (x, m)",
    "dynamic quantisation": "q, scale, z = DynamicQuantizeLinear (x)  y = DequantizeLinear (q, scale, z)",
    "rows reversed": "y = Slice (x, minus, least, zero, minus)",
    "rows shifted": "y = Pad (x, shift)",
    "a running sum of rows": "y = CumSum (x, axis0)",
    "the number of rows": "n = Shape <end = 1> (x)  f = Cast <to = 1> (n)  y = Div (x, f)",
    "each row's number": """s = Shape (x)  n = Gather (s, axis0)  i = Range (axis0, n, axis1)  f = Cast <to = 1> (i)
        m = ReduceMax <keepdims = 0> (x, one)  k = ReduceMax <keepdims = 0> (m, one)  y = Add (k, f)""",
    "attention among rows": """t = Transpose <perm = [1, 0, 2]> (x)  k = Transpose <perm = [1, 2, 0]> (x)
        p = MatMul (t, k)  o = MatMul (p, t)  y = Transpose <perm = [1, 0, 2]> (o)""",
    "a reshape in place of a transpose": "s = Shape (x)  t = Transpose <perm = [1, 0, 2]> (x)  y = Reshape (t, s)",
    "two orders of the rows": """s = Shape (x)  t = Transpose <perm = [1, 0, 2]> (x)  a = Reshape (t, flat)
        b = Reshape (x, flat)  c = Add (a, b)  y = Reshape (c, s)""",
    "rows that index the batch": """m = ReduceMax <keepdims = 0> (x, one)  a = ArgMax <axis = 1, keepdims = 0> (m)
        i = Mul (a, axis0)  y = Gather (x, i)""",
    "places in other rows": BY_PLACE.format("places = Add (i, j)"),
    "places in the row before": BY_PLACE.format("first = Mul (i, length)  places = Sub (first, j)"),
    "another row's number": BY_PAIR.format(
        "last = Sub (n, axis1)  up = Range (axis0, n, axis1)  rows = Sub (last, up)"
    ),
    "the rows second": "y = Transpose <perm = [1, 0, 2]> (x)",
    "twice the rows": "y = Concat <axis = 0> (x, x)",
}


def model_of(body):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    model = parse(f"(float[n, s, 4] x) => (float y) {{ {body} }}", **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("case", [*APART, *MIXED])
def test_each_request_gets_what_it_would_alone(case):
    model = model_of((APART | MIXED)[case])
    requests = [{"x": normal(rows, 3, 4, seed=seed)} for seed, rows in enumerate([2, 1, 3])]
    with trivet.Pool(compile_exact(model, "cpu"), max_delay=600) as pool:
        futures = [pool.submit(inputs) for inputs in requests]
    for future, inputs in zip(futures, requests, strict=True):
        assert_same(future.result(0), onnxruntime_outputs(model, inputs))
    assert pool.statistics.runs == (1 if case in APART else 3)


def test_random_rows_are_not_joined():
    assert trivet.Pool(compile_exact(model_of("y = RandomUniformLike <seed = 1.0> (x)"), "cpu")).max_batch == 1


def test_the_proof_is_saved_with_the_engine(tmp_path):
    network = resnet_to_onnx(seeded_resnet_weights((1, 1), 8), "batch")
    compile_exact(network, "cpu").save(tmp_path / "engine")
    assert trivet.Pool(trivet.load(tmp_path / "engine")).max_batch == 32


def random_shuffle(seed):
    """A chain from x [n, 2, 2, 2] back to that shape. With sizes all alike, any axis can be mistaken for the rows."""
    pick = random.Random(seed)
    lines, constants, shapes = ["t0 = Identity (x)"], {}, [[-1, 2, 2, 2]]

    def constant(value):
        constants[name := f"c{len(constants)}"] = np.array(value)
        return name

    def add(operation, *operands, shape=None):
        lines.append(f"t{len(shapes)} = {operation} ({', '.join([f't{len(shapes) - 1}', *operands])})")
        shapes.append(shape or shapes[-1])

    for _ in range(pick.randint(2, 6)):
        shape, kind = shapes[-1], pick.randrange(7)
        axis = pick.randrange(len(shape))
        if kind < 2:
            order = pick.sample(range(len(shape)), len(shape))
            add(f"Transpose <perm = {order}>", shape=[shape[each] for each in order])
        elif kind < 4:
            target = [-1, *pick.choice([[], [2], [4], [8], [2, 2], [2, 4], [2, 2, 2]])]
            pick.shuffle(target)
            add("Reshape", constant(target), shape=target)
        elif kind == 4:
            add("CumSum", constant(axis))
        elif kind == 5:
            add("Slice", constant([-1]), constant([-(2**62)]), constant([axis]), constant([-1]))
        else:
            add("Add", f"t{pick.choice([index for index, each in enumerate(shapes) if each == shape])}")
    axis = shapes[-1].index(-1)
    if pick.random() < 0.7:
        add(f"Transpose <perm = {[axis, *(each for each in range(len(shapes[-1])) if each != axis)]}>")
    lines.append(f"y = Reshape (t{len(shapes) - 1}, {constant(shapes[0])})")
    return parse(f"(float[n, 2, 2, 2] x) => (float[n, 2, 2, 2] y) {{ {'  '.join(lines)} }}", **constants)


def test_no_random_shuffle_is_joined_wrongly(full):
    seeds, joined = range(3000 if full else 100), 0
    requests = [{"x": normal(rows, 2, 2, 2)} for rows in (1, 3, 2)]
    for seed in seeds:
        model = compile_exact(random_shuffle(seed), "cpu", threads=1)
        with trivet.Pool(model, max_delay=600) as pool:
            futures = [pool.submit(inputs) for inputs in requests]
        for future, inputs in zip(futures, requests, strict=True):
            assert_same(future.result(0), model.run(inputs))
        joined += pool.statistics.runs == 1
    assert 0.1 < joined / len(seeds) < 0.9
