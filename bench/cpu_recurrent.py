"""Bidirectional LSTM and GRU layers on the CPU: Trivet against ONNX Runtime and OpenVINO, in FP32."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.cpu import common_arguments, compare, print_head, print_row
from bench.cpu_contenders import describe_processor

GATES = {"LSTM": 4, "GRU": 3}
STEPS = 100
SIZES = (64, 256)


def layer(cell: str, batch: int, size: int) -> onnx.ModelProto:
    """As PyTorch exports it. The input has as many features as the state."""
    random, rows = np.random.default_rng(0), GATES[cell] * size
    shapes = {"W": (2, rows, size), "R": (2, rows, size), "B": (2, 2 * rows)}
    weights = [
        numpy_helper.from_array((random.uniform(-1, 1, shape) / size**0.5).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node(cell, ["x", *shapes], ["y"], hidden_size=size, direction="bidirectional")
    if cell == "GRU":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [STEPS, batch, size])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [STEPS, 2, batch, size])
    graph = helper.make_graph([node], cell, [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def main() -> None:
    parser = common_arguments(__doc__)
    parser.set_defaults(precision="fp32")
    arguments = parser.parse_args()
    description, cores = describe_processor()
    print_head(description, arguments, "Relative error")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.onnx")
        for cell, size, batch in itertools.product(GATES, SIZES, arguments.batches):
            onnx.save(layer(cell, batch, size), path)
            inputs = {"x": np.random.default_rng(1).standard_normal((STEPS, batch, size), np.float32)}
            for threads in arguments.threads or sorted({1, cores}):
                seconds, error = compare(path, inputs, threads, arguments)
                print_row(f"{cell} of {size}", batch, threads, seconds, f"{error:.0e}")


if __name__ == "__main__":
    main()
