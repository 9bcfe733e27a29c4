// An engine's note that each row of its outputs, along the first axis, depends on that row of its inputs alone.
#pragma once

namespace trivet::plan {

// The key of the annotation
inline constexpr const char* kIndependentRowsKey = "independent_rows";

}  // namespace trivet::plan
