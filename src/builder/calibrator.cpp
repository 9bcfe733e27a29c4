#include "builder/calibrator.h"

#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/compile.h"
#include "builder/layer_types.h"
#include "graph/build.h"

namespace trivet::builder {
namespace {

// The shapes and the rewrites are those of the build, so that tensors have the same names.
BuildOptions in_floats(const BuildOptions& options) {
  return {.precision = Precision::TF32,
          .shapes = options.shapes,
          .profiles = options.profiles,
          .optimization_level = options.optimization_level};
}

float range_of(const Histogram& histogram, CalibrationMethod method, double percentile) {
  if (method == CalibrationMethod::Entropy) return histogram.least_divergent();
  return method == CalibrationMethod::Percentile ? histogram.percentile(percentile) : histogram.largest();
}

}  // namespace

RangedTensors::RangedTensors(const graph::Graph& graph, const network::Network& network, const BuildOptions& options)
    : all(passes::calibration_points(graph)), operands(all.size()) {
  std::set<std::string> names;
  for (const graph::Output& operand : all) names.insert(operand.name);
  const auto add = [&](const std::string& name, graph::Value value) {
    if (is_float(value->type) && names.insert(name).second) all.push_back({name, value});
  };
  for (const graph::Value input : graph.inputs) add(std::get<graph::Input>(input->op).name, input);
  for (const graph::Output& output : graph.outputs) add(output.name, output.value);
  const std::set<std::string> held = LayerTypes(network, options).int8_tensors();
  for (const graph::Output& tensor : graph.tensors) {
    if (held.contains(tensor.name)) add(tensor.name, tensor.value);
  }
}

Calibrator::Calibrator(const network::Network& network, runtime::Device& device, const BuildOptions& options)
    : device_(device_for_samples(device)), runner_(compile_watching(network, options), device_) {}

plan::Plan Calibrator::compile_watching(const network::Network& network, const BuildOptions& options) {
  const auto watch = [&](graph::Graph& graph) {
    const RangedTensors tensors(graph, network, options);
    graph.outputs.clear();
    for (const auto& [name, value] : tensors.all) {
      graph.outputs.push_back({formatted("{} (calibrated)", name), cast(value, DType::Float32)});
      watched_.push_back({name, watched_.size() < tensors.operands});
    }
  };
  return compile(network, *device_, in_floats(options), {}, {.before_precision = watch, .is_trial = true});
}

void Calibrator::observe(const Batch& batch) {
  const std::vector<Tensor> tensors = runner_.run(batch);
  device_->pool().parallel_for(std::ssize(tensors), [&](int64_t i, int /*thread*/) {
    const std::vector<std::byte>& data = tensors[i].data;
    watched_[i].histogram.add({reinterpret_cast<const float*>(data.data()), data.size() / sizeof(float)});
  });
  for (const auto& [name, is_operand, histogram] : watched_) {
    if (!histogram.saw_nan() && !(is_operand && histogram.saw_infinity())) continue;
    fail(R"({}: the network makes {} of this sample, in the tensor "{}". Check how the samples were prepared.)",
         batch.source, histogram.saw_nan() ? "NaN" : "infinity", name);
  }
}

TensorRanges Calibrator::ranges(CalibrationMethod method, double percentile) const {
  std::vector<float> found(watched_.size());
  device_->pool().parallel_for(std::ssize(found), [&](int64_t i, int /*thread*/) {
    found[i] = range_of(watched_[i].histogram, method, percentile);
  });
  TensorRanges by_name;
  for (size_t i = 0; i < found.size(); ++i) by_name[watched_[i].name] = found[i];
  return by_name;
}

}  // namespace trivet::builder
