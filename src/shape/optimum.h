#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "shape/shape.h"

namespace trivet {

// Each symbol's likeliest value, as Dim::evaluate takes them.
inline std::vector<int64_t> optimum_of(std::span<const Symbol> symbols) {
  std::vector<int64_t> optimum(symbols.size());
  std::ranges::transform(symbols, optimum.begin(), &Symbol::opt);
  return optimum;
}

}  // namespace trivet
