// For what follows a product on tensor cores, whose operands have at most 11 bits. Each is within 1e-6 of the truth, as
// a share of its result or, for erf, of 1; and erf is within 1e-4 of its result.
#pragma once

// Results below 2^-126 are 0.
__forceinline__ float flushed_power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__forceinline__ float quick_quotient(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The polynomial is a minimax fit of -log2(erfc(x)) / x up to 4.2, and keeps rising after that.
__forceinline__ float quick_erf(float x) {
  const float size = fabsf(x);
  const float rate =
      (((0.00295464884f * size - 0.0296361059f) * size + 0.148734541f) * size + 0.918468455f) * size + 1.62789694f;
  const float far = copysignf(1 - flushed_power_of_two(-size * rate), x);
  return size < 1.f / 128 ? x * 1.12837917f : far;
}
