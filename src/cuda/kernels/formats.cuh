// How each type's elements are held in memory: what base/element_formats.h is to the host. widen() reads an element
// into a register, and store() converts from any kind of register as the loop IR's Cast does.
#pragma once

#include "machine.cuh"

using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class To, class From>
__forceinline__ To same_bits(From x) {
  To y;
  memcpy(&y, &x, sizeof(y));
  return y;
}

// An inexact result has its last bit set, so rounding it again to fewer bits is as good as rounding once.
__forceinline__ float round_to_odd(float x) { return x; }
__forceinline__ float round_to_odd(double x) {
  const float nearest = float(x);
  const bool outside = x < 0 ? nearest < x : nearest > x;
  return same_bits<float>((same_bits<u32>(nearest) - outside) | (nearest < x || nearest > x));
}
__forceinline__ float round_to_odd(u64 x) {
  return round_to_odd(double(x >> 53 && x & 0x7FF ? (x & ~0x7FFull) | 0x800 : x));
}
__forceinline__ float round_to_odd(i64 x) { return x < 0 ? -round_to_odd(0 - u64(x)) : round_to_odd(u64(x)); }

// Floats.

__forceinline__ float widen(float x) { return x; }
__forceinline__ double widen(double x) { return x; }
template <class Register>
__forceinline__ void store(float& to, Register x) {
  to = float(x);
}
template <class Register>
__forceinline__ void store(double& to, Register x) {
  to = double(x);
}

struct Half {
  u16 bits;
};
__forceinline__ float widen(Half x) { return half_bits_to_float(x.bits); }
template <class Register>
__forceinline__ void store(Half& to, Register x) {
  to.bits = u16(pack_halves(round_to_odd(x), 0));
}

// What a float does with the codes that are not numbers.
enum Specials { kIeee, kNanAtTop, kNanAtMinusZero, kNoSpecials };

template <class Bits, int ExponentBits, int FractionBits, u32 Bias, Specials Kind>
struct NarrowFloat {
  Bits bits;

  static constexpr int kSignBit = ExponentBits + FractionBits;
  static constexpr int kDropped = 23 - FractionBits;
  static constexpr u32 kSign = 1u << kSignBit;
  static constexpr u32 kFraction = (1u << FractionBits) - 1;
  static constexpr u32 kTopExponent = kSign - 1 - kFraction;
  static constexpr u32 kRebias = (127 - Bias) << 23;
  // Its last place is worth the least subnormal, so adding it makes the processor round there.
  static constexpr u32 kRounder = kRebias + ((kDropped + 1u) << 23);

  friend __forceinline__ float widen(NarrowFloat x) {
#if __CUDA_ARCH__ >= 890
    if constexpr (Kind == kNanAtTop) return e4m3_bits_to_float(x.bits);
#endif
    const u32 code = x.bits & (kSign - 1);
    u32 wide = (code << kDropped) + kRebias;
    if (kRebias != 0) {
      if (code <= kFraction) wide = same_bits<u32>(same_bits<float>(kRounder + code) - same_bits<float>(kRounder));
      if (Kind == kIeee && code >= kTopExponent) wide |= 0x7F800000u;
    }
    if ((Kind == kNanAtTop && code == kSign - 1) || (Kind == kNanAtMinusZero && x.bits == kSign)) wide = 0x7FC00000u;
    return same_bits<float>((x.bits & kSign) << (31 - kSignBit) | wide);
  }

  static __forceinline__ u32 encode(float x) {
    const u32 sign = same_bits<u32>(x) >> 31 << kSignBit;
    const u32 wide = same_bits<u32>(x) & 0x7FFFFFFFu;
    u32 code = (wide - kRebias + (1u << (kDropped - 1)) - 1 + (wide >> kDropped & 1)) >> kDropped;
    if (kRebias != 0 && wide < kRebias + (1u << 23)) {
      code = same_bits<u32>(same_bits<float>(wide) + same_bits<float>(kRounder)) - kRounder;
    }
    if constexpr (Kind == kIeee) {
      const u32 payload = wide >> kDropped & kFraction;
      if (x != x) return sign | kTopExponent | (payload != 0 ? payload : kFraction / 2 + 1);
      return sign | (code < kTopExponent ? code : kTopExponent);
    } else if constexpr (Kind == kNanAtMinusZero) {
      return code >= kSign ? kSign : code == 0 ? 0 : sign | code;
    } else {
      return Kind == kNoSpecials && x != x ? sign ^ kSign : sign | (code < kSign ? code : kSign - 1);
    }
  }
};
template <class Bits, int ExponentBits, int FractionBits, u32 Bias, Specials Kind, class Register>
__forceinline__ void store(NarrowFloat<Bits, ExponentBits, FractionBits, Bias, Kind>& to, Register x) {
  to.bits = Bits(to.encode(round_to_odd(x)));
}

struct PowerOfTwo {
  u8 bits;
};
__forceinline__ float widen(PowerOfTwo x) {
  return same_bits<float>(u32(x.bits) << 23 | (x.bits == 0 || x.bits == 0xFF ? 1u << 22 : 0));
}
template <class Register>
__forceinline__ void store(PowerOfTwo& to, Register x) {
  const u32 wide = same_bits<u32>(round_to_odd(x));
  to.bits = u8(wide == 0 || wide >= 0x7F800000u ? 0xFF : wide < 0x600000u ? 0 : (wide + (1u << 22)) >> 23);
}

// Integers.

template <class Integer>
__forceinline__ i64 truncated(Integer x) {
  return x;
}
__forceinline__ i64 truncated(float x) {
  return x != x ? 0 : x >= 0x1p63f ? i64(~0ull >> 1) : x <= -0x1p63f ? i64(1ull << 63) : i64(x);
}
__forceinline__ i64 truncated(double x) {
  return x != x ? 0 : x >= 0x1p63 ? i64(~0ull >> 1) : x <= -0x1p63 ? i64(1ull << 63) : i64(x);
}

template <class Integer>
__forceinline__ i64 widen(Integer x) {
  return x;
}
template <class Integer, class Register>
__forceinline__ void store(Integer& to, Register x) {
  to = Integer(truncated(x));
}

__forceinline__ u64 widen(u64 x) { return x; }
__forceinline__ void store(u64& to, double x) { to = x >= 0x1p64 ? ~0ull : x >= 0 ? u64(x) : u64(truncated(x)); }
__forceinline__ void store(u64& to, float x) { store(to, double(x)); }

struct Bool {
  u8 byte;
};
__forceinline__ i64 widen(Bool x) { return x.byte != 0; }
template <class Register>
__forceinline__ void store(Bool& to, Register x) {
  to.byte = x != 0;
}

// The low bits of a byte, which is signed or not.
template <class Byte, int Bits>
struct NarrowInteger {
  u8 byte;
  friend __forceinline__ i64 widen(NarrowInteger x) { return Byte(x.byte << (8 - Bits)) >> (8 - Bits); }
};
template <class Byte, int Bits, class Register>
__forceinline__ void store(NarrowInteger<Byte, Bits>& to, Register x) {
  to.byte = u8(truncated(x) & ((1 << Bits) - 1));
}
