#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {

constinit const IntegerInstructionSet kIntegerBaseline = integer_kernel_table("baseline");
constinit const IntegerInstructionSet kBFloat16Baseline = bfloat16_kernel_table("baseline");

}  // namespace trivet::cpu
