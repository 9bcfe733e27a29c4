#include "passes/attention_match.h"

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/readers.h"
#include "passes/attention_operands.h"
#include "passes/biased_product.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

constexpr size_t kMostNodes = 48;
constexpr int kMostRank = 8;

bool is_float_product(Value node) {
  if (!node->is<graph::MatMul>() || node->constant || node->rank() > kMostRank) return false;
  const DType type = node->type;
  return is_plain_float(type) && node->inputs[0]->type == type && node->inputs[1]->type == type &&
         element_count(node->shape) != 0;
}

// A product slices an operand just to give its depth the name of the other's, once it has required them to be equal.
bool renames_last_axis(Value node) {
  const auto* slice = node->as<graph::Slice>();
  if (slice == nullptr || leading_axes(node->shape) != leading_axes(node->inputs[0]->shape) ||
      std::ranges::count(slice->starts, 0) != node->rank() || std::ranges::count(slice->steps, 1) != node->rank()) {
    return false;
  }
  const auto says_so = [&](const Requirement& known) {
    return known.exact && known.left == node->inputs[0]->shape.back() && known.right == node->shape.back();
  };
  const std::deque<graph::Scope>& scopes = node->graph->scopes;
  for (int scope = node->scope; scope >= 0; scope = scopes[scope].parent) {
    if (std::ranges::any_of(scopes[scope].requirements, says_so)) return true;
  }
  return false;
}

// Walks back from the second product to the softmax.
class WeightsMatcher {
 public:
  explicit WeightsMatcher(AttentionMatch& match) : match_(match), type_(match.second->type) {}

  bool matches() {
    const Value second = match_.second;
    match_.is_transposed = is_inside(second->inputs[1]);
    if (match_.is_transposed && is_inside(second->inputs[0])) return false;
    Value x = uncast(second->inputs[match_.is_transposed ? 1 : 0]);
    if (match_.is_transposed) {
      if (!x->is<graph::Permute>() || swap_last_axes(x) != x->inputs[0]) return false;
      x = uncast(x->inputs[0]);
    }
    match_.weights = second->shape;
    std::copy(x->shape.end() - 2, x->shape.end(), match_.weights.end() - 2);
    match_.is_broadcast = match_.weights != x->shape;

    bool is_reshaped = false;
    for (; x->is<graph::Broadcast>() || keeps_rows(x) || renames_last_axis(x); x = uncast(x->inputs[0])) {
      if (x->shape.back() != x->inputs[0]->shape.back() && x->is<graph::Broadcast>()) return false;
      match_.is_broadcast |= x->is<graph::Broadcast>();
      is_reshaped |= x->is<graph::Reshape>();
    }
    if (is_reshaped && match_.is_broadcast) return false;

    const Value guard = is_function(x, Op::Select) ? x : nullptr;
    const Value softmax = guard != nullptr ? uncast(guard->inputs[2]) : x;
    const auto* op = softmax->as<graph::Softmax>();
    if (op == nullptr || !is_inside(softmax) || softmax->rank() < 2 || op->axis != softmax->rank() - 1) return false;
    match_.scores = without_shift(softmax->inputs[0]);
    return guard == nullptr || (guard->shape == softmax->shape && matches_guard(guard, softmax));
  }

 private:
  bool is_inside(Value node) const { return std::ranges::count(match_.nodes, node) != 0; }

  Value uncast(Value x) const {
    while (is_harmless_cast(x, type_)) x = x->inputs[0];
    return x;
  }

  bool is_largest_in_row(Value largest, Value scores) const {
    largest = uncast(largest);
    if (scores->shape.back() == 1) return largest == uncast(scores);
    const auto* reduce = largest->as<graph::Reduce>();
    return reduce != nullptr && reduce->function == Op::Max && reduce->axes == std::vector{scores->rank() - 1} &&
           uncast(largest->inputs[0]) == uncast(scores);
  }

  // Some models take each row's maximum off themselves, which the softmax does anyway.
  Value without_shift(Value scores) const {
    const Value x = uncast(scores);
    return is_function(x, Op::Sub) && is_largest_in_row(x->inputs[1], x->inputs[0]) ? x->inputs[0] : scores;
  }

  // Zeros where the weights are NaN, or where no score is above minus infinity.
  bool matches_guard(Value guard, Value softmax) {
    const Value condition = guard->inputs[0];
    if (!is_function(condition, Op::Equal)) return false;
    const Value tested = condition->inputs[0];
    const auto is_weight = [&](Value x) { return uncast(x) == softmax; };
    const bool tests_nan =
        is_function(tested, Op::Equal) && tested->inputs[0] == tested->inputs[1] && is_weight(tested->inputs[0]);
    match_.zeros_for_nan = true;
    match_.only_if_masked = !tests_nan;
    return (tests_nan || is_largest_in_row(tested, match_.scores)) &&
           assume_equal(condition->inputs[1], tests_nan ? 0 : -std::numeric_limits<double>::infinity()) &&
           assume_equal(guard->inputs[1], 0);
  }

  AttentionMatch& match_;
  DType type_;
};

class Finder {
 public:
  explicit Finder(const graph::Graph& graph) : readers_(graph) {}

  std::unordered_map<Value, AttentionMatch> find() {
    std::unordered_map<Value, AttentionMatch> matches;
    for (const Value first : readers_.nodes()) {
      if (!is_float_product(first)) continue;
      AttentionMatch match{.nodes = up_to_next_product(first)};
      if (match.nodes.empty()) continue;
      match.second = match.nodes.back();
      const graph::InScope own(*first->graph, first->scope);
      if (!is_float_product(match.second) || match.second->type != first->type || !WeightsMatcher(match).matches())
        continue;
      if (const Value wider = widening_of(match.second)) match.nodes.push_back(wider);
      const Value last = match.nodes.back();
      matches.emplace(last, std::move(match));
    }
    return matches;
  }

 private:
  // All that depends on the product, if a softmax is among it and it all ends in one other product.
  std::vector<Value> up_to_next_product(Value first) {
    std::vector<Value> nodes{first};
    graph::Readers::Walk walk(readers_);
    bool has_softmax = false;
    while (!readers_.is_kept(nodes.back()) && nodes.size() < kMostNodes) {
      const Value next = nodes.emplace_back(walk.after(nodes.back()));
      if (next->scope != first->scope || next->rank() > kMostRank) break;
      if (next->is<graph::MatMul>() && walk.is_closed() && has_softmax) return nodes;
      has_softmax |= next->is<graph::Softmax>();
      if (!next->is<graph::Map, graph::Reshape, graph::Permute, graph::Broadcast, graph::Slice, graph::Reduce,
                    graph::Softmax>()) {
        break;
      }
    }
    return {};
  }

  // Such a cast stands for sums that are never rounded.
  Value widening_of(Value product) {
    const Value reader = readers_.only_reader(product);
    if (reader == nullptr) return nullptr;
    return is_function(reader, Op::Cast) && reader->type == DType::Float32 && reader->scope == product->scope ? reader
                                                                                                              : nullptr;
  }

  graph::Readers readers_;
};

}  // namespace

std::unordered_map<Value, AttentionMatch> find_attention(const graph::Graph& graph) { return Finder(graph).find(); }

}  // namespace trivet::passes
