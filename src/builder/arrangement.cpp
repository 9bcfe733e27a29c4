#include "builder/arrangement.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"

namespace trivet::builder {

Shape Arrangement::arranged(Shape shape) const {
  const auto channels = shape.begin() + channel_axis(shape.size());
  *channels = blocked ? ceil_div(*channels, lanes) : round_up(*channels, lanes);
  if (blocked) {
    shape.emplace_back(lanes);
  } else {
    std::rotate(channels, channels + 1, shape.end());
  }
  return shape;
}

Arrangement arrangement_of(TensorFormat format) {
  switch (format) {
    case TensorFormat::CHW2: return {"chw2", 2, 2, true};
    case TensorFormat::CHW4: return {"chw4", 2, 4, true};
    case TensorFormat::CHW16: return {"chw16", 2, 16, true};
    case TensorFormat::CHW32: return {"chw32", 2, 32, true};
    case TensorFormat::CDHW32: return {"cdhw32", 3, 32, true};
    case TensorFormat::HWC: return {"hwc", 2, 1, false};
    case TensorFormat::HWC8: return {"hwc8", 2, 8, false};
    case TensorFormat::HWC16: return {"hwc16", 2, 16, false};
    case TensorFormat::DHWC: return {"dhwc", 3, 1, false};
    case TensorFormat::DHWC8: return {"dhwc8", 3, 8, false};
    case TensorFormat::Linear: break;
  }
  fail("format {} is unknown", static_cast<int>(format));
}

Dims PortLayout::logical(Dims in_memory) const {
  if (format == TensorFormat::Linear) return in_memory;
  const Arrangement layout = arrangement_of(format);
  if (layout.blocked) in_memory.pop_back();
  const auto axis = in_memory.begin() + layout.channel_axis(in_memory.size());
  if (!layout.blocked) std::rotate(axis, in_memory.end() - 1, in_memory.end());
  if (layout.lanes > 1) *axis = channels;
  return in_memory;
}

Dims PortLayout::in_memory(Dims logical) const {
  if (format == TensorFormat::Linear) return logical;
  const Arrangement layout = arrangement_of(format);
  const int axis = layout.channel_axis(logical.size());
  if (axis < 0 || (layout.lanes > 1 && logical[axis] != channels)) {
    fail("the shape {} does not have the channels of this {} tensor", to_string(logical), layout.name);
  }
  return evaluate(layout.arranged(to_shape(logical)), {});
}

void note_layout(Annotations& annotations, const std::string& port, TensorFormat format, const Shape& logical) {
  if (format == TensorFormat::Linear) return;
  const Dim& channels = logical[arrangement_of(format).channel_axis(logical.size())];
  annotations["format/" + port] =
      formatted("{} {}", static_cast<int>(format), channels.is_constant() ? channels.value() : -1);
}

PortLayout layout_of(const Annotations& annotations, const TensorInfo& port) {
  const auto note = annotations.find("format/" + port.name);
  if (note == annotations.end()) return {};
  PortLayout layout;
  int number = 0;
  std::istringstream(note->second) >> number >> layout.channels;
  layout.format = static_cast<TensorFormat>(number);
  const Arrangement arrangement = arrangement_of(layout.format);
  if (arrangement.channel_axis(port.shape.size()) < (arrangement.blocked ? 1 : 0)) {
    fail("\"{}\" has too few axes for its format, {}", port.name, arrangement.name);
  }
  return layout;
}

}  // namespace trivet::builder
