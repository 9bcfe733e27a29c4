"""Small files that ask for too much. Each is refused by a process that has 2 GB of memory."""

import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest

from onnx_helpers import parse

# The shell sets the limits because a fork of this process, which has threads, should run no Python.
CAPPED = ["sh", "-c", 'ulimit -v 2000000 && ulimit -t 10 && exec "$@"', "sh"]


def filled(shape, rest):
    return parse(f"(float[1] x) => (y) {{ c = ConstantOfShape (shape) {rest} }}", shape=np.int64(shape))


def with_long_shape(call):
    return parse(f"(float[1, 1, 1] x, int64[4096] s) => (y) {{ y = {call} }}")


def counted(count, rest):
    numbers = {"zero": np.float32(0), "count": np.float32(count), "one": np.float32(1), "axis": np.int64(0)}
    return parse(f"(float[1] x) => (y) {{ c = Range (zero, count, one) {rest} }}", **numbers)


def calls(depth, link, last="y = Neg (x)"):
    """F0 calls F1, and so on."""
    imports = 'opset_import: ["" : 18, "f" : 1]'
    bodies = [*(link.format(f"f.F{i + 1}") for i in range(depth)), last]
    functions = (f'<domain: "f", {imports}> F{i} (x) => (y) {{ {body} }}' for i, body in enumerate(bodies))
    model = f"<ir_version: 9, {imports}> m (float[1] x) => (y) {{ y = f.F0 (x) }}"
    return onnx.parser.parse_model("\n".join([model, *functions]))


def field(number, content):
    """A field of a protobuf message, for what the onnx package will not write."""
    size, length = len(content), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def model_of(graph):
    return b"\x08\x09" + field(8, b"\x10\x12") + field(7, graph)


def nested_branches(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + b"\xa0\x01\x05" + field(6, graph)))
    return model_of(graph)


def hollow_weight():
    model = parse("(float[1] x) => (y) { y = Add (x, w) }", w=np.float32([1]))
    model.graph.initializer[0].dims[0] = 2**38
    return model


def sparse_weight():
    model = parse("(float[1] x) => (y) { y = Add (x, w) }")
    values, indices = onnx.numpy_helper.from_array(np.float32([1]), "w"), onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2**38]))
    return model


TWICE = "a = {0} (x) y = {0} (a)"
CASES = {
    "33 axes": (lambda: filled([1] * 33, "y = Add (x, c)"), "33 axes; the limit is 32"),
    "4096 axes from an input": (lambda: with_long_shape("Reshape (x, s)"), "would have 4096 axes; the limit is 32"),
    "to expand to": (lambda: with_long_shape("Expand (x, s)"), "would have 4096 axes; the limit is 32"),
    "of an image": (lambda: with_long_shape("Col2Im (x, s, s)"), "lists 4096 axes; the limit is 32"),
    "a terabyte of zeros": (lambda: filled([2**38], "y = Add (x, c)"), "the limit is 256 GiB"),
    "a terabyte that is not in the file": (hollow_weight, '"w"'),
    "a sparse terabyte": (sparse_weight, "the limit is 4 GiB"),
    "a folded filter": (lambda: filled([1, 2**33], "y = MatMul (x, c)"), "the limit is 8 GiB plus"),
    "a folded table": (lambda: counted(2**33, "s = CumSum (c, axis) y = Add (x, s)"), "GiB"),
    "a cycle": (lambda: parse("(float[1] x) => (y) { a = Add (x, y) y = Neg (a) }"), "cycle"),
    "recursion": (lambda: calls(1, "y = {0} (x)", "y = f.F0 (x)"), "calls itself"),
    "deep calls": (lambda: calls(65, "y = {0} (x)"), "the limit is 64 levels"),
    "deep branches": (lambda: nested_branches(1000), "the limit is 64 levels"),
    "calls that double": (lambda: calls(40, TWICE), "too many nodes: the limit is 250000"),
    "and copy a long name": (lambda: calls(16, TWICE, f"{'a' * 10**5} = Neg (x) y = Neg (x)"), "limit is 512 MiB"),
    "and copy a long list": (
        lambda: calls(16, TWICE, f"y = Transpose <perm = {[0] * 10**4}> (x)"),
        "limit is 512 MiB",
    ),
    "empty nodes": (lambda: model_of(field(1, b"") * 10**7), "too many nodes: the limit is 1000000"),
}


def build(trivet_command, folder, model):
    (folder / "m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    arguments = [*CAPPED, trivet_command, "--onnx=m.onnx", "--device=cpu", "--cpuThreads=1", "--skipInference"]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(("make", "message"), CASES.values(), ids=list(CASES))
def test_it_is_refused_with_the_limit(trivet_command, tmp_path, make, message):
    result = build(trivet_command, tmp_path, make())
    assert result.returncode == 1
    assert "m.onnx" in result.stderr and message in result.stderr


@pytest.mark.parametrize(
    "model",
    [filled([1] * 32, "y = Add (x, c)"), calls(63, "y = {0} (x)"), filled([2**33], "y = Add (x, c)")],
    ids=["32 axes", "64 levels", "a huge constant that is never stored"],
)
def test_what_is_just_inside_builds(trivet_command, tmp_path, model):
    result = build(trivet_command, tmp_path, model)
    assert result.returncode == 0, result.stderr
