#include "layers/kinds.h"

#include "base/error.h"
#include "layers/batch.h"
#include "layers/control.h"

namespace trivet::layers {
namespace {

const std::map<std::string_view, Kind>& all_kinds() {
  static const auto kinds = [] {
    std::map<std::string_view, Kind> table;
    for (const auto topic : {basic_kinds, boundary_kinds}) {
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
