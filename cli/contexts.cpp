#include "contexts.h"

#include <algorithm>

#include "base/dtype.h"
#include "check.h"
#include "inputs.h"
#include "shapes.h"

namespace trivet::cli {
namespace {

// Only Context::run() finds on a GPU that an index is out of range.
void check_integers(BoundContext& bound, std::span<const RunInput> inputs, const Options& options) {
  if (std::ranges::all_of(inputs, is_float, &RunInput::type)) return;
  run_on_valid_integers(bound.bindings.inputs, inputs, options.load_inputs,
                        [&] { check(bound.context.run(host_views(bound.bindings.inputs))); });
}

}  // namespace

std::vector<BoundContext> bind_contexts(const LoadedEngine& loaded, const Options& options) {
  const auto& [device, engine] = loaded;
  const std::vector<RunInput> inputs = inputs_to_run(options, engine);
  std::vector<BoundContext> contexts(options.streams);
  BoundContext& first = contexts.front();
  for (BoundContext& each : contexts) {
    each.context = check(engine.create_context());
    check(each.context.select_profile(options.use_profile));
    if (&each == &first) {
      each.bindings.inputs = bind_inputs(device, each.context, inputs, options.load_inputs);
      check_integers(first, inputs, options);
    } else {
      for (const Binding& input : first.bindings.inputs) {
        each.bindings.inputs.emplace_back(bind_input(device, each.context, input)).host = input.host;
      }
    }
    bind_outputs(device, engine, each.context, each.bindings);
  }
  return contexts;
}

}  // namespace trivet::cli
