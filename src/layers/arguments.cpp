#include "layers/arguments.h"

#include "base/dtype.h"
#include "network/item.h"
#include "onnx/topics.h"
#include "tensorrt/conversions.h"

namespace trivet::layers {

int64_t setting_below(NodeContext& node, const std::string& name, int64_t count) {
  const auto value = node.required_attr<int64_t>(name);
  if (value < 0 || value >= count) fail("{} is {}, but must be from 0 to {}", name, value, count - 1);
  return value;
}

DType type_setting(NodeContext& node, const std::string& name) {
  return tensorrt::to_native(choice<nvinfer1::DataType>(node, name));
}

int single_axis(NodeContext& node, Value x) {
  const auto mask = node.required_attr<int64_t>("axes");
  const std::vector<int> axes = graph_axes(node, mask, x->rank());
  if (axes.size() != 1) fail("axes is {}, but must have just one bit set: 1 << i for dimension i", mask);
  return axes.front();
}

int axis_or_usual(NodeContext& node, const std::string& name, Value x) {
  return graph_axis(node, node.attr(name, usual_axis(x->rank() - batch_axes(node))), x->rank());
}

std::vector<Dim> sizes_from(NodeContext& node, int input, const std::string& name) {
  if (node.has_input(input)) return node.input_sizes(input);
  if (!node.has_attr(name)) fail("set its {}, or its input {}", name, input);
  return to_shape(node.required_attr<Integers>(name));
}

void check_one_for_each_axis(NodeContext& node, const std::string& name, size_t count) {
  const int rank = node.input(0)->rank() - batch_axes(node);
  if (count != rank)
    fail("{} has {} entries, but must have one for each of the input's {} dimensions", name, count, rank);
}

std::vector<Value> inputs_of_one_type(NodeContext& node, int first) {
  const auto is_index = [](DType type) { return type == DType::Int32 || type == DType::Int64; };
  DType widest = node.input(first)->type;
  for (int i = first + 1; i < node.input_count(); ++i) {
    const DType type = node.input(i)->type;
    if (type == widest) continue;
    if (!(is_float(type) && is_float(widest)) && !(is_index(type) && is_index(widest))) {
      fail("input {} is {}, but {} is {}. Add a cast layer for one of them", node.describe_input(i), name_of(type),
           node.describe_input(first), name_of(node.input(first)->type));
    }
    widest = widened(type);
  }
  std::vector<Value> values;
  for (int i = first; i < node.input_count(); ++i) values.push_back(cast(node.input(i), widest));
  return values;
}

void check_equal_ranks(NodeContext& node) {
  for (int i = 1; i < node.input_count(); ++i) {
    if (node.input(i)->rank() == node.input(0)->rank()) continue;
    fail("inputs {} and {} must have as many dimensions. Give the shorter some of size 1, as with a shuffle layer",
         node.describe_input(0), node.describe_input(i));
  }
}

Value optional_weights(NodeContext& node, int index, std::string_view name, const Shape& shape, DType type) {
  if (!node.has_input(index)) return nullptr;
  const Value given = float_input(node, index);
  if (given->rank() > 1 && given->rank() == shape.size() && batch_axes(node) == 0) {
    return cast(onnx::input_of_shape(node, index, shape), type);
  }
  const Dim count = element_count(given->shape);
  node.graph().require_equal(count, element_count(shape),
                             formatted("its {} has {} weights, but must have {}, for the shape {}", name,
                                       count.to_string(), element_count(shape).to_string(), to_string(shape)));
  return reshape(cast(given, type), shape);
}

Value images_input(NodeContext& node, int spatial_axes) {
  const Value x = float_input(node, 0);
  const int channels = x->rank() - spatial_axes - 1;
  if (channels < batch_axes(node)) {
    fail("input {} must have a dimension of channels, and {} more after it", node.describe_input(0), spatial_axes);
  }
  Shape shape(x->shape.begin() + channels, x->shape.end());
  shape.insert(shape.begin(), element_count(std::span(x->shape).first(channels)));
  return reshape(x, shape);
}

Value with_leading_axes(NodeContext& node, Value images) {
  Shape shape = node.input(0)->shape;
  std::copy_backward(images->shape.begin() + 1, images->shape.end(), shape.end());
  return reshape(images, shape);
}

std::vector<Value> onnx_results(NodeContext& node, std::string_view name, const std::vector<Operand>& operands,
                                Attributes attributes) {
  const network::Node& layer = node.record();
  network::Node record{.kind = std::string(name),
                       .version = 24,
                       .name = layer.name,
                       .attributes = std::move(attributes),
                       .outputs = layer.outputs,
                       .expander = onnx::find_operator(name)->expander};
  std::vector<network::Item> inputs;
  for (const Operand& operand : operands) {
    const int source = operand.source >= 0 ? operand.source : static_cast<int>(inputs.size());
    const network::TensorId id = layer.inputs[node.has_input(source) ? source : 0];
    record.inputs.push_back(operand.value != nullptr ? id : network::kNoTensor);
    inputs.push_back({.tensor = operand.value});
  }
  std::vector<network::Item> outputs(record.outputs.size());
  NodeContext(node.expansion(), record, inputs, outputs).expand();
  std::vector<Value> results(outputs.size());
  std::ranges::transform(outputs, results.begin(), &network::Item::tensor);
  return results;
}

}  // namespace trivet::layers
