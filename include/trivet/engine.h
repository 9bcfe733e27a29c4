#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trivet/device.h"
#include "trivet/status.h"
#include "trivet/types.h"

namespace trivet {

// A dense row-major tensor in host memory that the caller owns.
struct TensorView {
  std::string name;
  DType type = DType::Float32;
  Dims shape;
  const void* data = nullptr;
};

// A dense row-major tensor in host memory.
struct Tensor : TensorInfo {
  std::vector<std::byte> data;
};

// A constant of the model that a refit can replace.
struct WeightInfo {
  std::string name;
  DType type = DType::Float32;
  Dims shape;
  // The engine keeps its value even when stripped, so no refit needs it: the few numbers of a Constant node.
  bool is_kept = false;
};

struct LoadOptions {
  // Whether the engine must be a safe one, or must not be; see docs/safe.md. With no value, it may be either.
  std::optional<bool> safe = false;
};

struct SaveOptions {
  // Leaves the weights out of what is written. The engine itself keeps them.
  bool strip_weights = false;
};

// One kernel of an engine.
struct StepInfo {
  std::string name;    // Its nodes' names or, if it has none, what it is for.
  std::string tactic;  // How it computes them at the optimum shapes.
  // "tf32", or else the name of a product's operand type, or else of the narrowest float type among its tensors, or
  // else of the widest type.
  std::string precision;
  std::vector<std::string> nodes;  // Those of the model that it computes.
};

// Called by enqueue() as soon as an output's shape is known. Returns device memory for it, which must last until the
// run has finished. Null fails the run, unless the output is empty.
using OutputAllocator = std::function<void*(const Dims& shape, size_t bytes)>;

// Runs an engine, for one thread at a time. Contexts share their engine's weights, and each has its own activations.
class Context {
 public:
  // Copies the inputs in, runs, and returns the outputs in the engine's order.
  Result<std::vector<Tensor>> run(std::span<const TensorView> inputs);

  // From now on, accepts only the inputs of this one of the engine's profiles. With none, as at first, any will do.
  Status select_profile(std::optional<size_t> profile);

  // Needed for inputs with a -1 in their shape.
  Status set_input_shape(std::string_view name, const Dims& shape);
  // Copies a shape tensor's elements from host memory, in place of an address. Given only an address, each enqueue()
  // waits for the device and fetches them.
  Status set_input_values(std::string_view name, std::span<const std::byte> values);
  // Of an input or an output, once every input's shape and every shape tensor is known. For an output that depends on
  // data, it is that of the last run.
  Result<Dims> shape(std::string_view name);
  // Device memory for an input or an output, dense and row-major.
  Status set_address(std::string_view name, void* address);
  // In place of an address. An output that depends on data needs one.
  Status set_output_allocator(std::string_view name, OutputAllocator allocator);
  // Queues one run on the stream. It waits only where a size or a branch depends on data, and otherwise only the first
  // run at new shapes allocates. On a GPU it skips the checks that only data can fail, such as of indices.
  Status enqueue(StreamHandle stream);

  // Device memory that activations take at the current shapes.
  Result<size_t> activation_bytes();
  // Device memory for activations, aligned to 16 bytes. Contexts that never run at once may be lent the same. A run
  // that needs more uses the context's own.
  Status lend_activation_memory(void* address, size_t bytes);

  // Whether runs time each step, which keeps steps from overlapping. A run that is being captured is not timed.
  Status time_steps(bool on);
  // Waits for the last run that was timed, and gives its time in each of Engine::steps().
  Result<std::vector<double>> step_milliseconds();

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

// A built network, loaded on its device.
class Engine {
 public:
  // Both skip a prefix of a 32-bit length and that much JSON. A portable engine that the device cannot run is built
  // again, or taken from the cache; the lean runtime does neither, and says so.
  static Result<Engine> load(const std::filesystem::path& file, const Device& device, const LoadOptions& options = {});
  static Result<Engine> deserialize(std::span<const std::byte> bytes, const Device& device,
                                    const LoadOptions& options = {});
  // Like Device::open, but "auto" is the kind of device that the engine in this file was built for; or the CPU, for a
  // portable engine on a machine with no GPU. A pipe is not looked into.
  static Result<Device> open_device_for(const std::filesystem::path& file, const DeviceOptions& options = {});

  // Replaces the file in one step: a failure leaves it as it was.
  Status save(const std::filesystem::path& file, const SaveOptions& options = {}) const;
  Result<std::vector<std::byte>> serialize(const SaveOptions& options = {}) const;
  // Of what those two give. It holds no second copy of the weights.
  Result<size_t> serialized_bytes(const SaveOptions& options = {}) const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  // At least one. Each lists every input with a dynamic axis.
  const std::vector<Profile>& profiles() const;
  Result<ShapeRange> input_range(std::string_view name, size_t profile = 0) const;
  std::vector<StepInfo> steps() const;
  const Annotations& annotations() const;
  // What to lend a context: the most that activations take at the profile's smallest, optimum and largest inputs. A
  // size that has no range, or that data decides, counts at its optimum.
  Result<size_t> most_activation_bytes(size_t profile = 0) const;

  // True if it was built for INT8 or FP8 with no ranges: it may be timed, but its results mean nothing.
  bool has_placeholder_scales() const;
  // True if it was built with BuildOptions::safe.
  bool is_safe() const;

  // False for a stripped engine until it is refitted; such an engine refuses to run.
  bool has_weights() const;
  std::vector<WeightInfo> weights() const;
  // Short for a Refitter's set_from_file() and commit(); see trivet/refitter.h.
  Status refit(const std::filesystem::path& file);

  Result<Context> create_context() const;

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace trivet
