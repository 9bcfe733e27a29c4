#include "passes/quantization_plan.h"

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"
#include "passes/quantized_values.h"
#include "passes/tensor_names.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

bool is_narrow(Precision precision) { return precision == Precision::INT8 || precision == Precision::FP8; }

// By node id: whether no element can be below 0, whatever the inputs and the weights are. Of constants, only lone
// numbers such as a Clip's bounds are looked at.
class Signs {
 public:
  Signs(const graph::Graph& graph, std::span<const Value> order) : never_negative_(graph.node_count()) {
    for (const Value node : order) never_negative_[node->id] = !node->constant && infer(node);
  }

  bool never_negative(Value value) const {
    if (!value->constant) return never_negative_[value->id];
    return element_count(value->shape) == 1 && assume_within(value, 0, std::numeric_limits<double>::infinity());
  }

 private:
  // Constants come last, so that nothing is assumed in vain.
  bool all_never_negative(std::span<const Value> values) const {
    return std::ranges::all_of(values, [&](Value value) { return value->constant || never_negative(value); }) &&
           std::ranges::all_of(values, [&](Value value) { return never_negative(value); });
  }

  bool infer_function(Op function, std::span<const Value> inputs) const {
    switch (function) {
      case Op::Abs:
      case Op::Exp: return is_float(inputs[0]->type);
      case Op::Max: return never_negative(inputs[0]) || never_negative(inputs[1]);
      case Op::Select: return all_never_negative(inputs.subspan(1));
      case Op::Cast: return never_negative(inputs[0]);
      case Op::Add:
      case Op::Mul:
      case Op::Div:
      case Op::Min:
      case Op::Sqrt: return all_never_negative(inputs);
      default: return false;
    }
  }

  bool infer(Value node) const {
    if (node->is<graph::Sizes>()) {
      return std::ranges::all_of(std::get<graph::Sizes>(node->op).values,
                                 [](const Dim& size) { return provably_at_most(0, size); });
    }
    if (!is_float(node->type)) return integer_limits(node->type).first == 0;
    if (const auto* map = node->as<graph::Map>()) return infer_function(map->function, node->inputs);
    if (node->is<graph::Concat, graph::Pad>()) return all_never_negative(node->inputs);
    if (is_view(node) || node->is<graph::Gather, graph::Pool, graph::Reduce>()) return never_negative(node->inputs[0]);
    return node->is<graph::Softmax>();
  }

  std::vector<bool> never_negative_;
};

// What the readers of a value have in mind for it.
struct Readers {
  std::optional<Grid> own;        // A product's, from the value's own range
  std::optional<Grid> passed_on;  // Wide enough for each kept value that is made of its elements
  bool convolve = false;
  bool tolerate = false;  // Some would do with 8 bits, but have no grid to offer.
  bool need_floats = false;
};

class Planner {
 public:
  Planner(const graph::Graph& graph, const Precisions& precisions)
      : precisions_(precisions),
        order_(graph.live_nodes()),
        names_(graph),
        signs_(graph, order_),
        readers_(graph.node_count()) {
    for (const graph::Output& output : graph.outputs) readers_[output.value->id].need_floats = true;
  }

  QuantizationPlan plan() {
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      if ((*node)->constant) continue;
      if (const std::optional<Grid> grid = grid_to_keep(*node)) plan_.kept[*node] = *grid;
      if (!plan_product(*node)) note_reader(*node);
    }
    std::ranges::reverse(plan_.without_range);
    return std::move(plan_);
  }

 private:
  bool plan_product(Value node) {
    const Precision precision = layer_precision(node, precisions_).value_or(precisions_.products);
    if (!can_quantize(node, precision, precisions_.kernels)) return false;
    std::vector<Grid> grids;
    for (size_t i = 0; i < node->inputs.size(); i += 2) {
      const Value image = node->inputs[i];
      const std::optional<float> range = names_.range_of(image, precisions_.ranges);
      if (!range) {
        plan_.without_range.push_back(node);
        return false;
      }
      const bool fp8 = precision == Precision::FP8;
      grids.push_back({fp8 ? DType::Float8E4M3FN : signs_.never_negative(image) ? DType::UInt8 : DType::Int8, *range});
    }
    for (size_t i = 0; i < grids.size(); ++i) {
      Readers& readers = readers_[node->inputs[2 * i]->id];
      readers.need_floats |= readers.own && readers.own->type != grids[i].type;
      readers.own = grids[i];
      readers.convolve |= node->is<graph::Conv>();
    }
    plan_.products[node] = std::move(grids);
    return true;
  }

  bool is_raised(Value node) const {
    const std::optional<Precision> asked = layer_precision(node, precisions_);
    return asked && !is_narrow(*asked);
  }

  bool has_own_output_type(Value node) const {
    return std::ranges::any_of(node->origins,
                               [&](const std::string& name) { return precisions_.layer_outputs.contains(name); });
  }

  // Only a convolution's image is quantised for the sums and pools beside it: there that halves the traffic, while a
  // transformer's residual stream has outliers that it must keep.
  std::optional<Grid> grid_to_keep(Value node) const {
    const Readers& readers = readers_[node->id];
    if (readers.need_floats || has_own_output_type(node) || node->is<graph::Input>()) return std::nullopt;
    if (readers.tolerate && !readers.convolve) return std::nullopt;
    return readers.own ? readers.own : readers.passed_on;
  }

  static void pass_on(const Grid& grid, Readers& readers) {
    if (!readers.passed_on) readers.passed_on = grid;
    Grid& widest = *readers.passed_on;
    readers.need_floats |= is_float(widest.type) != is_float(grid.type);
    widest = {grid.type == DType::UInt8 ? widest.type : grid.type, std::max(widest.range, grid.range)};
  }

  void note_reader(Value node) {
    const auto kept = plan_.kept.find(node);
    const bool moves = node->is<graph::Concat>() || (kept != plan_.kept.end() ? selects_elements(node) : is_view(node));
    const bool combines = (is_function(node, Op::Add) || is_function(node, Op::Mul)) && !node->inputs[0]->constant &&
                          !node->inputs[1]->constant;
    const bool may_be_narrow = node->scope == 0 && !is_raised(node);
    for (const Value input : node->inputs) {
      Readers& readers = readers_[input->id];
      const bool is_data = input == node->inputs[0] || node->is<graph::Concat>();
      if (may_be_narrow && moves && is_data && kept != plan_.kept.end()) {
        pass_on(kept->second, readers);
      } else if (may_be_narrow && (combines || node->is<graph::Pool, graph::Reduce, graph::Concat>())) {
        readers.tolerate = true;
      } else {
        readers.need_floats = true;
      }
    }
  }

  const Precisions& precisions_;
  std::vector<Value> order_;
  TensorNames names_;
  Signs signs_;
  std::vector<Readers> readers_;  // By node id
  QuantizationPlan plan_;
};

}  // namespace

bool can_quantize(Value node, Precision precision, const NarrowKernels& kernels) {
  const DType image = precision == Precision::FP8 ? DType::Float8E4M3FN : DType::Int8;
  if (!is_narrow(precision) || !has_narrow_kernel(node, image, kernels) || node->scope != 0) return false;
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    const Value operand = node->inputs[i];
    const bool is_wide_float = widened(operand->type) == DType::Float32 && size_of(operand->type) > 1;
    if (!is_wide_float || operand->constant != (i % 2 == 1)) return false;
  }
  return depth_of(node) <= kMostIntegerDepth;
}

QuantizationPlan plan_quantization(const graph::Graph& graph, const Precisions& precisions) {
  const auto asks = [](const auto& layer) { return is_narrow(layer.second); };
  if (!is_narrow(precisions.products) && std::ranges::none_of(precisions.layers, asks)) return {};
  return Planner(graph, precisions).plan();
}

}  // namespace trivet::passes
