#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "runtime/device.h"

namespace trivet::runtime {

// Throws if the stream is being captured, since it then cannot be waited for. `why` completes "it must wait to".
void require_waiting(Device& device, StreamHandle stream, std::string_view why);

// Device memory that only grows. `stream` is the one that uses it.
class Scratch {
 public:
  // Never null. Growing forgets the contents.
  std::byte* reserve(Device& device, size_t bytes, StreamHandle stream) {
    return memory_ && bytes <= capacity_ ? memory_.get() : grow(device, bytes, 0, stream);
  }
  // The same, but the first `kept` bytes stay.
  std::byte* extend(Device& device, size_t bytes, size_t kept, StreamHandle stream) {
    return memory_ && bytes <= capacity_ ? memory_.get() : grow(device, bytes, kept, stream);
  }
  size_t capacity() const { return capacity_; }

  // A CUDA graph of the caller's has this address, so the memory must stay when it is outgrown.
  void note_capture() { is_captured_ = memory_ != nullptr; }
  // If so, the graph keeps the contents too, and the next to reserve gets other memory.
  void leave_to_graphs();

 private:
  std::byte* grow(Device& device, size_t bytes, size_t kept, StreamHandle stream);

  Memory memory_;
  size_t capacity_ = 0;
  bool is_captured_ = false;
  std::vector<Memory> left_;
};

}  // namespace trivet::runtime
