#include "passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"
#include "passes/quantized_values.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

// Below this, FP16 has fewer than 8 bits left.
constexpr double kVanishing = 0x1p-16;
// A value that is scaled back to within this factor of 1 is usual again.
constexpr double kUsual = 256;

bool is_extreme(double size) { return size > kLargestHalf || (size > 0 && size < kVanishing); }

bool is_single_float(Value value) { return is_float(value->type) && widened(value->type) == DType::Float32; }

// On the bits, since a maximum of floats does not vectorise.
Magnitudes::Extent scan_floats(std::span<const std::byte> elements) {
  constexpr int32_t kInfinity = 0x7F800000;
  int32_t largest = 0, special = 0;
  for (size_t i = 0; i < elements.size() / sizeof(float); ++i) {
    int32_t bits = 0;
    std::memcpy(&bits, elements.data() + i * sizeof(float), sizeof(float));
    bits &= INT32_MAX;
    const int32_t mask = bits >= kInfinity ? -1 : 0;
    special |= mask;
    largest = std::max(largest, bits & ~mask);
  }
  return {std::bit_cast<float>(largest), special == 0};
}

Magnitudes::Extent scan(DType type, std::span<const std::byte> elements) {
  if (type == DType::Float32) return scan_floats(elements);
  Magnitudes::Extent extent;
  for (int64_t i = 0; i < std::ssize(elements) / size_of(type); ++i) {
    const double magnitude = std::abs(read_real(type, elements.data(), i));
    extent.finite &= std::isfinite(magnitude);
    if (std::isfinite(magnitude)) extent.largest = std::max(extent.largest, magnitude);
  }
  return extent;
}

// As the factor of a normalisation is, which takes the size out of what it multiplies.
bool is_inverse(Value value) {
  while (is_view(value)) value = value->inputs[0];
  return is_function(value, Op::Div) || is_function(value, Op::Pow);
}

}  // namespace

bool assume_bound_fits(Value clamp, Value bound) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  return is_function(clamp, Op::Max) ? assume_within(bound, -kAny, kLargestHalf)
                                     : assume_within(bound, -kLargestHalf, kAny);
}

Magnitudes::Magnitudes(const graph::Graph& graph, std::span<const Value> order) : estimates_(graph.node_count()) {
  for (const Value node : order) {
    if (node->constant) continue;
    Estimate& own = estimates_[node->id] = estimate(node);
    if (own.size == 0 || (own.size >= 1 / kUsual && own.size <= kUsual)) own.size = 1;
  }
}

Magnitudes::Extent Magnitudes::extent_of(Value constant, int depth) {
  constexpr int kMostDepth = 16;
  constexpr int64_t kMostEvaluated = 4096;
  while (constant->is<graph::Reshape, graph::Permute, graph::Broadcast>()) constant = constant->inputs[0];
  if (const auto known = extents_.find(constant); known != extents_.end()) return known->second;
  if (const auto* weight = constant->as<graph::Weight>())
    return extents_[constant] = scan(constant->type, weight->data.span());
  if (const auto* literal = constant->as<graph::Literal>()) return scan(constant->type, literal->data.span());

  // A filter with a scale folded in is not worth computing twice.
  if (is_function(constant, Op::Mul) && element_count(constant->shape).value() > kMostEvaluated && depth < kMostDepth) {
    const Extent a = extent_of(constant->inputs[0], depth + 1), b = extent_of(constant->inputs[1], depth + 1);
    const double bound = a.largest * b.largest;
    if (a.finite && b.finite && !is_extreme(bound)) return extents_[constant] = {bound};
  }
  const auto& evaluate = constant->graph->evaluate_constant;
  return extents_[constant] = evaluate ? scan(constant->type, evaluate(constant).span()) : Extent{1};
}

bool Magnitudes::is_beyond_half(Value value) {
  if (!value->constant) return estimates_[value->id].size != 1;
  return is_single_float(value) && value->type != DType::Float16 && is_extreme(extent_of(value).largest);
}

Magnitudes::Estimate Magnitudes::estimate(Value node) {
  if (!is_single_float(node) || node->inputs.empty()) return {};
  if (const auto* map = node->as<graph::Map>()) return of_function(node, map->function);
  if (node->is<graph::Conv, graph::MatMul>()) return of_product(node);
  if (node->is<graph::Concat, graph::Pad>()) return {widest_of(node, node->inputs)};
  if (node->is<graph::Gather>() && node->inputs[0]->constant) {
    Value table = node->inputs[0];
    while (is_view(table)) table = table->inputs[0];
    // One that is dequantised is not worth computing for this.
    return {table->inputs.empty() ? widest_of(node, std::span(&table, 1)) : 1};
  }
  Estimate first = estimates_[node->inputs[0]->id];
  if (is_view(node) || node->is<graph::Gather>()) return first;
  if (!node->is<graph::Reduce, graph::Pool>()) return {};
  const Op function = node->is<graph::Pool>() ? node->as<graph::Pool>()->function : node->as<graph::Reduce>()->function;
  if (function == Op::Add) first.kind = Estimate::Kind::Count;
  return first;
}

Magnitudes::Estimate Magnitudes::of_function(Value node, Op function) {
  const Value x = node->inputs[0];
  switch (function) {
    case Op::Cast:
      if (is_narrow_operand(x->type)) return {.kind = Estimate::Kind::Levels};
      if (!is_float(x->type) && x->type != DType::Bool) return {.kind = Estimate::Kind::Count};
      return estimates_[x->id];
    case Op::Neg:
    case Op::Abs: return estimates_[x->id];
    case Op::Mul:
    case Op::Div: return of_scaling(node, function == Op::Div);
    case Op::Select: return {widest_of(node, std::span(node->inputs).subspan(1))};
    case Op::Add:
    case Op::Sub: return {widest_of(node, node->inputs), estimates_[x->id].kind};
    case Op::Min:
    case Op::Max: return of_clamp(node);
    default: return {};
  }
}

// An upper bound of 3.4e38 means that there is none, but a lower one does not fit.
Magnitudes::Estimate Magnitudes::of_clamp(Value node) {
  std::vector<Value> inputs = node->inputs;
  std::erase_if(inputs, [&](Value input) {
    return input->constant && (extent_of(input).largest <= kLargestHalf || assume_bound_fits(node, input));
  });
  return {widest_of(node, inputs)};
}

Magnitudes::Estimate Magnitudes::of_scaling(Value node, bool divides) {
  Value x = node->inputs[0], factor = node->inputs[1];
  if (x->constant && !divides) std::swap(x, factor);
  const Estimate before = estimates_[x->id];
  if (!factor->constant) {
    const double by = estimates_[factor->id].size;
    if (divides) return {x->constant ? widest_of(node, std::span(&x, 1)) : 1};
    return {is_inverse(x) || is_inverse(factor) ? 1 : before.size * by};
  }
  if (before.kind == Estimate::Kind::Levels) return {};
  const double largest = extent_of(factor).largest;
  if (largest == 0) return {};
  const double by = divides ? 1 / largest : largest;
  if (before.size != 1) return {before.size * by};
  if (!is_extreme(by) || (by < 1 && before.kind == Estimate::Kind::Count)) return {};
  sources_.push_back(node);
  return {by};
}

Magnitudes::Estimate Magnitudes::of_product(Value node) {
  if (is_narrow_operand(node->inputs[0]->type)) return {.kind = Estimate::Kind::Levels};
  double widest = 0;
  bool is_source = false;
  for (size_t i = 0; i < node->inputs.size(); i += 2) {
    Value x = node->inputs[i], filter = node->inputs[i + 1];
    if (x->constant) std::swap(x, filter);
    const double size = estimates_[x->id].size;
    if (!filter->constant) {
      widest = std::max(widest, size * estimates_[filter->id].size);
    } else if (size != 1) {
      // Usual filters keep the size of what they are given.
      const double gain =
          extent_of(filter).largest * std::sqrt(std::max<double>(static_cast<double>(depth_of(node)), 1));
      widest = std::max(widest, size * (gain > 0.25 && gain <= kUsual ? 1 : gain));
    } else if (is_beyond_half(filter)) {
      is_source = true;
      widest = std::max(widest, extent_of(filter).largest);
    } else {
      widest = std::max(widest, 1.0);
    }
  }
  if (is_source) sources_.push_back(node);
  return {widest};
}

double Magnitudes::widest_of(Value node, std::span<const Value> inputs) {
  double widest = 0;
  bool is_source = false;
  for (const Value input : inputs) {
    if (!input->constant) {
      widest = std::max(widest, estimates_[input->id].size);
      continue;
    }
    const double largest = extent_of(input).largest;
    is_source |= largest > kLargestHalf;
    widest = std::max(widest, largest > kLargestHalf ? largest : std::min(largest, 1.0));
  }
  if (is_source) sources_.push_back(node);
  const bool all_constant = std::ranges::all_of(inputs, &graph::Node::constant);
  return all_constant && !is_source ? 1 : widest;
}

}  // namespace trivet::passes
