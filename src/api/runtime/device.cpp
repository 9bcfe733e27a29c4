#include "trivet/device.h"

#include <charconv>

#include "api/runtime/internals.h"
#include "base/log.h"
#include "cpu/runtime/cpu_device.h"
#include "cuda/runtime/absent_gpu.h"
#include "cuda/runtime/cuda_device.h"
#include "runtime/queued_device.h"
#include "trivet/roofline.h"
#include "trivet/streams.h"

namespace trivet {

using api::guarded;

struct Event::State {
  static constexpr std::string_view kName = "Event";
  std::shared_ptr<runtime::Device> device;
  std::unique_ptr<runtime::Event> event;
  bool recorded = false;
};

struct Stream::State {
  static constexpr std::string_view kName = "Stream";
  std::shared_ptr<runtime::Device> device;
  std::shared_ptr<void> stream;
};

namespace {

constexpr int kMostThreads = 1024;

std::optional<int> gpu_index(std::string_view name) {
  if (name == "current") return std::nullopt;
  if (name == "cuda") return 0;
  int index = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  if (error != std::errc() || end != name.data() + name.size() || index < 0) {
    fail("there is no device \"{}\". Choose \"auto\", \"cpu\", \"cuda\" or a GPU's index, such as \"1\".", name);
  }
  return index;
}

std::shared_ptr<runtime::Device> open_device(const DeviceOptions& options) {
  const int threads = options.cpu_threads;
  if (threads < 0 || threads > kMostThreads) {
    fail("cannot use {} CPU threads. Choose 1 to {}, or 0 for every allowed core.", threads, kMostThreads);
  }
  const Allocator& allocator = options.allocator;
  if (options.target == "cpu") return cpu::open_device(threads, allocator);
  if (!options.target.empty()) return cuda::open_absent_gpu(options.target, threads);
  if (options.name == "cpu") return cpu::open_device(threads, allocator);
  if (options.name == "auto")
    return cuda::gpu_present() ? cuda::open_device(0, threads, allocator) : cpu::open_device(threads, allocator);
  return cuda::open_device(gpu_index(options.name), threads, allocator);
}

// Null for a CPU.
template <class Handle>
runtime::QueuedDevice* queued_device_of(const Handle& handle) {
  return dynamic_cast<runtime::QueuedDevice*>(Internals::state(handle).device.get());
}

}  // namespace

Result<Device> Device::open(const DeviceOptions& options) {
  return guarded([&] {
    const std::shared_ptr<runtime::Device> device = open_device(options);
    const bool for_want_of_a_gpu =
        options.target.empty() && options.name == "auto" && device->target().kind == DeviceKind::Cpu;
    log(options.logger, Severity::Info, "Device: {}{}", device->description(),
        for_want_of_a_gpu ? " (there is no NVIDIA GPU)" : "");
    return Internals::make<Device>(device, options.logger);
  });
}

DeviceKind Device::kind() const { return state_ ? state_->device->target().kind : DeviceKind::Cpu; }

bool Device::is_present() const { return state_ && state_->device->is_present(); }

std::string Device::description() const { return state_ ? state_->device->description() : "no device"; }

Result<Memory> Device::allocate(size_t bytes, MemoryKind kind) const {
  return guarded([&] { return Internals::state(*this).device->allocate(bytes, kind); });
}

Result<Stream> Device::create_stream() const {
  return guarded([&] {
    const auto& device = Internals::state(*this).device;
    return Internals::make<Stream>(device, device->create_stream());
  });
}

Result<Event> Device::create_event() const {
  return guarded([&] {
    const auto& device = Internals::state(*this).device;
    return Internals::make<Event>(device, device->create_event());
  });
}

StreamHandle Stream::handle() const { return state_ ? state_->stream.get() : nullptr; }

Status Stream::copy(void* to, const void* from, size_t bytes) {
  return guarded([&] {
    runtime::Device& device = *Internals::state(*this).device;
    if (bytes == 0) return;
    if (!to || !from) fail("cannot copy {} bytes {} a null address", bytes, to ? "from" : "to");
    device.copy(to, from, bytes, handle());
  });
}

Status Stream::record(Event& event) {
  return guarded([&] {
    auto& mark = Internals::state(event);
    if (mark.device->target().kind != Internals::state(*this).device->target().kind) {
      fail("the event and the stream belong to different devices");
    }
    mark.event->record(handle());
    mark.recorded = true;
  });
}

Status Stream::synchronize() {
  return guarded([&] { Internals::state(*this).device->synchronize(handle()); });
}

Status Event::synchronize() const {
  return guarded([&] { Internals::state(*this).event->synchronize(); });
}

Result<double> Event::milliseconds_since(const Event& earlier) const {
  return guarded([&] {
    const State& start = Internals::state(earlier);
    const State& end = Internals::state(*this);
    if (start.device->target().kind != end.device->target().kind) fail("the events belong to different devices");
    if (!start.recorded || !end.recorded) fail("an event has not been recorded");
    return end.event->milliseconds_since(*start.event);
  });
}

Status wait_for(Stream& stream, const Event& event) {
  return guarded([&] {
    const auto& mark = Internals::state(event);
    if (mark.device->target().kind != Internals::state(stream).device->target().kind) {
      fail("the event and the stream belong to different devices");
    }
    if (!mark.recorded) fail("the event has not been recorded");
    if (runtime::QueuedDevice* device = queued_device_of(stream)) device->wait_for(stream.handle(), *mark.event);
  });
}

Result<Event> create_sleeping_event(const Device& device) {
  return guarded([&] {
    const auto& inner = Internals::state(device).device;
    runtime::QueuedDevice* queued = queued_device_of(device);
    return Internals::make<Event>(inner, queued != nullptr ? queued->create_sleeping_event() : inner->create_event());
  });
}

Result<Replay> capture(Stream& stream, const std::function<Status()>& work) {
  return guarded([&]() -> Replay {
    runtime::QueuedDevice* device = queued_device_of(stream);
    if (device == nullptr) fail("only a GPU's work can be captured");
    const auto launch = device->capture(stream.handle(), [&] {
      if (const Status status = work(); !status) throw Error(status.message());
    });
    return [launch](Stream& to) { return guarded([&] { launch(Internals::state(to).stream.get()); }); };
  });
}

Result<PeakRates> peak_rates(const Device& device) {
  return api::guarded([&] { return Internals::state(device).device->peak_rates(); });
}

}  // namespace trivet
