"""Writes valid files for the fuzzers to start from, in a folder for each."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import safetensors.numpy

STORED = Path(__file__).resolve().parents[1] / "stored"
MODEL = """<ir_version: 9, opset_import: ["" : 18, "f" : 1]>
m (float[n, 2] x, bool c, optional(seq(float[2])) s) => (y) <int8[2] a = {1, 2}, double[1] b = {0.5}> {
    k = Constant <value_ints = [1, 2]> ()
    y = f.F <g = t () => (o) { o = Neg (x) }> (x, c)
}
<domain: "f", opset_import: ["" : 18, "f" : 1]>
F <g> (x, c) => (y) { y = If <then_branch: graph = @g, else_branch = e () => (o) { o = f.G (x) }> (c) }
<domain: "f", opset_import: ["" : 18]>
G <alpha: float = 0.5> (x) => (y) { y = Elu <alpha: float = @alpha> (x) }
"""


def write_seeds(folder: Path) -> None:
    copied = {"engine": "*.engine", "onnx": "*.onnx", "caches": "*.timings", "arrays": "pools.*.npz"}
    for name, pattern in copied.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in STORED.rglob(pattern):
            shutil.copy(file, folder / name)

    model = onnx.parser.parse_model(MODEL)
    values, indices = onnx.numpy_helper.from_array(np.float32([1, 2]), "v"), onnx.numpy_helper.from_array(np.arange(2))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    onnx.save(model, folder / "onnx/calls.onnx")

    (folder / "caches/calibration").write_text("TRT-8601-EntropyCalibration2\nimage: 3c010a14\na: b: 3d000000\r\n")

    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(folder / "arrays/rows.npy", table)
    np.save(folder / "arrays/columns.npy", np.asfortranarray(table.astype(">i2")))
    np.savez_compressed(folder / "arrays/deflated.npz", a=table, b=table.T)
    safetensors.numpy.save_file({"a": table, "b": table > 2}, folder / "arrays/weights.safetensors", {"note": "x"})


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
