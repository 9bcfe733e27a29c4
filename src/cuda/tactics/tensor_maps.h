// Describes views to the copy engine.
#pragma once

#include "lower/view.h"

namespace trivet::cuda {

// `pitch` counts elements. A box is swizzled over its width.
inline plan::TensorMap matrix_map(const plan::Address& address, DType type, const Dim& rows, const Dim& columns,
                                  const Dim& pitch, int box_rows, int box_bytes) {
  return {.address = address,
          .sizes = {columns, rows},
          .strides = {pitch * size_of(type)},
          .box = {box_bytes / size_of(type), box_rows},
          .swizzle_bytes = box_bytes};
}

// A view of four axes with aligned rows. A box lies in one of its matrices, and is swizzled over its width.
inline plan::TensorMap batch_map(const lower::View& view, int box_rows, int box_bytes) {
  const int size = size_of(view.type);
  plan::TensorMap map{.address = view.address(),
                      .sizes = {view.shape.rbegin(), view.shape.rend()},
                      .box = {box_bytes / size, box_rows, 1, 1},
                      .swizzle_bytes = box_bytes};
  for (const int axis : {2, 1, 0}) map.strides.push_back(view.shape[axis] == 1 ? 0 : view.strides[axis] * size);
  return map;
}

// The copy engine rounds FP32 operands; the tensor cores alone would truncate them.
inline plan::TensorMap for_tensor_cores(plan::TensorMap map, DType type) {
  map.round_to_tf32 = type == DType::Float32;
  return map;
}

}  // namespace trivet::cuda
