// What lies behind the public handles, and the wall that keeps exceptions inside the library.
#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "trivet/device.h"
#include "trivet/engine.h"
#include "trivet/refitter.h"

namespace trivet {

struct Device::State {
  static constexpr std::string_view kName = "Device";
  std::shared_ptr<runtime::Device> device;
  Logger logger;
};

struct Engine::State {
  static constexpr std::string_view kName = "Engine";
  std::shared_ptr<runtime::Engine> engine;
  Logger logger;
};

struct Internals {
  template <class Handle>
  static auto& state(const Handle& handle) {
    if (!handle.state_) fail("this {} is empty: it was default-constructed or moved from", Handle::State::kName);
    return *handle.state_;
  }

  template <class Handle, class... Fields>
  static Handle make(Fields&&... fields) {
    using State = typename Handle::State;
    Handle handle;
    handle.state_ = std::make_shared<State>(State{std::forward<Fields>(fields)...});
    return handle;
  }
};

namespace api {

// One that starts with the same weights. A copy of the handle would share later ones too.
Refitter fork_of(const Refitter& refitter);

// The exception that is being handled.
Status current_failure() noexcept;

// A Status if `work` returns nothing, and otherwise a Result of what it returns.
template <class Work, class Value = std::invoke_result_t<Work>>
std::conditional_t<std::is_void_v<Value>, Status, Result<Value>> guarded(Work work) {
  try {
    if constexpr (std::is_void_v<Value>) {
      work();
      return Status();
    } else {
      return work();
    }
  } catch (...) {
    return current_failure();
  }
}

}  // namespace api
}  // namespace trivet
