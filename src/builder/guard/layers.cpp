#include "builder/guard/layers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/dtype.h"
#include "base/text.h"
#include "graph/build.h"
#include "passes/quantization_plan.h"
#include "passes/quantized_values.h"

namespace trivet::builder {
namespace {

using graph::Value;

// What launching a kernel and moving its tensors costs, as a share of the average layer's multiplications.
constexpr double kFixedCost = 0.25;

std::vector<Value> products_of(const graph::Graph& graph) {
  std::vector<Value> products = graph.live_nodes();
  std::erase_if(products, [](Value node) {
    return !node->is<graph::Conv, graph::MatMul>() || node->constant || node->origins.empty() ||
           widened(node->type) != DType::Float32;
  });
  return products;
}

double multiplications(Value product) {
  std::vector<int64_t> optimum;
  for (const Symbol& symbol : product->graph->symbols) optimum.push_back(std::max<int64_t>(symbol.opt, 1));
  const auto size = [&](const Dim& dim) { return static_cast<double>(std::max<int64_t>(dim.evaluate(optimum), 1)); };
  double count = size(product->is<graph::MatMul>() ? product->inputs[0]->shape.back() : passes::depth_of(product));
  for (const Dim& dim : product->shape) count *= size(dim);
  return count;
}

Precision precision_of(Value product, const passes::Precisions& precisions, const passes::QuantizationPlan& plan) {
  const std::optional<Precision> named = passes::layer_precision(product, precisions);
  const Precision asked = named.value_or(precisions.products);
  if (plan.products.contains(product) || (named && asked < Precision::INT8)) return asked;
  if (product->type == DType::Float16) return Precision::FP16;
  if (product->type == DType::BFloat16) return Precision::BF16;
  return precisions.products < Precision::INT8 ? precisions.products : precisions.fallback;
}

Value sum_of_squares(Value x) {
  const Value flat = reshape(x, {element_count(x->shape)});
  return reduce(loop::Op::Add, multiply(flat, flat), {0});
}

}  // namespace

std::vector<Layer> find_layers(const graph::Graph& graph, const passes::Precisions& precisions) {
  const passes::QuantizationPlan plan = plan_quantization(graph, precisions);
  std::vector<Layer> layers;
  std::map<std::string, size_t> positions;
  double total = 0;
  for (const Value product : products_of(graph)) {
    const auto [position, is_new] = positions.emplace(product->origins.front(), layers.size());
    if (is_new) layers.push_back({position->first});
    Layer& layer = layers[position->second];
    layer.precision = std::max(layer.precision, precision_of(product, precisions, plan));
    layer.is_pinned |= passes::layer_precision(product, precisions).has_value();
    for (const std::string& origin : product->origins) {
      if (origin != layer.name && precisions.layers.contains(origin)) layer.joined_pins.push_back(origin);
    }
    const double cost = multiplications(product);
    layer.cost += cost;
    total += cost;
  }
  for (Layer& layer : layers) layer.cost += kFixedCost * total / static_cast<double>(layers.size());
  return layers;
}

void OwnErrors::instrument(graph::Graph& graph, const passes::Precisions& precisions) {
  const passes::QuantizationPlan plan = plan_quantization(graph, precisions);
  std::map<std::string_view, size_t> positions;
  for (size_t i = 0; i < layers_.size(); ++i) positions[layers_[i].name] = i;

  std::vector<graph::Output> outputs;
  const auto watch = [&](size_t layer, Value exact, Value rounded) {
    exact = cast(exact, DType::Float32);
    const Value lost = subtract(cast(rounded, DType::Float32), exact);
    outputs.push_back({formatted("lost {}", probes_.size()), sum_of_squares(lost)});
    outputs.push_back({formatted("norm {}", probes_.size()), sum_of_squares(exact)});
    probes_.push_back({layer});
  };
  for (const Value product : products_of(graph)) {
    const auto position = positions.find(product->origins.front());
    if (position == positions.end() || product->scope != 0) continue;
    const size_t layer = position->second;
    if (const auto grids = plan.products.find(product); grids != plan.products.end()) {
      for (size_t term = 0; term < grids->second.size(); ++term) {
        const Value image = product->inputs[2 * term];
        watch(layer, image, rounded_to(image, grids->second[term]));
      }
      continue;
    }
    const DType type = layers_[layer].precision == Precision::BF16 ? DType::BFloat16 : DType::Float16;
    watch(layer, product, cast(product, type));
    for (const Value operand : product->inputs) {
      if (!operand->constant) watch(layer, operand, cast(operand, type));
    }
  }
  if (!outputs.empty()) graph.outputs = std::move(outputs);
}

void OwnErrors::add(std::span<const Tensor> outputs) {
  for (size_t i = 0; i < probes_.size(); ++i) {
    probes_[i].lost += read_real(DType::Float32, outputs[2 * i].data.data(), 0);
    probes_[i].norm += read_real(DType::Float32, outputs[2 * i + 1].data.data(), 0);
  }
}

std::vector<double> OwnErrors::by_layer() const {
  std::vector<double> errors(layers_.size());
  for (const Probe& probe : probes_) {
    if (!std::isfinite(probe.lost)) {
      errors[probe.layer] = std::numeric_limits<double>::infinity();
    } else if (probe.norm > 0) {
      errors[probe.layer] += probe.lost / probe.norm;
    }
  }
  return errors;
}

}  // namespace trivet::builder
