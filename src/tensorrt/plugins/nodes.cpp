// Learns a plugin's outputs, agrees its types and formats, and converts round it.
#include "tensorrt/plugins/nodes.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/layouts.h"
#include "graph/build.h"
#include "graph/known_values.h"
#include "graph/plugin.h"
#include "plan/check.h"
#include "shape/optimum.h"
#include "tensorrt/conversions.h"

namespace trivet::tensorrt {
namespace {

using graph::Value;

// One of a plugin's tensors, as the plugin has it.
struct Port {
  DType type;
  Shape shape;
  TensorFormat format = TensorFormat::Linear;
};

struct Ports {
  std::vector<Port> all;
  int inputs = 0;

  Adapter::Types input_types() const {
    Adapter::Types types(inputs);
    for (int i = 0; i < inputs; ++i) types[i] = from_native(all[i].type);
    return types;
  }

  // An axis with no range ends at INT32_MAX.
  Connections described(const graph::Graph& graph) const {
    const Dims optimum = optimum_of(graph.symbols);
    Connections tensors{.inputs = inputs};
    for (const Port& port : all) {
      Dims sizes, least, likely, most;
      for (const Dim& size : port.shape) {
        sizes.push_back(size.is_constant() ? size.value() : -1);
        most.push_back(size.is_constant() ? size.value() : std::clamp<int64_t>(size.range().max, 0, INT32_MAX));
        least.push_back(std::clamp<int64_t>(size.range().min, 0, most.back()));
        likely.push_back(std::clamp(size.evaluate(optimum), least.back(), most.back()));
      }
      tensors.all.push_back({{from_native(sizes), from_native(port.type), plugin_format(port.format), 1},
                             from_native(least),
                             from_native(most),
                             from_native(likely)});
    }
    return tensors;
  }
};

// Its own first.
std::vector<DType> types_for(DType type) {
  using enum DType;
  if (type == Float32) return {Float32, Float16, BFloat16};
  if (type == Float16) return {Float16, Float32, BFloat16};
  if (type == BFloat16) return {BFloat16, Float32, Float16};
  if (type == Int32) return {Int32, Int64};
  if (type == Int64) return {Int64, Int32};
  return {type};
}

// Finds the first combination that the plugin takes, by settling one tensor after another.
class Negotiation {
 public:
  Negotiation(Adapter& plugin, Ports& ports, const graph::Graph& graph)
      : plugin_(plugin), ports_(ports), wanted_(ports), tensors_(ports.described(graph)) {}

  void run() {
    constexpr int kMostQuestions = 20'000;
    for (const TensorFormat last : {TensorFormat::Linear, TensorFormat::DHWC}) {
      questions_left_ = kMostQuestions;
      if (settle(0, last)) return;
    }
    fail("the plugin takes no combination of types and formats that Trivet can give it for {}",
         join(wanted_.all, ", ", [](const Port& port) { return name_of(port.type); }));
  }

 private:
  bool settle(int position, TensorFormat last_format) {
    if (position == std::ssize(ports_.all)) return true;
    Port& port = ports_.all[position];
    const DType own = position < ports_.inputs
                          ? wanted_.all[position].type
                          : to_native(plugin_.output_types(ports_.input_types()).at(position - ports_.inputs));
    for (const DType type : types_for(own)) {
      for (int format = 0; format <= static_cast<int>(last_format); ++format) {
        port = {type, port.shape, static_cast<TensorFormat>(format)};
        if (!builder::can_have_layout(port.shape, port.format)) continue;
        if (--questions_left_ < 0) return false;
        tensors_.all[position].desc.type = from_native(type);
        tensors_.all[position].desc.format = plugin_format(port.format);
        if (plugin_.supports(position, tensors_) && settle(position + 1, last_format)) return true;
      }
    }
    return false;
  }

  Adapter& plugin_;
  Ports& ports_;
  const Ports wanted_;
  Connections tensors_;
  int questions_left_ = 0;
};

int64_t workspace_for(const Adapter& plugin, Connections tensors) {
  const size_t bytes = plugin.workspace_bytes(tensors);
  bool is_open = false;
  for (nvinfer1::DynamicPluginTensorDesc& tensor : tensors.all) {
    for (int axis = 0; axis < tensor.max.nbDims; ++axis) {
      if (tensor.max.d[axis] != INT32_MAX) continue;
      tensor.max.d[axis] = tensor.opt.d[axis];
      is_open = true;
    }
  }
  if (is_open && plugin.workspace_bytes(tensors) != bytes) {
    fail("the plugin's workspace grows with a size that has no upper bound. Give the inputs' shapes a range.");
  }
  if (bytes > plan::kMostBufferBytes) fail("the plugin asks for a workspace of {} bytes", bytes);
  return static_cast<int64_t>(bytes);
}

graph::ConfiguredPlugin configured(const std::shared_ptr<Adapter>& plugin, const Ports& ports,
                                   const graph::Graph& graph) {
  const Connections tensors = ports.described(graph);
  plugin->configure(tensors);
  const int64_t workspace = workspace_for(*plugin, tensors);
  plan::PluginCall call = plugin->describe();
  if (call.name.empty()) fail("the plugin has no name");
  for (int i = 0; i < std::ssize(ports.all); ++i) {
    (i < ports.inputs ? call.inputs : call.outputs).push_back({0, ports.all[i].shape, ports.all[i].format});
  }
  call.built = plugin;
  return {std::move(call), workspace};
}

void give_one_batch(std::vector<Value>& inputs) {
  const auto longest = std::ranges::find_if(inputs, [](Value x) { return x->rank() > 0 && x->shape[0] != 1; });
  if (longest == inputs.end()) return;
  const Dim batch = (*longest)->shape[0];
  for (Value& x : inputs) {
    if (x->rank() == 0) continue;
    Shape shape = x->shape;
    shape[0] = batch;
    x = within("axis 0 of this kind of plugin's inputs is the batch", [&] { return broadcast(x, shape); });
  }
}

// The run waits for these. Each is held to its bound, so that nothing after it leaves its memory.
Expressions::Sizes written_sizes(const Expressions::Sizes& bounds, const std::vector<Value>& results) {
  Expressions::Sizes sizes;
  for (const auto& [output, bound] : bounds) {
    const Value size = output >= 0 && output < std::ssize(results) ? results[output] : nullptr;
    if (size == nullptr || element_count(size->shape) != 1 ||
        (size->type != DType::Int32 && size->type != DType::Int64)) {
      fail("output {} is declared as a size, so it must be an int32 or an int64 scalar", output);
    }
    graph::Graph& graph = *size->graph;
    const Value wide = cast(size, DType::Int64);
    const Value held = minimum(maximum(wide, size_value(graph, 0)), size_value(graph, bound));
    graph.check(equal(held, wide), "the size that the plugin wrote is beyond the bound that it declared");
    sizes[output] = read_count(held, bound);
  }
  return sizes;
}

// A tensor whose sizes the plugin decides starts its memory, with no gaps.
Value trimmed(Value memory, const Port& port, const Shape& shape) {
  const Shape filled = builder::layout_shape(shape, port.format);
  if (filled != memory->shape) {
    const Dim room = element_count(memory->shape), used = element_count(filled);
    require_sizes(*memory->graph, shape);
    memory->graph->require_at_most(used, room, "an output is larger than it is at the bounds that the plugin declared");
    memory = reshape(slice_axis(reshape(memory, {room}), 0, 0, used), filled);
  }
  return builder::from_layout(memory, port.format, shape);
}

}  // namespace

UserPlugin::UserPlugin(std::unique_ptr<Adapter> plugin) : plugin_(std::move(plugin)) {
  constexpr int kMostOutputs = 4096;
  const int count = plugin_->output_count();
  if (count < 1 || count > kMostOutputs) fail("the plugin has {} outputs, but must have 1 to {}", count, kMostOutputs);
}

std::vector<Value> UserPlugin::expand(network::NodeContext& node) const {
  graph::Graph& graph = node.graph();
  const std::shared_ptr<Adapter> plugin = plugin_->clone();
  const auto size_inputs = node.attr<std::vector<int64_t>>(kShapeInputs, {});
  Expressions expressions;
  std::vector<Value> inputs;
  Adapter::Shapes shapes, values;
  for (int i = 0; i < node.input_count(); ++i) {
    if (std::ranges::count(size_inputs, i) > 0) {
      values.push_back(expressions.of(node.input_sizes(i)));
    } else if (const Value x = node.optional_input(i)) {
      inputs.push_back(x->type == DType::Float64 ? cast(x, DType::Float32) : x);
    }
  }
  if (plugin->has_hidden_batch()) give_one_batch(inputs);

  Ports ports{.inputs = static_cast<int>(inputs.size())};
  for (const Value x : inputs) {
    ports.all.push_back({x->type, x->shape});
    shapes.push_back(expressions.of(x->shape));
  }
  const Adapter::Types types = plugin->output_types(ports.input_types());
  shapes = plugin->output_shapes(shapes, values, expressions);
  for (size_t i = 0; i < shapes.size(); ++i) {
    within(formatted("the plugin's output {}", i), [&] {
      ports.all.push_back({to_native(types.at(i)), expressions.shape_of(shapes[i], expressions.upper_bounds())});
      require_sizes(graph, ports.all.back().shape);
    });
  }
  Negotiation(*plugin, ports, graph).run();

  graph::PluginUse use{.configure = [=](const graph::Graph& whole) { return configured(plugin, ports, whole); }};
  for (int i = 0; i < std::ssize(ports.all); ++i) {
    const Port& port = ports.all[i];
    if (bits_of(port.type) < 8) fail("a plugin's tensor cannot be {}", name_of(port.type));
    if (i < ports.inputs) {
      inputs[i] = builder::to_layout(cast(inputs[i], port.type), port.format);
    } else {
      use.outputs.push_back({port.type, builder::layout_shape(port.shape, port.format)});
    }
  }
  std::vector<Value> results = call_plugin(graph, std::move(inputs), std::move(use));
  const Expressions::Sizes sizes = written_sizes(expressions.upper_bounds(), results);
  for (size_t i = 0; i < results.size(); ++i) {
    const Value result = trimmed(results[i], ports.all[ports.inputs + i], expressions.shape_of(shapes[i], sizes));
    results[i] = cast(result, to_native(types[i]));
  }
  return results;
}

}  // namespace trivet::tensorrt
