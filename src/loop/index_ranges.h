// Where a program's indices may point, once its symbols have values.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "loop/program.h"

namespace trivet::loop {

class IndexRanges {
 public:
  // `extents` has one for each variable. Both must outlive it.
  IndexRanges(std::span<const int64_t> symbols, std::span<const int64_t> extents);

  // Throws if the index may divide by less than 0, or a part of its sum may pass `most` on either side.
  void check_magnitude(const Dim& index, int64_t most) const;

  enum class Reach : uint8_t { Inside, Outside, Unknown };
  // Whether the index is from 0 to below `elements` wherever all the bounds hold.
  Reach reach(const Dim& index, std::span<const Bound> bounds, int64_t elements) const;

  // With the symbols' values, and the true range of each variable.
  Dim bound(const Dim& index) const;

 private:
  std::span<const int64_t> symbols_, extents_;
  std::vector<Range> variables_;
};

}  // namespace trivet::loop
