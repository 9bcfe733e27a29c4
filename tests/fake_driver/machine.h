// A CUDA driver for tests, loaded through TRIVET_CUDA_DRIVER. It poses as an H100, runs no kernel, and records as a
// fault whatever a real driver would refuse or a real GPU would crash on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cuda/runtime/driver.h"

namespace fake {

using trivet::cuda::DevicePointer;
using trivet::cuda::EncodedTensorMap;
using trivet::cuda::Handle;
using trivet::cuda::ResultCode;

inline constexpr ResultCode kInvalidValue = 1, kUnknownError = 999;
inline constexpr int kSharedBytes = 232448;
// No host address is this high, so host code that touches device memory crashes.
inline constexpr DevicePointer kFirstAddress = DevicePointer{0x7e} << 56;

// How the fake NVRTC's cubins start.
inline constexpr std::string_view kUncompiled = "uncompiled";

struct Fault {
  std::string rule;
};

inline void require(bool holds, std::string_view rule) {
  if (!holds) throw Fault{std::string(rule)};
}

struct Allocation {
  size_t size = 0;
  std::unique_ptr<std::byte, void (*)(void*)> contents{nullptr, std::free};
  // The host then reads the Int64 setting "kernel_result" all through it, so every tactic agrees with its reference.
  bool seen_by_kernel = false;
};

// What a kernel's arguments point at. A plain pointer has no bytes.
struct Region {
  DevicePointer start = 0;
  uint64_t bytes = 0;
};

struct Kernel {
  Handle function = nullptr;  // Null for a library's
  std::vector<Region> regions;
};

// Also stands for its one function.
struct Module {
  std::vector<size_t> parameter_bytes;  // None are known of the fake NVRTC's kernels.
  unsigned most_threads = 1024;
  unsigned most_shared_bytes = 48 << 10;
};

struct Graph {
  std::vector<Handle> nodes;
  std::vector<std::vector<Handle>> parents;
  std::vector<Kernel> kernels;
};

struct Executable {
  Handle source = nullptr;
  Graph graph;
};

struct Stream {
  bool capturing = false;
  int capture_mode = 0;
  Graph captured;
  std::vector<Handle> last_nodes;  // What the next one follows
};

struct Event {
  bool recorded = false;
};

// Any of cuBLASLt's or cuDNN's objects. A matrix has its columns `pitch` elements apart.
struct Description {
  uint64_t rows = 0, columns = 0, pitch = 0;
  std::map<int, uint64_t> attributes;
};

struct Machine {
  std::map<std::string, int64_t, std::less<>> settings = {{"version", 13000},
                                                          {"init_result", 0},
                                                          {"gpus", 1},
                                                          {"architecture", 90},
                                                          {"memory", int64_t{80} << 30},
                                                          {"kernel_result", 0},
                                                          {"context_id", 0},
                                                          {"context_has_ended", 0},
                                                          {"module_load_result", 0},
                                                          {"fatal_error", 0},
                                                          {"nvrtc_version", 13000},
                                                          {"multiprocessors", 132},
                                                          {"shared_bytes", kSharedBytes}};
  int64_t calls_until_failure = 0;
  std::string failed_call;
  std::map<std::string, int64_t, std::less<>> calls;
  std::string faults;

  int context_retains = 0;
  uintptr_t last_handle = 0;
  std::map<Handle, std::variant<Module, Graph, Executable, Stream, Event, Description>> objects;
  DevicePointer next_address = kFirstAddress;  // Never reused, so that a stale pointer is always found.
  std::map<DevicePointer, Allocation> allocations;
  std::set<void*> pinned;
  std::set<DevicePointer> addresses_seen;  // By kernels
  bool is_busy = false;                    // A kernel has been queued since the last wait of any kind.
  std::string last_graph;                  // That was launched: a line for each node, with its parents' positions

  Handle new_handle() { return reinterpret_cast<Handle>(0x1000 + ++last_handle); }

  template <class T>
  Handle add(T object) {
    return objects.emplace(new_handle(), std::move(object)).first->first;
  }

  template <class T>
  T& get(Handle handle) {
    const auto found = objects.find(handle);
    require(found != objects.end() && std::holds_alternative<T>(found->second), "the handle is not a live one");
    return std::get<T>(found->second);
  }

  template <class T>
  void destroy(Handle handle) {
    get<T>(handle);
    objects.erase(handle);
  }

  // The default stream is null, and never captures.
  // The handles up to 2 name the default streams.
  bool is_capturing(Handle stream) { return reinterpret_cast<uintptr_t>(stream) > 2 && get<Stream>(stream).capturing; }
  // For calls that CUDA refuses while a stream is captured, unless the capture or this thread is relaxed.
  void require_no_strict_capture() const;
  // Throws unless one live allocation holds all of it.
  std::pair<const DevicePointer, Allocation>& allocation_of(Region region);
  size_t live_objects() const { return objects.size() + allocations.size() + pinned.size(); }
};

extern Machine machine;
extern std::mutex machine_mutex;
extern thread_local std::vector<Handle> context_stack;
extern thread_local int capture_mode;
extern thread_local bool is_in_call;

enum class Needs : uint8_t {
  Nothing,
  Context,
  // For calls that release or end something. They do so even when made to fail, since no caller could try again.
  Cleanup,
};

struct InCall {
  InCall() { is_in_call = true; }
  InCall(const InCall&) = delete;
  ~InCall() { is_in_call = false; }
};

// The frame of every entry point: counts the call, fails it if its turn has come, and records a Fault.
template <class Work>
ResultCode call(const char* name, Needs needs, Work work) {
  const std::lock_guard lock(machine_mutex);
  const InCall in_call;
  ++machine.calls[name];
  const bool fails = --machine.calls_until_failure == 0;
  if (fails) machine.failed_call = name;
  if (fails && needs != Needs::Cleanup) return kUnknownError;
  if (needs == Needs::Context && machine.settings["context_has_ended"] != 0) return trivet::cuda::kContextIsDestroyed;
  if (const int64_t fatal = machine.settings["fatal_error"]; needs == Needs::Context && fatal != 0)
    return static_cast<ResultCode>(fatal);
  try {
    require(needs != Needs::Context || !context_stack.empty(), "no context is current");
    work();
  } catch (const Fault& fault) {
    machine.faults += std::string(name) + ": " + fault.rule + "\n";
    return kInvalidValue;
  } catch (const std::bad_alloc&) {
    return trivet::cuda::kOutOfMemory;
  }
  return fails ? kUnknownError : 0;
}

// Runs it, or adds it to the stream's capture.
void start(Kernel kernel, Handle stream);
// Reads the entry point's parameters and launch bounds.
Module parse_cubin(const std::byte* image, std::string_view entry);
// What a tensor map of this driver's covers.
Region region_of(const EncodedTensorMap& map);

}  // namespace fake
