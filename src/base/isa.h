#pragma once

#include <cstdint>

namespace trivet {

// The vector instructions that code for the CPU is compiled for. Avx2 includes FMA.
enum class Isa : uint8_t { Baseline, Avx2, Avx512 };
// The same for products of 8-bit integers. Here Avx512 includes the instructions for bytes and words.
enum class IntegerIsa : uint8_t { Baseline, Avx2, AvxVnni, Avx512, Avx512Vnni, Amx };

// The best that the processor has and the environment variable TRIVET_CPU_ISA allows.
Isa allowed_isa();
IntegerIsa allowed_integer_isa();
// Whether it also has dot products of BF16, which come with AMX and with some processors' AVX-512 VNNI.
bool multiplies_bfloat16(IntegerIsa isa);
// Call it before using the set. The system must grant AMX, which makes the whole process's signal frames larger; if it
// refuses, this returns the next best.
IntegerIsa claim(IntegerIsa isa);

}  // namespace trivet
