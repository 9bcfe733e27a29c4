#include "passes/precision.h"

namespace trivet::passes {
namespace {

// BF16 is above FP16 because it is asked for where FP16 overflows.
int height_of(Precision precision) {
  switch (precision) {
    case Precision::FP8: return 0;
    case Precision::INT8: return 1;
    case Precision::FP16: return 2;
    case Precision::BF16: return 3;
    case Precision::TF32: return 4;
    case Precision::FP32: break;
  }
  return 5;
}

}  // namespace

std::optional<Precision> layer_precision(graph::Value node, const Precisions& precisions) {
  std::optional<Precision> highest;
  for (const std::string& origin : node->origins) {
    const auto asked = precisions.layers.find(origin);
    if (asked != precisions.layers.end() && (!highest || height_of(asked->second) > height_of(*highest))) {
      highest = asked->second;
    }
  }
  return highest;
}

bool may_join(graph::Value node, graph::Value product, const Precisions& precisions) {
  const std::optional<Precision> asked = layer_precision(node, precisions);
  return !asked || asked == layer_precision(product, precisions);
}

bool may_merge(graph::Value a, graph::Value b, const Precisions& precisions) {
  const std::optional<Precision> first = layer_precision(a, precisions), second = layer_precision(b, precisions);
  if (first.has_value() == second.has_value()) return first == second;
  return height_of(first.value_or(second.value_or(precisions.products))) >= height_of(precisions.products);
}

}  // namespace trivet::passes
