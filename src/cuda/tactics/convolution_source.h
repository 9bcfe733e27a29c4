// The generated part of a convolution kernel: its Config, its Epilogue and its entry point.
#pragma once

#include <string>
#include <vector>

#include "cuda/tactics/convolution_config.h"

namespace trivet::cuda {

// How the kernel reads an operand of its epilogue.
enum class OperandRole : uint8_t {
  Scalar,    // One constant, kept in a register
  Vector,    // A constant for each channel, staged in shared memory
  Residual,  // Laid out like the result, and loaded by the copy engine; there is one at most.
  Strided,   // Anything else, loaded an element at a time
};

// An Epilogue, which takes a Config::Sum, and the parts of an entry point that feed it.
struct EpilogueSource {
  std::string definition;
  std::string parameters;  // Each after a comma
  std::string vectors;     // Those of the parameters that the kernel reads itself
  std::string arguments;   // Of the Epilogue's members
};
EpilogueSource epilogue_source(const ConvolutionProblem& problem, const loop::Program& epilogue,
                               const std::vector<OperandRole>& roles, std::string_view parameter_prefix = "");

// The entry point's parameters are the two images, the two filters, the residual and the result as tensor maps, the
// filters' addresses, the Geometry, and a pointer for each operand but the residual, followed by Strides if it is
// strided. With a tail, its filter's and its result's maps follow, and then its operands.
std::string convolution_source(const ConvolutionProblem& problem, const ConvolutionConfig& config,
                               const loop::Program& epilogue, const std::vector<OperandRole>& roles,
                               const EpilogueSource* of_tail = nullptr);

}  // namespace trivet::cuda
