"""Writes valid files for the fuzzers to start from, in a folder for each."""

import contextlib
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import safetensors.numpy

import trivet

STORED = Path(__file__).resolve().parents[1] / "stored"
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
LARGEST_SEED = 6000  # Bytes
CALLS = """<ir_version: 9, opset_import: ["" : 18, "f" : 1]>
m (float[n, 2] x, bool c, optional(seq(float[2])) s) => (y) <int8[2] a = {1, 2}, double[1] b = {0.5}> {
    k = Constant <value_ints = [1, 2]> ()
    y = f.F <g = t () => (o) { o = Neg (x) }> (x, c)
}
<domain: "f", opset_import: ["" : 18, "f" : 1]>
F <g> (x, c) => (y) { y = If <then_branch: graph = @g, else_branch = e () => (o) { o = f.G (x) }> (c) }
<domain: "f", opset_import: ["" : 18]>
G <alpha: float = 0.5> (x) => (y) { y = Elu <alpha: float = @alpha> (x) }
"""
# For the CPU's kernels, with the stored engines. A filter is computed from a small weight, to keep the seed small.
FILTER = "s = Constant <value_ints = {}> () w = Expand (one, s)"
KERNELS = {
    "direct": f"""(float[n, 3, h, 9] x) => (y) <float one = {{1}}> {{ {FILTER.format([5, 3, 3, 2])}
        c = Conv <pads = [1, 0, 2, 1], strides = [2, 1], dilations = [2, 1]> (x, w) y = Sigmoid (c) }}""",
    "groups": f"""(float[1, 4, 5, 5] x) => (y) <float one = {{1}}> {{ {FILTER.format([6, 2, 1, 1])}
        c = Conv <group = 2> (x, w) y = Relu (c) }}""",
    "winograd2": f"""(float[1, 32, 6, 6] x) => (y) <float one = {{1}}> {{ {FILTER.format([32, 32, 3, 3])}
        c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Add (c, x) }}""",
    "winograd4": f"""(float[1, 32, 16, 16] x) => (y) <float one = {{1}}> {{ {FILTER.format([32, 32, 3, 3])}
        y = Conv <pads = [1, 1, 1, 1]> (x, w) }}""",
    "depthwise": f"""(float[n, 8, 7, 7] x) => (y) <float one = {{1}}> {{ {FILTER.format([8, 1, 3, 3])}
        a = Conv <group = 8, pads = [1, 1, 1, 1]> (x, w) b = Tanh (a)
        y = Conv <group = 8, dilations = [2, 2]> (b, w) }}""",
    "chain": f"""(float[1, 4, 160, 128] x) => (y) <float one = {{1}}> {{ {FILTER.format([4, 4, 1, 1])}
        a = Conv (x, w) b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a) y = Conv (b, w) }}""",
    "integer": f"""(uint8[n, 16, 6, 6] x) => (y) <int8 one = {{1}}, uint8 z = {{3}}> {{ {FILTER.format([16, 16, 3, 3])}
        y = ConvInteger <pads = [1, 1, 1, 1]> (x, w, z) }}""",
    "norm": """(float[n, 20] x) => (y) <float[1] g = {2}> { a = LayerNormalization (x, g) y = Softmax (a) }""",
}
# ONNX has no tests of these. `s` and `z` are the scale and the zero point of `q`.
MICROSOFT_INPUTS = "float[1, n, 4] x, float[4] b, float[4, 4] m, float[4, 12] w, uint8[1, 2, 4, 4] q, int32[1, 2] ids"
MICROSOFT = [
    "Attention <num_heads = 2, unidirectional = 1> (x, w)",
    "MultiHeadAttention <num_heads = 2> (x, x, x)",
    "BiasAdd (x, b, x)",
    "BiasGelu (x, b)",
    "BiasSplitGelu (x, b)",
    "FastGelu (x, b)",
    "QuickGelu <alpha = 1.5> (x)",
    "EmbedLayerNormalization (ids, ids, m, m, m, b, b)",
    "SkipLayerNormalization <epsilon = 0.1> (x, x, b, b)",
    'FusedGemm <activation = "Relu", transB = 1> (m, m, b)',
    "FusedMatMul <transB = 1, alpha = 0.5> (x, x)",
    "QLinearAdd (q, s, z, q, s, z, s, z)",
    "QLinearAveragePool <kernel_shape = [2, 2], channels_last = 1> (q, s, z, s, z)",
    "QLinearConcat <axis = 1> (s, z, q, s, z, q, s, z)",
    "QLinearGlobalAveragePool (q, s, z, s, z)",
    "QLinearLeakyRelu <alpha = 0.1> (q, s, z, s, z)",
    "QLinearSoftmax <axis = 1, opset = 13> (q, s, z, s, z)",
]
OF_ENGINES = re.compile(r"test_(if|loop11|scan9_sum|nonzero_example|edge_pad|gather_0|top_k|range_float_.*|unique.*3d)")
COMMANDS = [
    "--onnx=m.onnx --minShapes=image:1x3x8x8,'a:b':1x1 --optShapes=*:2x3x8x8 --profile=1 --maxShapes=size:4x5",
    "m.engine --shapes=flag:scalar --batch=4 --useProfile=0 --loadInputs=image:x.npy --percentile=50,99",
    "--inputIOFormats=fp16:chw+hwc8,int8:chw4 --layerOutputTypes=a*:fp32+int32 --memPoolSize=workspace:1MiB",
    "times.json --metrics start,end --thr=2 --total",
]


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]> model {graph}')


def node_tests() -> Iterator[tuple[str, onnx.ModelProto]]:
    """ONNX's own, with constants for the inputs after the first, and no declared types of outputs."""
    for folder in sorted(NODE_TESTS.iterdir()):
        if "_expanded" in folder.name and not OF_ENGINES.fullmatch(folder.name):
            continue
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        for index, port in list(enumerate(graph.input))[1:]:
            data = folder / f"test_data_set_0/input_{index}.pb"
            if port.type.HasField("tensor_type") and data.stat().st_size < 200:
                graph.initializer.append(onnx.load_tensor(data))
                graph.initializer[-1].name = port.name
                graph.input.remove(port)
        for port in graph.output:
            if port.type.HasField("tensor_type"):
                port.ClearField("type")
        graph.name = model.producer_name = ""
        yield folder.name, model


def write_models(folder: Path) -> None:
    calls = onnx.parser.parse_model(CALLS)
    values, indices = onnx.numpy_helper.from_array(np.float32([1, 2]), "v"), onnx.numpy_helper.from_array(np.arange(2))
    calls.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    models = {"calls": calls} | {name: parse(graph) for name, graph in KERNELS.items()} | dict(node_tests())
    for call in MICROSOFT:
        graph = f"({MICROSOFT_INPUTS}) => (y) <float s = {{0.5}}, uint8 z = {{3}}> {{ y = com.microsoft.{call} }}"
        models[call.split()[0]] = parse(graph)
    for name, model in models.items():
        if model.ByteSize() <= LARGEST_SEED:
            onnx.save(model, folder / f"onnx/{name}.onnx")
        if name in KERNELS or OF_ENGINES.fullmatch(name):
            write_engines(model, folder / "engine" / name)


def write_engines(model: onnx.ModelProto, stem: Path) -> None:
    for kind, options in {"whole": {}, "stripped": {"strip_weights": True, "portable": True}}.items():
        file = stem.with_suffix(f".{kind}")
        with contextlib.suppress(trivet.Error):
            trivet.compile(model.SerializeToString(), device="cpu", **options).save(file)
            if file.stat().st_size > LARGEST_SEED:
                file.unlink()


def write_commands(folder: Path) -> None:
    usage = subprocess.run(
        [sys.executable, "-m", "trivet", "--help"], capture_output=True, text=True, check=True
    ).stdout
    flags = [f"{flag}=1" for flag in sorted(set(re.findall(r"--\w+", usage)))]
    for number, line in enumerate(COMMANDS + flags):
        (folder / str(number)).write_text(line.replace(" ", "\n"))


def write_arrays(folder: Path) -> None:
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(folder / "rows.npy", table)
    np.save(folder / "columns.npy", np.asfortranarray(table.astype(">i2")))
    np.savez_compressed(folder / "deflated.npz", a=table, b=table.T)
    safetensors.numpy.save_file({"a": table, "b": table > 2}, folder / "weights.safetensors", {"note": "x"})


def write_seeds(folder: Path) -> None:
    copied = {
        "arrays": ["pools.*.npz"],
        "caches": ["*.timings"],
        "command": [],
        "engine": ["*.cpu.engine", "batches.cuda.engine"],
        "onnx": ["*.onnx"],
    }
    for name, patterns in copied.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in (file for pattern in patterns for file in STORED.rglob(pattern)):
            shutil.copy(file, folder / name)
    write_models(folder)
    write_commands(folder / "command")
    write_arrays(folder / "arrays")
    (folder / "caches/calibration").write_text("TRT-8601-EntropyCalibration2\nimage: 3c010a14\na: b: 3d000000\r\n")


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
