"""TensorRT's enums. All that is public here is exported."""

import enum as _enum
import typing as _typing


class _Enum(_enum.Enum):
    """Not an IntEnum: a first member is true, and equals no other enum's."""

    def __index__(self) -> int:
        return int(self._value_)

    def __int__(self) -> int:
        return int(self._value_)

    def __lt__(self, other: _typing.SupportsInt) -> bool:
        return int(self) < int(other)

    def __le__(self, other: _typing.SupportsInt) -> bool:
        return int(self) <= int(other)

    def __gt__(self, other: _typing.SupportsInt) -> bool:
        return int(self) > int(other)

    def __ge__(self, other: _typing.SupportsInt) -> bool:
        return int(self) >= int(other)

    def __rlshift__(self, bits: int) -> int:
        return bits << int(self)


# fmt: off
class DataType(_Enum):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 = range(12)

    @property
    def itemsize(self) -> _typing.Any:
        """In bytes: an int, but for the 4-bit types."""
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[int(self)]


class Severity(_Enum):
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)


class BuilderFlag(_Enum):
    (FP16, INT8, DEBUG, GPU_FALLBACK, REFIT, DISABLE_TIMING_CACHE, TF32, SPARSE_WEIGHTS, SAFETY_SCOPE,
     OBEY_PRECISION_CONSTRAINTS, PREFER_PRECISION_CONSTRAINTS, DIRECT_IO, REJECT_EMPTY_ALGORITHMS, VERSION_COMPATIBLE,
     EXCLUDE_LEAN_RUNTIME, FP8, ERROR_ON_TIMING_CACHE_MISS, BF16, DISABLE_COMPILATION_CACHE, STRIP_PLAN,
     REFIT_IDENTICAL, WEIGHT_STREAMING, INT4, REFIT_INDIVIDUAL, STRICT_NANS, MONITOR_MEMORY, FP4, EDITABLE_TIMING_CACHE,
     DISTRIBUTIVE_INDEPENDENCE) = range(29)
    WEIGHTLESS = STRIP_PLAN
    STRICT_TYPES = PREFER_PRECISION_CONSTRAINTS
    ENABLE_TACTIC_HEURISTIC = MONITOR_MEMORY


class NetworkDefinitionCreationFlag(_Enum):
    EXPLICIT_BATCH, STRONGLY_TYPED, PREFER_JIT_PYTHON_PLUGINS, PREFER_AOT_PYTHON_PLUGINS = range(4)
    EXPLICIT_PRECISION = PREFER_JIT_PYTHON_PLUGINS


class MemoryPoolType(_Enum):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM, TACTIC_SHARED_MEMORY = range(6)


class TensorFormat(_Enum):
    LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, DLA_LINEAR, DLA_HWC4, HWC16, DHWC = range(13)
    NCHW, NC2HW2, NHWC8 = LINEAR, CHW2, HWC8


class TensorIOMode(_Enum):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(_Enum):
    DEVICE, HOST = range(2)


class OptProfileSelector(_Enum):
    MIN, OPT, MAX = range(3)


class DeviceType(_Enum):
    GPU, DLA = range(2)


class EngineCapability(_Enum):
    STANDARD, SAFETY, DLA_STANDALONE = range(3)
    DEFAULT, SAFE_GPU, SAFE_DLA = STANDARD, SAFETY, DLA_STANDALONE


class ProfilingVerbosity(_Enum):
    LAYER_NAMES_ONLY, NONE, DETAILED = range(3)
    DEFAULT, VERBOSE = LAYER_NAMES_ONLY, DETAILED


class LayerInformationFormat(_Enum):
    ONELINE, JSON = range(2)


class ExecutionContextAllocationStrategy(_Enum):
    STATIC, ON_PROFILE_CHANGE, USER_MANAGED = range(3)


class WeightsRole(_Enum):
    KERNEL, BIAS, SHIFT, SCALE, CONSTANT, ANY = range(6)


class HardwareCompatibilityLevel(_Enum):
    NONE, AMPERE_PLUS, SAME_COMPUTE_CAPABILITY = range(3)


class TacticSource(_Enum):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class PreviewFeature(_Enum):
    (PROFILE_SHARING_0806, ALIASED_PLUGIN_IO_10_03, RUNTIME_ACTIVATION_RESIZE_10_10, MULTIDEVICE_RUNTIME_10_16,
     FASTER_DYNAMIC_SHAPES_0805, DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805) = range(6)


class CalibrationAlgoType(_Enum):
    LEGACY_CALIBRATION, ENTROPY_CALIBRATION, ENTROPY_CALIBRATION_2, MINMAX_CALIBRATION = range(4)


class OnnxParserFlag(_Enum):
    (NATIVE_INSTANCENORM, ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA, REPORT_CAPABILITY_DLA, ENABLE_PLUGIN_OVERRIDE,
     ADJUST_FOR_DLA) = range(5)


class ErrorCodeTRT(_Enum):
    (SUCCESS, UNSPECIFIED_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_CONFIG, FAILED_ALLOCATION,
     FAILED_INITIALIZATION, FAILED_EXECUTION, FAILED_COMPUTATION, INVALID_STATE, UNSUPPORTED_STATE) = range(11)


class ErrorCode(_Enum):
    (SUCCESS, INTERNAL_ERROR, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED, INVALID_VALUE, INVALID_GRAPH, INVALID_NODE,
     UNSUPPORTED_GRAPH, UNSUPPORTED_NODE, UNSUPPORTED_NODE_ATTR, UNSUPPORTED_NODE_INPUT, UNSUPPORTED_NODE_DATATYPE,
     UNSUPPORTED_NODE_DYNAMIC, UNSUPPORTED_NODE_SHAPE, REFIT_FAILED) = range(15)


class LayerType(_Enum):
    (CONVOLUTION, CAST, ACTIVATION, POOLING, LRN, SCALE, SOFTMAX, DECONVOLUTION, CONCATENATION, ELEMENTWISE, PLUGIN,
     UNARY, PADDING, SHUFFLE, REDUCE, TOPK, GATHER, MATRIX_MULTIPLY, RAGGED_SOFTMAX, CONSTANT, IDENTITY, PLUGIN_V2,
     SLICE, SHAPE, PARAMETRIC_RELU, RESIZE, TRIP_LIMIT, RECURRENCE, ITERATOR, LOOP_OUTPUT, SELECT, FILL, QUANTIZE,
     DEQUANTIZE, CONDITION, CONDITIONAL_INPUT, CONDITIONAL_OUTPUT, SCATTER, EINSUM, ASSERTION, ONE_HOT, NON_ZERO,
     GRID_SAMPLE, NMS, REVERSE_SEQUENCE, NORMALIZATION, PLUGIN_V3, SQUEEZE, UNSQUEEZE, CUMULATIVE, DYNAMIC_QUANTIZE,
     ATTENTION_INPUT, ATTENTION_OUTPUT, ROTARY_EMBEDDING, KVCACHE_UPDATE, MOE, DIST_COLLECTIVE,
     FULLY_CONNECTED) = range(58)


class ActivationType(_Enum):
    (RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU, SOFTSIGN, SOFTPLUS, CLIP, HARD_SIGMOID, SCALED_TANH, THRESHOLDED_RELU,
     GELU_ERF, GELU_TANH) = range(14)


class ElementWiseOperation(_Enum):
    SUM, PROD, MAX, MIN, SUB, DIV, POW, FLOOR_DIV, AND, OR, XOR, EQUAL, GREATER, LESS = range(14)


class UnaryOperation(_Enum):
    (EXP, LOG, SQRT, RECIP, ABS, NEG, SIN, COS, TAN, SINH, COSH, ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH, CEIL, FLOOR,
     ERF, NOT, SIGN, ROUND, ISINF, ISNAN) = range(25)


class ReduceOperation(_Enum):
    SUM, PROD, MAX, MIN, AVG, NONE = range(6)


class PoolingType(_Enum):
    MAX, AVERAGE, MAX_AVERAGE_BLEND = range(3)


class PaddingMode(_Enum):
    EXPLICIT_ROUND_DOWN, EXPLICIT_ROUND_UP, SAME_UPPER, SAME_LOWER, CAFFE_ROUND_DOWN, CAFFE_ROUND_UP = range(6)


class ScaleMode(_Enum):
    UNIFORM, CHANNEL, ELEMENTWISE = range(3)


class MatrixOperation(_Enum):
    NONE, TRANSPOSE, VECTOR = range(3)


class TopKOperation(_Enum):
    MAX, MIN = range(2)


class GatherMode(_Enum):
    DEFAULT, ELEMENT, ND = range(3)


class ScatterMode(_Enum):
    ELEMENT, ND = range(2)


class SampleMode(_Enum):
    STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT = range(5)
    DEFAULT = STRICT_BOUNDS


class InterpolationMode(_Enum):
    NEAREST, LINEAR, CUBIC = range(3)


class ResizeCoordinateTransformation(_Enum):
    ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL = range(3)


class ResizeSelector(_Enum):
    FORMULA, UPPER = range(2)


class ResizeRoundMode(_Enum):
    HALF_UP, HALF_DOWN, FLOOR, CEIL = range(4)


class LoopOutput(_Enum):
    LAST_VALUE, CONCATENATE, REVERSE = range(3)


class TripLimit(_Enum):
    COUNT, WHILE = range(2)


class FillOperation(_Enum):
    LINSPACE, RANDOM_UNIFORM, RANDOM_NORMAL = range(3)


class BoundingBoxFormat(_Enum):
    CORNER_PAIRS, CENTER_SIZES = range(2)


class PluginFieldType(_Enum):
    FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, CHAR, DIMS, UNKNOWN, BF16, INT64, FP8, INT4, FP4 = range(14)


class DimensionOperation(_Enum):
    SUM, PROD, MAX, MIN, SUB, EQUAL, LESS, FLOOR_DIV, CEIL_DIV = range(9)


class PluginCapabilityType(_Enum):
    CORE, BUILD, RUNTIME = range(3)


class TensorRTPhase(_Enum):
    BUILD, RUNTIME = range(2)


class SerializationFlag(_Enum):
    EXCLUDE_WEIGHTS, EXCLUDE_LEAN_RUNTIME, INCLUDE_REFIT = range(3)


class QuantizationFlag(_Enum):
    CALIBRATE_BEFORE_FUSION = 0


class RuntimePlatform(_Enum):
    SAME_AS_BUILD, WINDOWS_AMD64 = range(2)


class TilingOptimizationLevel(_Enum):
    NONE, FAST, MODERATE, FULL = range(4)


class TempfileControlFlag(_Enum):
    ALLOW_IN_MEMORY_FILES, ALLOW_TEMPORARY_FILES = range(2)


class AllocatorFlag(_Enum):
    RESIZABLE = 0


class SeekPosition(_Enum):
    SET, CUR, END = range(3)


class CumulativeOperation(_Enum):
    SUM = 0


class AttentionNormalizationOp(_Enum):
    NONE, SOFTMAX = range(2)


class KVCacheMode(_Enum):
    LINEAR = 0
# fmt: on


PluginFormat = TensorFormat
ResizeMode = InterpolationMode
SliceMode = SampleMode
