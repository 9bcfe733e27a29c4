// The weights and the biases are only put side by side, so each can still be refitted alone.
#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"
#include "passes/passes.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

// A GPU's kernels read a part in place only if it starts at a multiple of this many bytes.
constexpr int kAlignment = 16;

// A product with a constant matrix, and the casts, scales and biases that alone read it.
struct Projection {
  Value product;
  std::vector<Value> steps;  // The last first

  Value result() const { return steps.empty() ? product : steps.front(); }
  const Dim& columns() const { return product->shape.back(); }
};

// That of an Add or a Mul, if it is the same in every row.
Value constant_of(Value step) {
  if (!is_function(step, Op::Add) && !is_function(step, Op::Mul)) return nullptr;
  const Value constant = step->inputs[step->inputs[0]->constant ? 0 : 1];
  return constant->constant && element_count(constant->shape) == constant->shape.back() ? constant : nullptr;
}

std::optional<Projection> as_projection(Value x, const std::vector<int>& uses) {
  constexpr size_t kMostSteps = 8;
  Projection projection{x};
  while (!x->constant && x->rank() >= 2 && projection.steps.size() < kMostSteps &&
         (is_function(x, Op::Cast) || constant_of(x) != nullptr)) {
    projection.steps.push_back(x);
    x = x->inputs[x->inputs[0]->constant ? 1 : 0];
    if (uses[x->id] != 1 || x->shape != projection.result()->shape) return std::nullopt;
  }
  projection.product = x;
  if (!x->is<graph::MatMul>() || x->constant || !x->inputs[1]->constant) return std::nullopt;
  const Shape& matrix = x->inputs[1]->shape;
  const bool fits = element_count(std::span(matrix).first(matrix.size() - 2)) == 1 &&
                    x->scope == projection.result()->scope &&
                    provably_multiple(projection.columns() * size_of(projection.result()->type), kAlignment);
  return fits ? std::optional(projection) : std::nullopt;
}

// The nearest, which may lie behind a rotation, a norm or a cache. One that other arithmetic reads directly is left
// alone, as that is its epilogue.
std::optional<Projection> projection_behind(Value operand, const std::vector<int>& uses) {
  constexpr size_t kMostNodes = 48;
  std::vector<Value> nodes{operand};
  std::optional<Projection> found = as_projection(operand, uses);
  for (size_t i = 0; !found && i < std::min(nodes.size(), kMostNodes); ++i) {
    const Value node = nodes[i];
    if (node->constant || (!is_view(node) && !node->is<graph::Map, graph::Concat>())) continue;
    if (is_view(node)) found = as_projection(node->inputs[0], uses);
    nodes.insert(nodes.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

// One step of the merged product: a cast, or a function of it and the parts' constants. Some of those may be null.
struct Step {
  Value like;
  std::vector<Value> constants;
};

// Nothing unless the parts take the same steps, but for biases and scales that some lack.
std::optional<std::vector<Step>> common_steps(std::vector<Projection> parts) {
  std::vector<Step> steps;
  const auto next_of = [](const Projection& part) { return part.steps.empty() ? nullptr : part.steps.back(); };
  while (std::ranges::any_of(parts, next_of)) {
    Step& step = steps.emplace_back();
    for (const Op function : {Op::Cast, Op::Mul, Op::Add}) {
      for (const Projection& part : parts) {
        if (const Value next = next_of(part); next != nullptr && is_function(next, function)) step.like = next;
      }
    }
    for (Projection& part : parts) {
      const Value next = next_of(part);
      const bool takes_it = next != nullptr && is_function(next, std::get<graph::Map>(step.like->op).function);
      if (is_function(step.like, Op::Cast) && (!takes_it || next->type != step.like->type)) return std::nullopt;
      step.constants.push_back(takes_it ? constant_of(next) : nullptr);
      if (takes_it) part.steps.pop_back();
    }
  }
  return steps;
}

struct Group {
  std::vector<Projection> parts;
  std::vector<Step> steps;
  Value merged = nullptr;
};

Value merge(const Group& group, Value x) {
  graph::Graph& graph = *x->graph;
  const int last = x->rank() - 1;
  const auto origins_from = [&](std::span<const Value> nodes) {
    for (const Value node : nodes) std::ranges::copy(node->origins, std::back_inserter(graph.current_origins));
  };
  std::vector<Value> matrices;
  graph.current_origins.clear();
  for (const Projection& part : group.parts) {
    matrices.push_back(part.product->inputs[1]);
    origins_from({&part.product, 1});
  }
  Value merged = matmul(x, graph::concat(matrices, last));
  graph.current_origins.clear();
  for (const Projection& part : group.parts) origins_from(part.steps);
  for (const Step& step : group.steps) {
    const Op function = std::get<graph::Map>(step.like->op).function;
    if (function == Op::Cast) {
      merged = cast(merged, step.like->type);
      continue;
    }
    std::vector<Value> constants;
    for (size_t i = 0; i < group.parts.size(); ++i) {
      Shape shape(x->rank(), 1);
      shape.back() = group.parts[i].columns();
      const Value own = step.constants[i];
      constants.push_back(broadcast(own != nullptr ? own : scalar_like(merged, function == Op::Mul ? 1 : -0.0), shape));
    }
    merged = graph::map(function, {merged, graph::concat(constants, last)});
  }
  return merged;
}

class Merger {
 public:
  Merger(graph::Graph& graph, const Precisions& precisions)
      : graph_(graph), precisions_(precisions), uses_(graph.node_count()) {}

  void run() {
    const std::vector<Value> nodes = graph_.live_nodes();
    for (const graph::Output& output : graph_.outputs) ++uses_[output.value->id];
    for (const Value node : nodes) {
      for (const Value input : node->inputs) ++uses_[input->id];
    }
    for (const Value node : nodes) {
      if (node->is<graph::Attention>()) plan_for(node);
    }
    if (groups_.empty()) return;
    rewrite_knowing_originals(graph_, [&](Value original, Value node, const Uses&) {
      return replacements_[original] = group_of_.contains(original) ? part_of_merged(original) : node;
    });
  }

 private:
  void plan_for(Value attention) {
    std::vector<Projection> open;
    for (const Value input : std::span(attention->inputs).first(3)) {
      const std::optional<Projection> part = projection_behind(input, uses_);
      if (part && !group_of_.contains(part->result()) &&
          std::ranges::count(open, part->product, &Projection::product) == 0) {
        open.push_back(*part);
      }
    }
    for (const Projection& leader : open) {
      Group group;
      for (const Projection& part : open) {
        if (!are_siblings(leader.product, part.product)) continue;
        group.parts.push_back(part);
        std::optional<std::vector<Step>> steps = common_steps(group.parts);
        if (steps) {
          group.steps = std::move(*steps);
        } else {
          group.parts.pop_back();
        }
      }
      if (group.parts.size() < 2) continue;
      for (const Projection& part : group.parts) group_of_[part.result()] = groups_.size();
      groups_.push_back(std::move(group));
      return;
    }
  }

  bool are_siblings(Value a, Value b) const {
    return a->inputs[0] == b->inputs[0] && a->inputs[1]->type == b->inputs[1]->type && a->scope == b->scope &&
           layer_precision(a, precisions_) == layer_precision(b, precisions_);
  }

  Value part_of_merged(Value original) {
    Group& group = groups_[group_of_.at(original)];
    if (group.merged == nullptr) group.merged = merge(group, replacements_[group.parts.front().product->inputs[0]]);
    graph_.current_origins = original->origins;
    Dim start;
    for (auto part = group.parts.begin(); part->result() != original; ++part) start += part->columns();
    return slice_axis(group.merged, original->rank() - 1, start, original->shape.back());
  }

  graph::Graph& graph_;
  const Precisions& precisions_;
  std::vector<int> uses_;  // By node id
  std::vector<Group> groups_;
  std::unordered_map<Value, size_t> group_of_;  // By each part's result
  FlatMap<Value, Value> replacements_;
};

}  // namespace

void merge_projections(graph::Graph& graph, const Precisions& precisions) { Merger(graph, precisions).run(); }

}  // namespace trivet::passes
