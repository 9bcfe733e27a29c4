// Int8 and UInt8 values that are only moved, compared and converted stay in lanes of one byte, where a vector holds
// eight times as many. Each function here takes and gives such lanes unless it says otherwise.
#pragma once

#include "loop/lanes.h"

namespace trivet::loop {

inline bool has_byte_lanes(DType type) { return type == DType::Int8 || type == DType::UInt8; }

// From FP32 lanes.
LaneFunction saturate_to_bytes(DType type, Isa isa);
// To the usual lanes of FP32, or else of Int64.
LaneFunction widen_bytes(DType type, bool to_float, Isa isa);
// For Min and Max.
LaneFunction byte_function(Op op, DType type);
Fold byte_fold(Op op, DType type);

void splat_byte(void* result, const void* a, const void* b, const void* c, int count);
void load_bytes(void* lanes, const std::byte* first, int64_t stride, int count);
void gather_bytes(void* lanes, const std::byte* elements, const int64_t* indices, int count);
void store_bytes(std::byte* first, int64_t stride, const void* lanes, int count);

}  // namespace trivet::loop
