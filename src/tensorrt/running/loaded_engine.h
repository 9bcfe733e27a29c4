// A native engine as TensorRT's interface shows it. The engine, its contexts, inspectors and refitters share one.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/arrangement.h"
#include "tensorrt/reporter.h"
#include "trivet/engine.h"
#include "trivet/tensorrt/NvInferEngine.h"

namespace trivet::runtime {
class Engine;
}

namespace trivet::tensorrt {

// An input or an output. The native engine's shapes are those in memory; those that are shown are logical, and lack an
// implicit batch.
struct Port {
  const TensorInfo& info;
  bool is_input;
  size_t position;  // Among the inputs, or among the outputs
  builder::PortLayout layout;
  Dims shown;
  std::string description;
  std::string name;  // As it is shown: no two are alike.
};

class LoadedEngine {
 public:
  explicit LoadedEngine(Engine engine);

  const Engine& native() const { return engine_; }
  const std::shared_ptr<runtime::Engine>& inner() const;

  const std::vector<Port>& ports() const { return ports_; }
  int profiles() const { return static_cast<int>(engine_.profiles().size()); }
  // One for each step, and no two alike, since profilers keep their times by name.
  const std::vector<std::string>& layer_names() const { return layer_names_; }
  // -1 if there is none. A port's name is that of its first binding.
  int find_binding(std::string_view name) const;
  // The rest throw if there is no such thing.
  const std::string& binding_name(int binding) const;
  size_t port_of_binding(int binding) const;
  size_t port_named(const char* name) const;
  Dims shown(const Port& port, const Dims& in_memory) const;
  // Of the profile or, with none, of any.
  size_t most_activation_bytes(std::optional<int> profile = std::nullopt) const;

  // For a call that version 10 lacks. The first warns of Int64 ports, in which such a program may expect 32 bits.
  void note_old_call(const Reporter& reporter) const;

  // An annotation. An engine that was built some other way has none.
  const char* text(const std::string& key) const;
  int64_t number(const char* key, int64_t otherwise) const;
  bool has_implicit_batch() const { return has_implicit_batch_; }
  int max_batch() const { return max_batch_; }
  nvinfer1::ProfilingVerbosity verbosity() const;
  bool is_refittable() const;

  // The caller's object, until it is released.
  std::atomic<const nvinfer1::ICudaEngine*> face = nullptr;

 private:
  Engine engine_;
  bool has_implicit_batch_;
  int max_batch_;
  std::vector<Port> ports_;
  std::vector<std::string> binding_names_, layer_names_;
  std::unordered_map<std::string_view, int> bindings_;
  mutable std::atomic<bool> had_old_call_ = false;
  mutable std::mutex measuring_;
  mutable std::vector<size_t> activation_bytes_;  // By profile
};

// Such as "Row major linear FP32".
std::string describe_format(DType type, TensorFormat format);

// These give what the caller then owns.
nvinfer1::ICudaEngine* make_engine(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine);
nvinfer1::IExecutionContext* make_context(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine,
                                          nvinfer1::ExecutionContextAllocationStrategy strategy);
nvinfer1::IEngineInspector* make_inspector(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine);

std::shared_ptr<LoadedEngine> loaded_engine_of(const nvinfer1::ICudaEngine& engine);

}  // namespace trivet::tensorrt
