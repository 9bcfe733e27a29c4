#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "trivet/status.h"
#include "trivet/types.h"

namespace trivet {

enum class DeviceKind : uint8_t { Cpu, Cuda };

enum class MemoryKind : uint8_t {
  Device,
  PinnedHost,  // Host memory that the device copies to and from without blocking.
};

// Owns memory on a device. Copies share it.
using Memory = std::shared_ptr<std::byte>;

// Gives device memory that is aligned to 256 bytes, or null. Any thread may call it. The memory is released only when
// the device has finished with it.
using Allocator = std::function<Memory(size_t bytes)>;

struct DeviceOptions {
  // "cpu", "cuda" (GPU 0) or a GPU's index. "auto" is the GPU if the machine has one, else the CPU. "current" is the
  // GPU of this thread's CUDA context, as after cudaSetDevice, or GPU 0 if it has none.
  std::string name = "auto";
  // Threads for work on the CPU; 0 is every core that the process's affinity and CPU quota allow.
  int cpu_threads = 0;
  // Hears from everything that is built or loaded for this device.
  Logger logger;
  // In place of `name`: "cpu", or an architecture such as "sm_90", which needs neither a GPU nor a driver. Engines for
  // such an absent GPU can be built, loaded, refitted and saved, but not run.
  std::string target;
  // In place of the device's own.
  Allocator allocator;
};

// A point in a stream's work.
class Event {
 public:
  Status synchronize() const;
  // Both events must have completed.
  Result<double> milliseconds_since(const Event& earlier) const;

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

// An ordered queue of work. On the CPU each piece is done before its call returns.
class Stream {
 public:
  StreamHandle handle() const;
  // Between any two of host and device memory.
  Status copy(void* to, const void* from, size_t bytes);
  Status record(Event& event);
  Status synchronize();

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

// The processor that engines are built for and run on. Like every class here it is a shared handle: copies are cheap,
// and objects may be released in any order.
class Device {
 public:
  static Result<Device> open(const DeviceOptions& options = {});

  DeviceKind kind() const;
  // False for a GPU that is only a target.
  bool is_present() const;
  // For people, such as "GPU 0: NVIDIA H100 80GB HBM3 (sm_90)".
  std::string description() const;

  Result<Memory> allocate(size_t bytes, MemoryKind kind = MemoryKind::Device) const;
  Result<Stream> create_stream() const;
  Result<Event> create_event() const;

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace trivet
