// Arithmetic on the fixed sizes of a kernel's config, which fit an int.
#pragma once

#include <cstdint>

namespace trivet::cuda {

// How many it takes to cover the size.
inline int whole_parts(int64_t size, int64_t part) { return static_cast<int>((size + part - 1) / part); }
inline int rounded_up(int64_t size, int64_t part) { return static_cast<int>((size + part - 1) / part * part); }

}  // namespace trivet::cuda
