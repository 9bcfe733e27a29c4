// The types that an engine computes in, and those of its inputs and outputs. See docs/precision.md.
#pragma once

#include <cstdint>
#include <optional>

#include "trivet/types.h"

namespace trivet {

// What the operands of convolutions and matrix products are. Sums are FP32 in each, or INT32 for INT8. Portable engines
// store these numbers.
enum class Precision : uint8_t { FP32, TF32, FP16, BF16, INT8, FP8 };

// What becomes of the precisions and types that are asked for single layers.
enum class PrecisionConstraints : uint8_t {
  None,    // They are ignored.
  Prefer,  // One that cannot be had is a warning, and the accuracy guard may raise them.
  Obey,    // One that cannot be had is an error.
};

// The order of an image's elements in memory. A number is the multiple that its channels are padded to.
enum class TensorFormat : uint8_t { Linear, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, HWC16, DHWC };

// How the caller holds an input or an output.
struct IoFormat {
  std::optional<DType> type;  // The model's, if none. Int8 in place of a float counts in steps of its range / 127.
  TensorFormat format = TensorFormat::Linear;
};

}  // namespace trivet
