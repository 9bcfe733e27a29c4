"""Writes small ONNX models, and holds Trivet's answers against ONNX Runtime's."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import trivet


def parse(graph, opset=18, **weights):
    """A model from the text form of its graph, with `weights` as further initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> model {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def filter_of(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def compile_exact(model, device, **options):
    return trivet.compile(model.SerializeToString(), device=device, precision="fp32", **options)


def onnxruntime_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in model.graph.output], session.run(None, inputs), strict=True))


def assert_same(outputs, expected, rtol=1e-4, atol=1e-5):
    assert outputs.keys() == expected.keys()
    for name, want in expected.items():
        got = outputs[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if want.dtype == np.float16:
            np.testing.assert_allclose(got, want, rtol=4e-3, atol=4e-3, err_msg=name)
        elif want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_close(compiled, model, inputs):
    outputs = compiled.run(inputs)
    for name, want in onnxruntime_outputs(model, inputs).items():
        assert outputs[name].shape == want.shape
        assert relative_error(outputs[name], want) < 1e-4


def steps_of(engine):
    return trivet.inspect(engine)["steps"]


def precisions_of(engine):
    """By node: the precision of its tuned step, or else of its last."""
    steps = sorted(steps_of(engine), key=lambda step: step["tactic"] != "loop")
    return {node: step["precision"] for step in steps for node in step["nodes"]}
