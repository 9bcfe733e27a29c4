#ifdef __x86_64__

#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {

constinit const IntegerInstructionSet kIntegerAvx2 = integer_kernel_table("AVX2");
constinit const IntegerInstructionSet kBFloat16Avx2 = bfloat16_kernel_table("AVX2");

}  // namespace trivet::cpu

#endif
