// ILoop and IIfConditional, and how their bodies are found.
#include <algorithm>
#include <unordered_set>

#include "layers/control.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/model.h"
#include "tensorrt/network/records.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::ITensor;
using nvinfer1::LayerType;
using nvinfer1::detail::Setting;

template <class Interface>
class StructureOf : public Interface, public Structure {
 public:
  explicit StructureOf(Model& model) : model_(model) {}

  void setName(const char* text) noexcept override {
    model_.reporter.attempt("setName", [&] { name = text_of(text); });
  }
  const char* getName() const noexcept override { return name.c_str(); }

 protected:
  // `is_single` refuses a second layer of the kind and the settings.
  template <class Typed>
  Typed* add(std::string_view kind, std::initializer_list<ITensor*> inputs,
             std::initializer_list<Setting> settings = {}, bool is_single = false) {
    return model_.reporter.attempt(formatted(R"(adding a {} to "{}")", kind, name), nullptr, [&] {
      const auto is_same = [&](const Layer* other) {
        return other->kind->name == kind && std::ranges::all_of(settings, [&](const Setting& setting) {
                 return other->get(setting.name).integer == setting.value.integer;
               });
      };
      if (is_single && std::ranges::any_of(boundary, is_same)) fail("it has one already");
      Layer& layer = model_.add_layer(*layers::find_kind(kind), inputs, settings);
      layer.structure = this;
      layer.companion_object = {std::shared_ptr<void>(), static_cast<Interface*>(this)};
      boundary.push_back(&layer);
      return static_cast<Typed*>(layer.object.get());
    });
  }

 private:
  Model& model_;
};

class Loop final : public StructureOf<nvinfer1::ILoop> {
 public:
  using StructureOf::StructureOf;

  nvinfer1::ITripLimitLayer* addTripLimit(ITensor& tensor, nvinfer1::TripLimit limit) noexcept override {
    return add<nvinfer1::ITripLimitLayer>("TripLimit", {&tensor}, {{"kind", limit}}, true);
  }
  nvinfer1::IRecurrenceLayer* addRecurrence(ITensor& initial) noexcept override {
    return add<nvinfer1::IRecurrenceLayer>("Recurrence", {&initial});
  }
  nvinfer1::IIteratorLayer* addIterator(ITensor& tensor, int32_t axis, bool reverse) noexcept override {
    return add<nvinfer1::IIteratorLayer>("Iterator", {&tensor}, {{"axis", axis}, {"reverse", reverse}});
  }
  nvinfer1::ILoopOutputLayer* addLoopOutput(ITensor& tensor, nvinfer1::LoopOutput kind,
                                            int32_t axis) noexcept override {
    return add<nvinfer1::ILoopOutputLayer>("LoopOutput", {&tensor}, {{"kind", kind}, {"axis", axis}});
  }
};

class Conditional final : public StructureOf<nvinfer1::IIfConditional> {
 public:
  using StructureOf::StructureOf;

  nvinfer1::IConditionLayer* setCondition(ITensor& condition) noexcept override {
    return add<nvinfer1::IConditionLayer>("Condition", {&condition}, {}, true);
  }
  nvinfer1::IIfConditionalInputLayer* addInput(ITensor& input) noexcept override {
    return add<nvinfer1::IIfConditionalInputLayer>("ConditionalInput", {&input});
  }
  nvinfer1::IIfConditionalOutputLayer* addOutput(ITensor& if_true, ITensor& if_false) noexcept override {
    return add<nvinfer1::IIfConditionalOutputLayer>("ConditionalOutput", {&if_true, &if_false});
  }
};

template <class Made>
Made* add_structure(Model& model, bool is_loop) {
  const auto made = std::make_shared<Made>(model);
  made->is_loop = is_loop;
  made->name = formatted("(Unnamed {}* {})", is_loop ? "Loop" : "Conditional", model.structures.size());
  model.structures.push_back(made);
  return made.get();
}

bool enters(const Layer& layer) {
  const LayerType type = layer.type();
  return layer.structure != nullptr &&
         (type == LayerType::kRECURRENCE || type == LayerType::kITERATOR || type == LayerType::kCONDITIONAL_INPUT);
}

bool leaves(const Layer& layer) {
  return layer.structure != nullptr &&
         (layer.type() == LayerType::kLOOP_OUTPUT || layer.type() == LayerType::kCONDITIONAL_OUTPUT);
}

std::vector<const Layer*> boundary_of(const Structure& structure, LayerType type) {
  std::vector<const Layer*> found;
  std::ranges::copy_if(structure.boundary, std::back_inserter(found),
                       [&](const Layer* layer) { return layer->type() == type; });
  return found;
}

// The loops and conditionals that each layer is inside: those whose entries it depends on, other than through their
// outputs.
class Nesting {
 public:
  using Structures = std::set<const Structure*>;

  explicit Nesting(const Model& model) : model_(model), known_(model.layers.size()), seen_(model.layers.size()) {}

  const Structures& of(const Layer& layer) {
    std::vector<const Layer*> pending = {&layer};
    while (!pending.empty()) {
      const Layer& next = *pending.back();
      if (known_[next.position]) {
        pending.pop_back();
        continue;
      }
      const std::vector<const Layer*> feeders = feeders_of(next);
      if (!seen_[next.position]) {
        seen_[next.position] = true;
        for (const Layer* feeder : feeders) {
          if (seen_[feeder->position] && !known_[feeder->position]) {
            fail("{} depends on its own output: the network has a cycle", feeder->describe());
          }
          pending.push_back(feeder);
        }
        continue;
      }
      Structures& round = known_[next.position].emplace();
      for (const Layer* feeder : feeders) round.merge(Structures(*known_[feeder->position]));
      if (enters(next)) round.insert(next.structure);
      if (leaves(next)) round.erase(next.structure);
    }
    return *known_[layer.position];
  }

 private:
  std::vector<const Layer*> feeders_of(const Layer& layer) const {
    std::vector<const Layer*> feeders;
    const auto add = [&](const Layer& reader) {
      for (const TensorId id : reader.reads()) {
        if (const Layer* producer = model_.tensors[id].producer) feeders.push_back(producer);
      }
    };
    if (leaves(layer)) {
      for (const Layer* member : layer.structure->boundary) add(*member);
    } else if (!enters(layer)) {
      add(layer);
    }
    return feeders;
  }

  const Model& model_;
  std::vector<std::optional<Structures>> known_;
  std::vector<bool> seen_;
};

// Works back from the results. Each layer goes into the innermost body that it depends on, so one that both branches of
// a conditional need goes into both.
class Writer {
 public:
  explicit Writer(Records& records) : records_(records), model_(records.model), nesting_(model_) {}

  void write(const std::vector<TensorId>& results) {
    Scope& top = scopes_.emplace_back();
    for (const TensorId id : results) need(id, top);
    for (const Layer& layer : model_.layers) {
      if (layer.node.outputs.empty() && layer.kind != nullptr && layer.structure == nullptr) add_check(layer, top);
    }
    while (!pending_.empty()) {
      const auto [layer, scope] = pending_.back();
      pending_.pop_back();
      place(*layer, *scope);
    }
    for (Scope& scope : scopes_) {
      // The author's order, which is the one that steps run in where nothing else decides.
      for (auto& [position, node] : scope.nodes) {
        (scope.parent ? records_.network.bodies[scope.body].nodes : records_.network.nodes).push_back(std::move(node));
      }
    }
  }

 private:
  struct Scope {
    Scope* parent = nullptr;
    const Structure* structure = nullptr;
    int body = 0;
    std::map<int, network::Node> nodes;  // By the position of their layers
  };

  TensorId need(TensorId id, Scope& reader) {
    if (id == kNoTensor) return id;
    const Tensor& tensor = model_.tensors[id];
    if (tensor.producer != nullptr && !tensor.record.data) pending_.emplace_back(tensor.producer, &reader);
    return records_.id_of(id);
  }

  // A layer with no outputs, which only asserts.
  void add_check(const Layer& layer, Scope& top) {
    const Nesting::Structures& round = nesting_.of(layer);
    if (!std::ranges::all_of(round, &Structure::is_loop)) fail("{} cannot be inside a conditional", layer.describe());
    round.empty() ? void(pending_.emplace_back(&layer, &top)) : checks_in_loops_.push_back(&layer);
  }

  // Null if the layer is inside a structure that the reader is not.
  Scope* home_of(const Layer& layer, Scope& reader) {
    const Nesting::Structures& round = nesting_.of(layer);
    Scope* home = nullptr;
    size_t found = 0;
    for (Scope* scope = &reader; scope != nullptr; scope = scope->parent) {
      found += round.count(scope->structure);
      if (home == nullptr && (found > 0 || scope->parent == nullptr)) home = scope;
    }
    return found == round.size() ? home : nullptr;
  }

  void place(const Layer& layer, Scope& reader) {
    Scope* home = home_of(layer, reader);
    if (home == nullptr) {
      fail(R"({} is inside "{}", and is used outside it. Only an output layer takes a tensor out.)", layer.describe(),
           (*nesting_.of(layer).begin())->name);
    }
    if (enters(layer) && layer.structure->is_loop) return;  // The loop gives it to its bodies.
    const int position = leaves(layer) ? layer.structure->boundary[0]->position : layer.position;
    if (home->nodes.contains(position)) return;
    if (leaves(layer)) {
      const Structure& structure = *layer.structure;
      if (records_.implicit_batch) fail(R"("{}": loops and conditionals need an explicit batch)", structure.name);
      home->nodes[position] = within(formatted(R"("{}")", structure.name), [&] {
        return structure.is_loop ? loop_node(structure, *home) : conditional_node(structure, *home);
      });
      return;
    }
    for (const TensorId id : layer.reads()) need(id, enters(layer) ? *home->parent : *home);
    home->nodes[position] = within(layer.describe(), [&] { return records_.node_of(layer); });
  }

  Scope& add_body(network::Node& node, const std::string& role, const Structure& structure, Scope& parent,
                  const std::vector<TensorId>& inputs, const std::vector<TensorId>& results) {
    constexpr size_t kMostBodies = 1 << 16;
    if (scopes_.size() > kMostBodies) fail("the network has over {} bodies of loops and branches", kMostBodies);
    Scope& scope = scopes_.emplace_back(Scope{&parent, &structure, static_cast<int>(records_.network.bodies.size())});
    network::Body body;
    for (const TensorId id : inputs) body.inputs.push_back(records_.id_of(id));
    for (const TensorId id : results) body.outputs.push_back(need(id, scope));
    records_.network.bodies.push_back(std::move(body));
    node.attributes[role] = network::BodyId{scope.body};
    return scope;
  }

  static network::Node node_for(const Structure& structure, std::string_view kind) {
    return {.kind = std::string(kind), .name = structure.name, .expander = layers::find_expander(kind)};
  }

  // layers/control.h describes the node.
  network::Node loop_node(const Structure& loop, Scope& scope) {
    network::Node node = node_for(loop, layers::kLoopKind);
    std::vector<TensorId> given, results;
    Dims iterator_axes, iterator_reversals, output_kinds, output_axes, output_sources;
    TensorId count = kNoTensor, condition = kNoTensor;
    for (const Layer* limit : boundary_of(loop, LayerType::kTRIP_LIMIT)) {
      (limit->get("kind").integer == 0 ? count : condition) = limit->node.inputs[0];
    }
    if (count == kNoTensor && condition == kNoTensor) fail("it has no trip limit");
    node.inputs.push_back(need(count, scope));

    const std::vector<const Layer*> recurrences = boundary_of(loop, LayerType::kRECURRENCE);
    for (const Layer* recurrence : recurrences) {
      if (recurrence->node.inputs.size() < 2) fail("{} has no next value; set its input 1", recurrence->describe());
      node.inputs.push_back(need(recurrence->node.inputs[0], scope));
      given.push_back(recurrence->node.outputs[0]);
      results.push_back(recurrence->node.inputs[1]);
    }
    for (const Layer* iterator : boundary_of(loop, LayerType::kITERATOR)) {
      node.inputs.push_back(need(iterator->node.inputs[0], scope));
      given.push_back(iterator->node.outputs[0]);
      iterator_axes.push_back(iterator->get("axis").integer);
      iterator_reversals.push_back(iterator->get("reverse").integer);
    }
    for (const Layer* output : boundary_of(loop, LayerType::kLOOP_OUTPUT)) {
      const std::vector<TensorId>& inputs = output->node.inputs;
      output_kinds.push_back(output->get("kind").integer);
      output_axes.push_back(output->get("axis").integer);
      const bool is_last = output_kinds.back() == static_cast<int>(nvinfer1::LoopOutput::kLAST_VALUE);
      const auto source = std::ranges::find(recurrences, model_.tensors[inputs[0]].producer);
      if (is_last && source == recurrences.end()) {
        fail("{} gives a last value, so its input must be one of this loop's recurrences", output->describe());
      }
      output_sources.push_back(is_last ? source - recurrences.begin() : std::ssize(results));
      if (!is_last) results.push_back(inputs[0]);
      node.inputs.push_back(!is_last && inputs.size() > 1 ? need(inputs[1], scope) : kNoTensor);
      node.outputs.push_back(records_.id_of(output->node.outputs[0]));
    }
    node.attributes = {{"recurrences", std::ssize(recurrences)},
                       {"iterator_axes", iterator_axes},
                       {"iterator_reversals", iterator_reversals},
                       {"output_kinds", output_kinds},
                       {"output_axes", output_axes},
                       {"output_sources", output_sources}};
    if (condition != kNoTensor) add_body(node, "condition", loop, scope, given, {condition});
    Scope& body = add_body(node, "body", loop, scope, given, results);
    for (const Layer* check : checks_in_loops_) {
      if (home_of(*check, body) == &body) pending_.emplace_back(check, &body);
    }
    return node;
  }

  network::Node conditional_node(const Structure& conditional, Scope& scope) {
    network::Node node = node_for(conditional, layers::kConditionalKind);
    const std::vector<const Layer*> conditions = boundary_of(conditional, LayerType::kCONDITION);
    if (conditions.empty()) fail("it has no condition");
    node.inputs = {need(conditions[0]->node.inputs[0], scope)};
    std::vector<TensorId> if_true, if_false;
    for (const Layer* output : boundary_of(conditional, LayerType::kCONDITIONAL_OUTPUT)) {
      if_true.push_back(output->node.inputs[0]);
      if_false.push_back(output->node.inputs[1]);
      node.outputs.push_back(records_.id_of(output->node.outputs[0]));
    }
    add_body(node, "if_true", conditional, scope, {}, if_true);
    add_body(node, "if_false", conditional, scope, {}, if_false);
    return node;
  }

  Records& records_;
  const Model& model_;
  Nesting nesting_;
  std::deque<Scope> scopes_;
  std::vector<std::pair<const Layer*, Scope*>> pending_;
  std::vector<const Layer*> checks_in_loops_;
};

}  // namespace

nvinfer1::ILoop* add_loop(Model& model) { return add_structure<Loop>(model, true); }

nvinfer1::IIfConditional* add_conditional(Model& model) { return add_structure<Conditional>(model, false); }

void write_layers(Records& records, const std::vector<TensorId>& results) { Writer(records).write(results); }

}  // namespace trivet::tensorrt
