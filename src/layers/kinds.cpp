#include "layers/kinds.h"

#include "base/error.h"
#include "layers/batch.h"
#include "layers/control.h"

namespace trivet::layers {
namespace {

const std::map<std::string_view, Kind>& all_kinds() {
  static const auto kinds = [] {
    std::map<std::string_view, Kind> table;
    for (const auto topic : {arithmetic_kinds, attention_kinds, basic_kinds, boundary_kinds, indexing_kinds,
                             movement_kinds, product_kinds, quantization_kinds, statistics_kinds}) {
      for (const Kind& kind : topic()) table.emplace(kind.name, kind);
    }
    return table;
  }();
  return kinds;
}

// A layer has all its settings, whether or not they matter to what it does.
graph::Value expand_layer(network::NodeContext& node) {
  const Kind& kind = *find_kind(std::string_view(node.record().kind).substr(kPrefix.size()));
  for (const auto& [name, value] : node.record().attributes) {
    if (name != kImplicitBatch || kind.ignores_batch) node.ignore_attr(name);
  }
  return kind.expander(node);
}

}  // namespace

network::Array double_setting(double value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {DType::Float64, {}, Bytes(std::vector(bytes.begin(), bytes.end()))};
}

const Kind* find_kind(std::string_view name) {
  const auto found = all_kinds().find(name);
  return found != all_kinds().end() ? &found->second : nullptr;
}

network::Expander find_expander(std::string_view kind) {
  if (kind == kLoopKind) return expand_loop;
  if (kind == kConditionalKind) return expand_conditional;
  return kind.starts_with(kPrefix) && find_kind(kind.substr(kPrefix.size())) != nullptr ? expand_layer : nullptr;
}

}  // namespace trivet::layers
