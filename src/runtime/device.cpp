#include "runtime/device.h"

#include <algorithm>

#include "base/aligned.h"
#include "base/error.h"
#include "trivet/roofline.h"

namespace trivet::runtime {

PeakRates Device::peak_rates() { fail_as_absent(*this); }

Memory allocate_with(const Allocator& allocator, size_t bytes) {
  Memory memory = allocator(align_up(std::max<size_t>(bytes, 1)));
  if (!memory) fail("the caller's allocator did not give {} bytes", bytes);
  if (!is_aligned(memory.get(), kAllocationAlignment)) {
    fail("the caller's allocator gave an address that is not a multiple of {}", kAllocationAlignment);
  }
  return memory;
}

void fail_as_absent(const Device& device) {
  fail(
      "nothing can run on {}, which only stands for a GPU. Save the engine, and load it on a GPU of that architecture.",
      device.description());
}

}  // namespace trivet::runtime
