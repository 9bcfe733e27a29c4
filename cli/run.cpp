#include "run.h"

#include "check.h"
#include "console.h"
#include "export.h"
#include "layouts.h"
#include "measure.h"
#include "report.h"
#include "views/page.h"

namespace trivet::cli {
namespace {

// For a profile alone: the warm-up, and a query for the outputs.
Options briefly(Options options) {
  options.iterations = 1;
  options.duration_seconds = 0;
  return options;
}

}  // namespace

void run_inference(const LoadedEngine& loaded, const Options& options) {
  std::vector<BoundContext> contexts = bind_contexts(loaded, options);
  Context& context = contexts.front().context;
  const Bindings& bindings = contexts.front().bindings;
  print_bindings(loaded.engine, bindings);
  const Measurement measurement = measure(loaded.device, contexts, options.summarizes() ? options : briefly(options));
  // Only now, since it may depend on data.
  info("Activation memory: {}", spell_mebibytes(check(context.activation_bytes())));
  if (options.summarizes()) {
    print_summary(measurement, options);
    if (!options.export_times.empty()) export_times(measurement, options.export_times);
  } else {
    warn("With a profile there is no summary{}. For both, add --separateProfileRun.",
         options.export_times.empty() ? "" : ", and --exportTimes writes nothing");
  }
  const std::vector<Binding> outputs = in_model_order(loaded.engine, bindings.outputs);
  if (options.dump_output) print_outputs(outputs);
  if (!options.export_output.empty()) export_outputs(outputs, options.export_output);
  if (options.dump_raw_bindings) export_raw_bindings(bindings);

  StepProfile profile;
  if (options.needs_profile()) profile = profile_steps(loaded, context, options);
  if (options.dump_profile) print_profile(profile);
  if (!options.export_profile.empty()) export_profile(profile, options.export_profile);
  if (!options.report.empty()) write_page(loaded, context, measurement, profile, options);
}

}  // namespace trivet::cli
