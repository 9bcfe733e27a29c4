#include "layers/control.h"

#include "base/dtype.h"
#include "base/error.h"
#include "graph/build.h"
#include "graph/control.h"
#include "graph/known_values.h"
#include "layers/batch.h"
#include "layers/kinds.h"
#include "network/expansion.h"
#include "ops/reorder.h"
#include "trivet/tensorrt/NvInferControlFlow.h"

namespace trivet::layers {
namespace {

using graph::Value;
using network::BodyId;
using network::NodeContext;
using nvinfer1::LayerType;
using nvinfer1::LoopOutput;
using Values = std::vector<Value>;

Dim number_of(Value x, std::string_view what, bool is_condition) {
  if (is_float(x->type) || (x->type == DType::Bool) != is_condition || element_count(x->shape) != 1) {
    fail("{} must be one {}, but is {} {}", what, is_condition ? "bool" : "integer", name_of(x->type),
         to_string(x->shape));
  }
  return sizes_of(reshape(x, {}))[0];
}

Dim length_of(Value x) {
  const Dim length = number_of(x, "the length of a loop's output", false);
  x->graph->require_at_most(0, length, "the length of a loop's output is negative");
  return x->graph->define("length", length);
}

LoopOutput output_kind(int64_t number) {
  if (number < 0 || number >= nvinfer1::EnumMax<LoopOutput>()) fail("{} is not a LoopOutput", number);
  return static_cast<LoopOutput>(number);
}

Values run_body(NodeContext& node, BodyId body, const Values& inputs) {
  std::vector<network::Item> items;
  for (const Value input : inputs) items.push_back({input});
  Values results;
  for (const network::Item& item : node.expansion().run_body(body, items)) {
    if (!item.is_tensor()) fail("its body gives something other than a tensor");
    results.push_back(defined(item).tensor);
  }
  return results;
}

class LoopExpansion {
 public:
  explicit LoopExpansion(NodeContext& node)
      : node_(node),
        graph_(node.graph()),
        recurrences_(static_cast<int>(node.required_attr<int64_t>("recurrences"))),
        axes_(node.required_attr<Dims>("iterator_axes")),
        reversals_(node.required_attr<Dims>("iterator_reversals")),
        condition_(node.optional_attr<BodyId>("condition")) {}

  void expand() {
    const Dim count = node_.has_input(0) ? number_of(node_.input(0), "the trip count", false) : INT64_MAX;
    Values initial;
    for (int i = 0; i < recurrences_; ++i) initial.push_back(node_.input(1 + i));
    for (int i = 0; i < axes_.size() && !condition_; ++i) {
      graph_.require_at_most(count, iterated(i)->shape[axis(i)], kPastTheEnd);
    }
    const Dim starts = holds(size_value(graph_, 0), initial);
    if (!node_.has_input(0) && provably_less(0, starts) && initial.empty() && axes_.empty()) {
      fail("the loop never ends: it has no trip count, and its condition is always true");
    }
    const auto body = node_.required_attr<BodyId>("body");
    const auto run_turn = [&](Value turn, const Values& carried) { return turn_of(body, turn, carried); };
    set_outputs(graph::repeat(graph_, count, starts, initial, run_turn));
  }

 private:
  static constexpr const char* kPastTheEnd = "the loop has more turns than an iterator has slices";

  Value iterated(int index) { return node_.input(1 + recurrences_ + index); }
  int axis(int index) { return graph_axis(node_, axes_[index], iterated(index)->rank()); }

  Values with_slices(Value turn, Values values) {
    for (int i = 0; i < axes_.size(); ++i) {
      const Value last = size_value(graph_, iterated(i)->shape[axis(i)] - 1);
      values.push_back(take(iterated(i), axis(i), reversals_.at(i) != 0 ? subtract(last, turn) : turn));
    }
    return values;
  }

  Dim holds(Value turn, const Values& carried) {
    if (!condition_) return 1;
    return number_of(run_body(node_, *condition_, with_slices(turn, carried)).at(0), "the loop's condition", true);
  }

  graph::Turn turn_of(BodyId body, Value turn, const Values& carried) {
    for (int i = 0; i < axes_.size() && condition_; ++i) {
      graph_.check(less(turn, size_value(graph_, iterated(i)->shape[axis(i)])), kPastTheEnd);
    }
    const Values results = run_body(node_, body, with_slices(turn, carried));
    graph::Turn next;
    for (size_t i = 0; i < results.size(); ++i)
      (i < carried.size() ? next.carried : next.stacked).push_back(results[i]);
    next.continues = holds(add(turn, scalar_like(turn, 1)), next.carried);
    if (!node_.has_input(0) && provably_less(0, next.continues)) {
      fail("the loop never ends: it has no trip count, and its condition is always true");
    }
    return next;
  }

  void set_outputs(const Values& results) {
    const auto kinds = node_.required_attr<Dims>("output_kinds"), axes = node_.required_attr<Dims>("output_axes");
    const auto sources = node_.required_attr<Dims>("output_sources");
    for (int i = 0; i < sources.size(); ++i) {
      Value y = results.at(sources[i]);
      const LoopOutput kind = output_kind(kinds.at(i));
      if (kind == LoopOutput::kREVERSE) y = ops::reversed(y, 0);
      if (const Value given = node_.optional_input(1 + recurrences_ + static_cast<int>(axes_.size()) + i)) {
        const Dim length = length_of(given);
        graph_.require_at_most(y->shape[0], length, "the loop has more turns than the length of its output");
        y = ops::with_size(y, 0, length);
      }
      const bool is_stacked = kind != LoopOutput::kLAST_VALUE;
      node_.set_output(i, is_stacked ? ops::move_axis(y, 0, graph_axis(node_, axes.at(i), y->rank())) : y);
    }
  }

  NodeContext& node_;
  graph::Graph& graph_;
  int recurrences_;
  Dims axes_, reversals_;
  std::optional<BodyId> condition_;
};

// What follows tells shapes. A stand-in has elements that nothing is known about.
Value stand_in(Value like, Shape shape) {
  graph::Graph& graph = *like->graph;
  return graph::input(graph, formatted("stand-in {}", graph.node_count()), like->type, std::move(shape));
}

Dim any_size(NodeContext& node) { return node.graph().add_symbol({"size", 0, 1, kLongestAxis}); }

Value preview_recurrence(NodeContext& node) { return stand_in(node.input(0), node.input(0)->shape); }

Value preview_iterator(NodeContext& node) {
  Shape shape = node.input(0)->shape;
  shape.erase(shape.begin() + graph_axis(node, node.attr<int64_t>("axis", 0), node.input(0)->rank()));
  return stand_in(node.input(0), shape);
}

Value preview_loop_output(NodeContext& node) {
  Shape shape = node.input(0)->shape;
  const Value length = node.optional_input(1);
  const int rank = node.input(0)->rank();
  if (output_kind(node.attr<int64_t>("kind", 0)) != LoopOutput::kLAST_VALUE) {
    shape.insert(shape.begin() + graph_axis(node, node.attr<int64_t>("axis", 0), rank + 1),
                 length != nullptr ? length_of(length) : any_size(node));
  }
  return stand_in(node.input(0), shape);
}

Value preview_conditional_output(NodeContext& node) {
  const Value a = node.input(0), b = node.input(1);
  if (a->type != b->type || a->rank() != b->rank()) fail("its inputs must have one type and one rank");
  Shape shape = a->shape;
  for (int axis = 0; axis < a->rank(); ++axis) {
    if (shape[axis] != b->shape[axis]) shape[axis] = any_size(node);
  }
  return stand_in(a, shape);
}

Value pass_on(NodeContext& node) { return node.input(0); }

}  // namespace

Value expand_loop(NodeContext& node) {
  LoopExpansion(node).expand();
  return nullptr;
}

Value expand_conditional(NodeContext& node) {
  const auto branch = [&](const std::string& name) {
    return [&node, body = node.required_attr<BodyId>(name)] { return run_body(node, body, {}); };
  };
  const Dim condition = number_of(node.input(0), "the condition", true);
  const Values results = graph::branch(node.graph(), condition, branch("if_true"), branch("if_false"));
  for (int i = 0; i < results.size(); ++i) node.set_output(i, results[i]);
  return nullptr;
}

Kinds boundary_kinds() {
  using namespace nvinfer1;
  return {
      {.name = "TripLimit",
       .object = typed<ITripLimitLayer>(LayerType::kTRIP_LIMIT),
       .expander = pass_on,
       .outputs = 0},
      {.name = "Recurrence",
       .object = typed<IRecurrenceLayer>(LayerType::kRECURRENCE),
       .expander = preview_recurrence,
       .most_inputs = 2},
      {.name = "Iterator", .object = typed<IIteratorLayer>(LayerType::kITERATOR), .expander = preview_iterator},
      {.name = "LoopOutput",
       .object = typed<ILoopOutputLayer>(LayerType::kLOOP_OUTPUT),
       .expander = preview_loop_output,
       .most_inputs = 2},
      {.name = "Condition", .object = typed<IConditionLayer>(LayerType::kCONDITION), .expander = pass_on, .outputs = 0},
      {.name = "ConditionalInput",
       .object = typed<IIfConditionalInputLayer>(LayerType::kCONDITIONAL_INPUT),
       .expander = pass_on},
      {.name = "ConditionalOutput",
       .object = typed<IIfConditionalOutputLayer>(LayerType::kCONDITIONAL_OUTPUT),
       .expander = preview_conditional_output},
  };
}

}  // namespace trivet::layers
