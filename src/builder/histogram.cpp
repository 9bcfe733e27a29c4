#include "builder/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace trivet::builder {
namespace {

constexpr int kBinBits = 14;
constexpr size_t kBins = size_t{1} << kBinBits;
constexpr int kLeastExponent = -100;  // So that bins per unit fit a float
constexpr uint32_t kSignBit = 0x80000000, kInfinityBits = 0x7f800000;

// The divergence is measured on about as many bins as in TensorRT.
constexpr size_t kMostCoarseBins = 2048;
// Spikes, such as those of an image's plain background, and sparse tails both make the divergence favour ranges that
// are far too small. So it may clip no more than a thousandth of the values.
constexpr double kLeastPercentKept = 99.9;

// Between P, the first `kept` bins with all the others added to the last, and Q, those bins as `levels` levels show
// them: each level's count is spread evenly over its bins that are not empty. From Migacz, "8-bit inference with
// TensorRT", GTC 2017.
double divergence(std::span<const double> bins, size_t kept, size_t levels) {
  const double inside = std::accumulate(bins.begin(), bins.begin() + static_cast<ptrdiff_t>(kept), 0.0);
  const double clipped = std::accumulate(bins.begin() + static_cast<ptrdiff_t>(kept), bins.end(), 0.0);
  const auto p_at = [&](size_t bin) { return bins[bin] + (bin + 1 == kept ? clipped : 0); };
  double sum = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept / levels, end = (level + 1) * kept / levels;
    double count = 0, occupied = 0;
    for (size_t bin = first; bin < end; ++bin) {
      count += bins[bin];
      occupied += p_at(bin) > 0 ? 1 : 0;
    }
    if (occupied > 0 && count == 0) return std::numeric_limits<double>::infinity();
    for (size_t bin = first; bin < end; ++bin) {
      const double p = p_at(bin) / (inside + clipped);
      if (p > 0) sum += p * std::log(p * inside * occupied / count);
    }
  }
  return sum;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  // Magnitudes are ordered as their bits are, and loops over integers vectorise.
  uint32_t top = 0, highest = 0;
  for (const float value : values) {
    top = std::max(top, std::bit_cast<uint32_t>(value) & ~kSignBit);
    highest = std::max(highest, std::bit_cast<uint32_t>(value));
  }
  if (top >= kInfinityBits) {
    (top == kInfinityBits ? saw_infinity_ : saw_nan_) = true;
    std::vector<float> finite(values.begin(), values.end());
    std::erase_if(finite, [](float value) { return !std::isfinite(value); });
    return add(finite);
  }
  if (top == 0) return;
  saw_negative_ |= highest > kSignBit;
  widen_for(std::bit_cast<float>(top));

  // After a ReLU half the values are 0, at random. They are counted in a spread of spare bins, as a branch would be
  // mispredicted and one bin would make each step wait for the last.
  constexpr size_t kSpareBins = 8;
  counts_.resize(kBins + kSpareBins);
  const float bins_per_unit = std::ldexp(1.0F, kBinBits - exponent_);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t is_zero = (std::bit_cast<uint32_t>(values[i]) & ~kSignBit) == 0 ? 1 : 0;
    ++counts_[static_cast<int>(std::abs(values[i]) * bins_per_unit) + is_zero * (kBins + i % kSpareBins)];
  }
  counts_.resize(kBins);
}

void Histogram::widen_for(float magnitude) {
  largest_ = std::max(largest_, magnitude);
  const int exponent = std::max(std::ilogb(largest_) + 1, kLeastExponent);
  const int doublings = std::min(exponent - exponent_, kBinBits);
  exponent_ = exponent;
  if (counts_.empty() || doublings == 0) return;
  for (size_t bin = 1; bin < kBins; ++bin) {
    const uint64_t count = std::exchange(counts_[bin], 0);
    counts_[bin >> doublings] += count;
  }
}

float Histogram::upper_edge(size_t bin) const {
  return static_cast<float>(std::min<double>(std::ldexp(bin + 1, exponent_ - kBinBits), largest_));
}

float Histogram::percentile(double percent) const {
  const double wanted =
      static_cast<double>(std::accumulate(counts_.begin(), counts_.end(), uint64_t{0})) * percent / 100;
  uint64_t within = 0;
  for (size_t bin = 0; bin < counts_.size(); ++bin) {
    within += counts_[bin];
    if (static_cast<double>(within) >= wanted) return upper_edge(bin);
  }
  return largest_;
}

float Histogram::least_divergent() const {
  if (counts_.empty()) return 0;
  const auto bin_of = [&](float magnitude) { return static_cast<size_t>(std::ldexp(magnitude, kBinBits - exponent_)); };
  const size_t last = bin_of(largest_);
  const size_t merged = last / kMostCoarseBins + 1;
  std::vector<double> bins(last / merged + 1);
  for (size_t bin = 0; bin <= last; ++bin) bins[bin / merged] += static_cast<double>(counts_[bin]);
  // Whatever the range is, what is next to nothing becomes 0, so a spike there says nothing about it.
  if (bins.size() > 1) bins[0] = std::min(bins[0], bins[1]);

  const size_t levels = saw_negative_ ? 128 : 256;
  const size_t fewest = std::max(levels, bin_of(percentile(kLeastPercentKept)) / merged + 1);
  size_t best = bins.size();
  double least = std::numeric_limits<double>::infinity();
  // Steps of under 1% keep the search short.
  for (size_t kept = bins.size(); kept >= fewest; kept -= kept / 128) {
    const double lost = divergence(bins, kept, levels);
    if (lost < least) best = kept;
    least = std::min(least, lost);
  }
  return upper_edge(best * merged - 1);
}

}  // namespace trivet::builder
