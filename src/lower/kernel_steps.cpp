// The steps that are not loops of fused nodes: tactics, joined Concats, plugins and the count of runs.
#include <algorithm>

#include "base/error.h"
#include "graph/plugin.h"
#include "lower/loop_emitter.h"
#include "lower/steps.h"
#include "lower/work.h"

namespace trivet::lower {
namespace {

using graph::Value;
using plan::BufferKind;

// Whether a view of `source` is row-major if that is stored as `layout`.
bool is_dense_view(Value view, Value source, const View& layout) {
  graph::Index index = any_index(view);
  const Dim position = dot(index, row_major_strides(view->shape));
  for (; view != source; view = view->inputs[0]) index = view_source(view, index);
  return rejoin(layout.at(index)) == position;
}

// Whether the view's sizes are known as soon as the source's are.
bool is_sized_with(Value view, Value source) {
  std::vector<int> own, known;
  for (const Dim& size : view->shape) size.list_symbols(own);
  for (const Dim& size : source->shape) size.list_symbols(known);
  return std::ranges::all_of(own, [&](int id) { return std::ranges::count(known, id) > 0; });
}

}  // namespace

void Steps::add_region(Value last, const Region& region, const View* output) {
  const int alignment = backend_.row_alignment();
  const auto result_in = [&](const View& view) {
    place(last, view);
    return find_view(region.result);
  };
  // Kernels may write a row's padding, and the caller's memory has none.
  const bool whole_rows = provably_multiple(region.product.shape.back() * size_of(last->type), alignment);
  std::optional<View> result = output != nullptr && whole_rows ? result_in(*output) : std::nullopt;
  const bool image = region.nodes.front()->is<graph::Conv>();
  Value as_output = nullptr;  // One that the caller holds channels-last
  const auto viewers = viewing_outputs_.find(last);
  if (viewers != viewing_outputs_.end() && image && whole_rows && graph_.current_scope == 0) {
    for (const Value viewer : viewers->second) {
      if (result) break;
      const plan::BufferId port = outputs_.at(viewer).buffer;
      const View stored = Layout::channels_last(last->rank(), alignment).view(port, last->type, last->shape);
      if (!is_dense_view(viewer, last, stored) || !is_sized_with(viewer, last)) continue;
      result = result_in(stored);
      as_output = viewer;
    }
  }
  if (!result || !has_aligned_rows(*result, alignment) || !row_pitch(*result)) {
    as_output = nullptr;
    result = result_in(image ? allocate_image(last)
                             : allocate(BufferKind::Activation, last, Layout::row_major(last->rank(), alignment)));
  }
  next_step_ = step_for(region.nodes);
  next_step_.work = work_of(region.product, graph_.symbols);
  graph_.current_origins.clear();
  backend_.add_product(region.product, with_plain_strides(result.value(), alignment), *this);
  note_finished(last);
  if (as_output != nullptr) place(as_output, outputs_.at(as_output));
}

void Steps::add_attention(Value value, const View* output) {
  const int alignment = backend_.row_alignment();
  const bool in_place = output != nullptr && provably_multiple(value->shape.back() * size_of(value->type), alignment);
  const View result = in_place ? *output : allocate(BufferKind::Activation, value, layout_of(value));
  place(value, result);
  const Attention attention = as_attention(value);
  next_step_ = step_for(std::span(&value, 1));
  next_step_.work = work_of(attention);
  graph_.current_origins.clear();
  backend_.add_attention(attention, with_plain_strides(result, alignment), *this);
  note_finished(value);
}

// Channels-last, and inside the Concat that takes it if there is one.
View Steps::allocate_image(Value value) {
  const auto part = joins_.places.find(value);
  if (part != joins_.places.end()) return joined_part(part->second.concat, part->second.index);
  return allocate(BufferKind::Activation, value, Layout::channels_last(value->rank(), backend_.row_alignment()));
}

View Steps::joined_part(Value concat, size_t index) {
  if (!joined_.contains(concat)) joined_.emplace(concat, allocate_image(concat));
  View part = joined_.at(concat);
  part.shape = concat->inputs[index]->shape;
  for (const Value earlier : std::span(concat->inputs).first(index)) part.offset += earlier->shape[1];
  return part;
}

void Steps::add_join(Value concat) {
  for (size_t i = 0; i < concat->inputs.size(); ++i) {
    const Value part = concat->inputs[i];
    const View to = joined_part(concat, i);
    const auto found = stored_.find(part);
    if (found != stored_.end() && found->second.buffer == to.buffer && found->second.offset == to.offset) continue;
    if (!part->constant) store_ingredients(part);
    next_step_ = step_for(std::span(&concat, 1));
    add_loop(part, layout_of(concat).order, to);
  }
  place(concat, joined_.at(concat));
}

bool Steps::is_tuned_pool(Value value) const {
  return optimizes_ && value->is<graph::Pool>() && !value->constant && value->rank() == 4 &&
         backend_.has_tactic_for_pool(value);
}

void Steps::add_pool(Value value) {
  const int alignment = backend_.row_alignment();
  View view = allocate_image(value);
  place(value, view);
  for (std::vector<Dim>* sizes : {&view.shape, &view.strides})
    std::rotate(sizes->begin() + 1, sizes->begin() + 2, sizes->end());
  next_step_ = step_for(std::span(&value, 1));
  graph_.current_origins.clear();
  backend_.add_pool(value, with_plain_strides(view, alignment), *this);
  note_finished(value);
}

void Steps::add_irregular(Value value, const graph::Irregular& op, const View* output) {
  std::vector<View> inputs;
  for (const Value input : value->inputs) inputs.push_back(dense(input));
  const View result = output != nullptr ? *output : allocate(value->type, value->shape);
  next_step_ = step_for(std::span(&value, 1));
  backend_.add_irregular(op, inputs, result, *this);
  place(value, result);
}

void Steps::add_plugin(Value value, const graph::PluginUse& use) {
  plan::Step step = step_for(std::span(&value, 1));
  graph::ConfiguredPlugin plugin = within(formatted("node \"{}\"", step.name), [&] { return use.configure(graph_); });
  plan::PluginCall& call = plugin.call;
  for (size_t i = 0; i < call.inputs.size(); ++i) call.inputs[i].buffer = dense(value->inputs[i]).buffer;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Value result = plugin_result(value, static_cast<int>(i));
    const View* output = output_for(result);
    const View view = output != nullptr ? *output : allocate(result->type, result->shape);
    call.outputs[i].buffer = view.buffer;
    place(result, view);
  }
  if (plugin.workspace_bytes > 0) call.workspace = scratch(DType::UInt8, plugin.workspace_bytes);
  step.variants = {{0, "plugin " + call.name, call}};
  plan_.steps.push_back(std::move(step));
  place(value, {});
  for (int i = 0; i < std::ssize(call.outputs); ++i) note_finished(plugin_result(value, i));
}

// In two steps, since no loop may load what it stores.
void Steps::count_run(Value number) {
  const plan::BufferId state = add_buffer({BufferKind::State, number->type, {}});
  const View current = allocate(number->type, {});
  next_step_ = {"count runs"};
  for (const auto& [from, to] : {std::pair(state, current.buffer), std::pair(current.buffer, state)}) {
    CallBuilder builder(number->shape);
    const loop::ValueId old = builder.load(builder.operand(from, number->type), 0);
    const loop::ValueId next = builder.apply(loop::Op::Add, old, builder.integer(to == state ? 1 : 0));
    builder.store(builder.operand(to, number->type), 0, next);
    add_plain_loop(builder.call());
  }
  place(number, current);
}

}  // namespace trivet::lower
