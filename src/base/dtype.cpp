#include "base/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/element_formats.h"
#include "base/error.h"

namespace trivet {
namespace {

struct TypeInfo {
  DType type;
  int bits;
  std::string_view name;
};

constexpr TypeInfo kTypes[] = {
    {DType::Float32, 32, "float32"},
    {DType::Float16, 16, "float16"},
    {DType::Int64, 64, "int64"},
    {DType::Int32, 32, "int32"},
    {DType::Bool, 8, "bool"},
    {DType::Int16, 16, "int16"},
    {DType::Int8, 8, "int8"},
    {DType::Int4, 4, "int4"},
    {DType::Int2, 2, "int2"},
    {DType::UInt64, 64, "uint64"},
    {DType::UInt32, 32, "uint32"},
    {DType::UInt16, 16, "uint16"},
    {DType::UInt8, 8, "uint8"},
    {DType::UInt4, 4, "uint4"},
    {DType::UInt2, 2, "uint2"},
    {DType::Float64, 64, "float64"},
    {DType::BFloat16, 16, "bfloat16"},
    {DType::Float8E4M3FN, 8, "float8_e4m3fn"},
    {DType::Float8E4M3FNUZ, 8, "float8_e4m3fnuz"},
    {DType::Float8E5M2, 8, "float8_e5m2"},
    {DType::Float8E5M2FNUZ, 8, "float8_e5m2fnuz"},
    {DType::Float8E8M0, 8, "float8_e8m0fnu"},
    {DType::Float4E2M1, 4, "float4_e2m1fn"},
};

const TypeInfo& info(DType type) {
  static constexpr TypeInfo kUnknown{DType{}, 0, "unknown"};
  for (const TypeInfo& entry : kTypes) {
    if (entry.type == type) return entry;
  }
  return kUnknown;
}

template <class Result>
Result read(DType type, const std::byte* data, int64_t index) {
  return element::with_format(type, [&]<class Format>(Format) {
    typename Format::Stored value;
    std::memcpy(&value, data + index * sizeof(value), sizeof(value));
    return static_cast<Result>(Format::widen(value));
  });
}

// The least float that is not below `bound`.
float rounded_up(double bound) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const auto nearest = static_cast<float>(std::isinf(bound) ? bound : std::clamp<double>(bound, -kLargest, kLargest));
  return nearest < bound ? std::nextafter(nearest, std::numeric_limits<float>::infinity()) : nearest;
}

// In floats and with no branch, so that it vectorises.
bool all_floats_within(std::span<const std::byte> elements, double least, double most) {
  const float low = rounded_up(least), high = -rounded_up(-most);
  int32_t inside = 1;
  for (size_t i = 0; i < elements.size() / sizeof(float); ++i) {
    float value = 0;
    std::memcpy(&value, elements.data() + i * sizeof(value), sizeof(value));
    inside &= static_cast<int32_t>(value >= low) & static_cast<int32_t>(value <= high);
  }
  return inside != 0;
}

bool all_halves_finite(std::span<const std::byte> elements) {
  constexpr uint16_t kExponent = 0x7C00;
  uint16_t special = 0;
  for (size_t i = 0; i < elements.size() / sizeof(uint16_t); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, elements.data() + i * sizeof(bits), sizeof(bits));
    special |= static_cast<uint16_t>((bits & kExponent) == kExponent);
  }
  return special == 0;
}

}  // namespace

int bits_of(DType type) { return info(type).bits; }

int size_of(DType type) { return (bits_of(type) + 7) / 8; }

std::string_view name_of(DType type) { return info(type).name; }

std::optional<DType> dtype_from_number(int64_t number) {
  for (const TypeInfo& entry : kTypes) {
    if (static_cast<int64_t>(entry.type) == number) return entry.type;
  }
  return std::nullopt;
}

std::pair<int64_t, int64_t> integer_limits(DType type) {
  if (type == DType::Bool) return {0, 1};
  const uint64_t ones = UINT64_MAX >> (64 - bits_of(type));
  if (name_of(type).starts_with('u')) return {0, static_cast<int64_t>(ones)};
  const auto largest = static_cast<int64_t>(ones / 2);
  return {-largest - 1, largest};
}

float half_to_float(uint16_t bits) { return element::Float16::widen(bits); }

uint16_t float_to_half(float value) { return element::Float16::narrow(value); }

double read_real(DType type, const std::byte* data, int64_t index) { return read<double>(type, data, index); }

int64_t read_integer(DType type, const std::byte* data, int64_t index) {
  if (is_float(type)) fail("expected integers, but the type is {}", name_of(type));
  return read<int64_t>(type, data, index);
}

bool all_within(DType type, std::span<const std::byte> elements, double least, double most) {
  if (type == DType::Float32) return all_floats_within(elements, least, most);
  constexpr double kLargestHalf = 65504;
  if (type == DType::Float16 && least <= -kLargestHalf && most >= kLargestHalf && std::isfinite(most - least)) {
    return all_halves_finite(elements);
  }
  return element::with_format(type, [&]<class Format>(Format) {
    typename Format::Stored value;
    int64_t outside = 0;
    for (size_t at = 0; at + sizeof(value) <= elements.size(); at += sizeof(value)) {
      std::memcpy(&value, &elements[at], sizeof(value));
      const auto number = static_cast<double>(Format::widen(value));
      outside += number >= least && number <= most ? 0 : 1;
    }
    return outside == 0;
  });
}

void write_real(DType type, std::byte* data, int64_t index, double value) {
  element::with_format(type, [&]<class Format>(Format) {
    const typename Format::Stored stored = Format::narrow(value);
    std::memcpy(data + index * sizeof(stored), &stored, sizeof(stored));
  });
}

}  // namespace trivet
