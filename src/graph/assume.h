// How a pass may learn about a weight's values, and leave the engine fit for refitting.
#pragma once

#include "graph/graph.h"

namespace trivet::graph {

// Whether `value` is a Literal or a Weight, perhaps moved about or cast, whose elements are all from `least` to `most`.
// If so for a Weight, that is noted in Graph::assumptions, and a refit that breaks it is refused.
bool assume_within(Value value, double least, double most);

inline bool assume_equal(Value value, double number) { return assume_within(value, number, number); }

// Positive, and far enough from the ends of FP32 that multiples of up to 2^16 either way stay normal.
inline bool assume_scale(Value value) { return assume_within(value, 0x1p-100, 0x1p100); }

// For a constant that is cast to FP16, and is made of several weights: no range of each would say just when it fits.
// The caller has seen that it does, and a refit that makes it infinite or NaN is refused.
void assume_finite(Value narrowed);

// What that assumption, and the buffers that recipes make of the value, are called. Empty if there is none.
std::string assumption_about(Value narrowed);

}  // namespace trivet::graph
