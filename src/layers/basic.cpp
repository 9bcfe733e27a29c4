// Constant and Identity.
#include "base/error.h"
#include "graph/build.h"
#include "layers/batch.h"
#include "layers/kinds.h"
#include "tensorrt/conversions.h"
#include "trivet/tensorrt/NvInferLayers.h"

namespace trivet::layers {
namespace {

using graph::Value;
using network::NodeContext;
using nvinfer1::LayerType;

Value expand_constant(NodeContext& node) {
  const auto sizes = node.required_attr<Dims>("shape");
  const Shape shape = with_batch(node, 1, to_shape(sizes));
  require_sizes(node.graph(), shape);
  const Dim count = node.has_input(0) ? element_count(node.input(0)->shape) : 0;
  if (count != element_count(shape)) fail("its shape is {}, but it has {} weights", to_string(sizes), count.value());
  if (node.has_input(0)) return reshape(node.input(0), shape);
  const auto type = static_cast<nvinfer1::DataType>(node.attr<int64_t>("weights.type", 0));
  return broadcast(scalar(node.graph(), tensorrt::to_native(type), 0), shape);
}

Value expand_identity(NodeContext& node) {
  const std::optional<int64_t> type = node.optional_attr<int64_t>("to_type");
  return type ? cast(node.input(0), tensorrt::to_native(static_cast<nvinfer1::DataType>(*type))) : node.input(0);
}

}  // namespace

Kinds basic_kinds() {
  return {
      {.name = "Constant",
       .object = typed<nvinfer1::IConstantLayer>(LayerType::kCONSTANT),
       .expander = expand_constant,
       .weights = {{"weights", 0, nvinfer1::WeightsRole::kCONSTANT}}},
      {.name = "Identity",
       .object = typed<nvinfer1::IIdentityLayer>(LayerType::kIDENTITY),
       .expander = expand_identity,
       .ignores_batch = true,
       .output_type = "to_type"},
  };
}

}  // namespace trivet::layers
