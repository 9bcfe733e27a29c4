#include "loop/byte_lanes.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "loop/float_functions.h"
#include "loop/lane_loops.h"

namespace trivet::loop {
namespace {

template <class Visit>
auto with_byte(DType type, Visit visit) {
  return type == DType::Int8 ? visit(int8_t{}) : visit(uint8_t{});
}

template <class To, class From>
To convert(From value) {
  return value;
}

template <class T, Op kOp>
T extreme(T a, T b) {
  return (kOp == Op::Min ? a < b : a > b) ? a : b;
}

template <class T, Op kOp>
Fold extreme_fold() {
  return {[](void* totals, int count) {
            std::memset(totals, kOp == Op::Min ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min(), count);
          },
          [](void* __restrict totals, const void* values, int count) {
            auto* lanes = static_cast<T*>(totals);
            for (int i = 0; i < count; ++i) lanes[i] = extreme<T, kOp>(lanes[i], static_cast<const T*>(values)[i]);
          },
          [](void* totals, int count) {
            auto* lanes = static_cast<T*>(totals);
            T total = lanes[0];
            for (int i = 1; i < count; ++i) total = extreme<T, kOp>(total, lanes[i]);
            lanes[0] = total;
          },
          [](void* result, const void* totals, int count) { std::memcpy(result, totals, count); }};
}

}  // namespace

LaneFunction saturate_to_bytes(DType type, Isa isa) {
  return with_byte(type, [&]<class T>(T) -> LaneFunction { return widest<float, unary<float, saturate<T>>>(isa); });
}

LaneFunction widen_bytes(DType type, bool to_float, Isa isa) {
  return with_byte(type, [&]<class T>(T) -> LaneFunction {
    return to_float ? widest<float, unary<T, convert<float, T>>>(isa)
                    : widest<int64_t, unary<T, convert<int64_t, T>>>(isa);
  });
}

LaneFunction byte_function(Op op, DType type) {
  return with_byte(type, [&]<class T>(T) -> LaneFunction {
    if (op == Op::Min) return binary<T, extreme<T, Op::Min>>;
    return binary<T, extreme<T, Op::Max>>;
  });
}

Fold byte_fold(Op op, DType type) {
  return with_byte(type,
                   [&]<class T>(T) { return op == Op::Min ? extreme_fold<T, Op::Min>() : extreme_fold<T, Op::Max>(); });
}

void splat_byte(void* result, const void* a, const void* /*b*/, const void* /*c*/, int count) {
  std::memset(result, *static_cast<const uint8_t*>(a), count);
}

void load_bytes(void* __restrict lanes, const std::byte* first, int64_t stride, int count) {
  auto* bytes = static_cast<std::byte*>(lanes);
  if (stride == 1) {
    std::copy_n(first, count, bytes);
  } else {
    for (int i = 0; i < count; ++i) bytes[i] = first[i * stride];
  }
}

void gather_bytes(void* __restrict lanes, const std::byte* elements, const int64_t* indices, int count) {
  for (int i = 0; i < count; ++i)
    static_cast<std::byte*>(lanes)[i] = indices[i] < 0 ? std::byte{} : elements[indices[i]];
}

void store_bytes(std::byte* __restrict first, int64_t stride, const void* lanes, int count) {
  const auto* bytes = static_cast<const std::byte*>(lanes);
  if (stride == 1) {
    std::copy_n(bytes, count, first);
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) first[i * stride] = bytes[i];
  }
}

}  // namespace trivet::loop
