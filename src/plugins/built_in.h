// Plugins that come with TensorRT. Here they are compositions of graph ops, so an engine has no trace of them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/source.h"

namespace trivet::plugins {

struct FieldInfo {
  const char* name;
  bool is_float = false;
};

struct BuiltIn {
  const char* name;
  int newest_version;  // All have one meaning.
  int outputs;
  std::vector<FieldInfo> fields;
  network::Expander expander;  // Its node's attributes are the fields.
};

std::span<const BuiltIn> built_ins();
// For a node's kind, whatever its domain. Null if there is none.
const BuiltIn* find_built_in(std::string_view kind);

// A field may be an integer, a float, a list of either or a tensor. Empty if it is not there.
std::vector<double> numbers_field(network::NodeContext& node, const std::string& name);
// One without a default is required.
double number_field(network::NodeContext& node, const std::string& name, std::optional<double> otherwise = {});
int64_t integer_field(network::NodeContext& node, const std::string& name, Range range,
                      std::optional<double> otherwise = {});
bool flag_field(network::NodeContext& node, const std::string& name, bool otherwise = false);

using Results = std::vector<Value>;

Results efficient_nms(network::NodeContext& node);
Results batched_nms(network::NodeContext& node);
Results instance_normalization(network::NodeContext& node);
Results roi_align(network::NodeContext& node);
Results modulated_deformable_convolution(network::NodeContext& node);
Results multiscale_deformable_attention(network::NodeContext& node);

}  // namespace trivet::plugins
