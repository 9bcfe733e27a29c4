#include "faults/failing_heap.h"

#include <execinfo.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>
#include <set>

namespace trivet::testing {
namespace {

struct Heap {
  std::atomic<int64_t> asked = 0, blocks = 0, failing = kNever;
  std::atomic<bool> stays_full = false, notes_call_sites = false;
} heap;

// The fake CUDA driver's, once it is loaded.
bool (*is_in_driver)() = [] { return false; };
int64_t (*driver_objects)() = [] { return int64_t{0}; };

thread_local bool is_noting = false;

bool is_spared() { return is_noting || is_in_driver(); }

struct CallSites {
  // Three frames are this file's, and the next one or two are often a container's.
  using Callers = std::array<void*, 6>;

  std::mutex mutex;
  std::set<Callers> known;
  std::vector<int64_t> first_allocations;
};

CallSites& call_sites() {
  static auto* const sites = new CallSites;  // Never destroyed: its memory is not counted.
  return *sites;
}

void note_call_site(int64_t allocation) {
  is_noting = true;
  CallSites::Callers callers{};
  backtrace(callers.data(), callers.size());
  CallSites& sites = call_sites();
  const std::lock_guard lock(sites.mutex);
  if (sites.known.insert(callers).second) sites.first_allocations.push_back(allocation);
  is_noting = false;
}

void* allocate(size_t bytes, size_t alignment) noexcept {
  if (!is_spared()) {
    const int64_t allocation = heap.asked++, failing = heap.failing;
    if (heap.notes_call_sites) note_call_site(allocation);
    if (failing != kNever && (heap.stays_full ? allocation >= failing : allocation == failing)) return nullptr;
    ++heap.blocks;
  }
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void release(void* memory) {
  if (memory != nullptr && !is_spared()) --heap.blocks;
  std::free(memory);
}

}  // namespace

void break_heap(int64_t allocation, bool stays_full) {
  heap.asked = 0;
  heap.stays_full = stays_full;
  heap.failing = allocation;
}

int64_t mend_heap() {
  heap.failing = kNever;
  return heap.asked;
}

void start_noting_call_sites() { heap.notes_call_sites = true; }

std::vector<int64_t> stop_noting_call_sites() {
  heap.notes_call_sites = false;
  std::vector<int64_t> allocations = call_sites().first_allocations;
  call_sites().first_allocations.clear();
  return allocations;
}

void watch_fake_driver() {
  is_in_driver = of_fake_driver<bool()>("fake_is_in_call");
  driver_objects = of_fake_driver<int64_t()>("fake_live_objects");
}

HeldMemory held_memory() { return {heap.blocks, driver_objects()}; }

}  // namespace trivet::testing

using trivet::testing::allocate;
using trivet::testing::or_throw;
using trivet::testing::release;

void* operator new(size_t bytes) { return or_throw(allocate(bytes, alignof(std::max_align_t))); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(bytes, alignof(std::max_align_t));
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  return or_throw(allocate(bytes, static_cast<size_t>(alignment)));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { release(memory); }
