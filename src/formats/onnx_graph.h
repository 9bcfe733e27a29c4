// ONNX's graphs and functions, as the file has them.
#pragma once

#include "formats/onnx_model.h"
#include "formats/onnx_tensor.h"

namespace trivet::formats {

// By domain.
using Opsets = std::map<std::string, int64_t>;

struct OnnxFunction {
  std::string domain, name, overload;
  std::vector<std::string> inputs, outputs;
  std::map<std::string, std::optional<OnnxAttribute>> attributes;  // With their defaults
  std::vector<OnnxNode> nodes;
  Opsets opsets;
};

// `depth` counts the graphs round it.
OnnxGraph read_graph(const Bytes& message, ExternalFiles& files, int depth);
OnnxFunction read_function(const Bytes& message, ExternalFiles& files);
void read_opset(const Bytes& message, Opsets& opsets);

// Fails past kDeepestNesting.
void check_nesting(int depth);
// Fails past the limit on a model's nodes.
void check_node_count(size_t count);

}  // namespace trivet::formats
