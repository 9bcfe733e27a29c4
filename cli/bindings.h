#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "trivet/engine.h"

namespace trivet::cli {

// An input or an output at the shape that is run, with its memory on both sides.
struct Binding : TensorInfo {
  size_t bytes = 0;
  Memory host;  // Pinned.
  Memory device;

  size_t elements() const { return bytes / size_of(type); }
};

struct Bindings {
  std::vector<Binding> inputs, outputs;
};

// Gives the context this input's shape, and memory for it.
Binding bind_input(const Device& device, Context& context, const TensorInfo& input);

// Takes bindings whose inputs are filled, since shape tensors decide the outputs' shapes. An output that depends on
// data gets its shape and memory during each run, so the bindings must not move.
void bind_outputs(const Device& device, const Engine& engine, Context& context, Bindings& bindings);

std::vector<TensorView> host_views(std::span<const Binding> bindings);

// Fails if the count overflows.
size_t bytes_of(const TensorInfo& tensor);

}  // namespace trivet::cli
