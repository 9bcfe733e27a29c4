#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {

constinit const IntegerInstructionSet kIntegerBaseline = integer_kernel_table("baseline");

}  // namespace trivet::cpu
