#include "lower/folded_size.h"

#include "base/error.h"

namespace trivet::lower {

void check_folded_size(std::span<const plan::Buffer> buffers) {
  constexpr double kMostGibibytes = 8, kMostGrowth = 64;
  const auto gibibytes = [](const plan::Buffer& buffer) {
    return static_cast<double>(plan::byte_size(buffer).range().min) / (1 << 30);
  };
  double held = 0, computed = 0;
  const plan::Buffer* largest = nullptr;
  for (const plan::Buffer& buffer : buffers) {
    using enum plan::BufferKind;
    if (buffer.kind == Weight || buffer.kind == Literal) held += gibibytes(buffer);
    if (buffer.kind != Packed && buffer.kind != Staging && buffer.kind != Host) continue;
    computed += gibibytes(buffer);
    if (largest == nullptr || gibibytes(buffer) > gibibytes(*largest)) largest = &buffer;
  }
  if (computed <= kMostGibibytes + kMostGrowth * held) return;
  fail(
      "the constants that are computed from the model's own would take {:.1f} GiB, of which the largest is {} {}: the "
      "limit is {} GiB plus {} times the model's own",
      computed, name_of(largest->type), to_string(largest->shape), kMostGibibytes, kMostGrowth);
}

}  // namespace trivet::lower
