#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "conversions.h"
#include "trivet/engine.h"

namespace trivet {

// Each output's bytes and shape
using Outputs = std::vector<std::pair<nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>, Dims>>;

// The arrays take over the tensors' memory.
inline Outputs to_arrays(std::vector<Tensor> tensors) {
  Outputs outputs;
  for (Tensor& tensor : tensors) {
    using Storage = std::vector<std::byte>;
    auto owned = std::make_unique<Storage>(std::move(tensor.data));
    owned->reserve(1);  // An empty array needs an address too.
    Storage& storage = *owned;
    const nb::capsule owner(owned.release(), [](void* pointer) noexcept { delete static_cast<Storage*>(pointer); });
    outputs.push_back({{storage.data(), {storage.size()}, owner}, std::move(tensor.shape)});
  }
  return outputs;
}

}  // namespace trivet
