// A pixel of 8-bit channels is too little work for the interpreter, which would spend its time between the taps.
#include "cpu/runtime/max_pool.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace trivet::cpu {
namespace {

constexpr int64_t kTaskBytes = 64 * 1024;  // That it reads

using Bytes16 = uint8_t __attribute__((vector_size(16)));

// Flipping the sign bit orders signed levels as unsigned ones.
template <class Lanes, int kCount>
void pool_channels(std::byte* to, const std::byte* from, const Taps& down, const Taps& across, uint8_t flip) {
  Lanes largest[kCount] = {};
  for (int64_t y = 0; y < down.count; ++y) {
    for (int64_t x = 0; x < across.count; ++x) {
      const std::byte* tap = from + (down.first + y * down.pitch + across.first + x * across.pitch);
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        Lanes levels;
        std::memcpy(&levels, tap + i * sizeof(Lanes), sizeof(Lanes));
        levels ^= flip;
        largest[i] = levels > largest[i] ? levels : largest[i];
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    const Lanes levels = largest[i] ^ flip;
    std::memcpy(to + i * sizeof(Lanes), &levels, sizeof(Lanes));
  }
}

class MaxPoolStep final : public Step {
 public:
  MaxPoolStep(Problem problem, ThreadPool& pool) : problem_(std::move(problem)), pool_(pool) {
    const Problem::Term& term = problem_.terms[0];
    task_pixels_ = std::max<int64_t>(kTaskBytes / problem_.channels / term.down.taps / term.across.taps, 1);
  }

  void run(std::span<std::byte* const> buffers, const Workspace& /*workspace*/) override {
    pool_.parallel_for(divide_up(problem_.pixels(), task_pixels_), [this, &buffers](int64_t task, int /*thread*/) {
      run_task(task, problem_.address(kResultOperand, buffers), problem_.address(kPooledOperand, buffers));
    });
  }

 private:
  void run_task(int64_t task, std::byte* result, const std::byte* images) const {
    const Problem::Term& term = problem_.terms[0];
    const int64_t channels = problem_.channels;
    const uint8_t flip = problem_.image_type == DType::Int8 ? 0x80 : 0;
    const int64_t end = std::min(problem_.pixels(), (task + 1) * task_pixels_);
    for (int64_t pixel = task * task_pixels_; pixel < end;) {
      const int64_t line = pixel / problem_.width;
      const std::byte* image = images + line / problem_.height * term.image_pitch;
      const Taps down = taps_at(term.down, line % problem_.height);
      for (int64_t x = pixel % problem_.width; x < problem_.width && pixel < end; ++x, ++pixel) {
        const Taps across = taps_at(term.across, x);
        std::byte* to = result + pixel * problem_.result_pitch;
        int64_t c = 0;
        for (; c + 64 <= channels; c += 64) pool_channels<Bytes16, 4>(to + c, image + c, down, across, flip);
        for (; c < channels && channels >= 16; c += 16) {
          const int64_t at = std::min(c, channels - 16);
          pool_channels<Bytes16, 1>(to + at, image + at, down, across, flip);
        }
        for (; c < channels; ++c) pool_channels<uint8_t, 1>(to + c, image + c, down, across, flip);
      }
    }
  }

  Problem problem_;
  ThreadPool& pool_;
  int64_t task_pixels_ = 1;
};

}  // namespace

std::unique_ptr<Step> max_pool_step(Problem problem, Processor& processor) {
  return std::make_unique<MaxPoolStep>(std::move(problem), processor.pool);
}

}  // namespace trivet::cpu
