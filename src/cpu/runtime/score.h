// Applies attention's scales, masks and biases to a run of one query's scores.
#pragma once

#include <span>
#include <vector>

#include "loop/lanes.h"

namespace trivet::cpu {

// One thread's. Its registers keep what the next row needs too, such as a mask of the keys alone.
class Score {
 public:
  // The first element of an operand's run, and the distance to the next.
  struct Run {
    const std::byte* first;
    int64_t stride;
  };

  // `program` must outlive it. No run is longer than `most_keys`.
  Score(const loop::Program& program, int most_keys, Isa isa);

  // Call it whenever the operands' memory or the length of the runs may have changed.
  void forget();
  // `operands` leaves out the sums. The result is `sums` itself or a register, and has room for `most_keys`.
  float* apply(float* sums, std::span<const Run> operands, int keys);

 private:
  struct Register {
    loop::LaneFunction function = nullptr;
    loop::LoadFunction load = nullptr;
    std::vector<int64_t> lanes;
    const std::byte* loaded = nullptr;
    bool has_changed = false;
  };

  const loop::Program& program_;
  std::vector<Register> registers_;  // One for each node
  bool is_fresh_ = true;
};

}  // namespace trivet::cpu
