// What the runtime needs from a processor. cpu/runtime and cuda/runtime implement it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/thread_pool.h"
#include "plan/plan.h"
#include "trivet/device.h"

namespace trivet {
struct PeakRates;
}

namespace trivet::runtime {

// Actions made ready for one choice of the symbols. One thread at a time.
class Sequence {
 public:
  virtual ~Sequence() = default;
  // `buffers` holds an address for each BufferId that the actions use; addresses may differ from run to run.
  virtual void run(std::span<std::byte* const> buffers, StreamHandle stream) = 0;
};

// A plan's code, loaded. It must outlive its sequences, and the plan must outlive it.
class Module {
 public:
  virtual ~Module() = default;
  virtual std::unique_ptr<Sequence> prepare(std::span<const plan::Action* const> actions,
                                            std::span<const int64_t> symbols) const = 0;
};

class Event {
 public:
  virtual ~Event() = default;
  virtual void record(StreamHandle stream) = 0;
  virtual void synchronize() const = 0;
  virtual double milliseconds_since(const Event& earlier) const = 0;
};

// Any thread may call it. What it hands out stays valid after the device is released.
class Device {
 public:
  virtual ~Device() = default;

  virtual const plan::Target& target() const = 0;
  virtual std::string description() const = 0;
  // False for a GPU that is only a target. It holds no weights, loads no module and runs nothing.
  virtual bool is_present() const { return true; }
  // Only of one that is present.
  virtual PeakRates peak_rates();
  // The host's threads: they run a CPU's steps, and every device's recipes.
  virtual ThreadPool& pool() = 0;

  // Aligned to 256 bytes. Releasing it waits for work that still uses it.
  virtual Memory allocate(size_t bytes, MemoryKind kind) = 0;
  // Between any two of host and device memory. Host memory must stay as it is until the stream is synchronised.
  virtual void copy(void* to, const void* from, size_t bytes, StreamHandle stream) = 0;

  // get() is the StreamHandle.
  virtual std::shared_ptr<void> create_stream() = 0;
  virtual void synchronize(StreamHandle stream) = 0;
  // Whether the caller is recording the stream's work in a graph, so that it cannot be waited for.
  virtual bool is_capturing(StreamHandle stream) = 0;
  // Waits for every stream.
  virtual void synchronize_all() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  // Of the caller's own: a CUevent or cudaEvent_t. The CPU ignores it.
  virtual void record_event(void* /*event*/, StreamHandle /*stream*/) {}

  // For code that finds the device by itself, as a plugin does: a GPU's context is current while `work` runs.
  virtual void as_current(const std::function<void()>& work) { work(); }

  // It leaves the plan's plugins alone, and cannot prepare their calls; see runtime/plugin_steps.h.
  virtual std::unique_ptr<Module> load(const plan::Plan& plan) = 0;
};

// Throws unless the allocator gives what Device::allocate promises.
Memory allocate_with(const Allocator& allocator, size_t bytes);

[[noreturn]] void fail_as_absent(const Device& device);

}  // namespace trivet::runtime
