#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "trivet/types.h"

namespace trivet {

inline bool is_short_float(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
// Those that tuned kernels and their epilogues take.
inline bool is_plain_float(DType type) { return type == DType::Float32 || is_short_float(type); }

inline bool is_float(DType type) {
  return type == DType::Float32 || type == DType::Float16 || type == DType::Float64 ||
         (type >= DType::BFloat16 && type <= DType::Float8E5M2FNUZ) || type == DType::Float4E2M1 ||
         type == DType::Float8E8M0;
}

// The type that arithmetic on `type` is done in: Float32, Float64, Int64 or UInt64.
inline DType widened(DType type) {
  if (type == DType::Float64 || type == DType::UInt64) return type;
  return is_float(type) ? DType::Float32 : DType::Int64;
}

// The types that tuned kernels multiply in a byte each.
inline bool is_narrow_operand(DType type) {
  return type == DType::Int8 || type == DType::UInt8 || type == DType::Float8E4M3FN;
}

// Those that hold the value: 4 for Int4, 8 for Bool.
int bits_of(DType type);

// The type with this ONNX or engine number, if Trivet has it.
std::optional<DType> dtype_from_number(int64_t number);

// The lowest and the largest value of an integer type or Bool. For UInt64 the largest is -1, which has its bits.
std::pair<int64_t, int64_t> integer_limits(DType type);

float half_to_float(uint16_t bits);
// Rounds to the nearest, ties to even.
uint16_t float_to_half(float value);

// Element `index` of an array that need not be aligned. read_integer is for the integer types and Bool.
double read_real(DType type, const std::byte* data, int64_t index);
int64_t read_integer(DType type, const std::byte* data, int64_t index);
// Whether every element is from `least` to `most`. NaN is not.
bool all_within(DType type, std::span<const std::byte> elements, double least, double most);
// Converts as the loop IR's Cast does.
void write_real(DType type, std::byte* data, int64_t index, double value);

}  // namespace trivet
