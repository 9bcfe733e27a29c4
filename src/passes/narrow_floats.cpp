// Products get their operands' types. Every other node takes its type from its inputs when it is rebuilt, unless it
// must be wide; then its inputs are cast up, which costs nothing inside a kernel.
#include <algorithm>
#include <map>
#include <set>

#include "base/dtype.h"
#include "base/log.h"
#include "graph/assume.h"
#include "graph/build.h"
#include "passes/average_pools.h"
#include "passes/biased_product.h"
#include "passes/magnitudes.h"
#include "passes/quantized_values.h"
#include "passes/rewrite.h"
#include "passes/wide_values.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

bool is_short(Precision precision) { return precision == Precision::FP16 || precision == Precision::BF16; }

DType type_of(Precision precision) {
  return precision == Precision::FP16   ? DType::Float16
         : precision == Precision::BF16 ? DType::BFloat16
                                        : DType::Float32;
}

// Such a product gains nothing from tensor cores. Grids of coordinates and rotary angles are made by such.
bool is_shallow(Value product) {
  constexpr int64_t kMostTerms = 4;
  return !product->is<graph::Attention>() && depth_of(product) > 0 && depth_of(product) <= kMostTerms;
}

Precision usual_float(const Precisions& precisions) {
  return precisions.products < Precision::INT8 ? precisions.products : precisions.fallback;
}

bool is_float_product(Value node) {
  return node->is<graph::Conv, graph::MatMul>() && !node->constant && is_plain_float(node->inputs[0]->type) &&
         is_plain_float(node->type);
}

bool is_control(Value node) { return node->is<graph::ReadSizes, graph::If, graph::Loop, graph::Result>(); }

bool is_widening(Value value) {
  return is_function(value, Op::Cast) && value->type == DType::Float32 && is_short_float(value->inputs[0]->type);
}

// A product that was cast up keeps that one reader, or it would be stored, and so rounded, for all.
Value converted(Value value, DType type) {
  const bool undoes = is_widening(value) && value->inputs[0]->type == type && !is_float_product(value->inputs[0]);
  return undoes ? value->inputs[0] : cast(value, type);
}

// Parts that all have 16 bits, or had before a cast, are joined in those. A key/value cache is then copied just once.
Value joined_before_widening(Value concat) {
  std::vector<Value> parts = concat->inputs;
  for (Value& part : parts) {
    if (is_widening(part) && !is_float_product(part->inputs[0])) part = part->inputs[0];
  }
  const auto is_like_first = [&](Value part) { return part->type == parts[0]->type; };
  const bool loses_nothing = is_short_float(parts[0]->type) && std::ranges::all_of(parts, is_like_first);
  return loses_nothing ? cast(rebuild(concat, std::move(parts)), DType::Float32) : concat;
}

// What the quantize pass scaled and rounded to make a matrix product's 8-bit operand, if it did.
Value quantized_operand(Value node) {
  if (!node->is<graph::MatMul>() || node->constant) return nullptr;
  Value levels = node->inputs[0];
  while (levels->is<graph::Reshape>()) levels = levels->inputs[0];
  if (!is_function(levels, Op::Saturate)) return nullptr;
  const Value steps = levels->inputs[0];
  return is_function(steps, Op::Mul) && steps->inputs[1]->constant ? steps->inputs[0] : nullptr;
}

// So that no refit makes a mask of a mild constant. What is divided, such as a variance, may well be large.
void assume_sources_fit(Value constant, int depth = 0) {
  constexpr int kMostDepth = 4;
  if (!is_float(constant->type) || constant->type == DType::Float16) return;
  if (assume_within(constant, -kLargestHalf, kLargestHalf) || depth == kMostDepth || is_function(constant, Op::Div)) {
    return;
  }
  for (const Value input : constant->inputs) assume_sources_fit(input, depth + 1);
}

class Narrower {
 public:
  Narrower(graph::Graph& graph, const Precisions& precisions)
      : graph_(graph),
        precisions_(precisions),
        order_(graph.live_nodes()),
        operand_types_(graph.node_count()),
        needs_(graph.node_count()),
        swollen_(swollen_values(graph, order_)),
        must_not_vanish_(values_that_must_not_vanish(graph, order_)) {}

  void run(const Logger& logger) {
    choose_operand_types();
    find_needs();
    find_shared_operands();
    rewrite_knowing_originals(graph_, [&](Value original, Value node, const Uses&) {
      if (original->constant) return node;
      if (is_float_product(original)) return narrow_product(original, node);
      node = retype(original, node);
      return shared_operands_.contains(original) && node->type == DType::Float32 ? cast(node, DType::Float16) : node;
    });
    report(logger);
  }

 private:
  // A model's own 16-bit products change only if they are named.
  DType asked_type(Value product) const {
    const std::optional<Precision> asked = layer_precision(product, precisions_);
    if (asked && *asked < Precision::INT8) return type_of(*asked);
    if (is_short_float(product->type)) return product->type;
    return type_of(usual_float(precisions_));
  }

  void choose_operand_types() {
    std::set<std::string_view> product_layers;
    for (const Value node : order_) {
      if (node->is<graph::Conv, graph::MatMul>()) product_layers.insert(node->origins.begin(), node->origins.end());
    }
    for (const Value node : order_) {
      const std::optional<Precision> asked = layer_precision(node, precisions_);
      const auto has_product = [&](const std::string& layer) { return product_layers.contains(layer); };
      if (is_float_product(node)) {
        operand_types_[node->id] = asked_type(node);
      } else if (asked && is_short(*asked) && !node->constant && !is_control(node) &&
                 std::ranges::none_of(node->origins, has_product)) {
        operand_types_[node->id] = type_of(*asked);
      }
    }
    if (std::ranges::count(operand_types_, DType::Float16) == 0 &&
        std::ranges::none_of(order_, [&](Value node) { return rounds_output_to_half(node); }))
      return;
    magnitudes_.emplace(graph_, order_);
    unfit_ = magnitudes_->sources();
    for (const Value node : order_) {
      if (operand_types_[node->id] == DType::Float16 && !fits_half(node)) operand_types_[node->id] = DType::Float32;
    }
  }

  bool fits_half(Value node) {
    const bool is_product = is_float_product(node);
    if (is_product && node->type == DType::Float16) return true;
    return std::ranges::all_of(node->inputs, [&](Value input) {
      if (!input->constant) return !magnitudes_->is_beyond_half(input);
      return !is_product || (!magnitudes_->is_beyond_half(input) && magnitudes_->extent_of(input).finite);
    });
  }

  bool has_output_type(Value node, bool (*test)(DType)) const {
    return std::ranges::any_of(node->origins, [&](const std::string& layer) {
      const auto types = precisions_.layer_outputs.find(layer);
      return types != precisions_.layer_outputs.end() && std::ranges::any_of(types->second, test);
    });
  }

  bool rounds_output_to_half(Value node) const {
    return is_function(node, Op::Cast) && node->type == DType::Float16 && has_output_type(node, is_short_float);
  }

  bool is_wide_by_request(Value node) const {
    const std::optional<Precision> asked = layer_precision(node, precisions_);
    return (asked && *asked < Precision::FP16) ||
           has_output_type(node, [](DType type) { return type == DType::Float32; });
  }

  // From the outputs back. A need ends at a product whose operands are narrow: its sums are FP32.
  void find_needs() {
    for (auto next = order_.rbegin(); next != order_.rend(); ++next) {
      const Value node = *next;
      if (node->constant) continue;
      Need& own = needs_[node->id];
      if (is_wide_by_request(node) || node->is<graph::Softmax>() ||
          (magnitudes_ && magnitudes_->is_beyond_half(node))) {
        own = std::max(own, Need::Unrounded);
      }
      const Need passed = is_float_product(node) ? need_of_operands(node) : need_of_inputs(node, own);
      for (const Value input : node->inputs) {
        if (is_float(input->type)) needs_[input->id] = std::max(needs_[input->id], passed);
      }
    }
  }

  // What an FP16 product reads must fit FP16. So a residual sum may take that copy too, unless it needs more. Else one
  // FP32 embedding would keep all the sums after it wide. The same goes for an 8-bit product; its own result is
  // FP32, so there the sum is rounded too.
  void find_shared_operands() {
    if (usual_float(precisions_) != Precision::FP16) return;  // Naming one layer must not round its siblings.
    std::map<Value, bool> operands;                           // Whether each is quantised
    for (const Value node : order_) {
      const bool is_half = is_float_product(node) &&
                           (node->is<graph::MatMul>() || node->inputs[0]->is<graph::Permute>()) &&
                           operand_types_[node->id] == DType::Float16;
      // Without an FP16 product, nothing has looked for values beyond FP16.
      if (Value operand = is_half ? node->inputs[0] : magnitudes_ ? quantized_operand(node) : nullptr) {
        if (node->is<graph::Conv>() && is_half) operand = operand->inputs[0];
        while (operand->is<graph::Reshape>()) operand = operand->inputs[0];
        if (operand->is<graph::Map>() && !is_too_narrow(operand, DType::Float16)) operands[operand] = !is_half;
      }
      if (!is_function(node, Op::Add)) continue;
      for (const Value input : node->inputs) {
        const auto operand = operands.find(input);
        if (operand == operands.end()) continue;
        shared_operands_.insert(input);
        if (operand->second && !is_too_narrow(node, DType::Float16)) shared_operands_.insert(node);
      }
    }
    for (const graph::Output& output : graph_.outputs) shared_operands_.erase(output.value);
  }

  Need need_of_operands(Value product) {
    std::optional<DType>& type = operand_types_[product->id];
    if (needs_[product->id] == Need::Position && is_shallow(product) && product->type == DType::Float32) {
      type = DType::Float32;
      return Need::Position;
    }
    return type == DType::Float32 ? Need::Unrounded : type == DType::BFloat16 ? Need::Range : Need::Nothing;
  }

  bool is_too_narrow(Value original, DType type) const {
    if (type == DType::Float16) return needs_[original->id] != Need::Nothing || swollen_[original->id];
    return type == DType::BFloat16 && (needs_[original->id] >= Need::Unrounded || swollen_[original->id]);
  }

  Value narrow_product(Value original, Value node) {
    const DType type = operand_types_[original->id].value_or(original->type);
    std::vector<Value> inputs;
    for (const Value input : node->inputs) {
      inputs.push_back(converted(input, type));
      const bool rounds_constant = input->constant && type == DType::Float16 && input->type != type;
      if (rounds_constant && !assume_within(input, -kLargestHalf, kLargestHalf)) assume_finite(inputs.back());
    }
    const Value product = rebuild(node, std::move(inputs));
    return is_too_narrow(original, type) ? cast(product, DType::Float32) : product;
  }

  static Value with_inputs_as(Value node, DType type, const std::function<bool(Value)>& wanted) {
    std::vector<Value> inputs = node->inputs;
    for (Value& input : inputs) {
      if (!input->constant && is_plain_float(input->type) && wanted(input)) input = converted(input, type);
    }
    return rebuild(node, std::move(inputs));
  }

  Value retype(Value original, Value node) {
    if (node->inputs.empty() || node->op.index() != original->op.index()) return node;
    if (const std::optional<DType> type = operand_types_[original->id]) {
      node = with_inputs_as(node, *type, [&](Value input) { return input->origins != original->origins; });
    }
    if (is_function(original, Op::Cast)) {
      if (!is_function(node, Op::Cast)) return node;  // That is its input, which has the type by now.
      if (magnitudes_ && rounds_output_to_half(original) && magnitudes_->is_beyond_half(original))
        return node->inputs[0];
      if (is_widening(node->inputs[0]) && node->inputs[0]->inputs[0]->is<graph::Concat>()) {
        return converted(node->inputs[0], node->type);
      }
      // The builder rounds a layer's output by casting it there and back.
      const bool comes_back = is_widening(original) && is_widening(node) && has_output_type(original, is_short_float);
      return comes_back && !is_too_narrow(original, node->inputs[0]->type) ? node->inputs[0] : node;
    }
    if (node->is<graph::Concat>() && node->type == DType::Float32) return joined_before_widening(node);
    // Else one such part would make a whole Concat wide.
    if (const Value image = averaged_image(node); image != nullptr && is_short_float(image->type)) {
      return is_too_narrow(original, image->type) ? node : cast(node, image->type);
    }
    // Moving a value about loses nothing.
    if (!is_short_float(node->type) || !node->is<graph::Map, graph::Softmax, graph::Concat, graph::Pad>()) return node;
    const bool stays =
        !is_too_narrow(original, node->type) && (node->type != DType::Float16 || constants_fit(original));
    return stays ? node : with_inputs_as(node, DType::Float32, [](Value) { return true; });
  }

  // Of a node whose result would be FP16.
  bool constants_fit(Value node) {
    return std::ranges::all_of(node->inputs, [&](Value input) {
      return !input->constant || !is_plain_float(input->type) || input->type == DType::Float16 || fits(node, input);
    });
  }

  // Whatever is too large has been found already. This looks for what would vanish, and notes what a refit must keep.
  bool fits(Value node, Value constant) {
    const Magnitudes::Extent extent = magnitudes_ ? magnitudes_->extent_of(constant) : Magnitudes::Extent();
    const bool is_lone = element_count(constant->shape) == 1;
    if (is_lone && must_not_vanish_[node->id] && (is_function(node, Op::Add) || is_function(node, Op::Max))) {
      if (extent.largest > 0 && extent.largest < kLeastNormalHalf) unfit_.push_back(node);
      return assume_within(constant, kLeastNormalHalf, kLargestHalf);
    }
    if (is_function(node, Op::Min) || is_function(node, Op::Max)) {
      return assume_bound_fits(node, constant) || (extent.finite && extent.largest <= kLargestHalf);
    }
    if (!extent.finite) return false;
    const bool is_divisor = is_lone && is_function(node, Op::Div) && constant == node->inputs[1];
    if (!is_divisor || !assume_within(constant, 1 / kLargestHalf, kLargestHalf)) assume_sources_fit(constant);
    return true;
  }

  void report(const Logger& logger) const {
    constexpr size_t kMostListed = 5;
    if (unfit_.empty()) return;
    const size_t listed = std::min(unfit_.size(), kMostListed);
    log(logger, Severity::Warning,
        "FP16 cannot hold a constant of {}{}: it is beyond 65504, or so small that it would vanish. The values that it "
        "affects stay in FP32.",
        join(std::span(unfit_).first(listed), ", ",
             [](Value node) { return formatted("\"{}\"", join(node->origins, " + ")); }),
        listed < unfit_.size() ? formatted(" and {} more layers", unfit_.size() - listed) : "");
  }

  graph::Graph& graph_;
  const Precisions& precisions_;
  std::vector<Value> order_;
  // These four go by node id.
  std::vector<std::optional<DType>> operand_types_;  // Of products, and of other layers that are given one
  std::vector<Need> needs_;
  std::vector<bool> swollen_, must_not_vanish_;
  std::optional<Magnitudes> magnitudes_;  // If anything is to be FP16
  std::set<Value> shared_operands_;
  std::vector<Value> unfit_;
};

}  // namespace

void narrow_floats(graph::Graph& graph, const Precisions& precisions, const Logger& logger) {
  if (is_short(usual_float(precisions)) || !precisions.layers.empty() || !precisions.layer_outputs.empty()) {
    Narrower(graph, precisions).run(logger);
  }
}

bool allows_tf32(Value product, const Precisions& precisions) {
  const std::optional<Precision> named = layer_precision(product, precisions);
  const Precision asked = named && *named < Precision::INT8 ? *named : usual_float(precisions);
  if (!is_short(asked)) return asked == Precision::TF32;
  // It could not have 16 bits. TF32 has the range, but no more digits.
  return precisions.products != Precision::FP32 && precisions.fallback != Precision::FP32 && !is_shallow(product);
}

}  // namespace trivet::passes
