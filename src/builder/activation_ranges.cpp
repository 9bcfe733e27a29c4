#include "builder/activation_ranges.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "builder/calibrator.h"
#include "builder/compile.h"
#include "builder/layer_types.h"
#include "builder/name_patterns.h"
#include "builder/samples.h"
#include "formats/calibration_cache.h"
#include "passes/tensor_names.h"

namespace trivet::builder {
namespace {

namespace fs = std::filesystem;

bool holds_a_float_as_int8(const network::Network& network, std::span<const network::TensorId> ports,
                           const std::map<std::string, IoFormat>& formats, std::string_view noun) {
  std::vector<std::string> names;
  for (const network::TensorId id : ports) names.push_back(network.tensors[id].name);
  const std::map<std::string, std::string> patterns = match_names(formats, names, noun, "a format");
  return std::ranges::any_of(ports, [&](network::TensorId id) {
    const network::Tensor& port = network.tensors[id];
    const auto pattern = patterns.find(port.name);
    return pattern != patterns.end() && formats.at(pattern->second).type == DType::Int8 &&
           is_float(port.type.value_or(DType::Float32));
  });
}

// Whether a float input, output or layer's output is to be Int8.
bool asks_for_int8_tensors(const network::Network& network, const BuildOptions& options) {
  return holds_a_float_as_int8(network, network.inputs, options.input_formats, "input") ||
         holds_a_float_as_int8(network, network.outputs, options.output_formats, "output") ||
         !LayerTypes(network, options).int8_tensors().empty();
}

// Whether products are to have 8-bit operands, and `can_have` them.
template <class Test>
bool asks_for_narrow_products(const BuildOptions& options, Test can_have) {
  const auto is_wanted = [&](Precision precision) { return takes_ranges(precision) && can_have(precision); };
  if (is_wanted(options.precision)) return true;
  return options.precision_constraints != PrecisionConstraints::None &&
         std::ranges::any_of(options.layer_precisions, [&](const auto& layer) { return is_wanted(layer.second); });
}

// Empty if there is none yet.
std::string cache_text(const Calibration& calibration) {
  const fs::path& file = calibration.cache_file;
  if (!calibration.cache.empty() || file.empty()) return calibration.cache;
  std::error_code ignored;
  const Bytes bytes = fs::exists(file, ignored) ? map_file(file) : Bytes();
  if (!bytes.empty()) return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  if (!has_samples(calibration)) {
    fail("{}: the calibration cache is missing or empty, and there is no calibration data to make it from",
         file.native());
  }
  if (file.has_parent_path() && !fs::is_directory(file.parent_path(), ignored)) {
    fail("{}: the calibration cache's folder does not exist", file.native());
  }
  return {};
}

std::string cache_title(const Calibration& calibration) {
  return calibration.cache.empty() ? calibration.cache_file.native() : "the calibrator's cache";
}

}  // namespace

ActivationRanges::ActivationRanges(const network::Network& network, runtime::Device& device,
                                   const BuildOptions& options, const Logger& logger)
    : options_(options), logger_(logger), known_(options.tensor_ranges) {
  const Calibration& calibration = options.calibration;
  const bool has_cache = !calibration.cache_file.empty() || !calibration.cache.empty() || calibration.write_cache;
  const bool holds_int8 = asks_for_int8_tensors(network, options);
  const bool is_used = holds_int8 || asks_for_narrow_products(options, [&](Precision precision) {
                         return has_precision(device.target(), precision);
                       });
  // A device that lacks the kernels may still calibrate for one that has them.
  const bool is_kept = (has_cache || options.portable) && asks_for_narrow_products(options, takes_ranges);
  is_wanted_ = is_used || is_kept;
  if (!is_wanted_ && known_.empty()) return;

  const std::unique_ptr<graph::Graph> graph = graph_before_precision(network, options);
  const RangedTensors tensors(*graph, network, options);
  check_given_ranges(network, tensors);
  if (!is_wanted_) return;
  // One value may have several names, and a range that is given under any of them must win.
  const passes::TensorNames names(*graph);
  for (const auto& [name, value] : tensors.all) {
    if (const auto range = names.range_of(value, options.tensor_ranges)) known_.emplace(name, *range);
  }

  const bool quantizes = tensors.operands > 0 || holds_int8;
  if (!quantizes) log(logger, Severity::Warning, "The model has no layer that can have 8-bit operands.");
  if (const std::string text = cache_text(calibration); !text.empty()) {
    within(cache_title(calibration), [&] { take_cache(text, tensors, *graph); });
  } else if (has_samples(calibration)) {
    if (!tensors.all.empty()) calibrator_ = std::make_unique<Calibrator>(network, device, options);
  } else if (known_.empty()) {
    if (quantizes && is_used) take_placeholders(tensors);
    return;
  }
  if (quantizes && (is_used || options.portable)) scales_ = plan::Scales::Calibrated;
}

ActivationRanges::~ActivationRanges() = default;

void ActivationRanges::check_given_ranges(const network::Network& network, const RangedTensors& tensors) const {
  std::unordered_set<std::string_view> names;
  for (const network::Tensor& tensor : network.tensors) names.insert(tensor.name);
  for (const graph::Output& tensor : tensors.all) names.insert(tensor.name);
  for (const auto& [name, range] : options_.tensor_ranges) {
    if (!names.contains(name)) fail(R"(a range is given for "{}", but the model has no such tensor)", name);
    if (range < 0 || !std::isfinite(range)) {
      fail(R"(the range of "{}" is {}, but must be its largest magnitude: finite, and not negative)", name, range);
    }
  }
}

void ActivationRanges::take_cache(std::string_view text, const RangedTensors& tensors, const graph::Graph& graph) {
  TensorRanges cached = formats::read_calibration_cache(text);
  for (const graph::Output& tensor : tensors.all) {
    const auto found = cached.find(formats::cached_name(tensor.name));
    if (found != cached.end()) cached.emplace(tensor.name, found->second);
  }
  const passes::TensorNames names(graph);
  std::vector<std::string> lacking;
  bool serves = false;
  for (size_t i = 0; i < tensors.all.size(); ++i) {
    const auto& [name, value] = tensors.all[i];
    const std::optional<float> range = names.range_of(value, cached);
    if (range) known_.emplace(name, *range);
    if (i >= tensors.operands) continue;
    serves |= range.has_value();
    if (!known_.contains(name)) lacking.push_back(name);
  }
  if (!serves && !lacking.empty()) {
    fail(R"(this calibration cache is for another model: it has none of the tensors to quantise, such as "{}". )"
         "Delete it, or name another.",
         lacking.front());
  }
  const std::string title = cache_title(options_.calibration);
  if (!lacking.empty()) {
    log(logger_, Severity::Warning,
        R"({} lacks {} of the {} tensors to quantise, such as "{}". It may be for another model.)", title,
        lacking.size(), tensors.operands, lacking.front());
  }
  log(logger_, Severity::Info, "Read the ranges from {}{}", title,
      has_samples(options_.calibration) ? ", so nothing is calibrated. Delete it to calibrate again." : "");
}

// The values are trtexec's.
void ActivationRanges::take_placeholders(const RangedTensors& tensors) {
  for (const auto& [name, value] : tensors.all) known_[name] = value->is<graph::Input>() ? 2 : 4;
  scales_ = plan::Scales::Placeholders;
  log(logger_, Severity::Warning,
      "There is no calibration data, cache or range, so the engine has placeholder scales. It can be timed, but its "
      "results mean nothing. Give samples with --calibData, or calibration= in Python.");
}

void ActivationRanges::observe(const Batch& batch) {
  if (calibrator_) calibrator_->observe(batch);
}

CalibrationMethod ActivationRanges::default_method() const {
  return options_.calibration.method.value_or(options_.precision == Precision::FP8 ? CalibrationMethod::MinMax
                                                                                   : CalibrationMethod::Entropy);
}

TensorRanges ActivationRanges::by(CalibrationMethod method) const {
  TensorRanges ranges = known_;
  if (!calibrator_) return ranges;
  // Rounded as in a cache, so that a later build from that gives the same engine.
  for (const auto& [name, range] : calibrator_->ranges(method, options_.calibration.percentile)) {
    ranges.emplace(name, formats::cached_range(range));
  }
  return ranges;
}

void ActivationRanges::write_cache(CalibrationMethod method) const {
  const Calibration& calibration = options_.calibration;
  if (!calibrator_ || (calibration.cache_file.empty() && !calibration.write_cache)) return;
  const std::string text =
      formats::write_calibration_cache(calibrator_->ranges(method, calibration.percentile), method);
  if (calibration.write_cache) calibration.write_cache(text);
  if (calibration.cache_file.empty()) return;
  write_file(calibration.cache_file, std::as_bytes(std::span(text)));
  log(logger_, Severity::Info, "Wrote the calibration cache to {}", calibration.cache_file.native());
}

}  // namespace trivet::builder
