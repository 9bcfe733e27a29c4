#include "base/error.h"
#include "runtime/plugin.h"

namespace trivet::runtime {

std::shared_ptr<Plugin> restore_plugin(const plan::PluginCall& /*call*/) {
  fail("only libtrivet has plugins, and this program has the lean libtrivet_runtime. Link libtrivet instead.");
}

}  // namespace trivet::runtime
