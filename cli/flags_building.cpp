// The flags that say which engine is wanted, and for which device.
#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "flag_table.h"
#include "precision.h"

namespace trivet::cli {
namespace {

void turn_on_best(Options& options, std::string_view /*value*/) { options.fp16 = options.int8 = true; }

template <ByName<Dims> ProfileShapes::*member>
void add_to_profile(Options& options, std::string_view value) {
  for (const auto& [name, shape] : parse_list(value)) {
    (options.profiles[options.described_profile].*member)[name] = parse_shape(shape);
  }
}

void start_profile(Options& options, std::string_view value) {
  options.described_profile = parse_integer(value, 0);
  options.profiles.try_emplace(options.described_profile);
}

void set_optimization_level(Options& options, std::string_view value) {
  options.optimization_level = parse_integer(value, 0);
  if (options.optimization_level > 5) fail("expected a level from 0 to 5, but got {}", value);
}

// The others name parts of TensorRT's own builder.
void set_tactic_sources(Options& options, std::string_view value) {
  for (const std::string_view spelling : split(value, ',')) {
    std::string source(spelling);
    std::ranges::transform(source, source.begin(), [](unsigned char letter) { return std::toupper(letter); });
    if (!source.starts_with('+') && !source.starts_with('-')) fail("expected + or - before {}", source);
    const std::string name = source.substr(1);
    check_choice(name, {"CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"});
    if (name == "CUBLAS_LT") options.cublas_lt = source.front() == '+';
    if (name == "CUDNN") options.cudnn = source.front() == '+';
  }
}

void add_weights(Options& options, std::string_view value) { options.weights.emplace_back(value); }

void add_plugins(Options& options, std::string_view value) { options.plugins.emplace_back(value); }

void set_compatibility(Options& options, std::string_view value) {
  check_choice(value, {"none", "ampere+", "sameComputeCapability"});
  options.portable = options.portable || value == "ampere+";
}

void set_dla_core(Options& options, std::string_view value) { options.wants_dla = parse_integer(value, -1) >= 0; }

void set_layer_devices(Options& options, std::string_view value) {
  for (const auto& [layer, device] : parse_list(value)) {
    if (choose<bool>(device, {{"GPU", false}, {"DLA", true}})) options.wants_dla = true;
  }
}

using enum Group;

constexpr Flag kFlags[] = {
    {Model, "onnx", "FILE", "The ONNX model to build, or to refit a stripped engine from", set_text<&Options::onnx>},
    {Model, "weights", "FILE", "A .safetensors or .npz file to refit from; may be repeated", add_weights},
    {Model, "loadEngine", "FILE", "Load an engine instead of building one", set_text<&Options::load_engine>},
    {Model, "saveEngine", "FILE", "Save the engine", set_text<&Options::save_engine>},
    {Model, "plugins", "FILE", "A library of plugins to load first; may be repeated", add_plugins},
    {Model, "safe", "", "Build, save or load in the restricted mode", turn_on<&Options::safe>},
    {Model, "skipInference", "", "Stop once the engine is built or loaded", turn_on<&Options::skip_inference>},

    {Build, "minShapes", "SHAPES", "The smallest input shapes to accept", add_to_profile<&ProfileShapes::min>},
    {Build, "optShapes", "SHAPES", "The input shapes to tune for", add_to_profile<&ProfileShapes::opt>},
    {Build, "maxShapes", "SHAPES", "The largest input shapes to accept", add_to_profile<&ProfileShapes::max>},
    {Build, "profile", "N", "The three above describe profile N from here on (default: 0)", start_profile},
    {Build, "builderOptimizationLevel", "N", "At 0, nothing is rewritten, fused or tuned (default: 3)",
     set_optimization_level},
    {Build, "stripWeights", "", "Leave the weights out; trivet refit puts them back", turn_on<&Options::strip_weights>},
    {Build, "portable", "", "Store the network too, so that the engine loads on any device",
     turn_on<&Options::portable>},
    {Build, "timingCacheFile", "FILE", "Read and update the timings that choose tactics",
     set_text<&Options::timing_cache_file>},
    {Build, "strictTimingCache", "", "A damaged or foreign timing cache is an error, not a warning",
     turn_on<&Options::strict_timing_cache>},
    {Build, "errorOnTimingCacheMiss", "", "A problem that the timing cache lacks is an error",
     turn_on<&Options::error_on_timing_cache_miss>},
    {Build, "tacticSources", "+A,-B", "With +CUBLAS_LT or +CUDNN, that library's kernels compete", set_tactic_sources},
    {Build, "dumpKernels", "DIR", "Write the generated CUDA to this folder", set_text<&Options::dump_kernels>},

    {Precisions, "noTF32", "", "Compute in exact FP32 (default: TF32 on a GPU)", turn_on<&Options::no_tf32>},
    {Precisions, "fp16", "", "Let a GPU compute in FP16", turn_on<&Options::fp16>},
    {Precisions, "bf16", "", "Compute in BF16, on a GPU or a CPU that has it", turn_on<&Options::bf16>},
    {Precisions, "int8", "", "Quantise to INT8; other layers follow the flags above", turn_on<&Options::int8>},
    {Precisions, "fp8", "", "Likewise to FP8, on an H100", turn_on<&Options::fp8>},
    {Precisions, "best", "", "Short for --int8 --fp16", turn_on_best},
    {Precisions, "calibData", "PATH", "Sample inputs: a .npy, an .npz or a folder of them",
     set_text<&Options::calibration_data>},
    {Precisions, "calib", "FILE", "A calibration cache, which is read if it exists, and else written",
     set_text<&Options::calibration_cache>},
    {Precisions, "calibMethod", "METHOD", "entropy, minmax or percentile (default: entropy; minmax for FP8)",
     set_parsed<&Options::calibration_method, parse_calibration_method>},
    {Precisions, "calibPercentile", "P", "Calibrate by this percentile (default: 99.99)",
     set_parsed<&Options::calibration_percentile, parse_real>},
    {Precisions, "tensorRanges", "NAME:MAX,...", "The largest magnitudes of tensors; these win over calibration",
     add_by_name<&Options::tensor_ranges, parse_real>},
    {Precisions, "maxError", "E", "Raise layers until no output's relative error on the samples is over E",
     set_parsed<&Options::max_error, parse_real>},
    {Precisions, "stronglyTyped", "", "Every tensor has the type that the model gives it",
     turn_on<&Options::strongly_typed>},
    {Precisions, "layerPrecisions", "LAYERS", "NAME:fp32,... or tf32, fp16, bf16, int8, fp8",
     add_by_name<&Options::layer_precisions, parse_precision>},
    {Precisions, "layerOutputTypes", "LAYERS", "NAME:TYPE,... or TYPE+TYPE for several outputs",
     add_by_name<&Options::layer_output_types, parse_types>},
    {Precisions, "precisionConstraints", "RULE", "For those two: none, prefer or obey (default: prefer)",
     set_parsed<&Options::precision_constraints, parse_constraints>},
    {Precisions, "inputIOFormats", "FORMATS", "TYPE:FORMAT,... for each input, or one for all, such as fp16:chw",
     set_parsed<&Options::input_formats, parse_io_formats>},
    {Precisions, "outputIOFormats", "FORMATS", "Likewise for the outputs",
     set_parsed<&Options::output_formats, parse_io_formats>},

    {Device, "device", "cpu|cuda|N", "Default: the GPU if there is one, or what a loaded engine needs",
     set_text<&Options::device>},
    {Device, "target", "cpu|sm_NN", "Build for sm_75, 80, 86, 87, 89, 90, 100 or 120 with no GPU, and do not run",
     set_text<&Options::target>},
    {Device, "cpuThreads", "N", "Default: every core that the process may use", set_count<&Options::cpu_threads>},
    {Device, "useDLACore", "N", "Trivet cannot drive a DLA, so this fails without the next", set_dla_core},
    {Device, "allowGPUFallback", "", "Run the DLA's layers on the GPU", turn_on<&Options::allow_gpu_fallback>},

    {Rare, "staticPlugins", "FILE", "", add_plugins},
    {Rare, "dynamicPlugins", "FILE", "", add_plugins},
    {Rare, "buildOnly", "", "", turn_on<&Options::skip_inference>},
    {Rare, "weightless", "", "", turn_on<&Options::strip_weights>},
    {Rare, "stripAllWeights", "", "", turn_on<&Options::strip_weights>},
    {Rare, "refitFromOnnx", "FILE", "", set_text<&Options::refit_onnx>},
    {Rare, "hardwareCompatibilityLevel", "LEVEL", "", set_compatibility},
    {Rare, "noBuilderCache", "", "", turn_on<&Options::no_builder_cache>},
    {Rare, "restricted", "", "", turn_on<&Options::restricted>},
    {Rare, "layerDeviceTypes", "NAME:GPU|DLA,...", "", set_layer_devices},
    {Rare, "maxBatch", "N", "", set_parsed<&Options::max_batch, parse_positive>},
    {Rare, "getPlanVersionOnly", "", "", turn_on<&Options::version_only>},
};

}  // namespace

std::span<const Flag> building_flags() { return kFlags; }

}  // namespace trivet::cli
