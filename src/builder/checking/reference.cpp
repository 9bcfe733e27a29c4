#include "builder/checking/reference.h"

#include "base/dtype.h"
#include "base/error.h"
#include "builder/compile.h"
#include "graph/build.h"
#include "passes/biased_product.h"
#include "passes/rewrite.h"
#include "runtime/context.h"

namespace trivet::builder {
namespace {

using graph::Value;

Value in_fp32(Value value) { return is_short_float(value->type) ? cast(value, DType::Float32) : value; }

// Or an overflow in a model's own FP16 would be on both sides. What a loop carries, a branch gives or a plugin sees
// keeps its type.
void widen(graph::Graph& graph) {
  passes::rewrite(graph, [](Value node, const passes::Uses&) -> Value {
    if (!is_short_float(node->type) || node->is<graph::Parameter, graph::If, graph::Loop, graph::Plugin>())
      return nullptr;
    return cast(passes::is_function(node, loop::Op::Cast) ? node->inputs[0] : node, DType::Float32);
  });
}

void ask_for(graph::Graph& graph, const std::set<std::string>& names, bool with_outputs) {
  std::map<std::string, Value> values;
  for (const Value input : graph.inputs) values[std::get<graph::Input>(input->op).name] = input;
  for (const graph::Output& tensor : graph.tensors) values[tensor.name] = tensor.value;

  std::vector<graph::Output> wanted;
  const auto add = [&](Value value) { wanted.push_back({formatted("reference {}", wanted.size()), in_fp32(value)}); };
  for (const std::string& name : names) add(values.at(name));
  for (const graph::Output& output : std::span(graph.outputs).first(with_outputs ? graph.outputs.size() : 0)) {
    add(output.value);
  }
  graph.outputs = std::move(wanted);
}

}  // namespace

Reference run_reference(const Subject& subject, const std::set<std::string>& names, bool with_outputs) {
  const BuildOptions& asked = subject.options;
  const BuildOptions plain{.precision = Precision::FP32,
                           .fallback = Precision::FP32,
                           .input_formats = asked.input_formats,
                           .output_formats = asked.output_formats,
                           .tensor_ranges = asked.tensor_ranges,
                           .shapes = asked.shapes,
                           .profiles = asked.profiles,
                           .optimization_level = 0};
  const auto prepare = [&](graph::Graph& graph) {
    ask_for(graph, names, with_outputs);
    widen(graph);
  };
  plan::Plan plan = within("the reference", [&] {
    return compile(subject.network, *subject.reference_device, plain, {},
                   {.before_precision = prepare, .is_trial = true});
  });
  std::vector<Tensor> results =
      runtime::Context(std::make_shared<runtime::Engine>(std::move(plan), subject.reference_device))
          .run(subject.inputs);

  Reference reference;
  auto next = std::make_move_iterator(results.begin());
  for (const std::string& name : names) reference.tensors[name] = *next++;
  reference.outputs.assign(next, std::make_move_iterator(results.end()));
  return reference;
}

}  // namespace trivet::builder
