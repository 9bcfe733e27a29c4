#include "builder/builder.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "builder/activation_ranges.h"
#include "builder/compile.h"
#include "builder/guard/accuracy_guard.h"
#include "builder/port_formats.h"
#include "builder/safe_subset.h"
#include "builder/samples.h"
#include "plan/safe.h"

namespace trivet::builder {
namespace {

void check_strong_typing(const BuildOptions& options) {
  const auto is_reduced = [](Precision precision) { return precision > Precision::TF32; };
  const auto refuse = [](std::string_view what) {
    fail("a strongly typed build takes every type from the model, so it cannot be given {}", what);
  };
  if (is_reduced(options.precision) || is_reduced(options.fallback)) refuse("a precision other than FP32 or TF32");
  if (!options.layer_precisions.empty() || !options.layer_output_types.empty()) refuse("layers' precisions or types");
  if (options.max_error) refuse("a maximum error");
  const Calibration& calibration = options.calibration;
  if (has_samples(calibration) || !calibration.cache_file.empty() || !calibration.cache.empty())
    refuse("a calibration");
}

void check_options(const BuildOptions& options) {
  if (options.optimization_level < 0 || options.optimization_level > 5) {
    fail("the optimization level is {}, but must be from 0 to 5", options.optimization_level);
  }
  if (options.precision > Precision::FP8) fail("there is no precision {}", static_cast<int>(options.precision));
  if (options.fallback > Precision::BF16) fail("the fallback precision must be FP32, TF32, FP16 or BF16");
  if (options.annotations.contains(plan::kSafeKey))
    fail("the annotation \"{}\" is set by a safe build alone", plan::kSafeKey);
  if (options.strongly_typed) check_strong_typing(options);
  const Calibration& calibration = options.calibration;
  if (calibration.batches && !calibration.data.empty()) fail("give the calibration either batches or data, not both");
  if (std::isnan(calibration.percentile) || calibration.percentile <= 0 || calibration.percentile > 100) {
    fail("the calibration's percentile is {}, but must be above 0 and at most 100", calibration.percentile);
  }
}

bool has_node(const network::Network& network, bool (*test)(const network::Node&)) {
  const auto has_such = [&](const auto& graph) { return std::ranges::any_of(graph.nodes, test); };
  return has_such(network) || std::ranges::any_of(network.bodies, has_such);
}

bool is_quantized(const network::Network& network) {
  const auto quantizes = [](const network::Node& node) {
    const std::string_view kind = std::string_view(node.kind).substr(node.kind.rfind('.') + 1);
    return kind.ends_with("QuantizeLinear") || kind == "DequantizeLinear" || kind.starts_with("QLinear") ||
           kind.ends_with("Integer");
  };
  return has_node(network, quantizes);
}

void report_calibration(CalibrationMethod method, size_t batches, const Logger& logger) {
  constexpr std::string_view kNames[] = {"entropy", "min-max", "percentile"};
  log(logger, Severity::Info, "Calibrated on {} batch{}, by {}.", batches, batches == 1 ? "" : "es",
      kNames[static_cast<int>(method)]);
}

// Nothing else tells the caller what such an input or output means.
void report_int8_ports(const network::Network& network, const plan::Plan& plan, const BuildOptions& options,
                       const Logger& logger) {
  const auto report = [&](std::string_view noun, const auto& tensors, const auto& buffers) {
    for (const plan::BufferId id : buffers) {
      const plan::Buffer& port = plan.buffers[id];
      const auto range = options.tensor_ranges.find(port.name);
      const auto is_own_float = [&](network::TensorId tensor) {
        return network.tensors[tensor].name == port.name &&
               is_float(network.tensors[tensor].type.value_or(DType::Float32));
      };
      if (port.type != DType::Int8 || range == options.tensor_ranges.end()) continue;
      if (std::ranges::none_of(tensors, is_own_float)) continue;
      log(logger, Severity::Info, R"(The {} "{}" is int8, in steps of {}.)", noun, port.name, step_of(range->second));
    }
  };
  report("input", network.inputs, plan.inputs);
  report("output", network.outputs, plan.outputs);
}

}  // namespace

plan::Plan build_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                      const Logger& logger, const CompileExtras& extras) {
  check_options(options);
  if (options.safe) require_safe_subset(network, options);
  if (!device.is_present() && has_samples(options.calibration) &&
      has_node(network, [](const network::Node& node) { return node.plugin != nullptr; })) {
    fail(
        "a plugin cannot run on samples for a GPU that is only a target. Give a calibration cache, or build on the "
        "GPU.");
  }
  BuildOptions asked = options;
  if (takes_ranges(options.precision) && is_quantized(network)) {
    log(logger, Severity::Info,
        "The model is quantised already, so it is not calibrated: it keeps its own scales, and its other layers stay "
        "in floats.");
    asked.precision = options.fallback;
  }

  std::optional<AccuracyGuard> guard;
  if (options.max_error) guard.emplace(network, device, asked, logger);
  ActivationRanges ranges(network, device, asked, logger);
  const Calibration& calibration = options.calibration;
  if (!ranges.is_wanted() && !takes_ranges(options.precision) &&
      (!calibration.cache_file.empty() || (has_samples(calibration) && !options.max_error))) {
    log(logger, Severity::Warning, "Nothing is calibrated, as the precision is neither INT8 nor FP8.");
  }
  size_t batches = 0;
  if (ranges.calibrates() || guard) {
    read_samples(network, profiles_of(network, asked), calibration, options.progress,
                 ranges.calibrates() ? "Calibrating" : "Running the samples in FP32", [&](const Batch& batch) {
                   ranges.observe(batch);
                   if (guard) guard->add_sample(batch);
                   log(logger, Severity::Verbose, "Ran batch {}, from {}", batches++, batch.source);
                 });
  }

  BuildOptions settled = asked;
  settled.calibration = {};
  const bool method_is_open = guard && ranges.calibrates() && !calibration.method;
  const CalibrationMethod method = method_is_open ? guard->choose_method(settled, ranges) : ranges.default_method();
  settled.tensor_ranges = ranges.by(method);
  if (ranges.calibrates()) report_calibration(method, batches, logger);
  ranges.write_cache(method);

  plan::Plan plan = guard ? guard->build(settled, extras) : compile(network, device, settled, logger, extras);
  plan.scales = ranges.scales();
  report_int8_ports(network, plan, settled, logger);
  if (options.safe) plan::mark_safe(plan);
  return plan;
}

}  // namespace trivet::builder
