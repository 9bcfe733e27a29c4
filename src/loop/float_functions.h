// FP32 functions that vectorise, unlike the C library's. Each is within two units of the last place.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace trivet::loop {

// The highest power's coefficient comes first.
inline float polynomial(float x, float first, auto... others) {
  ((first = first * x + others), ...);
  return first;
}

inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  x = x < -105.0F ? -105.0F : x;
  x = x > 89.0F ? 89.0F : x;
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;  // x - n ln 2, with an exact first product
  const float series = polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  // Two factors, because 2^n may be too large or too small for one.
  const uint32_t exponents = std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder) + 254;
  const auto power = [](uint32_t exponent) { return std::bit_cast<float>(exponent << 23); };
  return (series * r * r + r + 1) * power(exponents / 2) * power(exponents - exponents / 2);
}

// The polynomials of this and the next are minimax fits, each over the range where it is chosen.
inline float hyperbolic_tangent(float x) {
  const float a = std::abs(x);
  const float near =
      a +
      a * (a * a * polynomial(a * a, -5.7048146e-03F, 2.0638943e-02F, -5.3739674e-02F, 1.3331442e-01F, -3.333328e-01F));
  const float far = 1 - 2 / (exponential(2 * a) + 1);
  return std::copysign(a < 0.625F ? near : far, x);
}

inline float error_function(float x) {
  const float a = std::abs(x) > 4 ? 4 : std::abs(x);  // From there it rounds to 1.
  const float near = a + a * polynomial(a * a, 7.8536636e-05F, -8.010139e-04F, 5.188322e-03F, -2.685381e-02F,
                                        1.12835854e-01F, -3.7612626e-01F, 1.2837917e-01F);
  const float far = 1 - exponential(polynomial(a - 1, 1.6689733e-04F, -1.7613415e-03F, 9.811778e-03F, -4.1459262e-02F,
                                               -8.4312737e-01F, -2.638966e+00F, -1.8496056e+00F));
  return std::copysign(a < 1 ? near : far, x);
}

// Op::Saturate, to an integer of 8 bits.
template <class T>
T saturate(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Its last place is worth 1.
  const float number = std::isnan(x) ? 0 : x;
  const float clamped =
      std::min<float>(std::max<float>(number, std::numeric_limits<T>::min()), std::numeric_limits<T>::max());
  return static_cast<T>(static_cast<int32_t>(clamped + kRounder - kRounder));
}

}  // namespace trivet::loop
