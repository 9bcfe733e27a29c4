#include "lower/host_calls.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/known_values.h"
#include "loop/interpreter.h"
#include "lower/folded_size.h"
#include "lower/fusion.h"
#include "lower/layout.h"
#include "lower/loop_emitter.h"

namespace trivet::lower {
namespace {

using graph::Value;

constexpr int kMostNodes = 512;
constexpr int64_t kMostElements = 4096;

bool is_source(Value node) { return node->is<graph::Input, graph::Weight, graph::Literal>(); }

bool suits_host(Value node) {
  if (!is_static(node->shape)) return false;
  const int64_t count = element_count(node->shape).value();
  // A list of sizes, pads or scales. Anything more is data, and belongs on the device.
  if (node->is<graph::Input>()) return node->rank() <= 1 && count <= (is_float(node->type) ? 8 : 64);
  return count <= kMostElements &&
         (is_view(node) || node->is<graph::Weight, graph::Literal, graph::Sizes, graph::Iota, graph::Map, graph::Pad,
                                    graph::Concat, graph::Gather, graph::Reduce>());
}

plan::ComputeSizes make_calls(Value result, std::vector<plan::Buffer>& buffers,
                              const std::function<plan::BufferId(Value)>& buffer_of_input) {
  std::unordered_map<Value, View> stored;
  const auto place = [&](Value value, plan::BufferId buffer) {
    return stored[value] = Layout::row_major(value->rank()).view(buffer, value->type, value->shape);
  };
  const auto add_buffer = [&](Value value, plan::BufferKind kind, const Bytes& data) {
    buffers.push_back({kind, value->type, value->shape, {}, data});
    return static_cast<plan::BufferId>(buffers.size()) - 1;
  };
  const auto find = [&](Value value) -> std::optional<View> {
    if (const auto found = stored.find(value); found != stored.end()) return found->second;
    if (value->is<graph::Input>()) return place(value, buffer_of_input(value));
    const auto* weight = value->as<graph::Weight>();
    const auto* literal = value->as<graph::Literal>();
    if (weight == nullptr && literal == nullptr) return std::nullopt;
    return place(value, add_buffer(value, plan::BufferKind::Literal, weight != nullptr ? weight->data : literal->data));
  };

  std::vector<Value> values = values_to_store(std::span(&result, 1), {&is_source});
  if (values.empty()) values.push_back(result);
  plan::ComputeSizes command;
  for (const Value value : values) {
    command.buffer = add_buffer(value, plan::BufferKind::Host, {});
    CallBuilder builder(value->shape);
    const loop::ValueId element = LoopEmitter(builder, find).element(value, builder.point());
    builder.store(builder.operand(command.buffer, value->type), place(value, command.buffer).at(builder.point()),
                  element);
    command.calls.push_back(builder.call());
  }
  return command;
}

}  // namespace

std::optional<std::vector<int>> host_symbols(Value value) {
  std::vector<int> symbols;
  int nodes = 0;
  bool suits = true;
  graph::in_dependency_order(std::span(&value, 1), [&](Value node) {
    suits = suits && ++nodes <= kMostNodes && suits_host(node);
    std::ranges::copy(symbols_of(*node), std::back_inserter(symbols));
    return suits ? node->inputs : std::vector<Value>();
  });
  return suits ? std::optional(symbols) : std::nullopt;
}

plan::ComputeSizes compute_on_host(Value value, std::vector<plan::Buffer>& buffers,
                                   const std::function<plan::BufferId(Value input)>& buffer_of_input) {
  graph::fix_weights(value);
  return make_calls(value, buffers, buffer_of_input);
}

Bytes evaluate_constant(Value value) {
  std::vector<plan::Buffer> buffers;
  const plan::ComputeSizes command = make_calls(value, buffers, {});
  check_folded_size(buffers);
  for (plan::Buffer& buffer : buffers) {
    if (buffer.kind == plan::BufferKind::Host) buffer.data = Bytes(std::vector<std::byte>(byte_size(buffer).value()));
  }
  ThreadPool pool(1);
  for (const plan::LoopCall& call : command.calls) {
    std::vector<std::byte*> operands;
    operands.reserve(call.operands.size());
    // Calls store only to the Host buffers made above.
    for (const plan::BufferId id : call.operands) operands.push_back(const_cast<std::byte*>(buffers[id].data.data()));
    loop::Interpreter(call.program, {}, pool).run(operands);
  }
  return buffers[command.buffer].data;
}

}  // namespace trivet::lower
