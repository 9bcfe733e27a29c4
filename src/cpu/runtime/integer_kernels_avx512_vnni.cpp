#ifdef __x86_64__

#include "cpu/kernels/amx.h"
#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {

constinit const IntegerInstructionSet kIntegerAvx512Vnni = integer_kernel_table("AVX-512 VNNI");
constinit const IntegerInstructionSet kIntegerAmx = integer_kernel_table("AMX", multiply_matrices<Dot::Levels>);
constinit const IntegerInstructionSet kBFloat16Avx512 = bfloat16_kernel_table("AVX-512 BF16");
constinit const IntegerInstructionSet kBFloat16Amx = bfloat16_kernel_table("AMX", multiply_matrices<Dot::BFloat16>);

}  // namespace trivet::cpu

#endif
