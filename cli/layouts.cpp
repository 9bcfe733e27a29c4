#include "layouts.h"

#include <cstring>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "builder/arrangement.h"

namespace trivet::cli {
namespace {

Binding in_model_order(const Binding& held, const builder::PortLayout& layout) {
  if (layout.format == TensorFormat::Linear) return held;
  Binding plain = held;
  plain.shape = layout.logical(held.shape);
  plain.bytes = bytes_of(plain);
  const auto memory = std::make_shared<std::vector<std::byte>>(plain.bytes);
  plain.host = Memory(memory, memory->data());

  // A channels-last format is a blocked one with a single block.
  const auto axis = plain.shape.begin() + builder::arrangement_of(layout.format).channel_axis(plain.shape.size());
  const int64_t channels = *axis;
  const int64_t pixels = std::accumulate(axis + 1, plain.shape.end(), int64_t{1}, std::multiplies());
  const int64_t lanes = held.shape.back();
  const size_t width = size_of(held.type);
  for (int64_t to = 0; to < plain.elements(); ++to) {
    const int64_t channel = to / pixels % channels;
    const int64_t block = to / pixels / channels * ((channels + lanes - 1) / lanes) + channel / lanes;
    const int64_t from = (block * pixels + to % pixels) * lanes + channel % lanes;
    std::memcpy(plain.host.get() + to * width, held.host.get() + from * width, width);
  }
  return plain;
}

}  // namespace

Dims shape_in_model(const Engine& engine, const TensorInfo& port, const Dims& in_memory) {
  return builder::layout_of(engine.annotations(), port).logical(in_memory);
}

Dims shape_in_memory(const Engine& engine, const TensorInfo& port, const Dims& in_model) {
  return within(formatted("input \"{}\"", port.name),
                [&] { return builder::layout_of(engine.annotations(), port).in_memory(in_model); });
}

std::vector<Binding> in_model_order(const Engine& engine, std::span<const Binding> outputs) {
  std::vector<Binding> plain;
  for (const Binding& output : outputs) {
    plain.push_back(in_model_order(output, builder::layout_of(engine.annotations(), output)));
  }
  return plain;
}

}  // namespace trivet::cli
