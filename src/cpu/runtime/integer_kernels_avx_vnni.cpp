#ifdef __x86_64__

#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {

constinit const IntegerInstructionSet kIntegerAvxVnni = integer_kernel_table("AVX-VNNI");

}  // namespace trivet::cpu

#endif
