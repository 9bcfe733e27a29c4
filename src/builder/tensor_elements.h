// The elements of a tensor in the host's memory.
#pragma once

#include "base/dtype.h"
#include "trivet/engine.h"

namespace trivet::builder {

inline int64_t length_of(const Tensor& tensor) { return std::ssize(tensor.data) / size_of(tensor.type); }

inline Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.type == type) return tensor;
  const int64_t length = length_of(tensor);
  Tensor result{TensorInfo{tensor.name, type, tensor.shape}, std::vector<std::byte>(length * size_of(type))};
  for (int64_t i = 0; i < length; ++i) {
    write_real(type, result.data.data(), i, read_real(tensor.type, tensor.data.data(), i));
  }
  return result;
}

}  // namespace trivet::builder
