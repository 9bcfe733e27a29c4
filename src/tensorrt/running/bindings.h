#pragma once

#include <optional>
#include <vector>

#include "runtime/context.h"
#include "tensorrt/running/loaded_engine.h"

namespace trivet::tensorrt {

// What a context has been told of its tensors, which go by their position in LoadedEngine::ports(). It tells the native
// context only what has changed.
class Bindings {
 public:
  Bindings(const LoadedEngine& engine, runtime::Context& context);

  void set_shape(size_t port, const nvinfer1::Dims& shape);
  void set_batch(int batch);
  void set_address(size_t port, void* address);
  // From an array of bindings, in which a shape tensor that was given its values may have anything.
  void set_binding(size_t port, void* address);
  void* address(size_t port) const { return slots_[port].address; }
  // Of an output
  void set_allocator(size_t port, nvinfer1::IOutputAllocator* allocator);
  nvinfer1::IOutputAllocator* allocator(size_t port) const { return slots_[port].allocator; }
  // Of a shape tensor. They are copied, and stand until it is given an address.
  void set_values(size_t port, const int32_t* values);
  void get_values(size_t port, int32_t* values) const;

  bool lacks_shape(size_t port) const { return !slots_[port].has_shape; }
  bool lacks_values(size_t port) const;
  // Reads the shape tensors, which may have changed in place.
  void take_values();
  Dims shape(size_t port);
  Dims strides(size_t port);
  size_t most_bytes(size_t port);

  // Throws if anything is missing.
  void prepare_run(cudaStream_t stream);

 private:
  struct Slot {
    bool has_shape = true;
    Dims shape;  // Of an input, as it is shown
    void* address = nullptr;
    nvinfer1::IOutputAllocator* allocator = nullptr;
    std::vector<std::byte> values;

    // Of a shape tensor
    const std::byte* host_values() const {
      return values.empty() ? static_cast<const std::byte*>(address) : values.data();
    }
  };

  const Port& shape_tensor(size_t port) const;
  bool lacks_anything() const;
  void begin_next_run();
  void connect(size_t port);
  void* place_output(size_t port, const Dims& shape, size_t bytes);

  const LoadedEngine& engine_;
  const std::vector<Port>& ports_;
  runtime::Context& context_;
  std::vector<Slot> slots_;
  std::vector<size_t> shape_tensors_;
  int batch_ = 0;
  bool shows_last_run_ = false;
  cudaStream_t stream_ = nullptr;  // Of the run that is being queued
};

}  // namespace trivet::tensorrt
