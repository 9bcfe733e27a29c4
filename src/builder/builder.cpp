#include "builder/builder.h"

#include "base/error.h"
#include "builder/compile.h"

namespace trivet::builder {
namespace {

void check_options(const BuildOptions& options) {
  if (options.optimization_level < 0 || options.optimization_level > 5) {
    fail("the optimization level is {}, but must be from 0 to 5", options.optimization_level);
  }
}

}  // namespace

plan::Plan build_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                      const Logger& logger, SharedTimings* timing_cache) {
  check_options(options);
  BuildOptions settled = options;
  settled.calibration = {};
  return compile(network, device, settled, logger, {.timing_cache = timing_cache});
}

}  // namespace trivet::builder
