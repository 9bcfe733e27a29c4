#include "tensorrt/network/shapes.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/build.h"
#include "lower/host_calls.h"
#include "network/expansion.h"
#include "tensorrt/network/records.h"

namespace trivet::tensorrt {
namespace {

// A recurrence keeps the shape that it starts with, which is what breaks the cycle.
std::vector<TensorId> shaping_reads(const Layer& layer) {
  return layer.type() == nvinfer1::LayerType::kRECURRENCE ? std::vector{layer.node.inputs[0]} : layer.reads();
}

bool holds_few_integers(graph::Value value) {
  constexpr int64_t kMostElements = 64;
  return !is_float(value->type) && is_static(value->shape) && element_count(value->shape).value() <= kMostElements;
}

// The value and what it is computed from; nothing if that includes an input which cannot be a shape tensor.
std::vector<graph::Value> host_work(graph::Value value) {
  bool is_data = false;
  const auto inputs_of = [&](graph::Value node) {
    is_data = is_data || !is_static(node->shape) || (node->is<graph::Input>() && !holds_few_integers(node));
    return is_data || node->constant ? std::vector<graph::Value>() : node->inputs;
  };
  std::vector<graph::Value> work = graph::in_dependency_order(std::span(&value, 1), inputs_of);
  return is_data ? std::vector<graph::Value>() : work;
}

}  // namespace

Shapes::Shapes(Model& model, bool implicit_batch) : model_(model), implicit_batch_(implicit_batch) { start_afresh(); }

void Shapes::start_afresh() {
  facts_.clear();
  named_axes_.clear();
  deciding_sizes_.clear();
  has_forgotten_ = false;
  events_seen_ = layers_seen_ = 0;
  graph_ = std::make_unique<graph::Graph>();
  graph_->evaluate_constant = lower::evaluate_constant;
}

const ShapeFailure* Shapes::failure(const Tensor& tensor) { return work_out(tensor).failure.get(); }

graph::Value Shapes::value(const Tensor& tensor) {
  const Fact& fact = work_out(tensor);
  if (fact.failure) throw Error(fact.failure->message);
  if (!fact.item.is_tensor()) fail(R"("{}" is not a tensor, but {})", tensor.record.name, describe(fact.item));
  return fact.item.tensor;
}

bool Shapes::is_shape_tensor(const Tensor& tensor) {
  if (const Fact& fact = work_out(tensor); fact.failure || !fact.item.is_tensor()) return false;
  if (!holds_few_integers(value(tensor))) return false;
  if (has_forgotten_) start_afresh();
  for (; layers_seen_ < model_.layers.size(); ++layers_seen_) {
    for (const TensorId id : model_.layers[layers_seen_].node.outputs) {
      if (id != kNoTensor) work_out(model_.tensors[id]);
    }
  }
  const auto& events = graph_->scopes[0].events;
  for (; events_seen_ < events.size(); ++events_seen_) {
    const auto* event = std::get_if<graph::Value>(&events[events_seen_]);
    if (event == nullptr || !(*event)->is<graph::ReadSizes>()) continue;
    for (const graph::Value node : host_work(*event)) deciding_sizes_.insert(node);
  }
  const graph::Value own = value(tensor);
  return deciding_sizes_.contains(own) ||
         std::ranges::any_of(host_work(own), [](graph::Value node) { return node->is<graph::Sizes>(); });
}

void Shapes::forget(std::vector<TensorId> ids) {
  layers_seen_ = 0;
  while (!ids.empty()) {
    const TensorId id = ids.back();
    ids.pop_back();
    if (id == kNoTensor || id >= std::ssize(facts_) || !facts_[id].is_known) continue;
    has_forgotten_ = true;
    for (const Layer* reader : std::exchange(facts_[id], {}).readers) {
      ids.insert(ids.end(), reader->node.outputs.begin(), reader->node.outputs.end());
    }
  }
}

// With a stack of its own, since chains can be very long.
const Shapes::Fact& Shapes::work_out(const Tensor& tensor) {
  facts_.resize(model_.tensors.size());
  std::vector<TensorId> pending = {tensor.id};
  while (!pending.empty()) {
    const Tensor& next = model_.tensors[pending.back()];
    Fact& fact = facts_[next.id];
    if (fact.is_known) {
      pending.pop_back();
    } else if (next.producer == nullptr || next.record.data) {
      work_out_source(next);
    } else if (std::exchange(fact.is_waiting, true)) {
      work_out_layer(*next.producer);
    } else {
      for (const TensorId id : shaping_reads(*next.producer)) {
        if (!facts_[id].is_waiting) pending.push_back(id);
      }
    }
  }
  return facts_[tensor.id];
}

// Each gets a name of its own, as the graph takes sources of one name for one.
graph::Value Shapes::source(const network::Tensor& record) {
  if (!record.type) fail(R"(the model does not say what the type of "{}" is)", record.name);
  const std::string name = std::to_string(graph_->node_count());
  Shape shape;
  for (const network::Axis& axis : record.shape.value()) {
    const auto named = named_axes_.find(axis.name);
    if (axis.size >= 0) {
      shape.emplace_back(axis.size);
    } else if (named != named_axes_.end()) {
      shape.push_back(named->second);
    } else {
      const std::string symbol = axis.name.empty() ? formatted("{}.shape[{}]", record.name, shape.size()) : axis.name;
      // With an empty batch, any reshape would seem possible.
      shape.push_back(graph_->add_symbol({symbol, axis.name == kImplicitBatchAxis ? 1 : 0, 1, kLongestAxis}));
      if (!axis.name.empty()) named_axes_.emplace(axis.name, shape.back());
    }
  }
  if (record.data) return graph::weight(*graph_, name, *record.type, evaluate(shape, {}), *record.data);
  return graph::input(*graph_, name, *record.type, shape);
}

void Shapes::work_out_source(const Tensor& tensor) {
  Fact& fact = facts_[tensor.id];
  fact.is_known = true;
  try {
    if (!tensor.is_input && !tensor.record.data) fail(R"(nothing computes the tensor "{}")", tensor.record.name);
    network::Tensor record = tensor.record;
    if (tensor.is_input) record.shape = tensor.axes(implicit_batch_);
    fact.item.tensor = source(record);
  } catch (const Error& error) {
    fact.failure = std::make_shared<ShapeFailure>(ShapeFailure{nullptr, error.what(), error.what()});
  }
}

void Shapes::work_out_layer(const Layer& layer) {
  std::shared_ptr<const ShapeFailure> failure;
  for (const TensorId id : shaping_reads(layer)) {
    Fact& input = facts_[id];
    if (input.readers.empty() || input.readers.back() != &layer) input.readers.push_back(&layer);
    if (!failure) failure = input.failure;
    if (input.is_known) continue;
    const std::string reason = "it depends on its own output: the network has a cycle";
    failure = std::make_shared<ShapeFailure>(ShapeFailure{&layer, layer.describe() + ": " + reason, reason});
  }

  std::vector<TensorId> all, used;
  for (const TensorId id : layer.node.outputs) {
    if (id == kNoTensor) continue;
    all.push_back(id);
    if (model_.tensors[id].is_used) used.push_back(id);
    facts_[id].item = {};
  }
  if (!failure) {
    failure = expand(layer, all);
    // A parsed node may list an output that cannot be had, if nothing reads it.
    if (failure && !used.empty() && used != all) expand(layer, used);
  }
  for (const TensorId id : all) {
    Fact& fact = facts_[id];
    fact.is_known = true;
    fact.is_waiting = false;
    fact.failure = fact.item.exists() ? nullptr : failure;
  }
}

// As a network of this one layer, whose inputs are all that it reads.
std::shared_ptr<const ShapeFailure> Shapes::expand(const Layer& layer, const std::vector<TensorId>& wanted) {
  Records records(model_, implicit_batch_, Records::Purpose::Shapes);
  network::Network& alone = records.network;
  std::optional<network::Expansion> expansion;
  try {
    within(layer.describe(), [&] { alone.nodes.push_back(records.node_of(layer)); });
    if (layer.type() == nvinfer1::LayerType::kRECURRENCE) alone.nodes[0].inputs.resize(1);
    std::map<TensorId, network::Item> given;
    for (const TensorId id : shaping_reads(layer)) given[records.id_of(id)] = facts_[id].item;
    for (TensorId id = 0; id < std::ssize(alone.tensors); ++id) {
      if (alone.tensors[id].data && !given.contains(id)) given[id].tensor = source(alone.tensors[id]);
      alone.tensors[id].data.reset();
    }
    std::vector<network::Item> items;
    for (const auto& [id, item] : given) {
      alone.inputs.push_back(id);
      items.push_back(item);
    }
    for (const TensorId id : wanted) alone.outputs.push_back(records.id_of(id));
    items = expansion.emplace(alone, *graph_).run(items);
    for (size_t i = 0; i < wanted.size(); ++i) facts_[wanted[i]].item = items[i];
    return nullptr;
  } catch (const std::exception& error) {
    graph_->current_scope = 0;
    ShapeFailure failure{&layer, error.what(), error.what()};
    if (expansion && expansion->failures().size() == 1 && expansion->failures()[0].node == alone.nodes.data()) {
      failure.reason = expansion->failures()[0].reason + expansion->failures()[0].inputs;
    }
    return std::make_shared<ShapeFailure>(failure);
  }
}

}  // namespace trivet::tensorrt
