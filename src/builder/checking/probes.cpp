#include "builder/checking/probes.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/dtype.h"
#include "graph/plugin.h"
#include "lower/host_calls.h"
#include "passes/biased_product.h"
#include "passes/quantized_values.h"

namespace trivet::builder {
namespace {

using graph::Value;
using passes::is_function;

// Above what right engines reach; bench/check.py measures that.
constexpr double kFp32Tolerance = 1e-3, kHalfTolerance = 0.05, kBf16Tolerance = 0.2, kByteTolerance = 0.5;

double default_tolerance(const graph::Graph& graph, const BuildOptions& options, bool is_for_gpu) {
  const bool allows_tf32 = is_for_gpu && (options.precision != Precision::FP32 || !options.layer_precisions.empty());
  double tolerance = kFp32Tolerance;
  const auto allow = [&](bool applies, double error) { tolerance = std::max(tolerance, applies ? error : 0); };
  for (const Value node : graph.live_nodes()) {
    allow(node->type == DType::Float16 || (allows_tf32 && node->is<graph::Conv, graph::MatMul>()), kHalfTolerance);
    allow(node->type == DType::BFloat16, kBf16Tolerance);
    allow(!node->constant && is_function(node, loop::Op::Saturate), kByteTolerance);
  }
  return tolerance;
}

// Whether it has its input's elements in the same order, but for rounding.
bool keeps_elements(Value node) {
  const auto is_plain_float = [](Value value) { return is_float(value->type) && bits_of(value->type) >= 16; };
  return node->is<graph::Reshape>() ||
         (is_function(node, loop::Op::Cast) && is_plain_float(node) && is_plain_float(node->inputs[0]));
}

bool is_one_constant(Value value) { return value->constant && element_count(value->shape) == 1; }

double number_in(Value constant) { return read_real(constant->type, lower::evaluate_constant(constant).data(), 0); }

// Or a mean.
bool is_sum(Value value) {
  const auto scales = [](Value node) {
    return (is_function(node, loop::Op::Mul) || is_function(node, loop::Op::Div)) &&
           element_count(node->inputs[1]->shape) == 1;
  };
  while (keeps_elements(value) || scales(value)) value = value->inputs[0];
  return value->is<graph::Reduce>() && value->as<graph::Reduce>()->function == loop::Op::Add;
}

lower::View unpermuted(const lower::View& view, std::span<const int> order) {
  lower::View source = view;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    source.shape[order[axis]] = view.shape[axis];
    source.strides[order[axis]] = view.strides[axis];
  }
  return source;
}

// The model's tensors may be parts of one value, as the query, the key and the value are of a merged product. Only such
// slices are taken as need no size that a later step may find.
bool is_fixed_part(Value value) {
  const auto* slice = value->as<graph::Slice>();
  if (slice == nullptr) return false;
  for (int axis = 0; axis < value->rank(); ++axis) {
    const bool is_sized = value->shape[axis].is_constant() || value->shape[axis] == value->inputs[0]->shape[axis];
    if (!is_sized || !slice->starts[axis].is_constant() || slice->steps[axis] != 1) return false;
  }
  return true;
}

lower::View view_of_part(lower::View whole, Value part) {
  whole.offset = whole.at(part->as<graph::Slice>()->starts);
  whole.shape = part->shape;
  return whole;
}

// Passes drop the casts and the dequantising round a tensor, and stop updating its entry in Graph::tensors. So what
// lies under those gets an entry too.
class Tracker {
 public:
  void follow(graph::Graph& graph) {
    const bool is_first = !std::exchange(has_started_, true);
    if (is_first) start(graph);
    std::set<std::pair<size_t, Value>> known;
    for (const Alias& alias : aliases_) known.emplace(alias.tensor, graph.tensors[alias.entry].value);
    const auto look_under = [&](const Alias& alias, Value value) {
      if (known.emplace(alias.tensor, value).second) add(graph, alias, value);
    };
    for (size_t i = 0; i < aliases_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
      Alias alias = aliases_[i];
      const Value value = graph.tensors[alias.entry].value;
      if (keeps_elements(value)) look_under(alias, value->inputs[0]);
      const std::optional<passes::Dequantized> parts = passes::match_dequantized(value);
      if (!parts || !parts->is_per_tensor() || !parts->scale->constant) continue;
      if (parts->zero_point != nullptr && !parts->zero_point->constant) continue;
      alias.scale = parts->scale;
      alias.zero_point = parts->zero_point;
      look_under(alias, parts->levels);
    }
    // Later passes make such nodes that also stand for a ReLU.
    if (is_first) follow_operands(graph);
  }

  std::vector<Probe> probes(const graph::Graph& graph, const lower::Lowered& lowered) const {
    const FlatMap<Value, Alias> best = best_aliases(graph);
    std::multimap<Value, Value> parts;  // By the whole
    for (const Value node : graph.live_nodes()) {
      if (best.contains(node) && is_fixed_part(node)) parts.emplace(node->inputs[0], node);
    }
    std::vector<Probe> probes;
    FlatSet<Value> seen;
    for (auto [value, view, step] : lowered.stored) {
      const bool is_copied = value->is<graph::Result>() && !is_plugin_result(value);
      if (!seen.insert(value) || is_copied || step < 0) continue;
      if (lowered.plan.buffers[view.buffer].kind == plan::BufferKind::Output) continue;
      // As a kernel's copy of its image is.
      for (; value->is<graph::Permute>() && !best.contains(value); value = value->inputs[0]) {
        view = unpermuted(view, value->as<graph::Permute>()->order);
      }
      if (const std::optional<Alias> alias = alias_of(value, best)) {
        probes.push_back(probe_of(*alias, value, view, step));
        continue;
      }
      for (auto [next, end] = parts.equal_range(value); next != end; ++next) {
        const Value part = next->second;
        probes.push_back(probe_of(best.find(part)->second, value, view_of_part(view, part), step));
      }
    }
    std::ranges::stable_sort(probes, {}, &Probe::step);
    return probes;
  }

 private:
  // A value that has a tensor's elements.
  struct Alias {
    size_t tensor;     // In names_
    size_t entry;      // In Graph::tensors
    int distance = 0;  // In nodes, from the tensor's own value
    Value scale = nullptr, zero_point = nullptr;
    bool is_inverse = false;  // Of the scale

    // Real values say more than levels do, whose zero point would hide an error.
    std::pair<bool, int> rank() const { return {scale == nullptr, distance}; }
  };

  Probe probe_of(const Alias& alias, Value stored, const lower::View& view, int step) const {
    Probe probe{names_[alias.tensor], view, step, is_sum(stored)};
    if (alias.scale == nullptr) return probe;
    const double scale = number_in(alias.scale);
    probe.levels = {alias.is_inverse ? 1 / scale : scale, alias.zero_point ? number_in(alias.zero_point) : 0};
    return probe;
  }

  void start(graph::Graph& graph) {
    std::multiset<std::string> listed;
    for (const graph::Output& tensor : graph.tensors) listed.insert(tensor.name);
    for (const graph::Output& tensor : graph.tensors) {
      // A body that is expanded in place more than once gives one name to several values.
      if (listed.count(tensor.name) == 1) aliases_.push_back({names_.size(), names_.size()});
      names_.push_back(tensor.name);
    }
    // One that has a format is listed already, as the model sees it.
    for (const Value input : graph.inputs) {
      const std::string& name = std::get<graph::Input>(input->op).name;
      if (listed.contains(name)) continue;
      aliases_.push_back({names_.size(), graph.tensors.size()});
      names_.push_back(name);
      graph.tensors.push_back({"", input});
    }
  }

  void add(graph::Graph& graph, Alias alias, Value value) {
    alias.entry = graph.tensors.size();
    ++alias.distance;
    graph.tensors.push_back({"", value});
    aliases_.push_back(alias);
  }

  // Those that are quantised only on their way into a product.
  void follow_operands(graph::Graph& graph) {
    const FlatMap<Value, Alias> best = best_aliases(graph);
    for (const Value node : graph.live_nodes()) {
      if (node->constant || !is_function(node, loop::Op::Saturate) || best.contains(node)) continue;
      const Value steps = node->inputs[0];
      if (!is_function(steps, loop::Op::Mul) || !is_one_constant(steps->inputs[1])) continue;
      std::optional<Alias> source = alias_of(steps->inputs[0], best);
      if (!source) continue;
      source->scale = steps->inputs[1];
      source->is_inverse = true;
      add(graph, *source, node);
    }
  }

  FlatMap<Value, Alias> best_aliases(const graph::Graph& graph) const {
    FlatMap<Value, Alias> best;
    for (const Alias& alias : aliases_) {
      Alias& held = best.try_emplace(graph.tensors[alias.entry].value, alias).first->second;
      if (alias.rank() < held.rank()) held = alias;
    }
    return best;
  }

  static std::optional<Alias> alias_of(Value value, const FlatMap<Value, Alias>& best) {
    for (;; value = value->inputs[0]) {
      if (const auto found = best.find(value); found != best.end()) return found->second;
      if (!keeps_elements(value)) return std::nullopt;
    }
  }

  bool has_started_ = false;
  std::vector<std::string> names_;
  std::vector<Alias> aliases_;
};

}  // namespace

void find_probes(CompileExtras& extras, bool is_for_gpu, Probes& probes) {
  const auto tracker = std::make_shared<Tracker>();
  extras.after_late_pass = [tracker](graph::Graph& graph) { tracker->follow(graph); };
  extras.after_lowering = [tracker, is_for_gpu, &probes](graph::Graph& graph, const lower::Lowered& lowered,
                                                         const BuildOptions& options) {
    probes = {std::exchange(*tracker, {}).probes(graph, lowered), options,
              default_tolerance(graph, options, is_for_gpu)};
  };
}

}  // namespace trivet::builder
