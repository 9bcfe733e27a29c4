// The loops of lanes.h that there is one of for each element type.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element_formats.h"
#include "loop/float_functions.h"
#include "loop/lane_loops.h"
#include "loop/lanes.h"

namespace trivet::loop {
namespace {

using element::with_format;

template <class Format>
constexpr bool kIsUsual =
    (std::is_same_v<typename Format::Wide, float> && sizeof(typename Format::Stored) >= 2) ||
    std::is_same_v<Format, element::Integer<int32_t>> || std::is_same_v<Format, element::Integer<int8_t>> ||
    std::is_same_v<Format, element::Integer<uint8_t>>;

// For widest(): void, but for the floats of 16 and 32 bits and the integers of quantised models.
template <class Format>
using UsualLane = std::conditional_t<kIsUsual<Format>, typename Format::Wide, void>;

template <class Format, class From>
typename Format::Wide convert(From value) {
  return Format::widen(Format::narrow(value));
}

template <class T>
int64_t saturate_integer(float x) {
  return saturate<T>(x);
}

// Only the newest processors convert vectors of 64-bit integers, and most integers fit in 32 bits.
void integers_to_floats(void* __restrict result, const void* a, const void* /*b*/, const void* /*c*/, int count) {
  const auto* integers = static_cast<const int64_t*>(a);
  auto* floats = static_cast<float*>(result);
  uint64_t high_bits = 0;
  for (int i = 0; i < count; ++i) {
    high_bits |= static_cast<uint64_t>(integers[i]) + (uint64_t{1} << 31);
    floats[i] = static_cast<float>(static_cast<int32_t>(integers[i]));
  }
  if (high_bits >> 32 == 0) return;
  for (int i = 0; i < count; ++i) floats[i] = static_cast<float>(integers[i]);
}

float saturate_e4m3(float x) {
  return convert<element::NarrowFloat<4, 3, 7, element::Specials::NanAtTop>>(
      std::isnan(x) ? x : std::clamp(x, -448.0F, 448.0F));
}

template <class Format>
typename Format::Wide read(const std::byte* elements, int64_t index) {
  typename Format::Stored value;
  std::memcpy(&value, elements + index * int64_t{sizeof(value)}, sizeof(value));
  return Format::widen(value);
}

template <class Format>
void load(void* __restrict lanes, const std::byte* first, int64_t stride, int count) {
  const auto copy = [&](int64_t step) {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) static_cast<typename Format::Wide*>(lanes)[i] = read<Format>(first, i * step);
  };
  stride == 1 ? copy(1) : (stride == 0 ? copy(0) : (stride == 2 && kIsUsual<Format> ? copy(2) : copy(stride)));
}

template <class Format>
void gather(void* __restrict lanes, const std::byte* elements, const int64_t* indices, int count) {
  for (int i = 0; i < count; ++i) {
    static_cast<typename Format::Wide*>(lanes)[i] = indices[i] < 0 ? 0 : read<Format>(elements, indices[i]);
  }
}

template <class Format>
void store(std::byte* __restrict first, int64_t stride, const void* lanes, int count) {
  const auto copy = [&](int64_t step) {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) {
      const auto value = Format::narrow(static_cast<const typename Format::Wide*>(lanes)[i]);
      std::memcpy(first + i * step * int64_t{sizeof(value)}, &value, sizeof(value));
    }
  };
  stride == 1 ? copy(1) : copy(stride);
}

}  // namespace

LaneFunction cast_function(DType result, DType argument, Isa isa) {
  if (result == DType::Float32 && widened(argument) == DType::Int64) return widest<int64_t, integers_to_floats>(isa);
  return with_format(result, [&]<class Format>(Format) {
    return with_lane(argument, [&]<class From>(From) -> LaneFunction {
      using Lane = std::conditional_t<std::is_same_v<From, typename Format::Wide>, UsualLane<Format>, void>;
      return widest<Lane, unary<From, convert<Format, From>>>(isa);
    });
  });
}

LaneFunction saturate_function(DType result, Isa isa) {
  if (result == DType::Int8) return widest<float, unary<float, saturate_integer<int8_t>>>(isa);
  if (result == DType::UInt8) return widest<float, unary<float, saturate_integer<uint8_t>>>(isa);
  return unary<float, saturate_e4m3>;
}

LoadFunction load_function(DType type, Isa isa) {
  return with_format(
      type, [&]<class Format>(Format) -> LoadFunction { return widest<UsualLane<Format>, load<Format>>(isa); });
}

GatherFunction gather_function(DType type) {
  return with_format(type, []<class Format>(Format) -> GatherFunction { return gather<Format>; });
}

StoreFunction store_function(DType type, Isa isa) {
  return with_format(
      type, [&]<class Format>(Format) -> StoreFunction { return widest<UsualLane<Format>, store<Format>>(isa); });
}

}  // namespace trivet::loop
