#include "lower/view.h"

#include <algorithm>

namespace trivet::lower {

bool has_aligned_rows(const View& view, int alignment) {
  const int size = size_of(view.type);
  if (view.shape.back() != 1 && view.strides.back() != 1) return false;
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    const Dim& stride = view.strides[axis];
    if (view.shape[axis] == 1) continue;
    // Broadcast and reversed axes are left out, for kernels take strides to be positive.
    if (stride == 0 || stride.range().min < 0 || !provably_multiple(stride * size, alignment)) return false;
  }
  return provably_multiple(view.offset * size, alignment);
}

std::optional<Dim> row_pitch(const View& view) {
  std::optional<Dim> pitch;
  Dim rows = 1;
  for (size_t axis = view.shape.size() - 1; axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (!pitch) pitch = view.strides[axis];
    if (view.strides[axis] != *pitch * rows) return std::nullopt;
    rows *= view.shape[axis];
  }
  return pitch ? pitch : view.strides[view.shape.size() - 2];
}

View with_plain_strides(View view, int alignment) {
  view.strides.back() = 1;
  for (size_t axis = view.shape.size() - 1; axis-- > 0;) {
    if (view.shape[axis] != 1) continue;
    view.strides[axis] =
        round_up(view.strides[axis + 1] * view.shape[axis + 1], std::max(1, alignment / size_of(view.type)));
  }
  return view;
}

}  // namespace trivet::lower
