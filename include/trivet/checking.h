// Finds where an engine's tensors part from those of the model as it is written. docs/checking.md has the method.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trivet/builder.h"
#include "trivet/engine.h"

namespace trivet {

struct CheckOptions {
  // The most error that a tensor may have. By default it follows the narrowest type in the engine.
  std::optional<double> tolerance;
  // Where the reference runs. By default, on the engine's device.
  std::optional<Device> reference_device;
};

// One of the model's tensors, as the engine had it in memory.
struct CheckedTensor {
  std::string name;
  Dims shape, expected_shape;
  DType stored_as = DType::Float32;
  bool is_output = false;  // It was read from the caller's memory.
  // Positions in Engine::steps(). The last made it, and the others feed that one through memory that is not compared.
  // There are none for an output that is wrong only when the steps are not run one at a time.
  std::vector<int> steps;
  // As for BuildOptions::max_error: relative L2, or for indices and flags the share that differ.
  double error = 0;
  int64_t lost_elements = 0;    // Infinite or NaN, where the reference's are finite
  int64_t expected_nans = 0;    // The reference's own, which are left out of the error
  double largest_expected = 0;  // Of the reference's finite magnitudes
  Dims worst_index;             // Of the element that differs most, if the shapes agree
  double worst = 0, worst_expected = 0;
};

struct CheckReport {
  double tolerance = 0;
  std::vector<CheckedTensor> tensors;  // In the order in which the engine makes them

  bool departs(const CheckedTensor& tensor) const { return tensor.error > tolerance; }
  // Null if there is none.
  const CheckedTensor* first_departure() const;
};

// A few of a model's nodes, in which the same tensor is the first to depart.
struct FailingPart {
  std::vector<std::string> nodes;
  std::vector<std::byte> onnx;
  std::vector<Tensor> inputs;  // The reference's values
};

// An engine, with what it takes to find the model's tensors in its memory.
class Checker {
 public:
  // The engine is the one that trivet::build would make, but never stripped.
  static Result<Checker> build(const Network& network, const Device& device, const BuildOptions& options = {});
  // For one that was built earlier, from this network with these options. Fails if they lead to other steps.
  static Result<Checker> for_engine(const Engine& engine, const Network& network, const BuildOptions& options = {});

  Engine engine() const;

  // The inputs are as for Context::run.
  Result<CheckReport> compare(std::span<const TensorView> inputs, const CheckOptions& options = {}) const;
  // Takes what compare() made of the same arguments. Nothing if no part fails when it is built by itself.
  Result<std::optional<FailingPart>> shrink(const CheckReport& report, std::span<const TensorView> inputs,
                                            const CheckOptions& options = {}) const;

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace trivet
