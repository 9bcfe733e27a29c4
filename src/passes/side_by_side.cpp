#include "passes/side_by_side.h"

#include "base/dtype.h"
#include "graph/build.h"
#include "passes/rewrite.h"

namespace trivet::passes {

using graph::Value;

bool keeps_parts_aligned(Value part, int axis) {
  constexpr int kAlignment = 16;  // In bytes
  return provably_multiple(part->shape[axis] * size_of(part->type), kAlignment);
}

void replace_by_slices(graph::Graph& graph, std::span<const SideBySide> groups) {
  if (groups.empty()) return;
  struct Place {
    size_t group;
    Dim start;
  };
  FlatMap<Value, Place> places;
  for (size_t i = 0; i < groups.size(); ++i) {
    Dim start;
    for (const Value part : groups[i].parts) {
      places[part] = {i, start};
      start += part->shape[groups[i].axis];
    }
  }

  std::vector<Value> merged(groups.size());
  FlatMap<Value, Value> replacements;
  const auto slice_for = [&](Value part, const Place& place) {
    const SideBySide& group = groups[place.group];
    Value& whole = merged[place.group];
    if (whole == nullptr) whole = group.merge(replacements[group.source]);
    graph.current_origins = part->origins;
    return slice_axis(whole, group.axis, place.start, part->shape[group.axis]);
  };
  rewrite_knowing_originals(graph, [&](Value original, Value node, const Uses&) {
    const auto place = places.find(original);
    return replacements[original] = place != places.end() ? slice_for(original, place->second) : node;
  });
}

}  // namespace trivet::passes
