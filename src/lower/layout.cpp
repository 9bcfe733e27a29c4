#include "lower/layout.h"

#include <algorithm>
#include <numeric>

#include "graph/indexing.h"
#include "lower/attention.h"

namespace trivet::lower {

using graph::Value;

namespace {

// The Attention that a few reshapes and transposes lead back to, if they do.
Value attention_behind(Value node) {
  constexpr int kMostViews = 6;
  for (int i = 0; i < kMostViews && node->is<graph::Reshape, graph::Permute>(); ++i) {
    node = node->inputs[0];
    if (node->is<graph::Attention>()) return node;
  }
  return nullptr;
}

// The order of the attention's axes in which the view is row-major, if there is one that keeps its rows whole.
std::optional<std::vector<int>> order_for(Value view, Value attention) {
  graph::Index index = any_index(view);
  const Dim position = dot(index, row_major_strides(view->shape));
  for (; view != attention; view = view->inputs[0]) index = view_source(view, index);
  Layout layout = Layout::row_major(attention->rank());
  do {
    if (layout.view(0, attention->type, attention->shape).at(index) == position) return layout.order;
  } while (std::next_permutation(layout.order.begin(), layout.order.end() - 1));
  return std::nullopt;
}

// As passes::flatten_volumes does with the [N, C, D, H, W] that a convolution reads.
bool puts_channels_after_planes(const graph::Permute& permute) {
  return permute.order == std::vector{0, 2, 3, 4, 1} || permute.order == std::vector{0, 3, 4, 1, 2};
}

}  // namespace

Layout Layout::row_major(int rank, int row_alignment) {
  Layout layout{std::vector<int>(rank), row_alignment};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  return layout;
}

Layout Layout::channels_last(int rank, int row_alignment) {
  Layout layout = row_major(rank, row_alignment);
  std::rotate(layout.order.begin() + 1, layout.order.begin() + 2, layout.order.end());
  return layout;
}

Shape Layout::padded_shape(const Shape& shape, DType type) const {
  Shape padded;
  for (const int axis : order) padded.push_back(shape[axis]);
  if (!padded.empty()) padded.back() = round_up(padded.back(), std::max(1, row_alignment / size_of(type)));
  return padded;
}

View Layout::view(plan::BufferId buffer, DType type, const Shape& shape) const {
  const std::vector<Dim> strides = row_major_strides(padded_shape(shape, type));
  View view{buffer, type, shape, strides};
  for (size_t i = 0; i < order.size(); ++i) view.strides[order[i]] = strides[i];
  return view;
}

std::unordered_set<Value> channels_last_values(const graph::Graph& graph) {
  std::unordered_set<Value> values;
  for (const Value node : graph.live_nodes()) {
    const bool keeps_axes =
        node->is<graph::Map, graph::Concat, graph::Pad, graph::Slice, graph::Gather, graph::Broadcast, graph::Reduce>();
    const bool follows = keeps_axes && std::any_of(node->inputs.begin(), node->inputs.end(),
                                                   [&](Value input) { return values.contains(input); });
    const bool slides = node->is<graph::Conv, graph::Pool>();
    const auto* permute = node->as<graph::Permute>();
    const bool was_last = permute != nullptr && !values.contains(node->inputs[0]) &&
                          (permute->order == std::vector{0, 3, 1, 2} || permute->order == std::vector{0, 4, 1, 2, 3});
    if (permute != nullptr && puts_channels_after_planes(*permute)) values.insert(node->inputs[0]);
    if (slides || follows || was_last) values.insert(node);
    for (size_t image = 0; slides && image < node->inputs.size(); image += 2) values.insert(node->inputs[image]);
  }
  return values;
}

std::unordered_map<Value, Layout> attention_layouts(const graph::Graph& graph, int row_alignment) {
  std::unordered_map<Value, Layout> layouts;
  for (const Value node : graph.live_nodes()) {
    if (node->is<graph::Attention>()) {
      layouts.emplace(node, Layout::row_major(4, row_alignment));
      for (const Value operand : as_attention(node).operands) {
        if (operand->shape.back() != 1) layouts.emplace(operand, Layout::row_major(4, row_alignment));
      }
    } else if (const Value attention = attention_behind(node)) {
      if (auto order = order_for(node, attention)) layouts.at(attention).order = std::move(*order);
    }
  }
  return layouts;
}

std::unordered_map<Value, std::vector<Value>> viewing_outputs(const graph::Graph& graph) {
  constexpr int kMostViews = 4;
  std::unordered_map<Value, std::vector<Value>> outputs;
  for (const graph::Output& output : graph.outputs) {
    Value view = output.value;
    for (int i = 0; i < kMostViews && view->is<graph::Reshape, graph::Permute>(); ++i) {
      view = view->inputs[0];
      outputs[view].push_back(output.value);
    }
  }
  return outputs;
}

}  // namespace trivet::lower
