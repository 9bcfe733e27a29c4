#include "base/error.h"
#include "runtime/plugin.h"

namespace trivet::runtime {

std::shared_ptr<Plugin> restore_plugin(const plan::PluginCall& call) {
  fail(R"(no plugin "{}" of version "{}" is registered)", call.name, call.version);
}

}  // namespace trivet::runtime
