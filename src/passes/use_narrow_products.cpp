// A quantised model says what it means in floats or in Int32. These rewrites find the 8-bit work in that.
#include <algorithm>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/build.h"
#include "passes/biased_product.h"
#include "passes/quantized_values.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

// Int8 and UInt8 hold the same levels, 128 apart.
DType other_sign(DType type) { return type == DType::Int8 ? DType::UInt8 : DType::Int8; }
int zero_of_other_sign(DType type) { return type == DType::Int8 ? -128 : 128; }

Value with_other_sign(Value levels) {
  const Value wide = cast(levels, DType::Int32);
  return cast(subtract(wide, scalar_like(wide, zero_of_other_sign(levels->type))), other_sign(levels->type));
}

// Drops a zero point of 0. One that is 0 in the other sign's type goes too, if the levels can be made in that type at
// no cost; this is what lets a kernel pad the result of a ReLU with zeros.
class ZeroPointDropper {
 public:
  Value operator()(Value node) {
    if (const std::optional<Saturated> made = match_saturated(node)) {
      return made->zero_point != nullptr && assume_equal(made->zero_point, 0) ? saturate(made->steps, node->type)
                                                                              : nullptr;
    }
    const std::optional<Centered> read = match_centered(node);
    if (!read || read->zero_point == nullptr) return nullptr;
    if (assume_equal(read->zero_point, 0)) return cast(read->levels, node->type);
    if (is_float(read->levels->type) || !assume_equal(read->zero_point, zero_of_other_sign(read->levels->type))) {
      return nullptr;
    }
    const Value levels = flipped(read->levels, 0);
    return levels != nullptr ? cast(levels, node->type) : nullptr;
  }

 private:
  static constexpr int kMostDepth = 16;

  Value flipped(Value levels, int depth) {
    if (levels->constant) return with_other_sign(levels);
    if (const auto known = flipped_.find(levels); known != flipped_.end()) return known->second;
    const InPlaceOf place(levels);
    const Value result = depth < kMostDepth ? flip(levels, depth) : nullptr;
    return flipped_[levels] = result;
  }

  Value flip(Value levels, int depth) {
    if (const std::optional<Saturated> made = match_saturated(levels)) {
      const bool matches =
          made->zero_point != nullptr && assume_equal(made->zero_point, zero_of_other_sign(levels->type));
      return matches ? saturate(made->steps, other_sign(levels->type)) : nullptr;
    }
    if (!levels->is<graph::Concat, graph::Pad>() && !selects_elements(levels)) return nullptr;
    std::vector<Value> inputs = levels->inputs;
    for (Value& input : std::span(inputs).first(levels->is<graph::Gather>() ? 1 : inputs.size())) {
      input = flipped(input, depth + 1);
      if (input == nullptr) return nullptr;
    }
    return rebuild(levels, inputs);
  }

  FlatMap<Value, Value> flipped_;
};

// Quantising undoes dequantising if both have the same FP32 scale, zero point and type.
Value undo_round_trip(Value node) {
  const std::optional<Saturated> made = match_saturated(node);
  if (!made || !is_function(made->steps, Op::Div) || made->steps->inputs[0]->type != DType::Float32) return nullptr;
  const std::optional<Dequantized> read = match_dequantized(made->steps->inputs[0]);
  if (!read || read->levels->type != node->type || read->levels->shape != node->shape ||
      (is_float(node->type) && read->zero_point != nullptr)) {
    return nullptr;
  }
  const bool same =
      is_same_parameter(read->scale, made->steps->inputs[1]) && is_same_parameter(read->zero_point, made->zero_point);
  return same && is_scale(read->scale) ? read->levels : nullptr;
}

bool is_alike_along(Value parameter, const std::vector<int>& axes) {
  return parameter == nullptr || std::ranges::all_of(axes, [&](int axis) { return parameter->shape[axis] == 1; });
}

// Whether it is the same for all the terms of a sum, so that it can be applied afterwards.
bool suits_image(Value product, Value parameter) {
  if (product->is<graph::MatMul>()) return is_alike_along(parameter, {product->rank() - 1});
  return parameter == nullptr || element_count(parameter->shape) == 1;
}

bool suits_filter(Value product, Value parameter) { return is_alike_along(parameter, summed_filter_axes(product)); }

// A kernel pads with the level 0, and the model with the zero point. Returns the product that is left to do.
graph::Conv pad_with(Value zero_point, Value& image, graph::Conv conv) {
  std::vector<Dim> before(2);
  std::vector<Dim> after(2);
  for (graph::WindowAxis& axis : conv.windows[0]) {
    before.push_back(std::exchange(axis.pad_before, 0));
    after.push_back(std::exchange(axis.pad_after, 0));
  }
  image = pad(image, before, after, reshape(zero_point, {}));
  return conv;
}

// sum (x - a)(w - b) = sum xw - a sum w - b (sum x - depth a), which is exact since Int32 wraps.
Value integer_product(Value node, Centered x, Centered w) {
  graph::Graph& graph = *node->graph;
  if (w.levels->type == DType::UInt8) {
    w.levels = with_other_sign(w.levels);
    w.zero_point = with_other_sign(w.zero_point != nullptr ? w.zero_point
                                                           : raise_rank(scalar(graph, DType::UInt8, 0), node->rank()));
  }
  std::optional<graph::Conv> conv;
  if (const auto* op = node->as<graph::Conv>())
    conv = x.zero_point != nullptr ? pad_with(x.zero_point, x.levels, *op) : *op;
  const auto product_with = [&](Value filter) {
    return conv ? graph::conv_sum({x.levels, filter}, *conv) : matmul(x.levels, filter);
  };

  Value sums = product_with(w.levels);
  const Value a = x.zero_point != nullptr ? cast(x.zero_point, DType::Int32) : nullptr;
  if (a != nullptr) {
    const Value filter_sums = reduce(Op::Add, cast(w.levels, DType::Int32), summed_filter_axes(node));
    sums = subtract(sums, multiply(a, along_outputs(node, filter_sums)));
  }
  if (w.zero_point == nullptr) return sums;

  Shape ones = w.levels->shape;
  if (!conv) ones.back() = 1;
  if (conv && conv->groups == 1) ones.front() = 1;
  Value image_sums = product_with(broadcast(scalar(graph, DType::Int8, 1), ones));
  if (a != nullptr) image_sums = subtract(image_sums, multiply(a, scalar_like(a, static_cast<double>(depth_of(node)))));
  return subtract(sums, multiply(along_outputs(node, cast(w.zero_point, DType::Int32)), image_sums));
}

// The product of the centred levels, as Int32 or FP32. Null unless the device has a kernel for it.
Value narrow_product(Value node, const Centered& x, const Centered& w, const NarrowKernels& kernels) {
  if (is_float(x.levels->type) != is_float(w.levels->type) || !has_narrow_kernel(node, x.levels->type, kernels) ||
      !suits_image(node, x.zero_point) || !suits_filter(node, w.zero_point)) {
    return nullptr;
  }
  if (!is_float(x.levels->type)) return integer_product(node, x, w);
  return x.zero_point == nullptr && w.zero_point == nullptr ? rebuild(node, {x.levels, w.levels}) : nullptr;
}

Value from_centered(Value node, const NarrowKernels& kernels) {
  const std::optional<Centered> x = match_centered(node->inputs[0]);
  const std::optional<Centered> w = match_centered(node->inputs[1]);
  return x && w && is_float(node->type) == is_float(x->levels->type) ? narrow_product(node, *x, *w, kernels) : nullptr;
}

Value from_dequantized(Value node, const NarrowKernels& kernels) {
  const std::optional<Dequantized> x = match_dequantized(node->inputs[0]);
  const std::optional<Dequantized> w = match_dequantized(node->inputs[1]);
  if (!x || !w || !suits_image(node, x->scale) || !suits_filter(node, w->scale)) return nullptr;
  // The model's sum is of floats, so it does not wrap.
  const bool short_filter_steps = w->levels->type == DType::Int8 && w->zero_point == nullptr;
  if (!is_float(x->levels->type) && depth_of(node) > kMostIntegerDepth / (short_filter_steps ? 1 : 2)) return nullptr;
  const Value sums = narrow_product(node, *x, *w, kernels);
  if (sums == nullptr) return nullptr;
  return cast(multiply(cast(sums, DType::Float32), multiply(x->scale, along_outputs(node, w->scale))), node->type);
}

// A sum of convolutions has one set of scales for each, so it goes back to being several.
Value narrow_each_term(Value node, const NarrowKernels& kernels) {
  const auto narrow = [&](Value term) {
    const Value result = from_centered(term, kernels);
    return result != nullptr ? result : from_dequantized(term, kernels);
  };
  if (node->inputs.size() == 2) return narrow(node);
  const auto& conv = std::get<graph::Conv>(node->op);
  Value sum = nullptr;
  bool changed = false;
  for (size_t i = 0; i < conv.windows.size(); ++i) {
    const Value term = graph::conv(node->inputs[2 * i], node->inputs[2 * i + 1], conv.windows[i], conv.groups);
    const Value narrowed = narrow(term);
    changed |= narrowed != nullptr;
    sum = add_optional(sum, narrowed != nullptr ? narrowed : term);
  }
  return changed ? sum : nullptr;
}

}  // namespace

void use_narrow_products(graph::Graph& graph, const NarrowKernels& kernels) {
  if (std::ranges::none_of(graph.live_nodes(), [](Value node) { return is_narrow_operand(node->type); })) return;
  ZeroPointDropper drop_zero_point;
  rewrite(graph, [&](Value node, const Uses&) { return drop_zero_point(node); });
  rewrite(graph, [&](Value node, const Uses&) {
    if (node->is<graph::Conv, graph::MatMul>()) return narrow_each_term(node, kernels);
    return node->is<graph::Map>() ? undo_round_trip(node) : move_levels(node);
  });
}

}  // namespace trivet::passes
