#include "tensorrt/running/bindings.h"

#include <algorithm>
#include <numeric>

#include "base/aligned.h"
#include "base/dtype.h"
#include "tensorrt/conversions.h"

namespace trivet::tensorrt {
namespace {

bool is_known(const Dims& shape) { return std::ranges::count(shape, -1) == 0; }
int64_t volume(const Dims& shape) { return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

}  // namespace

Bindings::Bindings(const LoadedEngine& engine, runtime::Context& context)
    : engine_(engine), ports_(engine.ports()), context_(context) {
  for (const Port& port : ports_) {
    if (bits_of(port.info.type) < 8 && port.info.type != DType::Bool) {
      fail("\"{}\" is {}, which TensorRT packs several to a byte, and Trivet does not. Use a wider type there.",
           port.info.name, name_of(port.info.type));
    }
    // Or the program would size its buffer for the FP32 that a failed getTensorDataType gives.
    within(formatted("\"{}\"", port.name), [&] { from_native(port.info.type); });
    if (port.info.is_shape_tensor) shape_tensors_.push_back(slots_.size());
    slots_.push_back({.has_shape = !port.is_input || is_known(port.shown), .shape = port.shown});
  }
  set_batch(1);
}

void Bindings::set_shape(size_t port, const nvinfer1::Dims& shape) {
  const Port& input = ports_[port];
  Slot& slot = slots_[port];
  if (!input.is_input) fail("\"{}\" is an output, and only an input's shape can be set", input.info.name);
  begin_next_run();
  if (slot.has_shape && shape.nbDims == std::ssize(slot.shape) &&
      std::equal(shape.d, shape.d + shape.nbDims, slot.shape.begin())) {
    return;
  }
  if (engine_.has_implicit_batch())
    fail("with an implicit batch, \"{}\" is always {}", input.info.name, to_string(slot.shape));
  Dims logical = to_native(shape);
  context_.set_input_shape(input.info.name, input.layout.in_memory(logical));
  slot.shape = std::move(logical);
  slot.has_shape = true;
}

void Bindings::set_batch(int batch) {
  if (!engine_.has_implicit_batch() || (batch == batch_ && batch > 0)) return;
  if (batch < 1 || batch > engine_.max_batch()) {
    fail("the batch is {}, but must be from 1 to {}, the builder's maximum", batch, engine_.max_batch());
  }
  for (const Port& port : ports_) {
    Dims shape = port.info.shape;
    if (!port.is_input || shape.empty() || shape[0] != -1) continue;
    shape[0] = batch;
    context_.set_input_shape(port.info.name, shape);
  }
  batch_ = batch;
}

// A program that prepares each run takes an output's shape with no -1 for the size of the result to come.
void Bindings::begin_next_run() {
  if (std::exchange(shows_last_run_, false)) context_.forget_found_shapes();
}

void Bindings::set_address(size_t port, void* address) {
  if (ports_[port].is_input) begin_next_run();
  if (address != nullptr) slots_[port].values.clear();
  set_binding(port, address);
}

void Bindings::set_binding(size_t port, void* address) {
  if (std::exchange(slots_[port].address, address) != address) connect(port);
}

void Bindings::set_allocator(size_t port, nvinfer1::IOutputAllocator* allocator) {
  slots_[port].allocator = allocator;
  connect(port);
}

void Bindings::connect(size_t port) {
  const Port& tensor = ports_[port];
  const Slot& slot = slots_[port];
  if (tensor.is_input) {
    if (!tensor.info.is_shape_tensor) context_.set_input_address(tensor.position, slot.address);
  } else if (slot.allocator != nullptr || tensor.info.depends_on_data) {
    context_.set_output(tensor.position, nullptr,
                        [this, port](const Dims& shape, size_t bytes) { return place_output(port, shape, bytes); });
  } else {
    context_.set_output(tensor.position, slot.address, nullptr);
  }
}

// With no allocator, the caller has promised that the address has room for the largest result.
void* Bindings::place_output(size_t port, const Dims& shape, size_t bytes) {
  const Slot& slot = slots_[port];
  if (slot.allocator == nullptr) return slot.address;
  const char* const name = ports_[port].name.c_str();
  void* const memory = slot.allocator->reallocateOutputAsync(name, slot.address, bytes, kAllocationAlignment, stream_);
  slot.allocator->notifyShape(name, from_native(engine_.shown(ports_[port], shape)));
  return memory;
}

const Port& Bindings::shape_tensor(size_t port) const {
  const Port& input = ports_[port];
  if (!input.info.is_shape_tensor || is_float(input.info.type)) {
    fail("\"{}\" is not an input whose integers decide shapes", input.info.name);
  }
  return input;
}

void Bindings::set_values(size_t port, const int32_t* values) {
  const TensorInfo& info = shape_tensor(port).info;
  const int64_t count = volume(info.shape);
  if (values == nullptr && count > 0) fail("the values are null");
  std::vector<std::byte>& bytes = slots_[port].values;
  bytes.resize(count * size_of(info.type));
  for (int64_t i = 0; i < count; ++i) write_real(info.type, bytes.data(), i, values[i]);
}

void Bindings::get_values(size_t port, int32_t* values) const {
  const TensorInfo& info = shape_tensor(port).info;
  if (lacks_values(port)) fail("the values of \"{}\" have not been set", info.name);
  if (values == nullptr) fail("the destination is null");
  const std::byte* const bytes = slots_[port].host_values();
  for (int64_t i = 0; i < volume(info.shape); ++i) values[i] = static_cast<int32_t>(read_integer(info.type, bytes, i));
}

bool Bindings::lacks_values(size_t port) const {
  const TensorInfo& info = ports_[port].info;
  return info.is_shape_tensor && slots_[port].address == nullptr && slots_[port].values.empty() &&
         volume(info.shape) > 0;
}

bool Bindings::lacks_anything() const {
  for (size_t port = 0; port < ports_.size(); ++port) {
    if (lacks_shape(port) || lacks_values(port)) return true;
  }
  return false;
}

void Bindings::take_values() {
  for (const size_t port : shape_tensors_) {
    const TensorInfo& info = ports_[port].info;
    if (lacks_values(port)) fail("input \"{}\" is a shape tensor: give it the address of host memory first", info.name);
    const std::byte* const bytes = slots_[port].host_values();
    context_.set_input_values(info.name, {bytes, static_cast<size_t>(volume(info.shape) * size_of(info.type))});
  }
}

Dims Bindings::shape(size_t port) {
  const Port& tensor = ports_[port];
  if (tensor.is_input || is_known(tensor.shown) || lacks_anything()) return slots_[port].shape;
  take_values();
  return engine_.shown(tensor, context_.shape_so_far(tensor.position));
}

// In vectors, if the format has them.
Dims Bindings::strides(size_t port) {
  const builder::PortLayout& layout = ports_[port].layout;
  const Dims logical = shape(port);
  if (!is_known(logical)) fail("the shape of \"{}\" is not known yet", ports_[port].info.name);
  Dims sizes = layout.in_memory(logical);
  const bool is_linear = layout.format == TensorFormat::Linear;
  const auto arrangement = is_linear ? builder::Arrangement() : builder::arrangement_of(layout.format);
  if (!is_linear) sizes.back() /= arrangement.lanes;
  Dims strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  strides.resize(logical.size());
  if (!is_linear && !arrangement.blocked) {
    std::rotate(strides.begin() + arrangement.channel_axis(strides.size()), strides.end() - 1, strides.end());
  }
  return strides;
}

size_t Bindings::most_bytes(size_t port) {
  if (ports_[port].is_input) fail("\"{}\" is an input", ports_[port].info.name);
  take_values();
  return context_.most_bytes(ports_[port].position);
}

void Bindings::prepare_run(cudaStream_t stream) {
  stream_ = stream;
  take_values();
  for (size_t port = 0; port < ports_.size(); ++port) {
    const TensorInfo& info = ports_[port].info;
    if (lacks_shape(port))
      fail("input \"{}\" is {}: call setInputShape first", ports_[port].name, to_string(ports_[port].shown));
    if (slots_[port].address != nullptr || slots_[port].allocator != nullptr || info.is_shape_tensor) continue;
    if (volume(shape(port)) != 0) {
      fail("\"{}\" has no address: call setTensorAddress{} first", ports_[port].name,
           ports_[port].is_input ? "" : " or setOutputAllocator");
    }
    connect(port);
  }
  shows_last_run_ = true;
}

}  // namespace trivet::tensorrt
