// What the runtime needs from a user's own code. tensorrt/plugins implements it. Each function throws if that fails.
#pragma once

#include <memory>
#include <span>

#include "plan/plan.h"
#include "runtime/device.h"

namespace trivet::runtime {

struct PluginTensor {
  DType type;
  Dims shape;
  TensorFormat format;
};

// One context's copy of a plugin.
class PluginRunner {
 public:
  virtual ~PluginRunner() = default;
  // Before the first run, and before any whose shapes are not those of the last.
  virtual void set_tensors(std::span<const PluginTensor> inputs, std::span<const PluginTensor> outputs) = 0;
  // The inputs' addresses, and then the outputs'.
  virtual void run(std::span<void*> addresses, void* workspace, StreamHandle stream) = 0;
};

// An engine's. It outlives its runners.
class Plugin {
 public:
  virtual ~Plugin() = default;
  // Before the first runner is made.
  virtual void start() = 0;
  // One thread at a time.
  virtual std::unique_ptr<PluginRunner> make_runner(const std::shared_ptr<Device>& device) = 0;
};

// From what the process has registered: it never loads a library. The lean runtime's only says that it cannot.
std::shared_ptr<Plugin> restore_plugin(const plan::PluginCall& call);

}  // namespace trivet::runtime
