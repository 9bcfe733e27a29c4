#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string_view>
#include <vector>

#include "plan/plan.h"
#include "runtime/device.h"
#include "runtime/plugin_steps.h"
#include "runtime/repack.h"
#include "runtime/script_layout.h"
#include "trivet/engine.h"

namespace trivet::runtime {

// A plan with its code and weights on a device. Any thread may call the const functions.
class Engine {
 public:
  // Throws if the plan was built for another kind of device or GPU.
  Engine(plan::Plan plan, std::shared_ptr<Device> device);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const plan::Plan& plan() const { return plan_; }
  Device& device() const { return *device_; }
  const Module& module() const { return *module_; }
  const EnginePlugins& plugins() const { return plugins_; }
  const ScriptLayout& script_layout() const { return script_layout_; }

  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  // A position in inputs(). Throws, listing the inputs, if there is none of this name.
  size_t input_index(std::string_view name) const;
  const std::vector<Profile>& profiles() const { return profiles_; }
  // Throws if there is none of this number.
  const Profile& profile(size_t index) const;
  ShapeRange input_range(size_t input, size_t profile_index) const;
  std::vector<StepInfo> steps() const;

  bool has_weights() const { return !plan_.stripped; }
  // Throws, saying what to do, unless has_weights().
  void require_weights() const;
  // By BufferId: where the device has each Packed buffer, and null for the rest.
  const std::vector<std::byte*>& weight_addresses() const { return weight_addresses_; }
  // Changes whenever weight_addresses() may have.
  uint64_t weights_version() const { return weights_version_; }

  // The weights stay as they are while any thread holds this. It waits for a replacement that has asked before it.
  [[nodiscard]] std::shared_lock<std::shared_mutex> hold_weights() const;
  // Uploads only the buffers that change. No context may be running, unless it holds the weights.
  void replace_weights(WeightUpdate update);

 private:
  // Without `changed`, all of them.
  void place_weights(const BufferData* changed = nullptr);

  std::shared_ptr<Device> device_;
  plan::Plan plan_;
  std::unique_ptr<Module> module_;
  EnginePlugins plugins_;
  std::vector<TensorInfo> inputs_, outputs_;
  std::vector<Profile> profiles_;
  ScriptLayout script_layout_;

  Memory weight_memory_;  // Null while the CPU reads the plan's own data.
  std::vector<std::byte*> weight_addresses_;
  uint64_t weights_version_ = 0;
  mutable std::shared_mutex weights_mutex_;
  mutable std::mutex turnstile_;  // Without it, runs that overlap would keep a replacement out for ever.
};

// Such as `"image", "mask"`, for messages.
std::string quoted_names(std::span<const TensorInfo> tensors);

}  // namespace trivet::runtime
