#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "shape/shape.h"

namespace trivet::lower {

// A tensor in a buffer. The offset and strides count elements.
struct View {
  plan::BufferId buffer = 0;
  DType type = DType::Float32;
  Shape shape;
  std::vector<Dim> strides;
  Dim offset;

  Dim at(std::span<const Dim> index) const { return offset + dot(index, strides); }
  plan::Address address() const { return {buffer, offset}; }
};

// The position in a buffer of the element with these coordinates, for layouts that strides cannot describe.
using Placement = std::function<Dim(std::span<const Dim> index)>;

// Whether the last axis is contiguous, and each row along it starts at a multiple of `alignment` bytes.
bool has_aligned_rows(const View& view, int alignment);

// The one distance between consecutive rows, if all axes but the last can be walked as a single axis.
std::optional<Dim> row_pitch(const View& view);

// Axes of size 1 have no stride of their own; this gives them one that any kernel accepts.
View with_plain_strides(View view, int alignment);

}  // namespace trivet::lower
