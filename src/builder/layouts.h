// Tensors as they lie in memory in each TensorFormat.
#pragma once

#include "graph/graph.h"
#include "trivet/precision.h"

namespace trivet::builder {

// The others throw unless this holds.
bool can_have_layout(const Shape& shape, TensorFormat format);
// The row-major shape of that memory.
Shape layout_shape(const Shape& shape, TensorFormat format);
graph::Value to_layout(graph::Value x, TensorFormat format);
graph::Value from_layout(graph::Value x, TensorFormat format, const Shape& shape);

}  // namespace trivet::builder
