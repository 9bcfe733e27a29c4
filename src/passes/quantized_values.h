// Recognises quantised tensors by their arithmetic, whichever operator or pass wrote it.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "passes/precision.h"

namespace trivet::passes {

// levels - zero_point, in a wider type.
struct Centered {
  graph::Value levels;      // Of a type that is_narrow_operand
  graph::Value zero_point;  // Of the same type and rank, or null
};

// (levels - zero_point) * scale
struct Dequantized : Centered {
  graph::Value scale;  // FP32, of the same rank

  bool is_per_tensor() const;
};

// saturate(round(steps) + zero_point)
struct Saturated {
  graph::Value steps;
  graph::Value zero_point;  // As for Centered
};

std::optional<Centered> match_centered(graph::Value value);
// The value may also be cast to a float of 16 bits.
std::optional<Dequantized> match_dequantized(graph::Value value);
std::optional<Saturated> match_saturated(graph::Value value);

graph::Value centered(const Centered& parts, DType type);
graph::Value dequantized(const Dequantized& parts, DType type);
graph::Value saturated(const Saturated& parts, DType type);

// Whether a constant is positive and of a usual size, and stays so; see graph/assume.h.
bool is_scale(graph::Value value);

// Whether both are one value, but for reshapes. Two nulls are.
bool is_same_parameter(graph::Value a, graph::Value b);

// Whether each element of the node is one of its first input's, or a zero of padding: a view, a lookup, a Pad with 0,
// or a Max pool none of whose windows is empty.
bool selects_elements(graph::Value node);

// Such a node, or a Concat, as work on the levels of its dequantised inputs. Null if its inputs are not that, if a
// pool's scale may be negative, or if the scales differ between a Concat's parts or cannot move with their elements.
graph::Value move_levels(graph::Value node);

// The terms of a product's sum, or 0 if that is not a constant.
int64_t depth_of(graph::Value product);

// Whether the device has a kernel for a product like this one with an image of this type.
bool has_narrow_kernel(graph::Value product, DType image, const NarrowKernels& kernels);

// The most terms, each of 255 times 128, that an Int32 sum holds.
inline constexpr int64_t kMostIntegerDepth = 65793;

// The axes of a product's filter that its sum runs over.
std::vector<int> summed_filter_axes(graph::Value product);

// A value that has the filter's rank, and size 1 on those axes, with the axes of the product's result.
graph::Value along_outputs(graph::Value product, graph::Value per_filter);

}  // namespace trivet::passes
