// Prints how often an engine's runs allocate, on the heap or on its device, once their context exists.
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <new>

#include "trivet/engine.h"

namespace {

std::atomic<int> allocations = 0;

void* counted(size_t bytes, size_t alignment) {
  ++allocations;
  return std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

void checked(const trivet::Status& status) {
  if (status) return;
  std::cerr << status.message() << "\n";
  std::_Exit(1);
}

template <class T>
T checked(trivet::Result<T> result) {
  if (result) return *std::move(result);
  std::cerr << result.message() << "\n";
  std::_Exit(1);
}

struct Port {
  std::string name;
  trivet::Memory memory;
};

// They hold zeros, and may be used from this many bytes on.
constexpr size_t kMostOffset = 256;

std::vector<Port> ports_of(const trivet::Engine& engine, const trivet::Device& device, trivet::Stream& stream) {
  std::vector<Port> ports;
  for (const auto& tensors : {engine.inputs(), engine.outputs()}) {
    for (const trivet::TensorInfo& tensor : tensors) {
      size_t bytes = size_of(tensor.type);
      for (const int64_t size : tensor.shape) bytes *= size;
      const std::vector<std::byte> zeros(bytes + kMostOffset);
      ports.push_back({tensor.name, checked(device.allocate(zeros.size()))});
      checked(stream.copy(ports.back().memory.get(), zeros.data(), zeros.size()));
      checked(stream.synchronize());
    }
  }
  return ports;
}

}  // namespace

// The other forms call these.
void* operator new(size_t bytes) { return counted(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t alignment) { return counted(bytes, static_cast<size_t>(alignment)); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const trivet::Device plain = checked(trivet::Engine::open_device_for(argv[1]));
  const auto allocate = [&](size_t bytes) {
    ++allocations;
    return checked(plain.allocate(bytes));
  };
  const auto device = checked(trivet::Engine::open_device_for(argv[1], {.cpu_threads = 2, .allocator = allocate}));
  const auto engine = checked(trivet::Engine::load(argv[1], device, {.safe = std::nullopt}));
  trivet::Stream stream = checked(device.create_stream());
  const std::vector<Port> ports = ports_of(engine, plain, stream);
  trivet::Context context = checked(engine.create_context());

  allocations = 0;
  // Memory that stays, that moves, and that no kernel can use as it is.
  for (const size_t offset : {size_t{0}, size_t{0}, kMostOffset, size_t{8}, size_t{0}}) {
    for (const Port& port : ports) checked(context.set_address(port.name, port.memory.get() + offset));
    checked(context.enqueue(stream.handle()));
    checked(stream.synchronize());
  }
  const int count = allocations;
  std::cout << count << "\n";
}
