#include "lower/steps.h"

#include <algorithm>

#include "base/interrupt.h"
#include "graph/assume.h"
#include "graph/plugin.h"
#include "lower/loop_emitter.h"
#include "lower/work.h"
#include "plan/write_limits.h"
#include "shape/optimum.h"

namespace trivet::lower {
namespace {

using graph::Value;
using plan::BufferKind;

std::vector<std::string> origins_of(std::span<const Value> nodes) {
  std::vector<std::string> names;
  for (const Value node : nodes) {
    for (const std::string& origin : node->origins) {
      if (!node->constant && std::find(names.begin(), names.end(), origin) == names.end()) names.push_back(origin);
    }
  }
  return names;
}

BufferKind kind_for_steps(Value value) { return value->constant ? BufferKind::Packed : BufferKind::Activation; }

}  // namespace

plan::Step Steps::step_for(std::span<const Value> nodes) {
  const std::vector<std::string> names = origins_of(nodes);
  plan::Step step{.name = plan::name_for(names), .nodes = names};
  for (const Value node : nodes) {
    if (node->is<graph::Conv, graph::MatMul, graph::Attention>()) step.operand_type = node->inputs[0]->type;
  }
  return step;
}

Steps::Steps(graph::Graph& graph, Backend& backend, bool optimizes, Lowered& lowered)
    : graph_(graph), backend_(backend), optimizes_(optimizes), plan_(lowered.plan), open_steps_(lowered.open_steps) {
  if (optimizes) {
    regions_ = find_regions(graph, backend);
    narrow_copies_ = narrow_copies(regions_);
    channels_last_ = channels_last_values(graph);
    attention_layouts_ = attention_layouts(graph, backend.row_alignment());
    viewing_outputs_ = viewing_outputs(graph);
  }
  for (const Value input : graph_.inputs) {
    stored_[input] = add_port(BufferKind::Input, std::get<graph::Input>(input->op).name, input, plan_.inputs);
  }
  for (const graph::Output& output : graph_.outputs) {
    outputs_.emplace(output.value, add_port(BufferKind::Output, output.name, output.value, plan_.outputs));
  }
  if (!optimizes) return;
  joins_ = find_joins(
      graph, backend, [&](Value value) { return channels_last_.contains(value); },
      [&](Value value) { return regions_.contains(value) || is_tuned_pool(value); });
}

FusionRules Steps::fusion_rules() const {
  const auto kernel_inputs = [this](Value value) -> std::optional<std::vector<Value>> {
    if (const auto region = regions_.find(value); region != regions_.end()) return region->second.inputs;
    const bool is_kernel = value->is<graph::Attention, graph::Irregular, graph::RunNumber, graph::Plugin>() ||
                           is_plugin_result(value) || is_tuned_pool(value) || joins_.concats.contains(value);
    return is_kernel ? std::optional(value->inputs) : std::nullopt;
  };
  const auto is_available = [this](Value value) { return value->constant || stored_.contains(value); };
  const auto row_axis = [this](Value value) {
    return reducible_axis(value, output_for(value) != nullptr ? Layout::row_major(value->rank()) : layout_of(value));
  };
  return {is_available, kernel_inputs, optimizes_, row_axis};
}

std::optional<int> Steps::reducible_axis(Value value, const Layout& layout) const {
  if (!optimizes_ || layout.order.empty()) return std::nullopt;
  constexpr int64_t kShortRow = 1024, kMostWaste = 8;
  const Dim& length = value->shape[layout.order.back()];
  const int64_t longest = length.range().max;
  if (longest <= 1 || longest > backend_.longest_reduced_row()) return std::nullopt;
  // Such a kernel takes as long for any row as for the longest.
  const bool wastes = longest > kShortRow && longest / kMostWaste > length.evaluate(optimum_of(graph_.symbols));
  return wastes ? std::nullopt : std::optional(layout.order.back());
}

void Steps::compute(Value value) {
  // A tactic, or an event, may have asked for it already.
  if (stored_.contains(value)) return;
  const View* output = output_for(value);
  if (const auto region = regions_.find(value); region != regions_.end())
    return add_region(value, region->second, output);
  if (value->is<graph::Attention>()) return add_attention(value, output);
  if (const auto* irregular = value->as<graph::Irregular>()) return add_irregular(value, *irregular, output);
  if (const auto* plugin = value->as<graph::Plugin>()) return add_plugin(value, *plugin->use);
  if (value->is<graph::RunNumber>()) return count_run(value);
  if (is_tuned_pool(value)) return add_pool(value);
  if (joins_.concats.contains(value)) return add_join(value);

  const Layout layout = output != nullptr ? Layout::row_major(value->rank()) : layout_of(value);
  const bool is_part = joins_.places.contains(value);
  const View view =
      output != nullptr ? *output : (is_part ? allocate_image(value) : allocate(BufferKind::Activation, value, layout));
  const auto copy = narrow_copies_.find(value);
  const bool makes_copy = copy != narrow_copies_.end() && output == nullptr && !stored_.contains(copy->second) &&
                          (channels_last_.contains(value) || !channels_last_.contains(copy->second));
  if (makes_copy) return add_loop_with_copy(value, copy->second, layout, view);
  add_loop(value, layout.order, view);
  place(value, view);
  // A product reshapes its operands again, which leads past this node. It must not compute them for each term.
  if (value->is<graph::Reshape>() && std::ranges::is_sorted(layout.order) && !stored_.contains(value->inputs[0])) {
    const Value source = value->inputs[0];
    const View whole = Layout::row_major(source->rank()).view(view.buffer, source->type, source->shape);
    if (plan_.buffers[view.buffer].shape == value->shape) place(source, whole);
  }
}

void Steps::add_loop_with_copy(Value value, Value copy, const Layout& layout, const View& view) {
  const View of_copy = allocate(BufferKind::Activation, copy, layout);
  add_loop({{value, view.buffer, std::bind_front(&View::at, view)},
            {copy, of_copy.buffer, std::bind_front(&View::at, of_copy)}},
           layout.order);
  place(value, view);
  place(copy, of_copy);
}

// Those are inputs, constants, repeats, and results in another layout.
void Steps::finish_outputs() {
  for (const plan::BufferId buffer : plan_.outputs) {
    const Value value = graph_.outputs[buffer - plan_.outputs.front()].value;
    const Layout layout = Layout::row_major(value->rank());
    const auto found = stored_.find(value);
    if (found != stored_.end() && found->second.buffer == buffer) continue;
    next_step_ = {"copy to " + plan_.buffers[buffer].name};
    add_loop(value, layout.order, layout.view(buffer, value->type, value->shape));
  }
}

View Steps::dense(Value value) {
  const Layout layout = Layout::row_major(value->rank());
  if (const std::optional<View> found = find_view(value)) {
    View whole = layout.view(found->buffer, value->type, value->shape);
    const bool fills = element_count(plan_.buffers[found->buffer].shape) == element_count(value->shape);
    if (fills && found->at(any_index(value)) == whole.at(any_index(value))) return whole;
  }
  return store(value, layout);
}

View Steps::copy_of(Value value) {
  if (!value->constant) store_ingredients(value);
  View view = allocate(value->type, value->shape);
  next_step_ = {"copy"};
  add_loop(value, Layout::row_major(value->rank()).order, view);
  return view;
}

void Steps::store_element(Value value, plan::BufferId buffer, int64_t position) {
  if (!value->constant) store_ingredients(value);
  next_step_ = {"check"};
  add_loop(value, Layout::row_major(value->rank()).order, buffer, [&](std::span<const Dim>) { return position; });
}

View Steps::allocate(DType type, const Shape& shape) {
  return Layout::row_major(static_cast<int>(shape.size()))
      .view(add_buffer({BufferKind::Activation, type, shape}), type, shape);
}

void Steps::place(Value value, const View& view) {
  note(Table::Stored, value);
  stored_[value] = view;
  note_finished(value);
}

void Steps::note_finished(Value value) { last_steps_[value] = static_cast<int>(plan_.steps.size()) - 1; }

void Steps::note(Table table, Value value) {
  if (!value->constant) noted_.emplace_back(table, value);
}

void Steps::forget_since(size_t mark) {
  for (const auto& [table, value] : std::span(noted_).subspan(mark)) {
    if (table == Table::Stored) stored_.erase(value);
    if (table == Table::Rows) rows_.erase(value);
    if (table == Table::Packings) packings_.erase(value);
  }
  noted_.resize(mark);
}

std::vector<StoredValue> Steps::stored_values() const {
  std::vector<StoredValue> values;
  for (const auto& [table, value] : noted_) {
    const auto found = stored_.find(value);
    if (table != Table::Stored || found == stored_.end()) continue;
    values.push_back({value, found->second, last_steps_.find(value)->second});
  }
  return values;
}

View Steps::view(Value value) {
  if (std::optional<View> found = find_view(value)) return *found;
  return store(value, Layout::row_major(value->rank()));
}

View Steps::rows(Value value) {
  if (const auto known = rows_.find(value); known != rows_.end()) return known->second;
  const int alignment = backend_.row_alignment();
  const std::optional<View> found = value->constant ? std::nullopt : find_view(value);
  const bool usable = found && has_aligned_rows(*found, alignment);
  const View view = usable ? *found : store(value, Layout::row_major(value->rank(), alignment));
  note(Table::Rows, value);
  return rows_[value] = with_plain_strides(view, alignment);
}

plan::BufferId Steps::pack(Value value, const Dim& elements, const Placement& placement) {
  const Dim position = placement(any_index(value));
  for (const Packing& earlier : packings_[value]) {
    if (earlier.elements == elements && earlier.position == position) return earlier.buffer;
  }
  const plan::BufferId buffer = add_buffer({kind_for_steps(value), value->type, {elements}});
  note(Table::Packings, value);
  packings_[value].push_back({elements, position, buffer});
  store_ingredients(value);
  add_loop(value, Layout::row_major(value->rank()).order, buffer, placement);
  return buffer;
}

plan::BufferId Steps::scratch(DType type, const Dim& elements) { return allocate(type, {elements}).buffer; }

void Steps::add_step(std::string tactic, plan::Action action) {
  stop_if_interrupted();
  plan_.steps.emplace_back(next_step_).variants = {{0, std::move(tactic), std::move(action)}};
}

void Steps::add_step(Choice choice) {
  stop_if_interrupted();
  plan::note_write_limits(plan_, choice.reference);
  open_steps_.push_back({plan_.steps.size(), std::move(choice)});
  plan_.steps.push_back(next_step_);
}

plan::BufferId Steps::add_buffer(plan::Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<plan::BufferId>(plan_.buffers.size()) - 1;
}

View Steps::add_port(BufferKind kind, const std::string& name, Value value, std::vector<plan::BufferId>& ports) {
  ports.push_back(add_buffer({kind, value->type, value->shape, name}));
  return Layout::row_major(value->rank()).view(ports.back(), value->type, value->shape);
}

View Steps::allocate(BufferKind kind, Value value, const Layout& layout) {
  const plan::BufferId buffer = add_buffer({kind, value->type, layout.padded_shape(value->shape, value->type)});
  return layout.view(buffer, value->type, value->shape);
}

// The caller's memory for the value, if a step may write it there now.
const View* Steps::output_for(Value value) const {
  const auto found = outputs_.find(value);
  return found != outputs_.end() && graph_.current_scope == 0 ? &found->second : nullptr;
}

Layout Steps::layout_of(Value value) const {
  if (const auto found = attention_layouts_.find(value); found != attention_layouts_.end()) return found->second;
  return channels_last_.contains(value) ? Layout::channels_last(value->rank(), backend_.row_alignment())
                                        : Layout::row_major(value->rank());
}

// Where a step finds the value. A constant is packed when first asked for, but never in its broadcast form.
std::optional<View> Steps::find_for_step(Value value) {
  if (const auto found = stored_.find(value); found != stored_.end()) return found->second;
  if (!value->constant || value->is<graph::Reshape, graph::Broadcast, graph::Iota>()) return std::nullopt;
  return store(value, Layout::row_major(value->rank()));
}

std::optional<View> Steps::find_for_recipe(Value value) {
  if (const auto found = staged_.find(value); found != staged_.end()) return found->second;
  plan::Buffer buffer{BufferKind::Literal, value->type, value->shape};
  if (const auto* weight = value->as<graph::Weight>()) {
    buffer = {BufferKind::Weight, value->type, value->shape, weight->name, weight->data};
  } else if (const auto* literal = value->as<graph::Literal>()) {
    buffer.data = literal->data;
  } else {
    return std::nullopt;
  }
  return staged_[value] = Layout::row_major(value->rank()).view(add_buffer(buffer), value->type, value->shape);
}

// The value as strides over something already stored, if it is that.
std::optional<View> Steps::find_view(Value value) {
  graph::Index index = any_index(value);
  Value source = value;
  std::optional<View> stored;
  for (; !(stored = find_for_step(source)); source = source->inputs[0]) {
    if (!is_view(source)) return std::nullopt;
    index = view_source(source, index);
  }

  View view{stored->buffer, value->type, value->shape, {}, stored->at(index)};
  for (int axis = 0; axis < value->rank(); ++axis) {
    const std::optional<Dim> stride = view.offset.stride_of(axis);
    if (!stride || stride->uses_variables()) return std::nullopt;
    view.strides.push_back(*stride);
    view.offset += -*stride * Dim::variable(axis, value->shape[axis]);
  }
  return view.offset.uses_variables() ? std::nullopt : std::optional(view);
}

// Stores whatever the value's own loop, in row-major order, should load rather than compute.
void Steps::store_ingredients(Value value) {
  const bool recipe = value->constant;
  const FusionRules for_recipes{
      [&](Value other) { return other->is<graph::Weight, graph::Literal>() || staged_.contains(other); }};
  FusionRules for_steps = fusion_rules();
  for_steps.row_axis = [&, usual = for_steps.row_axis](Value other) {
    return other == value ? reducible_axis(value, Layout::row_major(value->rank())) : usual(other);
  };
  for (const Value ingredient : values_to_store(std::span(&value, 1), recipe ? for_recipes : for_steps)) {
    if (ingredient == value) continue;
    if (!recipe) {
      compute(ingredient);
      continue;
    }
    const Layout layout = Layout::row_major(ingredient->rank());
    const View view = allocate(BufferKind::Staging, ingredient, layout);
    add_loop(ingredient, layout.order, view);
    staged_[ingredient] = view;
  }
}

// For steps to read.
View Steps::store(Value value, const Layout& layout) {
  store_ingredients(value);
  View view = allocate(kind_for_steps(value), value, layout);
  add_loop(value, layout.order, view);
  if (!stored_.contains(value)) place(value, view);
  return view;
}

void Steps::add_loop(Value value, const std::vector<int>& order, const View& to) {
  add_loop(value, order, to.buffer, [&](std::span<const Dim> index) { return to.at(index); });
}

// Adds the step or the recipe that computes the value into a buffer, with its loops in `order`.
void Steps::add_loop(Value value, const std::vector<int>& order, plan::BufferId buffer, const Placement& placement) {
  add_loop({{value, buffer, placement}}, order);
}

void Steps::add_loop(const std::vector<Destination>& destinations, const std::vector<int>& order) {
  const Value value = destinations.front().value;
  const plan::BufferId buffer = destinations.front().buffer;
  const BufferKind kind = plan_.buffers[buffer].kind;
  const bool recipe = kind == BufferKind::Packed || kind == BufferKind::Staging;
  Shape extents;
  for (const int axis : order) extents.push_back(value->shape[axis]);
  CallBuilder builder(extents);
  graph::Index index(value->rank());
  for (size_t i = 0; i < order.size(); ++i) index[order[i]] = builder.point()[i];

  graph_.current_origins.clear();
  LoopEmitter emitter(builder, [&](Value other) { return recipe ? find_for_recipe(other) : find_for_step(other); });
  for (const Destination& each : destinations) {
    const loop::ValueId element = emitter.element(each.value, index);
    builder.store_to(each.buffer, each.value->type, each.placement(index), element);
  }
  if (recipe) {
    plan_.recipes.push_back(builder.call());
    std::string& name = plan_.buffers[buffer].name;
    for (const Value computed : emitter.computed()) {
      if (name.empty()) name = assumption_about(computed);
    }
    for (const plan::BufferId id : plan_.recipes.back().operands) {
      if (name.empty() && plan_.buffers[id].kind == BufferKind::Staging) name = plan_.buffers[id].name;
    }
    return;
  }
  plan::Step step = step_for(emitter.computed());
  if (step.nodes.empty()) step = {.name = next_step_.name, .nodes = next_step_.nodes};
  plan::LoopCall call = builder.call();
  step.work = work_of(call, plan_.buffers, graph_.symbols);
  plan::note_write_limits(plan_, call);
  // This may be a part of a product's preparation.
  std::swap(step, next_step_);
  if (optimizes_) {
    backend_.add_loop(std::move(call), plan_.buffers, *this);
  } else {
    add_plain_loop(std::move(call));
  }
  next_step_ = std::move(step);
}

void Steps::add_plain_loop(plan::LoopCall call) {
  add_step(std::string(kLoopTactic), backend_.loop_action(std::move(call)));
}

}  // namespace trivet::lower
