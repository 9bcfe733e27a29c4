#include "builder/checking/failing_part.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "builder/checking/comparison.h"
#include "builder/checking/network_parts.h"
#include "builder/layer_types.h"
#include "builder/tensor_elements.h"
#include "onnx/export.h"

namespace trivet::builder {
namespace {

// Each is a build.
constexpr int kMostShrinkingTrials = 40;

class Search {
 public:
  Search(const Subject& subject, const std::string& tensor, double tolerance, std::shared_ptr<runtime::Device> device,
         SharedTimings& timings, const Logger& logger)
      : subject_(subject),
        tensor_(tensor),
        tolerance_(tolerance),
        device_(std::move(device)),
        timings_(timings),
        logger_(logger),
        layers_(subject.network, subject.options),
        parts_(subject.network, profiles_of(subject.network, subject.options)) {}

  std::optional<FailingPart> run() {
    const NodeList nearest = parts_.nodes_round(tensor_);
    NodeList nodes;
    for (bool has_failed = false; !has_failed; has_failed = fails(nodes, nearest)) {
      if (nodes.size() == nearest.size()) return std::nullopt;
      const size_t count = std::clamp<size_t>(2 * nodes.size(), 1, nearest.size());
      nodes.assign(nearest.begin(), nearest.begin() + static_cast<ptrdiff_t>(count));
    }
    shrink(nodes);

    const Part part = cut_out(nodes);
    FailingPart result{.onnx = onnx::export_network(part.network), .inputs = part.inputs};
    for (const network::Node& node : part.network.nodes) result.nodes.push_back(node_name(part.network, node));
    return result;
  }

 private:
  struct Part {
    network::Network network;
    std::vector<Tensor> inputs;
  };

  // Drops runs of nodes, long ones and far ones first. The nearest stays: without it, the fault would be another.
  void shrink(NodeList& nodes) {
    int trials = 0;
    for (size_t length = (nodes.size() + 3) / 4; length > 0; length /= 2) {
      for (size_t end = nodes.size(); end > 1;) {
        if (++trials > kMostShrinkingTrials) {
          log(logger_, Severity::Info, "The search stops after {} trials; a smaller part may fail too.", trials - 1);
          return;
        }
        const size_t begin = end > length ? end - length : 1;
        NodeList fewer = nodes;
        fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(begin), fewer.begin() + static_cast<ptrdiff_t>(end));
        if (fails(fewer, nodes)) nodes = std::move(fewer);
        end = begin;
      }
    }
  }

  // A run of the reference is slow, and all of its tensors are large. So it gives those of the likely next trials too.
  void fetch_values(const NodeList& nodes, NodeList likely) {
    constexpr size_t kLeastAhead = 16;
    const auto is_known = [&](const std::string& name) { return values_.contains(name); };
    std::set<std::string> names = parts_.possible_inputs(nodes);
    if (std::ranges::all_of(names, is_known)) return;
    likely.resize(std::min(likely.size(), std::max(kLeastAhead, 4 * nodes.size())));
    names.merge(parts_.possible_inputs(likely));
    std::erase_if(names, is_known);
    values_.merge(run_reference(subject_, names, /*with_outputs=*/false).tensors);
  }

  Part cut_out(const NodeList& nodes) const {
    Part part{parts_.cut_out(nodes)};
    for (const network::TensorId id : part.network.inputs) {
      network::Tensor& input = part.network.tensors[id];
      Tensor& value = part.inputs.emplace_back(converted(values_.at(input.name), input.type.value()));
      value.name = input.name;
      input.shape.emplace();
      for (const int64_t size : value.shape) input.shape->push_back({size});
    }
    return part;
  }

  // A name that matches no layer of the part would be an error.
  BuildOptions options_for(const network::Network& part) const {
    BuildOptions options = subject_.options;
    options.shapes.clear();
    options.profiles.clear();
    options.input_formats = options.output_formats = {};
    options.timing_cache_file = options.dump_kernels = "";
    options.portable = options.error_on_timing_cache_miss = false;
    options.progress = nullptr;
    options.layer_precisions = layers_.precisions();
    options.layer_output_types = layers_.outputs();
    const std::set<std::string> names = layer_names(part);
    const auto is_absent = [&](const auto& entry) { return !names.contains(entry.first); };
    std::erase_if(options.layer_precisions, is_absent);
    std::erase_if(options.layer_output_types, is_absent);
    if (options.precision_constraints == PrecisionConstraints::Obey) {
      options.precision_constraints = PrecisionConstraints::Prefer;
    }
    return options;
  }

  bool departs_first(const Part& part) const {
    const BuildOptions options = options_for(part.network);
    Probes probes;
    CompileExtras extras{.timing_cache = &timings_};
    find_probes(extras, device_->target().kind == DeviceKind::Cuda, probes);
    const auto engine =
        std::make_shared<runtime::Engine>(compile(part.network, *device_, options, {}, extras), device_);
    std::vector<TensorView> inputs;
    for (const Tensor& input : part.inputs) inputs.push_back({input.name, input.type, input.shape, input.data.data()});
    const CheckReport report{tolerance_,
                             compare_with_reference({part.network, options, inputs, subject_.reference_device}, engine,
                                                    probes.tensors, tolerance_)};
    const CheckedTensor* first = report.first_departure();
    return first != nullptr && first->name == tensor_;
  }

  bool fails(const NodeList& nodes, const NodeList& likely) {
    fetch_values(nodes, likely);
    try {
      const bool departs = departs_first(cut_out(nodes));
      log(logger_, Severity::Verbose, "A part of {} nodes {}", nodes.size(), departs ? "fails" : "does not fail there");
      return departs;
    } catch (const Error& error) {
      log(logger_, Severity::Verbose, "A part of {} nodes cannot be tried: {}", nodes.size(), error.what());
      return false;
    }
  }

  const Subject& subject_;
  const std::string& tensor_;
  double tolerance_;
  std::shared_ptr<runtime::Device> device_;
  SharedTimings& timings_;
  const Logger& logger_;
  LayerTypes layers_;
  NetworkParts parts_;
  std::map<std::string, Tensor> values_;  // The reference's
};

}  // namespace

std::optional<FailingPart> find_failing_part(const Subject& subject, const std::string& tensor, double tolerance,
                                             const std::shared_ptr<runtime::Device>& device, SharedTimings& timings,
                                             const Logger& logger) {
  return Search(subject, tensor, tolerance, device, timings, logger).run();
}

}  // namespace trivet::builder
