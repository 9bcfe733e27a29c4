// Stretching and shrinking a tensor's axes.
#pragma once

#include <vector>

#include "ops/interpolation.h"

namespace trivet::ops {

// Where element i of a result of m elements lies among the n of its source.
enum class Alignment : uint8_t {
  Centers,         // (i + 0.5) / scale - 0.5
  CentersOrFirst,  // Likewise, but 0 if m is 1
  CentersOfWhole,  // As Centers, and what rounding m cuts off is shared between both ends
  ShiftedCenters,  // (i + 0.5) / scale
  Starts,          // i / scale
  Corners,         // i * (n - 1) / (m - 1)
  Region,          // As Corners, from `start` to `end`
};

// How Nearest chooses.
enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, UpIfShrinking };

struct ResizedAxis {
  int axis;
  Dim size;
  Value scale = nullptr;  // A float scalar within half an element of size / length. Null means just that.
  Value start = nullptr, end = nullptr;  // For Alignment::Region: float scalars, as fractions of the axis
};

struct Resize {
  Filter filter;
  Alignment alignment = Alignment::Centers;
  Rounding rounding = Rounding::HalfDown;
  bool antialias = false;        // Widens the filter on axes that shrink.
  bool exclude_outside = false;  // Otherwise the edges repeat.
  double outside = 0;            // For the part of a Region that is not in the tensor
};

// floor(length * scale + offset), in FP32 as other runtimes have it: 10 * 0.7 is 7 there, but less in FP64.
Dim scaled_size(const Dim& length, Value scale, double offset = 0);

// Linear interpolation truncates integers, unless it is antialiased. All else rounds and saturates them.
Value resize(Value x, std::vector<ResizedAxis> axes, const Resize& options);

}  // namespace trivet::ops
