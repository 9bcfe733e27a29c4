#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/engine.h"
#include "runtime/executor.h"
#include "runtime/scratch.h"
#include "runtime/shapes.h"
#include "trivet/engine.h"

namespace trivet::runtime {

// What trivet::Context does: it connects the caller's inputs and outputs to an executor.
class Context {
 public:
  explicit Context(std::shared_ptr<const Engine> engine);

  void select_profile(std::optional<size_t> profile) { shapes_.select_profile(profile); }
  void set_input_shape(std::string_view name, const Dims& shape);
  void set_input_values(std::string_view name, std::span<const std::byte> values);
  Dims shape(std::string_view name);
  void set_address(std::string_view name, void* address);
  void set_output_allocator(std::string_view name, OutputAllocator allocator);
  // Checks of data wait for the device, so a GPU skips them unless it is asked.
  void enqueue(StreamHandle stream, bool checks_data = false);
  size_t activation_bytes();
  Executor& executor() { return executor_; }

  // The rest go by an input's or an output's position.
  void set_input_address(size_t input, void* address);
  // One of the two.
  void set_output(size_t output, void* address, OutputAllocator allocator);
  // Throws if the inputs' shapes are missing, or do not fit.
  void settle_shapes();
  // With -1 for each size that depends on data until a run has found it.
  Dims shape_so_far(size_t output);
  void forget_found_shapes();
  // At the current inputs or, if its shape depends on data, at any.
  size_t most_bytes(size_t output);

  // Sets the inputs' shapes and the shape tensors' values, and leaves the addresses as they were.
  std::vector<Tensor> run(std::span<const TensorView> inputs);

 private:
  // An input or an output.
  struct Port {
    plan::BufferId buffer = 0;
    const TensorInfo* info = nullptr;
    std::byte* address = nullptr;  // From set_address
    std::byte* target = nullptr;   // What this run reads or writes, in the caller's memory
    Scratch staging;               // Stands in for a target that steps cannot use.
    size_t bytes = 0;
  };

  struct Input : Port {
    bool has_given_values = false;  // From set_input_values, in place of an address
    bool values_are_staged = false;
  };

  struct Output : Port {
    OutputAllocator allocator;  // In place of an address
    std::optional<Dims> shape;
    std::byte* written = nullptr;  // The target or the staging
  };

  // Gives an output its target, once it has its shape.
  using FindTarget = std::function<void*(size_t output, const Dims& shape, size_t bytes)>;

  [[noreturn]] void fail_as_unknown(std::string_view name) const;
  // Does now all that would allocate in a later run. The shapes are static.
  void warm_up();
  void take_values(size_t input, std::span<const std::byte> values);
  void fetch_shape_tensors(StreamHandle stream);
  void take_inputs(std::span<const TensorView> inputs);
  void measure(Output& output);
  void check_addresses() const;

  std::byte* memory_for_steps(Port& port, bool staged, StreamHandle stream);
  std::byte* stage_values(size_t index, StreamHandle stream);
  void place_inputs(bool on_host, StreamHandle stream);
  // With `on_host` the targets are host memory, and the caller will wait.
  void launch(const FindTarget& find_target, bool on_host, bool checks_data, StreamHandle stream);

  std::shared_ptr<const Engine> engine_;
  InputShapes shapes_;
  Executor executor_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::shared_ptr<void> stream_;  // run()'s
  bool ports_measured_ = false;
  bool addresses_checked_ = false;
};

}  // namespace trivet::runtime
