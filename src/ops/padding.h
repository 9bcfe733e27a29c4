// What lies round a tensor: how much of it a window needs, and which elements it repeats.
#pragma once

#include "graph/build.h"

namespace trivet::ops {

using graph::Value;

// So that there is one position for each `stride` elements.
void pad_to_same(graph::WindowAxis& axis, const Dim& extent, bool odd_one_first);

// Int64 positions, brought onto an axis as if it went on for ever: from its start again, or to and fro.
Value wrapped(Value positions, const Dim& extent);
Value reflected(Value positions, const Dim& extent);

}  // namespace trivet::ops
