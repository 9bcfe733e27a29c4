#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "base/aligned.h"
#include "base/error.h"
#include "plan/commands.h"
#include "plan/safe.h"

namespace trivet::runtime {
namespace {

bool overlap(const std::byte* a, size_t a_bytes, const std::byte* b, size_t b_bytes) {
  const auto a_start = reinterpret_cast<uintptr_t>(a);
  const auto b_start = reinterpret_cast<uintptr_t>(b);
  return std::max(a_start, b_start) < std::min(a_start + a_bytes, b_start + b_bytes);
}

}  // namespace

Context::Context(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)),
      shapes_(*engine_),
      executor_(*engine_),
      inputs_(engine_->inputs().size()),
      outputs_(engine_->outputs().size()) {
  const auto connect = [](auto& ports, std::span<const plan::BufferId> ids, std::span<const TensorInfo> infos) {
    for (size_t i = 0; i < ports.size(); ++i) {
      ports[i].buffer = ids[i];
      ports[i].info = &infos[i];
    }
  };
  connect(inputs_, engine_->plan().inputs, engine_->inputs());
  connect(outputs_, engine_->plan().outputs, engine_->outputs());
  if (plan::is_safe(engine_->plan())) warm_up();
}

void Context::warm_up() {
  engine_->require_weights();
  settle_shapes();
  Device& device = engine_->device();
  stream_ = device.create_stream();
  StreamHandle stream = stream_.get();
  for (Input& input : inputs_) {
    std::byte* const memory = memory_for_steps(input, /*staged=*/true, stream);
    const std::shared_ptr<std::byte> zeros = allocate_zeroed(input.bytes);
    device.copy(memory, zeros.get(), input.bytes, stream);
    device.synchronize(stream);
    executor_.place_input(input.buffer, memory);
  }
  executor_.warm_up(
      shapes_.sizer(), [&](size_t index) { return memory_for_steps(outputs_[index], /*staged=*/true, stream); },
      stream);
}

void Context::fail_as_unknown(std::string_view name) const {
  fail("there is no input or output \"{}\". The inputs are: {}. The outputs are: {}.", name,
       quoted_names(engine_->inputs()), quoted_names(engine_->outputs()));
}

void Context::set_input_shape(std::string_view name, const Dims& shape) {
  shapes_.set_shape(engine_->input_index(name), shape);
}

void Context::take_values(size_t input, std::span<const std::byte> values) {
  if (shapes_.set_values(input, values)) inputs_[input].values_are_staged = false;
}

void Context::set_input_values(std::string_view name, std::span<const std::byte> values) {
  const size_t input = engine_->input_index(name);
  take_values(input, values);
  inputs_[input].has_given_values = true;
}

Dims Context::shape(std::string_view name) {
  for (const Input& input : inputs_) {
    if (input.info->name != name) continue;
    settle_shapes();
    return evaluate(engine_->plan().buffers[input.buffer].shape, shapes_.sizer().symbols());
  }
  for (const Output& output : outputs_) {
    if (output.info->name != name) continue;
    settle_shapes();
    if (!output.shape) fail("the shape of output \"{}\" depends on data, so it is known only after a run", name);
    return *output.shape;
  }
  fail_as_unknown(name);
}

Dims Context::shape_so_far(size_t output) {
  settle_shapes();
  if (const std::optional<Dims>& known = outputs_[output].shape) return *known;
  const std::vector<bool> is_late = plan::late_symbols(engine_->plan());
  Dims shape;
  for (const Dim& size : engine_->plan().buffers[outputs_[output].buffer].shape) {
    std::vector<int> symbols;
    size.list_symbols(symbols);
    const bool is_open = std::ranges::any_of(symbols, [&](int id) { return is_late[id]; });
    shape.push_back(is_open ? -1 : size.evaluate(shapes_.sizer().symbols()));
  }
  return shape;
}

void Context::forget_found_shapes() {
  for (Output& output : outputs_) {
    if (output.info->depends_on_data) output.shape.reset();
  }
}

size_t Context::most_bytes(size_t output) {
  settle_shapes();
  if (!outputs_[output].info->depends_on_data) return outputs_[output].bytes;
  plan::Buffer largest = engine_->plan().buffers[outputs_[output].buffer];
  for (Dim& size : largest.shape) {
    size = size.range().max;
    if (size.value() >= kLongestAxis) fail("no bound on output \"{}\" is known: give it an allocator", largest.name);
  }
  return bytes_at(largest, {});
}

void Context::set_input_address(size_t input, void* address) {
  Input& port = inputs_[input];
  if (std::exchange(port.has_given_values, false) || port.address != address) addresses_checked_ = false;
  port.address = static_cast<std::byte*>(address);
}

void Context::set_output(size_t output, void* address, OutputAllocator allocator) {
  Output& port = outputs_[output];
  if (port.allocator || allocator || port.address != address) addresses_checked_ = false;
  port.address = static_cast<std::byte*>(address);
  port.allocator = std::move(allocator);
}

// A model may hand an input straight back, so one name can belong to two ports.
void Context::set_address(std::string_view name, void* address) {
  bool known = false;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (inputs_[input].info->name != name) continue;
    set_input_address(input, address);
    known = true;
  }
  for (size_t output = 0; output < outputs_.size(); ++output) {
    if (outputs_[output].info->name != name) continue;
    set_output(output, address, nullptr);
    known = true;
  }
  if (!known) fail_as_unknown(name);
}

void Context::set_output_allocator(std::string_view name, OutputAllocator allocator) {
  const auto output = std::ranges::find_if(outputs_, [&](const Output& each) { return each.info->name == name; });
  if (output == outputs_.end()) {
    fail("there is no output \"{}\". The outputs are: {}.", name, quoted_names(engine_->outputs()));
  }
  output->allocator = std::move(allocator);
  addresses_checked_ = false;
}

size_t Context::activation_bytes() {
  settle_shapes();
  return executor_.activation_bytes(shapes_.sizer().symbols());
}

void Context::measure(Output& output) {
  const plan::Buffer& buffer = engine_->plan().buffers[output.buffer];
  output.bytes = bytes_at(buffer, shapes_.sizer().symbols());
  output.shape = evaluate(buffer.shape, shapes_.sizer().symbols());
}

void Context::settle_shapes() {
  if (!shapes_.is_settled()) {
    ports_measured_ = addresses_checked_ = false;
    shapes_.settle();
  }
  if (ports_measured_) return;
  for (Input& input : inputs_) input.bytes = bytes_at(engine_->plan().buffers[input.buffer], shapes_.sizer().symbols());
  for (Output& output : outputs_) {
    output.shape.reset();
    if (!output.info->depends_on_data) measure(output);
  }
  ports_measured_ = true;
}

// Steps may write an output before they have read the last of an input, so the two cannot share memory.
void Context::check_addresses() const {
  for (const Input& input : inputs_) {
    if (input.has_given_values || input.bytes == 0) continue;
    if (!input.address) fail("input \"{}\" has no address: call set_address first", input.info->name);
  }
  for (const Output& output : outputs_) {
    const std::string& name = output.info->name;
    if (output.allocator) continue;
    if (output.info->depends_on_data) {
      fail("the shape of output \"{}\" depends on data: call set_output_allocator first", name);
    }
    if (!output.address && output.bytes > 0) fail("output \"{}\" has no address: call set_address first", name);
    const auto keep_apart = [&](const Port& other) {
      if (other.info->name != name && overlap(output.address, output.bytes, other.address, other.bytes)) {
        fail("the memory of output \"{}\" overlaps that of \"{}\": give it its own", name, other.info->name);
      }
    };
    for (const Input& input : inputs_) {
      if (!input.has_given_values) keep_apart(input);
    }
    for (const Output& earlier : std::span(outputs_.data(), &output)) {
      if (!earlier.allocator) keep_apart(earlier);
    }
  }
}

void Context::fetch_shape_tensors(StreamHandle stream) {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    if (!input.info->is_shape_tensor || input.has_given_values) continue;
    std::vector<std::byte> values(bytes_at(engine_->plan().buffers[input.buffer], {}));
    if (!input.address && !values.empty()) {
      fail("input \"{}\" is a shape tensor: call set_input_values or set_address first", input.info->name);
    }
    Device& device = engine_->device();
    require_waiting(device, stream, "fetch a shape tensor. Give its values with set_input_values instead.");
    device.copy(values.data(), input.address, values.size(), stream);
    device.synchronize(stream);
    take_values(index, values);
  }
}

void Context::enqueue(StreamHandle stream, bool checks_data) {
  engine_->require_weights();
  fetch_shape_tensors(stream);
  settle_shapes();
  if (!addresses_checked_) check_addresses();
  addresses_checked_ = true;
  for (Input& input : inputs_) input.target = input.address;
  const auto find_target = [this](size_t index, const Dims& shape, size_t bytes) -> void* {
    const Output& output = outputs_[index];
    if (!output.allocator) return output.address;
    void* const memory = output.allocator(shape, bytes);
    if (!memory && bytes > 0) fail("the allocator of output \"{}\" did not give {} bytes", output.info->name, bytes);
    return memory;
  };
  launch(find_target, /*on_host=*/false, checks_data, stream);
  if (!engine_->device().is_capturing(stream)) return;
  executor_.note_capture();
  for (Input& input : inputs_) input.staging.note_capture();
  for (Output& output : outputs_) output.staging.note_capture();
}

// Staging also gives an empty tensor an address that is not null.
std::byte* Context::memory_for_steps(Port& port, bool staged, StreamHandle stream) {
  staged = staged || port.bytes == 0 || !is_aligned(port.target, plan::kBufferAlignment);
  return staged ? port.staging.reserve(engine_->device(), port.bytes, stream) : port.target;
}

std::byte* Context::stage_values(size_t index, StreamHandle stream) {
  Input& input = inputs_[index];
  if (input.values_are_staged) return memory_for_steps(input, true, stream);
  Device& device = engine_->device();
  require_waiting(device, stream, "take a shape tensor's new values. Run once with these first.");
  input.staging.leave_to_graphs();
  std::byte* const memory = memory_for_steps(input, true, stream);
  device.copy(memory, shapes_.values(index).data(), input.bytes, stream);
  device.synchronize(stream);
  input.values_are_staged = true;
  return memory;
}

void Context::place_inputs(bool on_host, StreamHandle stream) {
  Device& device = engine_->device();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    if (!engine_->script_layout().is_named[input.buffer]) continue;
    if (input.has_given_values && !on_host) {
      executor_.place_input(input.buffer, stage_values(index, stream));
      continue;
    }
    if (input.info->is_shape_tensor) input.staging.leave_to_graphs();
    // Staged values go with their memory.
    if (input.staging.capacity() == 0) input.values_are_staged = false;
    std::byte* const memory = memory_for_steps(input, on_host && device.target().kind != DeviceKind::Cpu, stream);
    if (memory != input.target) device.copy(memory, input.target, input.bytes, stream);
    executor_.place_input(input.buffer, memory);
  }
}

void Context::launch(const FindTarget& find_target, bool on_host, bool checks_data, StreamHandle stream) {
  Device& device = engine_->device();
  const bool cpu = device.target().kind == DeviceKind::Cpu;
  forget_found_shapes();
  const auto place_output = [&](size_t index) {
    Output& output = outputs_[index];
    if (!output.shape) measure(output);
    output.target = static_cast<std::byte*>(find_target(index, output.shape.value(), output.bytes));
    return output.written = memory_for_steps(output, on_host && !cpu, stream);
  };
  place_inputs(on_host, stream);
  // By reference, so that the std::function allocates nothing.
  executor_.run(shapes_.sizer(), std::cref(place_output), cpu || checks_data, stream);
  for (const Output& output : outputs_) {
    if (output.written != output.target) device.copy(output.target, output.written, output.bytes, stream);
  }
}

void Context::take_inputs(std::span<const TensorView> inputs) {
  // Even if they are refused, some of the values may have been taken.
  for (Input& port : inputs_) port.values_are_staged = false;
  const std::vector<const TensorView*> ordered = shapes_.set_all(inputs);
  for (size_t index = 0; index < ordered.size(); ++index) {
    // Steps only read inputs.
    inputs_[index].target = static_cast<std::byte*>(const_cast<void*>(ordered[index]->data));
  }
}

std::vector<Tensor> Context::run(std::span<const TensorView> inputs) {
  engine_->require_weights();
  take_inputs(inputs);
  settle_shapes();

  std::vector<Tensor> results(outputs_.size());
  const auto find_target = [&](size_t index, const Dims& shape, size_t bytes) -> void* {
    results[index] = {*outputs_[index].info, std::vector<std::byte>(bytes)};
    results[index].shape = shape;
    return results[index].data.data();
  };
  Device& device = engine_->device();
  if (!stream_) stream_ = device.create_stream();
  try {
    launch(find_target, /*on_host=*/true, /*checks_data=*/true, stream_.get());
  } catch (...) {
    device.synchronize(stream_.get());  // Copies of the caller's memory may be under way.
    throw;
  }
  device.synchronize(stream_.get());
  return results;
}

}  // namespace trivet::runtime
