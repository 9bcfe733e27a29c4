#include "runtime/provenance.h"

#include <span>

#include "loop/interpreter.h"
#include "runtime/confine.h"

namespace trivet::runtime {
namespace {

using loop::Node;
using loop::Op;
using loop::ValueId;

// Turns a recipe into one with the same loops and indices that computes labels. Nodes that depend on no operand, such
// as the bounds that choose a part of a Concat, keep their values.
class LabelRecipe {
 public:
  LabelRecipe(const plan::LoopCall& recipe, const std::vector<Labels>& labels) : recipe_(recipe), labels_(labels) {
    const loop::Program& from = recipe.program;
    program_ = {
        .operands = std::vector(from.operands.size(), DType::Int32), .extents = from.extents, .rank = from.rank};
    for (const Node& node : from.nodes) {
      const bool has_label = node.op == Op::Load ||
                             std::ranges::any_of(arguments(node), [&](ValueId id) { return translated_[id].is_label; });
      translated_.push_back({has_label ? add_label(node) : add_copy(node), has_label});
    }
    for (const loop::Store& store : from.stores) {
      program_.stores.push_back({store.operand, store.index, label_of(store.value)});
    }
  }

  // If not, one label stands for all the elements.
  bool tells_elements_apart() const { return varies_ && !indexes_by_data_; }
  const loop::Program& program() const { return program_; }

 private:
  struct Translation {
    ValueId id;
    bool is_label;
  };

  ValueId add(Node node) {
    program_.nodes.push_back(std::move(node));
    return static_cast<ValueId>(program_.nodes.size()) - 1;
  }
  ValueId constant(int32_t label) { return add({.op = Op::Constant, .type = DType::Int64, .integer = label}); }
  ValueId higher(ValueId a, ValueId b) { return add({.op = Op::Max, .type = DType::Int64, .args = {a, b, -1}}); }
  ValueId label_of(ValueId old) { return translated_[old].is_label ? translated_[old].id : constant(0); }

  ValueId add_copy(Node node) {
    const size_t count = node.op == Op::Reduce ? 2 : arguments(node).size();
    for (ValueId& id : std::span(node.args).first(count)) id = translated_[id].id;
    return add(std::move(node));
  }

  ValueId add_load(Node load) {
    const Labels& operand = labels_[recipe_.operands[load.integer]];
    const ValueId least = constant(operand.least);
    if (operand.each.empty()) return least;
    varies_ = true;
    load.type = DType::Int32;
    return higher(least, add(std::move(load)));
  }

  ValueId add_label(const Node& node) {
    if (node.op == Op::Load) return add_load(node);
    indexes_by_data_ |= node.op == Op::Bind;
    const Translation first = translated_[node.args[0]];
    if (node.op == Op::Reduce) {
      return add({.op = Op::Reduce,
                  .type = DType::Int64,
                  .args = {first.id, translated_[node.args[1]].id, -1},
                  .integer = static_cast<int64_t>(Op::Max)});
    }
    if (node.op == Op::Select && !first.is_label) {
      varies_ |= translated_[node.args[1]].is_label && translated_[node.args[2]].is_label;
      return add(
          {.op = Op::Select, .type = DType::Int64, .args = {first.id, label_of(node.args[1]), label_of(node.args[2])}});
    }
    ValueId label = label_of(node.args[0]);
    for (const ValueId id : arguments(node).subspan(1)) label = higher(label, label_of(id));
    return label;
  }

  const plan::LoopCall& recipe_;
  const std::vector<Labels>& labels_;
  loop::Program program_;
  std::vector<Translation> translated_;  // By the recipe's nodes
  bool varies_ = false, indexes_by_data_ = false;
};

int32_t highest_label(const plan::LoopCall& recipe, const std::vector<Labels>& labels) {
  int32_t highest = 0;
  for (const plan::BufferId id : recipe.operands) {
    highest = std::max(highest, labels[id].least);
    for (const int32_t label : labels[id].each) highest = std::max(highest, label);
  }
  return highest;
}

}  // namespace

std::vector<Labels> trace_labels(const plan::Plan& plan, std::vector<Labels> labels, const BufferSet& wanted,
                                 ThreadPool& pool) {
  const BufferSet needed = needed_for(plan, wanted);
  for (const plan::LoopCall& recipe : plan.recipes) {
    const int32_t highest = stores_to(recipe, needed) ? highest_label(recipe, labels) : 0;
    if (highest == 0) continue;
    const std::optional<plan::LoopCall> guarded = confined(recipe, plan.buffers, {});
    const LabelRecipe tracer(guarded ? *guarded : recipe, labels);
    for (const loop::Store& store : recipe.program.stores) {
      const plan::BufferId id = recipe.operands[store.operand];
      if (tracer.tells_elements_apart()) {
        labels[id].each.resize(element_count(plan.buffers[id].shape).value());
      } else {
        labels[id].least = highest;
      }
    }
    if (!tracer.tells_elements_apart()) continue;
    std::vector<std::byte*> operands;
    for (const plan::BufferId id : recipe.operands)
      operands.push_back(reinterpret_cast<std::byte*>(labels[id].each.data()));
    loop::Interpreter(tracer.program(), {}, pool).run(operands);
  }
  return labels;
}

}  // namespace trivet::runtime
