#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/flat_map.h"
#include "passes/precision.h"

namespace trivet::passes {

// What the values of a graph are called in a calibration cache.
class TensorNames {
 public:
  explicit TensorNames(const graph::Graph& graph);

  // The value whose range serves for this one: itself, or what it is an unnamed view of.
  graph::Value named_source(graph::Value value) const;
  const std::vector<graph::Output>& operands() const { return operands_; }
  // Under any of its names, or else those of what it is a view of.
  std::optional<float> range_of(graph::Value value, const std::map<std::string, float>& ranges) const;

 private:
  FlatMap<graph::Value, std::vector<std::string>> names_;
  std::vector<graph::Output> operands_;
};

}  // namespace trivet::passes
