"""TensorRT's names in Python, and its plain types."""

import copy
import ctypes
import gc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trivet as trt

HEADERS = Path(__file__).resolve().parents[2] / "include/trivet/tensorrt"


def test_the_enums_are_those_of_the_cpp_headers():
    if not HEADERS.is_dir():
        pytest.skip("needs the source tree")
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in HEADERS.glob("*.h")))
    enums = re.findall(r"enum class (\w+) : int32_t \{(.*?)\}", text, re.DOTALL)
    assert len(enums) > 50
    for name, body in enums:
        members = [each.strip()[1:] for each in body.split(",") if each.strip() and "=" not in each]
        kind = getattr(trt, "ErrorCodeTRT" if "UNSPECIFIED_ERROR" in members else name, None)
        assert kind is None or [each.name for each in kind] == members, name
        assert kind is None or [int(each) for each in kind] == list(range(len(members)))


def test_an_enum_is_a_number_only_on_request():
    assert 1 << int(trt.BuilderFlag.STRIP_PLAN) == 1 << 19
    assert trt.BuilderFlag.__members__["WEIGHTLESS"] is trt.BuilderFlag(19)
    assert {trt.float32: "found"}[trt.DataType.FLOAT] == "found" and str(trt.float16) == "DataType.HALF"
    assert trt.float32 and trt.ActivationType.RELU != trt.LayerType.CONVOLUTION
    assert trt.Logger.ERROR < trt.ILogger.WARNING <= trt.Logger.Severity.WARNING
    assert 2 <= trt.Logger.WARNING <= 2 and not trt.Logger.WARNING > 2 and 1 << trt.BuilderFlag.INT8 == 2
    assert trt.NetworkDefinitionCreationFlag.EXPLICIT_PRECISION is trt.NetworkDefinitionCreationFlag(2)
    assert trt.SliceMode.DEFAULT is trt.SampleMode.STRICT_BOUNDS


def test_types_know_their_size_and_numpy_type():
    for name in "float32", "float16", "int8", "int32", "int64", "bool", "uint8":
        assert trt.nptype(getattr(trt, name)) is np.dtype(name).type
        assert getattr(trt, name).itemsize == np.dtype(name).itemsize
    for dtype, size in (trt.bfloat16, 2), (trt.fp8, 1), (trt.int4, 0.5), (trt.fp4, 0.5):
        assert dtype.itemsize == size
        with pytest.raises(TypeError):
            trt.nptype(dtype)


def test_dims_are_like_a_tuple_that_can_change():
    dims = trt.Dims(np.array([2, 3, 4]))
    dims[-1] = 5
    assert dims == [2, 3, 5] and dims == (2, 3, 5) == trt.Dims3(2, 3, 5) and dims != (2, 3)
    assert (len(dims), dims[-2], dims[1:], str(dims)) == (3, 3, (3, 5), "(2, 3, 5)")
    assert np.empty(dims).shape == (2, 3, 5) and copy.deepcopy(dims) == dims
    assert [trt.volume(each) for each in (dims, (), (-1, 3))] == [30, 1, -3]
    size = trt.DimsHW(h=2, w=3)
    size.w += 1
    assert size == (2, 4) and trt.DimsNCHW([1, 2, 3, 4]).c == 2
    with pytest.raises(ValueError, match="the most is 8"):
        trt.Dims([1] * 9)
    with pytest.raises(TypeError):
        trt.Dims([1.5])


def test_weights_refer_to_their_array_and_keep_it():
    array = np.arange(6, dtype=np.float16).reshape(2, 3)
    weights = trt.Weights(array)
    array[0, 0] = 9
    assert (weights.dtype, weights.size, weights.nbytes) == (trt.float16, 6, 12)
    assert trt.Weights(trt.float16, array.ctypes.data, 2).numpy().tolist() == [9, 1]
    view = weights.numpy()
    del array, weights
    gc.collect()
    assert view.tolist() == [9, 1, 2, 3, 4, 5] and trt.Weights().numpy().size == 0
    assert trt.Weights(trt.int4, ctypes.addressof(ctypes.c_int()), 3).nbytes == 2
    with pytest.raises(TypeError, match="float64"):
        trt.Weights(np.ones(2))
    with pytest.raises(ValueError, match="contiguous"):
        trt.Weights(view[::2])


def test_the_logger_prints_what_is_severe_enough(capsys):
    with trt.Logger() as logger:
        logger.log(trt.Logger.INFO, "hidden")
        logger.log(trt.Logger.WARNING, "first")
        logger.min_severity = trt.Logger.VERBOSE
        logger.log(severity=trt.Logger.VERBOSE, msg="second")
    stamp = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[TRT\]"
    assert re.fullmatch(rf"{stamp} \[W\] first\n{stamp} \[V\] second\n", capsys.readouterr().out)


def test_the_names_are_loaded_only_when_used():
    program = "import sys, trivet; print('trivet.tensorrt' in sys.modules, trivet.__version__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 10.16.0.72\n"
