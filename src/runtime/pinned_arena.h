#pragma once

#include <cstddef>
#include <map>
#include <mutex>

#include "runtime/device.h"

namespace trivet::runtime {

// Lends out pieces of one block of pinned memory, since pinning takes milliseconds and unpinning waits for the device.
// Any thread may call it, and it must outlive what it lends.
class PinnedArena {
 public:
  PinnedArena(Device& device, size_t bytes);

  // Ordinary host memory if no piece that large is free.
  Memory borrow(size_t bytes);

 private:
  std::byte* take(size_t bytes);
  void give_back(std::byte* start, size_t bytes);

  Memory memory_;
  std::mutex mutex_;
  std::map<std::byte*, size_t> free_;  // Sizes by address. No two touch.
};

}  // namespace trivet::runtime
