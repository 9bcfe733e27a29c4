// Sources, and layers that look at no element or change none.
#include "base/dtype.h"
#include "graph/known_values.h"
#include "layers/arguments.h"
#include "onnx/runtime_axes.h"
#include "ops/random.h"
#include "tensorrt/conversions.h"

namespace trivet::layers {
namespace {

using nvinfer1::FillOperation;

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

// Programs for versions up to 8 ask for Int32.
Value expand_shape(NodeContext& node) {
  const Value x = node.input(0);
  const Shape own(x->shape.begin() + std::min(batch_axes(node), x->rank()), x->shape.end());
  return cast(sizes(node.graph(), own, with_batch(node, 1, {std::ssize(own)})), type_setting(node, "to_type"));
}

Value expand_assertion(NodeContext& node) {
  const Value condition = node.input(0);
  if (condition->type != DType::Bool) fail("input {} must be bool", node.describe_input(0));
  const std::string message = "the assertion failed: " + node.required_attr<std::string>("message");
  for (const Dim& holds : sizes_of(cast(condition, DType::Int64))) node.graph().require_equal(holds, 1, message);
  return nullptr;
}

// Alpha or beta, in the type that the fill is worked out in.
Value fill_parameter(NodeContext& node, int input, const std::string& name, DType type) {
  if (node.has_input(input)) return cast(node.input(input), type);
  const network::Attribute& setting = node.record().attributes.at(name);
  if (const auto* whole = std::get_if<int64_t>(&setting)) return cast(size_value(node.graph(), *whole), type);
  const auto real = node.required_attr<network::Array>(name);
  return scalar(node.graph(), type, read_real(real.type, real.data.data(), 0));
}

// The sum of the start, and of each coordinate times its step.
Value linear_fill(const Shape& shape, Value start, Value steps) {
  const int rank = static_cast<int>(shape.size());
  if (rank > 0 && element_count(steps->shape) != rank) {
    fail("LINSPACE needs a step for each of its {} dimensions. Give them as input 2", rank);
  }
  Value y = start;
  for (int axis = 0; axis < rank; ++axis) {
    const Value coordinate = cast(iota(*y->graph, shape[axis], axis, rank), y->type);
    y = add(y, multiply(coordinate, slice_axis(reshape(steps, {rank}), 0, axis, 1)));
  }
  return y;
}

Value expand_fill(NodeContext& node) {
  graph::Graph& graph = node.graph();
  Shape shape = sizes_from(node, 0, "shape");
  const std::string negative =
      formatted("the shape {} has a negative size. Give a dynamic one as input 0", to_string(shape));
  for (Dim& size : shape) size = max(onnx::as_size(graph, size, negative), 0);
  const DType type = node.has_attr("to_type") ? type_setting(node, "to_type")
                     : node.has_input(1)      ? node.input(1)->type
                                              : DType::Float32;
  const auto operation = choice<FillOperation>(node, "operation");
  const Value given = fill_parameter(node, 1, "alpha", widened(type));
  const Value alpha = within("alpha", [&] { return reshape(given, {}); });
  const Value beta = fill_parameter(node, 2, "beta", widened(type));

  Value y = nullptr;
  if (operation == FillOperation::kLINSPACE) {
    y = linear_fill(shape, alpha, beta);
  } else {
    if (!is_float(type)) fail("random numbers must have a float type, not {}", name_of(type));
    const ops::RandomStream stream = {&graph, node.identity()};
    const Value second = within("beta", [&] { return reshape(beta, {}); });
    y = add(alpha, operation == FillOperation::kRANDOM_NORMAL
                       ? multiply(ops::random_normal(stream, shape, alpha->type), second)
                       : multiply(ops::random_uniform(stream, shape, alpha->type), subtract(second, alpha)));
  }
  return reshape(cast(y, type), with_batch(node, 1, shape));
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
      {.name = "Assertion",
       .object = typed<nvinfer1::IAssertionLayer>(LayerType::kASSERTION),
       .expander = expand_assertion,
       .outputs = 0,
       .ignores_batch = true},
      {.name = "Fill",
       .object = typed<nvinfer1::IFillLayer>(LayerType::kFILL),
       .expander = expand_fill,
       .defaults = {{"alpha", double_setting(0)}, {"beta", double_setting(1)}},
       .most_inputs = 3,
       .output_type = "to_type"},
      {.name = "Shape",
       .object = typed<nvinfer1::IShapeLayer>(LayerType::kSHAPE),
       .expander = expand_shape,
       .defaults = {{"to_type", number(nvinfer1::DataType::kINT64)}},
       .output_type = "to_type"},
  };
}

}  // namespace trivet::layers
