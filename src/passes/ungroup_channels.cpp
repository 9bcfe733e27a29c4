#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/dtype.h"
#include "graph/build.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;

constexpr int kMostDepth = 12;
constexpr int64_t kManyPixels = 1024;

// A *grouped* value is [N, groups, members and pixels]: the Reshape of an image, or an element-wise function of such
// Reshapes and of values that have one element for each group.
class Ungrouper {
 public:
  explicit Ungrouper(bool also_pools) : also_pools_(also_pools) {}

  Value visit(Value node) {
    Value result = nullptr;
    if (const auto* reduce = node->as<graph::Reduce>()) result = sum_by_lines(node, *reduce);
    if (node->is<graph::Reshape>()) result = without_grouping(node);
    if (const Value image = result == nullptr && !node->constant ? find_image(node) : nullptr) {
      sources_[node] = {image, depth_of(node)};
    }
    if (is_image(node) || (result != nullptr && node->is<graph::Reshape>())) images_.insert(result ? result : node);
    return result;
  }

 private:
  struct Source {
    Value image;  // One of them; they have one shape.
    int depth;
  };
  using Copies = std::unordered_map<Value, Value>;

  // Whether it will be stored channels-last.
  bool is_image(Value node) const {
    const auto is_known = [&](Value input) { return images_.contains(input); };
    return node->is<graph::Conv, graph::Pool>() ||
           (node->is<graph::Map, graph::Concat, graph::Pad, graph::Slice, graph::Gather>() &&
            std::ranges::any_of(node->inputs, is_known));
  }

  Value image_of(Value grouped) const {
    const auto found = sources_.find(grouped);
    return found != sources_.end() ? found->second.image : nullptr;
  }

  int depth_of(Value node) const {
    int depth = 0;
    for (const Value input : node->inputs) {
      if (sources_.contains(input)) depth = std::max(depth, sources_.at(input).depth + 1);
    }
    return depth;
  }

  Value find_image(Value node) const {
    if (node->rank() != 3 || !is_float(node->type) || node->shape[2] == 1) return nullptr;
    if (node->is<graph::Reshape>()) {
      const Value x = node->inputs[0];
      const Dim& groups = node->shape[1];
      const bool splits = images_.contains(x) && x->rank() >= 4 && x->shape[0] == node->shape[0] &&
                          x->shape[1].is_constant() && groups.is_constant() && groups.value() > 0 &&
                          x->shape[1].value() % groups.value() == 0;
      if (!splits) return nullptr;
      return element_count(std::span(x->shape).subspan(2)) * members(x, node) == node->shape[2] ? x : nullptr;
    }
    if (!node->is<graph::Map>() || depth_of(node) > kMostDepth) return nullptr;
    Value image = nullptr;
    for (const Value input : node->inputs) {
      if (input->rank() == 0 || input->shape.back() == 1) continue;
      const Value own = input->shape == node->shape ? image_of(input) : nullptr;
      if (own == nullptr || (image != nullptr && own->shape != image->shape)) return nullptr;
      image = own;
    }
    return image;
  }

  static int64_t members(Value image, Value grouped) { return image->shape[1].value() / grouped->shape[1].value(); }

  // [N or 1, groups or 1, 1] as an image of one pixel.
  static Value for_each_channel(Value value, Value image, Value grouped) {
    value = raise_rank(value, 3);
    Shape shape(image->rank(), 1);
    shape[0] = value->shape[0];
    if (value->shape[1] == 1) return reshape(value, shape);
    shape[1] = image->shape[1];
    return reshape(broadcast(value, {shape[0], grouped->shape[1], members(image, grouped)}), shape);
  }

  // The same function of the images themselves, each seen through `view`.
  template <class View>
  Value ungrouped(Value grouped, const View& view, Copies& copies) const {
    if (const auto found = copies.find(grouped); found != copies.end()) return found->second;
    if (grouped->is<graph::Reshape>()) return view(grouped->inputs[0]);
    std::vector<Value> inputs;
    for (const Value input : grouped->inputs) {
      inputs.push_back(image_of(input) != nullptr ? ungrouped(input, view, copies)
                                                  : view(for_each_channel(input, image_of(grouped), grouped)));
    }
    const AlsoFrom origins(grouped);
    return copies[grouped] = with_inputs(grouped, std::move(inputs));
  }

  static Value with_inputs(Value node, std::vector<Value> inputs) {
    const loop::Op function = std::get<graph::Map>(node->op).function;
    if (function == loop::Op::Cast) return cast(inputs[0], node->type);
    if (function == loop::Op::Saturate) return saturate(inputs[0], node->type);
    if (function == loop::Op::Reinterpret) return reinterpret(inputs[0], node->type);
    return cast(graph::map(function, std::move(inputs)), node->type);
  }

  Value without_grouping(Value node) const {
    const Value image = image_of(node->inputs[0]);
    if (image == nullptr || image->shape != node->shape) return nullptr;
    Copies copies;
    return ungrouped(
        node->inputs[0], [](Value x) { return x; }, copies);
  }

  // The view makes the terms nodes of their own, so that they are computed here and not stored for the norm's result.
  Value sum_by_lines(Value node, const graph::Reduce& op) const {
    const Value terms = node->inputs[0];
    const Value image = image_of(terms);
    if (image == nullptr || op.function != loop::Op::Add || op.axes != std::vector{2}) return nullptr;
    const bool is_pool = terms->is<graph::Reshape>() && members(image, terms) == 1;
    if (is_pool && (!also_pools_ || terms->shape[2].range().max < kManyPixels)) return nullptr;

    const auto by_lines = [](Value x) {
      const Dim lines = element_count(std::span(x->shape).subspan(2, x->rank() - 3));
      return permute(reshape(x, {x->shape[0], x->shape[1], lines, x->shape.back()}), {0, 2, 3, 1});
    };
    Copies copies;
    const Value sums = reduce(loop::Op::Add, ungrouped(terms, by_lines, copies), {2});
    const Dim &count = sums->shape[0], &lines = sums->shape[1], &groups = terms->shape[1];
    const int64_t channels = members(image, terms);
    const Value by_group = permute(reshape(sums, {count, lines, groups, channels}), {0, 2, 1, 3});
    return cast(reduce(loop::Op::Add, reshape(by_group, {count, groups, lines * channels}), {2}), node->type);
  }

  bool also_pools_;
  std::unordered_set<Value> images_;
  std::unordered_map<Value, Source> sources_;  // Of the grouped values
};

}  // namespace

void ungroup_channels(graph::Graph& graph, bool also_pools) {
  Ungrouper ungrouper(also_pools);
  rewrite(graph, [&](Value node, const Uses&) { return ungrouper.visit(node); });
}

}  // namespace trivet::passes
