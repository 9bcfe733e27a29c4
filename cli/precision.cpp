#include "precision.h"

#include <algorithm>

#include "base/error.h"

namespace trivet::cli {
namespace {

DType parse_type(std::string_view text) {
  using enum DType;
  return choose<DType>(text, {{"fp32", Float32},
                              {"fp16", Float16},
                              {"bf16", BFloat16},
                              {"fp8", Float8E4M3FN},
                              {"int32", Int32},
                              {"int64", Int64},
                              {"int8", Int8},
                              {"uint8", UInt8},
                              {"bool", Bool}});
}

TensorFormat parse_format(std::string_view text) {
  using enum TensorFormat;
  return choose<TensorFormat>(text, {{"chw", Linear},
                                     {"chw2", CHW2},
                                     {"chw4", CHW4},
                                     {"chw16", CHW16},
                                     {"chw32", CHW32},
                                     {"cdhw32", CDHW32},
                                     {"hwc", HWC},
                                     {"hwc8", HWC8},
                                     {"hwc16", HWC16},
                                     {"dhwc", DHWC},
                                     {"dhwc8", DHWC8}});
}

// Of several formats any will do, so the plainest is taken.
IoFormat parse_io_format(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos) fail("expected type:format, such as fp16:chw, but got \"{}\"", text);
  std::vector<TensorFormat> formats;
  for (const std::string_view name : split(text.substr(colon + 1), '+')) {
    if (name != "dla_linear" && name != "dla_hwc4") formats.push_back(parse_format(name));
  }
  if (formats.empty()) fail("there is no DLA, and so none of its formats. Use chw, or chw4 for dla_hwc4.");
  const bool has_linear = std::ranges::count(formats, TensorFormat::Linear) > 0;
  return {parse_type(text.substr(0, colon)), has_linear ? TensorFormat::Linear : formats.front()};
}

// One format serves for all.
std::map<std::string, IoFormat> by_position(std::span<const IoFormat> formats, std::span<const std::string> names,
                                            std::string_view side) {
  if (formats.size() > 1 && formats.size() != names.size()) {
    fail("--{0}IOFormats has {1} entries, but the model's {0}s are {2}. Give one for each, or one for all.", side,
         formats.size(), join(names, ", ", [](const std::string& name) { return '"' + name + '"'; }));
  }
  std::map<std::string, IoFormat> by_name;
  for (size_t i = 0; i < names.size() && !formats.empty(); ++i) by_name[names[i]] = formats[i % formats.size()];
  return by_name;
}

}  // namespace

Precision parse_precision(std::string_view text) {
  using enum Precision;
  return choose<Precision>(
      text, {{"fp32", FP32}, {"tf32", TF32}, {"fp16", FP16}, {"bf16", BF16}, {"int8", INT8}, {"fp8", FP8}});
}

std::string spell_type(DType type) {
  if (type == DType::BFloat16) return "bf16";
  if (type == DType::Float8E4M3FN) return "fp8";
  std::string name(name_of(type));
  return name.starts_with("float") ? name.replace(0, 5, "fp") : name;
}

PrecisionConstraints parse_constraints(std::string_view text) {
  using enum PrecisionConstraints;
  return choose<PrecisionConstraints>(text, {{"none", None}, {"prefer", Prefer}, {"obey", Obey}});
}

CalibrationMethod parse_calibration_method(std::string_view text) {
  using enum CalibrationMethod;
  return choose<CalibrationMethod>(text, {{"entropy", Entropy}, {"minmax", MinMax}, {"percentile", Percentile}});
}

std::vector<DType> parse_types(std::string_view text) {
  std::vector<DType> types;
  std::ranges::transform(split(text, '+'), std::back_inserter(types), parse_type);
  return types;
}

std::vector<IoFormat> parse_io_formats(std::string_view text) {
  std::vector<IoFormat> formats;
  std::ranges::transform(split(text, ','), std::back_inserter(formats), parse_io_format);
  return formats;
}

void set_precisions(BuildOptions& build, const Options& options, const Network& network) {
  using enum Precision;
  const Precision wide = options.no_tf32 ? FP32 : TF32;
  const Precision half = options.fp16 ? FP16 : options.bf16 ? BF16 : wide;
  build.precision = options.int8 ? INT8 : options.fp8 ? FP8 : half;
  build.fallback = options.int8 || options.fp8 ? half : wide;
  build.strongly_typed = options.strongly_typed;
  build.layer_precisions = options.layer_precisions;
  build.layer_output_types = options.layer_output_types;
  build.precision_constraints = options.precision_constraints;
  build.tensor_ranges = options.tensor_ranges;
  build.max_error = options.max_error;

  std::vector<std::string> inputs;
  for (const TensorInfo& input : network.inputs()) inputs.push_back(input.name);
  build.input_formats = by_position(options.input_formats, inputs, "input");
  build.output_formats = by_position(options.output_formats, network.output_names(), "output");

  Calibration& calibration = build.calibration;
  calibration.data = options.calibration_data;
  calibration.cache_file = options.calibration_cache;
  calibration.method = options.calibration_method;
  if (options.calibration_percentile) {
    calibration.method = calibration.method.value_or(CalibrationMethod::Percentile);
    calibration.percentile = *options.calibration_percentile;
  }
}

}  // namespace trivet::cli
