// The fake's state, and the functions through which tests steer and question it.
#include "fake_driver/machine.h"

namespace fake {

Machine machine;
std::mutex machine_mutex;
thread_local std::vector<Handle> context_stack;
thread_local int capture_mode = 0;
thread_local bool is_in_call = false;

std::pair<const DevicePointer, Allocation>& Machine::allocation_of(Region region) {
  auto found = allocations.upper_bound(region.start);
  require(found != allocations.begin(), "an address is not in device memory");
  --found;
  require(region.start + region.bytes <= found->first + found->second.size, "an access is not in a live allocation");
  return *found;
}

void Machine::require_no_strict_capture() const {
  for (const auto& [handle, object] : objects) {
    const auto* stream = std::get_if<Stream>(&object);
    const bool is_strict =
        stream != nullptr && stream->capturing && stream->capture_mode != trivet::cuda::kRelaxedCapture;
    require(!is_strict || capture_mode == trivet::cuda::kRelaxedCapture, "it spoils a capture");
  }
}

extern "C" {

// Handles and addresses go on counting, so that nothing left from before is mistaken for something new.
void fake_reset() { machine = {.last_handle = machine.last_handle, .next_address = machine.next_address}; }

void fake_set(const char* setting, int64_t value) { machine.settings.at(setting) = value; }

// 1 is the next call, and 0 is none.
void fake_fail_call(int64_t turn) {
  machine.calls_until_failure = turn;
  machine.failed_call.clear();
}

const char* fake_failed_call() { return machine.failed_call.c_str(); }

// One line for each.
const char* fake_faults() { return machine.faults.c_str(); }

int64_t fake_calls(const char* name) { return machine.calls[name]; }

// The times of kernels then repeat from the start.
void fake_forget_calls() {
  const InCall in_call;
  machine.calls.clear();
}

int64_t fake_live_objects() { return static_cast<int64_t>(machine.live_objects() + context_stack.size()); }

// A real driver does not use the program's operator new, so a test that replaces it must spare this one's calls.
bool fake_is_in_call() { return is_in_call; }

bool fake_is_busy() { return machine.is_busy; }

const char* fake_last_graph() { return machine.last_graph.c_str(); }

// So that a copy of this library can pose as an NVRTC that compiles nothing.
int nvrtcVersion(int* major, int* minor) {
  ++machine.calls[__func__];
  const auto version = static_cast<int>(machine.settings["nvrtc_version"]);
  *major = version / 1000, *minor = version % 1000 / 10;
  return 0;
}

bool fake_kernel_saw(DevicePointer address) { return machine.addresses_seen.contains(address); }

void fake_forget_addresses() { machine.addresses_seen.clear(); }

// Of the contents of every live allocation, in order (FNV-1a).
uint64_t fake_memory_hash() {
  uint64_t hash = 0xcbf29ce484222325;
  for (const auto& [address, allocation] : machine.allocations) {
    for (size_t i = 0; i < allocation.size; ++i) {
      hash = (hash ^ static_cast<uint8_t>(allocation.contents.get()[i])) * 0x100000001b3;
    }
  }
  return hash;
}

}  // extern "C"

}  // namespace fake
