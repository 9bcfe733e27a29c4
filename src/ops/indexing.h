// Reading and writing at positions that are data. Positions are Int64 and count from the start. Those out of range give
// some element, and touch no other memory.
#pragma once

#include <optional>
#include <vector>

#include "graph/build.h"

namespace trivet::ops {

using graph::Value;

// Integers of any type as positions: a negative one counts from the end of `extent`, which broadcasts to them.
Value from_start(Value indices, Value extent);

// The result has the positions' shape, which on the other axes is no larger than that of `x`.
Value gather_elements(Value x, int axis, Value positions);
// The last axis of `positions`, of a constant size, holds coordinates on the axes of `x` that follow the batch axes,
// which both share.
Value gather_slices(Value x, Value positions, int batch_axes);

// Add, Mul, Min or Max. With none an update replaces its target, and of several the last one wins.
using Reduction = std::optional<loop::Op>;

// The inverses of the gathers above, without batch axes.
Value scatter_elements(Reduction reduction, Value base, int axis, Value positions, Value updates);
Value scatter_slices(Reduction reduction, Value base, Value positions, Value updates);

}  // namespace trivet::ops
