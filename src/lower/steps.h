#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/flat_map.h"
#include "lower/fusion.h"
#include "lower/joins.h"
#include "lower/layout.h"
#include "lower/lower.h"
#include "lower/regions.h"

namespace trivet::lower {

// Adds the buffers, steps and recipes that put values in memory, and knows where each value is.
class Steps final : public StepBuilder {
 public:
  // Adds the inputs and the outputs.
  Steps(graph::Graph& graph, Backend& backend, bool optimizes, Lowered& lowered);

  // For values_to_store. It knows the kernels, but not the events.
  FusionRules fusion_rules() const;
  // Stores a value that values_to_store listed.
  void compute(graph::Value value);
  // Writes the outputs that could not be computed in place.
  void finish_outputs();

  // A buffer that is the value and nothing more, in row-major order.
  View dense(graph::Value value);
  // The same, but always a new Activation.
  View copy_of(graph::Value value);
  // Adds a step that writes a value's one element into a buffer.
  void store_element(graph::Value value, plan::BufferId buffer, int64_t position);

  // An Activation that no step writes.
  View allocate(DType type, const Shape& shape);
  void place(graph::Value value, const View& view);

  // What a branch or a body stores is forgotten when it ends, since it may never have run.
  size_t mark() const { return noted_.size(); }
  void forget_since(size_t mark);
  // Those that are not forgotten, and are neither inputs nor constants.
  std::vector<StoredValue> stored_values() const;

  View view(graph::Value value) override;
  View rows(graph::Value value) override;
  plan::BufferId pack(graph::Value value, const Dim& elements, const Placement& placement) override;
  plan::BufferId scratch(DType type, const Dim& elements) override;
  void add_step(std::string tactic, plan::Action action) override;
  void add_step(Choice choice) override;

 private:
  struct Packing {
    Dim elements, position;
    plan::BufferId buffer;
  };
  struct Destination {
    graph::Value value;
    plan::BufferId buffer;
    Placement placement;
  };
  enum class Table : uint8_t { Stored, Rows, Packings };

  // It has no variants yet.
  static plan::Step step_for(std::span<const graph::Value> nodes);
  void note(Table table, graph::Value value);
  void note_finished(graph::Value value);
  plan::BufferId add_buffer(plan::Buffer buffer);
  View add_port(plan::BufferKind kind, const std::string& name, graph::Value value, std::vector<plan::BufferId>& ports);
  View allocate(plan::BufferKind kind, graph::Value value, const Layout& layout);
  const View* output_for(graph::Value value) const;
  Layout layout_of(graph::Value value) const;
  std::optional<int> reducible_axis(graph::Value value, const Layout& layout) const;

  std::optional<View> find_for_step(graph::Value value);
  std::optional<View> find_for_recipe(graph::Value value);
  std::optional<View> find_view(graph::Value value);

  void store_ingredients(graph::Value value);
  View store(graph::Value value, const Layout& layout);
  void add_loop(graph::Value value, const std::vector<int>& order, const View& to);
  void add_loop(graph::Value value, const std::vector<int>& order, plan::BufferId buffer, const Placement& placement);
  // The values have one shape, and only a step may have several.
  void add_loop(const std::vector<Destination>& destinations, const std::vector<int>& order);
  void add_loop_with_copy(graph::Value value, graph::Value copy, const Layout& layout, const View& view);
  void add_plain_loop(plan::LoopCall call);

  // In kernel_steps.cpp
  void add_region(graph::Value last, const Region& region, const View* output);
  void add_attention(graph::Value value, const View* output);
  View allocate_image(graph::Value value);
  View joined_part(graph::Value concat, size_t index);
  void add_join(graph::Value concat);
  bool is_tuned_pool(graph::Value value) const;
  void add_pool(graph::Value value);
  void add_irregular(graph::Value value, const graph::Irregular& op, const View* output);
  void add_plugin(graph::Value value, const graph::PluginUse& use);
  void count_run(graph::Value number);

  graph::Graph& graph_;
  Backend& backend_;
  bool optimizes_;
  plan::Plan& plan_;
  std::vector<OpenStep>& open_steps_;
  std::unordered_map<graph::Value, Region> regions_;
  std::unordered_map<graph::Value, graph::Value> narrow_copies_;
  std::unordered_set<graph::Value> channels_last_;
  std::unordered_map<graph::Value, Layout> attention_layouts_;
  std::unordered_map<graph::Value, std::vector<graph::Value>> viewing_outputs_;
  Joins joins_;
  std::unordered_map<graph::Value, View> joined_;  // The memory of those that have any yet
  std::unordered_map<graph::Value, View> outputs_;
  FlatMap<graph::Value, View> stored_;     // Where steps find values
  FlatMap<graph::Value, View> staged_;     // Where recipes do
  FlatMap<graph::Value, int> last_steps_;  // As in StoredValue
  // What tactics have been given, so that layers which share an operand share its copy.
  FlatMap<graph::Value, View> rows_;
  FlatMap<graph::Value, std::vector<Packing>> packings_;
  std::vector<std::pair<Table, graph::Value>> noted_;  // The entries that steps made, in order
  plan::Step next_step_;                               // Its name and nodes
};

}  // namespace trivet::lower
