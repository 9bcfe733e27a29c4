// The magnitudes that one tensor takes over all the samples, in a fixed amount of memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace trivet::builder {

// Its bins span a power of two, and merge in pairs when that must double. So it does not depend on the order of the
// values, or on how they are split into batches.
class Histogram {
 public:
  // What is not finite is only noted.
  void add(std::span<const float> values);

  bool saw_nan() const { return saw_nan_; }
  bool saw_infinity() const { return saw_infinity_; }

  // Three choices of a range. Each is 0 if all the values were.
  float largest() const { return largest_; }
  // What this many in a hundred of the values that are not 0 stay within.
  float percentile(double percent) const;
  // That which loses the least information, by the Kullback-Leibler divergence, when it is split into 8 bits' levels.
  float least_divergent() const;

 private:
  void widen_for(float magnitude);
  float upper_edge(size_t bin) const;

  std::vector<uint64_t> counts_;  // Of the values that are not 0
  int exponent_ = 0;              // They are below 2 to this power.
  float largest_ = 0;
  bool saw_negative_ = false, saw_nan_ = false, saw_infinity_ = false;
};

}  // namespace trivet::builder
