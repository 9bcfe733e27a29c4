#include <algorithm>
#include <csignal>
#include <exception>
#include <new>
#include <vector>

#include "check.h"
#include "console.h"
#include "engines.h"
#include "export.h"
#include "flags.h"
#include "inputs.h"
#include "inspect.h"
#include "measure.h"
#include "report.h"
#include "shapes.h"
#include "shim.h"
#include "trivet/plugins.h"
#include "trivet/version.h"
#include "weights.h"

namespace trivet::cli {
namespace {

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
}

void build_and_run(const Options& options) {
  const bool loads = !options.load_engine.empty();
  const LoadedEngine loaded = loads ? load_engine(options) : build_engine(options);
  const Engine& engine = loaded.engine;
  if (options.verbose) print_steps(engine);
  if (options.dump_refit) print_weights(engine);
  if (loads && engine.has_weights() && !options.onnx.empty()) {
    warn("--onnx has no effect: the engine has its weights. To replace them, use trivet refit");
  }
  if (!options.weights.empty()) refit_engine(engine, options, /*reads_onnx=*/!engine.has_weights());
  if (options.skip_inference) return;
  if (options.targets_absent_gpu()) {
    warn("The engine is not run: --target={} uses no GPU. {} with --loadEngine on a GPU of that architecture",
         options.target, loads || !options.save_engine.empty() ? "Run it" : "Keep it with --saveEngine, and run it");
    return;
  }

  if (!engine.has_weights()) {
    if (options.onnx.empty()) {
      fail(
          "{}: this engine is stripped of its weights. Add --onnx=MODEL, or refit it for good with: trivet refit "
          "ENGINE --onnx=MODEL --saveEngine=OUT",
          options.load_engine.string());
    }
    refit_engine(engine, options, /*reads_onnx=*/true);
  }
  within((loads ? options.load_engine : options.onnx).string(), [&] { run_inference(loaded, options); });
}

void refit(const Options& options) {
  const Engine engine = load_engine(options).engine;
  if (options.dump_refit) print_weights(engine);
  refit_engine(engine, options, /*reads_onnx=*/true);
  save_engine(engine, options.save_engine);
}

void strip(const Options& options) {
  const Engine engine = load_engine(options).engine;
  if (options.dump_refit) print_weights(engine);
  save_engine(engine, options.save_engine, {.strip_weights = true});
}

void obey(std::span<const std::string_view> arguments) {
  const Options options = parse_arguments(arguments);
  validate(options);
  for (const std::filesystem::path& library : options.plugins) check(load_plugin_library(library));
  switch (options.command) {
    case Command::BuildAndRun: build_and_run(options); break;
    case Command::Refit: refit(options); break;
    case Command::Strip: strip(options); break;
  }
}

bool succeeds(void (*command)(std::span<const std::string_view>), std::span<const std::string_view> arguments) {
  try {
    command(arguments);
    return true;
  } catch (const std::bad_alloc&) {
    log(Severity::Error, "Out of memory");
  } catch (const std::exception& error) {
    log(Severity::Error, error.what());
  }
  return false;
}

int run(std::span<const std::string_view> command_line) {
  const auto arguments = command_line.subspan(1);
  const auto has = [&](std::string_view flag) { return std::ranges::count(arguments, flag) > 0; };
  if (arguments.empty() || has("--help") || has("-h")) {
    print_line(help_text());
    return 0;
  }
  if (has("--version")) {
    print_line(formatted("Trivet {}", kVersion));
    return 0;
  }
  if (arguments.front() == "inspect") return succeeds(inspect, arguments.subspan(1)) ? 0 : 1;
  if (arguments.front() == "shim") return succeeds(shim, arguments.subspan(1)) ? 0 : 1;

  // Scripts written for trtexec look for exactly these first and last lines.
  const auto banner = [&](std::string_view state) {
    print_line(formatted("&&&& {} TensorRT.trtexec [TensorRT v101600] [b72] # {}", state, join(command_line, " ")));
  };
  banner("RUNNING");
  info("Trivet {}", kVersion);
  const bool passed = succeeds(obey, arguments);
  banner(passed ? "PASSED" : "FAILED");
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace trivet::cli

int main(int argc, char** argv) {
  // A write past `ulimit -f` then fails as on a full disk, and its temporary file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  return trivet::cli::run(std::vector<std::string_view>(argv, argv + argc));
}
