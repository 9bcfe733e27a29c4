// The loop IR's types and scalar functions as CUDA, in terms of kernels/elements.cuh. No user's text goes into it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "loop/program.h"

namespace trivet::cuda {

std::string_view element_type(DType type);
std::string_view register_type(DType type);

std::string float_literal(float value);
std::string integer_literal(int64_t value);
// What a fold with Add, Mul, Min or Max starts from.
std::string identity_literal(loop::Op function, DType type);

// A Constant, or a scalar function of `args`, the last of which has `argument_type`.
std::string scalar_expression(const loop::Node& node, DType argument_type, std::span<const std::string> args);

// A function of kernels/narrow.cuh that stores neighbouring elements, and the node whose values it takes.
struct VectorStore {
  std::string_view function;
  loop::ValueId value;
};
VectorStore vector_store(const loop::Program& program, const loop::Store& store, int lanes);

// If the node is a ReLU of floats, its argument.
std::optional<loop::ValueId> rectified_by(const loop::Program& program, loop::ValueId id);

}  // namespace trivet::cuda
