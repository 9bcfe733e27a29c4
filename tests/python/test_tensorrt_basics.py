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

# What programs are known to use. Layers are in their own tests.
NAMES = {
    "": """__version__ float32 float16 bfloat16 int8 int32 int64 bool uint8 fp8 int4 fp4 nptype volume Dims Dims2 Dims3
        Dims4 DimsHW DimsCHW DimsNCHW Permutation init_libnvinfer_plugins get_plugin_registry PluginField
        PluginFieldCollection IInt8EntropyCalibrator IInt8EntropyCalibrator2 IInt8MinMaxCalibrator IStreamReader
        IStreamReaderV2 IGpuAllocator PluginFormat ResizeMode SliceMode IPluginV3 IPluginV3OneCore IPluginV3OneBuild
        IPluginV3OneRuntime IPluginCreatorV3One""",
    "Logger": "log min_severity Severity INTERNAL_ERROR ERROR WARNING INFO VERBOSE __enter__",
    "Weights": "dtype size nbytes numpy",
    "IHostMemory": "nbytes dtype __enter__",
    "Builder": """create_network create_builder_config create_optimization_profile build_serialized_network
        build_engine_with_config platform_has_fast_fp16 platform_has_fast_int8 platform_has_tf32 num_DLA_cores
        is_network_supported error_recorder max_batch_size max_workspace_size fp16_mode int8_mode int8_calibrator
        build_cuda_engine build_engine __enter__""",
    "IBuilderConfig": """flags set_flag get_flag clear_flag set_memory_pool_limit get_memory_pool_limit
        add_optimization_profile profile_stream int8_calibrator set_calibration_profile get_calibration_profile
        create_timing_cache set_timing_cache get_timing_cache default_device_type DLA_core profiling_verbosity
        builder_optimization_level avg_timing_iterations set_tactic_sources get_tactic_sources set_preview_feature
        get_preview_feature hardware_compatibility_level engine_capability max_aux_streams progress_monitor
        max_workspace_size __enter__""",
    "IOptimizationProfile": "set_shape get_shape set_shape_input get_shape_input __bool__",
    "ITimingCache": "serialize combine reset",
    "INetworkDefinition": """add_input mark_output unmark_output num_inputs num_outputs num_layers get_input get_output
        get_layer name set_weights_name mark_weights_refittable __len__ __getitem__ __enter__""",
    "ITensor": """name shape dtype dynamic_range set_dynamic_range allowed_formats is_shape_tensor is_network_input
        is_network_output""",
    "ILayer": """type name num_inputs num_outputs get_input get_output set_input precision set_output_type
        get_output_type precision_is_set metadata""",
    "OnnxParser": """parse parse_from_file num_errors get_error clear_errors set_flag get_flag supports_operator
        __enter__""",
    "ParserError": "code desc file line func node node_name node_operator",
    "OnnxParserRefitter": "refit_from_file refit_from_bytes",
    "Runtime": "deserialize_cuda_engine DLA_core __enter__",
    "ICudaEngine": """num_io_tensors get_tensor_name get_tensor_shape get_tensor_dtype get_tensor_mode
        get_tensor_location get_tensor_format get_tensor_vectorized_dim get_tensor_components_per_element
        get_tensor_bytes_per_component is_shape_inference_io get_tensor_profile_shape num_optimization_profiles
        create_execution_context serialize num_layers refittable device_memory_size device_memory_size_v2
        create_engine_inspector num_bindings get_binding_index get_binding_name get_binding_shape get_binding_dtype
        get_binding_vectorized_dim get_binding_components_per_element binding_is_input max_batch_size get_profile_shape
        __len__ __getitem__ __enter__""",
    "IExecutionContext": """set_input_shape get_tensor_shape set_tensor_address get_tensor_address execute_async_v3
        execute_v2 all_binding_shapes_specified set_optimization_profile_async active_optimization_profile engine
        profiler set_output_allocator get_output_allocator get_max_output_size infer_shapes device_memory
        set_device_memory execute execute_async execute_async_v2 set_binding_shape get_binding_shape __enter__""",
    "EngineInspector": "get_layer_information get_engine_information",
    "Refitter": """set_named_weights get_weights_prototype set_weights get_all_weights get_missing_weights get_all
        get_missing refit_cuda_engine refit_cuda_engine_async""",
    "IPluginRegistry": """register_creator get_creator get_plugin_creator all_creators plugin_creator_list
        deregister_creator load_library""",
    "IInt8Calibrator": "get_batch_size get_batch read_calibration_cache write_calibration_cache get_algorithm",
    "IProfiler": "report_layer_time",
    "IErrorRecorder": "num_errors get_error_code get_error_desc has_overflowed clear report_error",
    "IOutputAllocator": "reallocate_output reallocate_output_async notify_shape",
    "IProgressMonitor": "phase_start step_complete phase_finish",
}


@pytest.mark.parametrize("owner", NAMES)
def test_every_name_exists(owner):
    for module in trt, trt.tensorrt:
        assert set(NAMES[owner].split()) - set(dir(getattr(module, owner) if owner else module)) == set()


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
