#include <algorithm>
#include <unordered_set>

#include "graph/build.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"
#include "passes/passes.h"
#include "passes/side_by_side.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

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
                    x->scope == projection.result()->scope && keeps_parts_aligned(projection.result(), x->rank() - 1);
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

bool are_siblings(Value a, Value b, const Precisions& precisions) {
  return a->inputs[0] == b->inputs[0] && a->inputs[1]->type == b->inputs[1]->type && a->scope == b->scope &&
         layer_precision(a, precisions) == layer_precision(b, precisions);
}

// The first two or three of these that can become one.
std::optional<Group> group_among(std::span<const Projection> open, const Precisions& precisions) {
  for (const Projection& leader : open) {
    Group group;
    for (const Projection& part : open) {
      if (!are_siblings(leader.product, part.product, precisions)) continue;
      group.parts.push_back(part);
      if (std::optional<std::vector<Step>> steps = common_steps(group.parts)) {
        group.steps = std::move(*steps);
      } else {
        group.parts.pop_back();
      }
    }
    if (group.parts.size() > 1) return group;
  }
  return std::nullopt;
}

SideBySide side_by_side(const Group& group) {
  const Value source = group.parts.front().product->inputs[0];
  SideBySide result{.source = source, .axis = source->rank() - 1, .merge = std::bind_front(merge, group)};
  for (const Projection& part : group.parts) result.parts.push_back(part.result());
  return result;
}

}  // namespace

void merge_projections(graph::Graph& graph, const Precisions& precisions) {
  const std::vector<Value> nodes = graph.live_nodes();
  std::vector<int> uses(graph.node_count());
  for (const graph::Output& output : graph.outputs) ++uses[output.value->id];
  for (const Value node : nodes) {
    for (const Value input : node->inputs) ++uses[input->id];
  }

  std::vector<SideBySide> groups;
  std::unordered_set<Value> taken;
  for (const Value node : nodes) {
    if (!node->is<graph::Attention>()) continue;
    std::vector<Projection> open;
    for (const Value input : std::span(node->inputs).first(3)) {
      const std::optional<Projection> part = projection_behind(input, uses);
      if (part && !taken.contains(part->result()) &&
          std::ranges::count(open, part->product, &Projection::product) == 0) {
        open.push_back(*part);
      }
    }
    if (const std::optional<Group> group = group_among(open, precisions)) {
      const std::vector<Value>& parts = groups.emplace_back(side_by_side(*group)).parts;
      taken.insert(parts.begin(), parts.end());
    }
  }
  replace_by_slices(graph, groups);
}

}  // namespace trivet::passes
