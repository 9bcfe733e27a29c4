#include "run.h"

#include "check.h"
#include "console.h"
#include "export.h"
#include "inputs.h"
#include "measure.h"
#include "report.h"
#include "shapes.h"

namespace trivet::cli {

void run_inference(const LoadedEngine& loaded, const Options& options) {
  const auto& [device, engine] = loaded;
  Context context = check(engine.create_context());
  const std::vector<RunInput> inputs = inputs_to_run(options, engine);
  check(context.select_profile(options.use_profile));
  Bindings bindings{.inputs = bind_inputs(device, context, inputs, options.load_inputs)};
  bind_outputs(device, engine, context, bindings);
  print_bindings(bindings);
  Measurement measurement;
  try {
    measurement = measure(device, context, bindings, options);
  } catch (const Error& error) {
    // Random integers are seldom valid as tokens or indices, which is no fault of the model.
    if (!narrow_random_integers(bindings.inputs, inputs, options.load_inputs)) throw;
    warn("With random integers, {}. Trying zeros and ones; --loadInputs gives real values.", error.what());
    measurement = measure(device, context, bindings, options);
  }
  // Only now, since it may depend on data.
  info("Activation memory: {}", spell_mebibytes(check(context.activation_bytes())));
  print_summary(measurement);
  if (!options.export_output.empty()) export_outputs(bindings.outputs, options.export_output);

  StepProfile profile;
  if (options.needs_profile()) profile = profile_steps(loaded, context, options);
}

}  // namespace trivet::cli
