#include <algorithm>

#include "base/dtype.h"
#include "base/log.h"
#include "graph/build.h"
#include "passes/biased_product.h"
#include "passes/quantization_plan.h"
#include "passes/quantized_values.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

double largest_level(DType type) { return type == DType::Int8 ? 127 : type == DType::UInt8 ? 255 : 448; }

// A quotient and not a Literal, which would be compiled in: layers that differ only in their scales share a kernel.
Value ratio(graph::Graph& graph, double a, double b) {
  return divide(scalar(graph, DType::Float32, a), scalar(graph, DType::Float32, b));
}

Dequantized on_grid(Value x, const Grid& grid) {
  graph::Graph& graph = *x->graph;
  // Any scale serves a tensor that was all zeros.
  const double range = grid.range > 0 ? std::clamp<double>(grid.range, 0x1p-50, 0x1p50) : 1;
  const Value scale = raise_rank(ratio(graph, range, largest_level(grid.type)), x->rank());
  const std::optional<Dequantized> already = match_dequantized(x);
  if (already && already->levels->type == grid.type && already->zero_point == nullptr && already->scale == scale) {
    return *already;
  }
  const Value steps = multiply(cast(x, DType::Float32), ratio(graph, largest_level(grid.type), range));
  return {{saturate(steps, grid.type), nullptr}, scale};
}

// One that is kept in 8 bits already serves as it is.
Dequantized as_operand(Value x, const Grid& grid) {
  const std::optional<Dequantized> kept = match_dequantized(x);
  const bool serves = kept && kept->zero_point == nullptr && kept->is_per_tensor() && kept->scale->constant &&
                      is_float(kept->levels->type) == is_float(grid.type);
  return serves ? *kept : on_grid(x, grid);
}

Value keep(Value node, const Grid& grid) {
  if (!node->is<graph::Concat>()) {
    const Value moved = move_levels(node);
    return moved != nullptr ? moved : dequantized(on_grid(node, grid), node->type);
  }
  std::vector<Value> levels;
  Value scale = nullptr;
  for (const Value input : node->inputs) {
    const Dequantized part = on_grid(input, grid);
    levels.push_back(part.levels);
    scale = part.scale;
  }
  return dequantized({{rebuild(node, levels), nullptr}, scale}, node->type);
}

// Each image's scale goes into its filter, so that all the terms of a sum count in the same steps.
Value quantized_product(Value product, std::span<const Dequantized> images) {
  const DType type = is_float(images[0].levels->type) ? DType::Float8E4M3FN : DType::Int8;
  std::vector<Value> inputs;
  Value largest = scalar(*product->graph, DType::Float32, 0x1p-100);  // Not 0, which a filter of zeros would divide by
  for (size_t term = 0; term < images.size(); ++term) {
    const Value filter = cast(product->inputs[2 * term + 1], DType::Float32);
    const Value magnitude = reduce(Op::Max, graph::map(Op::Abs, {filter}), summed_filter_axes(product));
    largest = maximum(largest, multiply(magnitude, graph::map(Op::Abs, {images[term].scale})));
    inputs.insert(inputs.end(), {images[term].levels, filter});
  }
  const Value step = divide(largest, scalar_like(largest, largest_level(type)));
  for (size_t term = 0; term < images.size(); ++term) {
    Value& filter = inputs[2 * term + 1];
    filter = saturate(multiply(filter, divide(images[term].scale, step)), type);
  }
  return cast(multiply(cast(rebuild(product, inputs), DType::Float32), along_outputs(product, step)), product->type);
}

Value quantize_product(Value product, std::span<const Grid> grids) {
  std::vector<Dequantized> images;
  for (size_t term = 0; term < grids.size(); ++term)
    images.push_back(as_operand(product->inputs[2 * term], grids[term]));
  const auto like_first = [&](const Dequantized& image) { return image.levels->type == images[0].levels->type; };
  if (std::ranges::all_of(images, like_first)) return quantized_product(product, images);

  // A kernel multiplies images of one type.
  const auto& conv = std::get<graph::Conv>(product->op);
  Value sum = nullptr;
  for (size_t term = 0; term < images.size(); ++term) {
    const Value alone =
        graph::conv(product->inputs[2 * term], product->inputs[2 * term + 1], conv.windows[term], conv.groups);
    sum = add_optional(sum, quantized_product(alone, std::span(images).subspan(term, 1)));
  }
  return sum;
}

void report_missing_ranges(std::span<const Value> products, const Logger& logger) {
  constexpr size_t kMostListed = 5;
  if (products.empty()) return;
  log(logger, Severity::Warning,
      "{} layers have no range for their input, and stay in floats: {}{}. Calibrate with samples, or give the ranges.",
      products.size(),
      join(products.first(std::min(products.size(), kMostListed)), ", ",
           [](Value product) { return formatted("\"{}\"", join(product->origins, " + ")); }),
      products.size() > kMostListed ? ", ..." : "");
}

}  // namespace

Value rounded_to(Value x, const Grid& grid) { return dequantized(on_grid(x, grid), DType::Float32); }

void quantize(graph::Graph& graph, const Precisions& precisions, const Logger& logger) {
  const QuantizationPlan plan = plan_quantization(graph, precisions);
  report_missing_ranges(plan.without_range, logger);
  if (plan.products.insertions() == 0) return;
  rewrite_knowing_originals(graph, [&](Value original, Value node, const Uses&) {
    if (const auto product = plan.products.find(original); product != plan.products.end()) {
      node = quantize_product(node, product->second);
    }
    const auto kept = plan.kept.find(original);
    return kept != plan.kept.end() ? keep(node, kept->second) : node;
  });
}

}  // namespace trivet::passes
