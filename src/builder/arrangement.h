// How each TensorFormat orders an image's elements, and what an engine keeps to tell its caller so.
#pragma once

#include <string>
#include <string_view>

#include "shape/shape.h"
#include "trivet/precision.h"

namespace trivet::builder {

// The channels are the axis before the spatial ones, and are padded to a multiple of `lanes`. They go last: all of
// them, or, if `blocked`, those of each block.
struct Arrangement {
  std::string_view name;
  int spatial_axes;
  int64_t lanes;
  bool blocked;

  int channel_axis(size_t rank) const { return static_cast<int>(rank) - spatial_axes - 1; }

  Shape arranged(Shape shape) const;
};

// Of any format but Linear.
Arrangement arrangement_of(TensorFormat format);

// A port's format. The engine's own shapes are those in memory, and the model's are logical.
struct PortLayout {
  TensorFormat format = TensorFormat::Linear;
  int64_t channels = -1;  // Before padding, if the format pads them

  Dims logical(Dims in_memory) const;
  // Throws if the shape has other channels.
  Dims in_memory(Dims logical) const;
};

void note_layout(Annotations& annotations, const std::string& port, TensorFormat format, const Shape& logical);
// Throws if what was noted does not fit the port.
PortLayout layout_of(const Annotations& annotations, const TensorInfo& port);

}  // namespace trivet::builder
