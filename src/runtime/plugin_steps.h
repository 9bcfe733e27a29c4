// Runs a plan's plugins in between its other steps.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/device.h"

namespace trivet::runtime {

class Plugin;

class EnginePlugins {
 public:
  EnginePlugins() = default;
  EnginePlugins(const EnginePlugins&) = delete;
  EnginePlugins& operator=(const EnginePlugins&) = delete;
  ~EnginePlugins();

  // Takes over those that the build left in the plan, and makes the others. The plan must then stay where it is.
  void load(plan::Plan& plan, std::shared_ptr<Device> device);

 private:
  friend class ContextPlugins;

  struct Entry {
    const plan::Action* action;
    std::string title;  // For messages
    std::shared_ptr<Plugin> plugin;
  };

  const plan::Plan* plan_ = nullptr;
  std::shared_ptr<Device> device_;
  std::vector<Entry> entries_;
  mutable std::mutex cloning_;
};

class ContextPlugins {
 public:
  explicit ContextPlugins(const EnginePlugins& engine);
  ContextPlugins(ContextPlugins&& other) noexcept;
  ~ContextPlugins();

  // As Module::prepare, for actions of any kind. Each run of actions between plugins is a sequence of the module's, so
  // on a GPU it has its own graph, and its first kernel does not start early.
  std::unique_ptr<Sequence> prepare(const Module& module, std::span<const plan::Action* const> actions,
                                    std::span<const int64_t> symbols) const;

 private:
  struct Clone;
  class Step;

  const EnginePlugins& engine_;
  std::map<const plan::Action*, std::unique_ptr<Clone>> clones_;
};

}  // namespace trivet::runtime
