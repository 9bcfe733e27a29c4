#pragma once

#include <cstdint>

#include "cpu/runtime/formula_code.h"

namespace trivet::cpu {

// Copies FP32 values, which may have any pitch and step, into rows. It is quickest for a transpose: a pitch of 1.
void copy_into_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);

}  // namespace trivet::cpu
