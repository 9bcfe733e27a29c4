"""ILoop and IIfConditional, against NumPy."""

import numpy as np
import pytest

import trivet as trt
from onnx_helpers import normal
from trt_helpers import build, new_config, new_network, run

Op, Out, Limit = trt.ElementWiseOperation, trt.LoopOutput, trt.TripLimit


class Writer:
    def __init__(self):
        self.builder, self.network = new_network()

    def input(self, name, *shape, dtype=trt.float32):
        return self.network.add_input(name, dtype, shape)

    def constant(self, value):
        return self.network.add_constant(value.shape, np.array(value)).get_output(0)

    def apply(self, op, a, b):
        return self.network.add_elementwise(a, b, op).get_output(0)

    def counted_loop(self, count):
        loop = self.network.add_loop()
        loop.add_trip_limit(self.constant(np.int32(count)) if isinstance(count, int) else count, Limit.COUNT)
        return loop

    def mark(self, **layers):
        for name, layer in layers.items():
            layer.get_output(0).name = name
            self.network.mark_output(layer.get_output(0))

    def build(self, *flags):
        return build(self.builder, self.network, *flags)

    def why_not_built(self):
        assert self.builder.build_serialized_network(self.network, new_config(self.builder)) is None
        return self.builder.logger.errors


def test_a_counted_loop_scans_and_stacks(trt_device):
    net = Writer()
    x, count = net.input("x", 2, 4), net.input("count", dtype=trt.int32)
    loop = net.counted_loop(count)
    loop.name = "scan"
    total = loop.add_recurrence(net.constant(np.zeros(2, np.float32)))
    column = loop.add_iterator(x, axis=1, reverse=True)
    following = net.apply(Op.SUM, total.get_output(0), column.get_output(0))
    total.set_input(1, following)
    stacked, backwards = (
        loop.add_loop_output(following, Out.CONCATENATE, 1),
        loop.add_loop_output(following, Out.REVERSE),
    )
    stacked.set_input(1, net.constant(np.int32(5)))
    backwards.set_input(1, count)
    net.mark(last=loop.add_loop_output(total.get_output(0), Out.LAST_VALUE), stacked=stacked, backwards=backwards)
    assert [net.network.get_output(i).shape for i in range(3)] == [(2,), (2, 5), (-1, 2)]
    assert (column.axis, column.reverse, stacked.kind, total.loop, loop.name) == (
        1,
        True,
        Out.CONCATENATE,
        loop,
        "scan",
    )
    assert net.network[0].type == trt.LayerType.TRIP_LIMIT

    config = new_config(net.builder)
    profile = net.builder.create_optimization_profile()
    profile.set_shape_input("count", [0], [2], [4])
    config.add_optimization_profile(profile)
    engine, value = build(net.builder, net.network, config=config), normal(2, 4)
    for turns in (0, 3, 4):
        got = run(engine, {"x": value, "count": np.int32(turns)})
        sums = value[:, ::-1][:, :turns].cumsum(1)
        np.testing.assert_allclose(got["last"], value[:, 4 - turns :].sum(1), atol=1e-6)
        np.testing.assert_allclose(got["stacked"], np.pad(sums, [(0, 0), (0, 5 - turns)]), atol=1e-6)
        np.testing.assert_allclose(got["backwards"], sums.T[::-1], atol=1e-6)


@pytest.mark.parametrize("most", [None, 3])
def test_a_while_loop_asks_before_each_turn(trt_device, most):
    net = Writer()
    loop = net.counted_loop(most) if most else net.network.add_loop()
    x = loop.add_recurrence(net.input("x"))
    loop.add_trip_limit(net.apply(Op.LESS, x.get_output(0), net.constant(np.float32(100))), Limit.WHILE)
    x.set_input(1, net.apply(Op.SUM, x.get_output(0), x.get_output(0)))
    net.mark(y=loop.add_loop_output(x.get_output(0), Out.LAST_VALUE))
    engine = net.build()
    got = [run(engine, {"x": np.float32(start)})["y"] for start in (1, 30, 500)]
    assert got == [8 if most else 128, 120, 500]


def test_loops_and_conditionals_nest(trt_device):
    """Sums the elements, doubling the positive ones, and weighs each row by what came before it."""
    net = Writer()
    x, zero = net.input("x", 3, 4), net.constant(np.float32(0))
    rows, elements, choice = net.counted_loop(3), net.counted_loop(4), net.network.add_if_conditional()
    total, in_row = rows.add_recurrence(net.constant(np.float32(1))), elements.add_recurrence(zero)
    element = elements.add_iterator(rows.add_iterator(x).get_output(0)).get_output(0)
    choice.set_condition(net.apply(Op.GREATER, element, zero))
    weighed = net.apply(Op.PROD, choice.add_input(element).get_output(0), total.get_output(0))
    term = choice.add_output(net.apply(Op.SUM, weighed, weighed), weighed)
    assert term.conditional == choice
    in_row.set_input(1, net.apply(Op.SUM, in_row.get_output(0), term.get_output(0)))
    total.set_input(1, elements.add_loop_output(in_row.get_output(0), Out.LAST_VALUE).get_output(0))
    net.mark(y=rows.add_loop_output(total.get_output(0), Out.LAST_VALUE))
    value = normal(3, 4)
    got = run(net.build(trt.BuilderFlag.VERSION_COMPATIBLE), {"x": value})["y"]
    np.testing.assert_allclose(got, np.where(value > 0, 2 * value, value).sum(1).prod(), rtol=1e-4)


def test_branches_may_differ_in_size(trt_device):
    net = Writer()
    choice = net.network.add_if_conditional()
    choice.set_condition(net.input("twice", dtype=trt.bool))
    x = choice.add_input(net.input("x", 2)).get_output(0)
    net.mark(y=choice.add_output(net.network.add_concatenation([x, x]).get_output(0), x))
    assert net.network.get_output(0).shape == (-1,)
    engine = net.build()
    got = [run(engine, {"twice": np.bool_(twice), "x": np.float32([1, 2])})["y"].tolist() for twice in (True, False)]
    assert got == [[1, 2, 1, 2], [1, 2]]


def lacks_a_limit(net, x):
    loop = net.network.add_loop()
    return loop.add_loop_output(loop.add_iterator(x).get_output(0), Out.CONCATENATE)


def lacks_a_next_value(net, x):
    loop = net.counted_loop(2)
    return loop.add_loop_output(loop.add_recurrence(x).get_output(0), Out.LAST_VALUE)


def scans(net, x, count=2, kind=Out.CONCATENATE):
    loop = net.counted_loop(count)
    return loop.add_loop_output(loop.add_iterator(x).get_output(0), kind)


def never_ends(net, x):
    loop = net.network.add_loop()
    loop.add_trip_limit(net.constant(np.bool_(True)), Limit.WHILE)
    return loop.add_loop_output(x, Out.CONCATENATE)


FAULTS = {
    "no trip limit": lacks_a_limit,
    "no next value": lacks_a_next_value,
    "one of this loop's recurrences": lambda net, x: scans(net, x, kind=Out.LAST_VALUE),
    "more turns than an iterator": lambda net, x: scans(net, x, count=3),
    "must be one integer": lambda net, x: scans(net, x, count=x),
    "is used outside it": lambda net, x: net.counted_loop(2).add_iterator(x),
    "no condition": lambda net, x: net.network.add_if_conditional().add_output(x, x),
    "never ends": never_ends,
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_faulty_structure_is_refused(words, cpu_unless_chosen):
    net = Writer()
    net.mark(y=FAULTS[words](net, net.input("x", 2)))
    assert words in net.why_not_built()
