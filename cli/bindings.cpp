#include "bindings.h"

#include <algorithm>

#include "check.h"
#include "values.h"

namespace trivet::cli {
namespace {

void allocate(const Device& device, Binding& binding) {
  within(formatted("tensor \"{}\"", binding.name), [&] {
    binding.bytes = bytes_of(binding);
    binding.device = check(device.allocate(binding.bytes));
    binding.host = check(device.allocate(binding.bytes, MemoryKind::PinnedHost));
  });
}

OutputAllocator growing_allocator(const Device& device, Binding& output) {
  return [device, &output, capacity = size_t{0}](const Dims& shape, size_t bytes) mutable {
    output.shape = shape;
    output.bytes = bytes;
    if (bytes > capacity) allocate(device, output);
    capacity = std::max(capacity, bytes);
    return output.device.get();
  };
}

}  // namespace

size_t bytes_of(const TensorInfo& tensor) {
  size_t bytes = size_of(tensor.type);
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) fail("the shape {} is too large", spell_shape(tensor.shape));
  }
  return bytes;
}

std::vector<TensorView> host_views(std::span<const Binding> bindings) {
  std::vector<TensorView> views;
  for (const Binding& each : bindings) views.push_back({each.name, each.type, each.shape, each.host.get()});
  return views;
}

Binding bind_input(const Device& device, Context& context, const TensorInfo& input) {
  check(context.set_input_shape(input.name, input.shape));
  Binding binding{input};
  allocate(device, binding);
  check(context.set_address(input.name, binding.device.get()));
  return binding;
}

void bind_outputs(const Device& device, const Engine& engine, Context& context, Bindings& bindings) {
  for (const Binding& input : bindings.inputs) {
    if (input.is_shape_tensor) check(context.set_input_values(input.name, {input.host.get(), input.bytes}));
  }
  for (const TensorInfo& output : engine.outputs()) bindings.outputs.push_back({output});
  for (Binding& output : bindings.outputs) {
    if (output.depends_on_data) {
      check(context.set_output_allocator(output.name, growing_allocator(device, output)));
      continue;
    }
    output.shape = check(context.shape(output.name));
    // An input that is handed straight back has one address.
    const auto input = std::ranges::find(bindings.inputs, output.name, &Binding::name);
    allocate(device, output);
    if (input != bindings.inputs.end()) output.device = input->device;
    check(context.set_address(output.name, output.device.get()));
  }
}

}  // namespace trivet::cli
