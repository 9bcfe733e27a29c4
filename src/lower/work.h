// Counts what steps have to do. Nothing that runs depends on it.
#pragma once

#include <span>

#include "lower/attention.h"
#include "lower/product.h"
#include "plan/plan.h"

namespace trivet::lower {

// A step may use only part of a tensor. Whether it does is judged at the symbols' optimum.
plan::Work work_of(const plan::LoopCall& call, std::span<const plan::Buffer> buffers, std::span<const Symbol> symbols);
plan::Work work_of(const Product& product, std::span<const Symbol> symbols);
plan::Work work_of(const Attention& attention);

}  // namespace trivet::lower
