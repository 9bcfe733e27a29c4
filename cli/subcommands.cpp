#include "subcommands.h"

#include "check.h"
#include "checking.h"
#include "console.h"
#include "doctor.h"
#include "engines.h"
#include "flags.h"
#include "inspect.h"
#include "layer_info.h"
#include "measure.h"
#include "report.h"
#include "run.h"
#include "shim.h"
#include "tune.h"
#include "views/views.h"
#include "weights.h"

namespace trivet::cli {
namespace {

void refit(Arguments arguments) {
  const Options options = parse_arguments(arguments, {.command = Command::Refit}, &Options::load_engine);
  prepare(options);
  const Engine engine = load_engine(options).engine;
  if (options.dump_refit) print_weights(engine);
  refit_engine(engine, options, /*reads_onnx=*/true);
  save_engine(engine, options.save_engine);
}

void strip(Arguments arguments) {
  const Options options = parse_arguments(arguments, {.command = Command::Strip}, &Options::load_engine);
  prepare(options);
  const Engine engine = load_engine(options).engine;
  if (options.dump_refit) print_weights(engine);
  save_engine(engine, options.save_engine, {.strip_weights = true});
}

constexpr Subcommand kSubcommands[] = {
    {"tune", "model.onnx --latency=2ms", tune, true},
    {"check", "model.onnx --fp16 --saveSubgraph=part.onnx", check_model, true},
    {"inspect", "model.engine [--json | --dot]", inspect},
    {"strip", "model.engine --saveEngine=stripped.engine", strip, true},
    {"refit", "stripped.engine --onnx=model.onnx --saveEngine=model.engine", refit, true},
    {.name = "trace", .usage = "times.json [--help]", .run = show_trace, .has_help = true},
    {.name = "profile", .usage = "profile.json [--help]", .run = show_profile, .has_help = true},
    {"shim", "DIR | --install | --uninstall", shim},
    {"doctor", "", doctor},
};

}  // namespace

std::span<const Subcommand> subcommands() { return kSubcommands; }

void build_and_run(Arguments arguments) {
  const Options options = parse_arguments(arguments);
  prepare(options);
  if (options.version_only) return print_engine_version(options.load_engine);
  reserve_queues(options.streams);
  const bool loads = !options.load_engine.empty();
  const LoadedEngine loaded = loads ? load_engine(options) : build_engine(options);
  const Engine& engine = loaded.engine;
  if (options.verbose) print_steps(engine);
  if (options.dump_refit) print_weights(engine);
  if (options.dump_profiles) print_profiles(engine);
  report_layers(engine, options);
  if (loads && engine.has_weights() && !options.onnx.empty() && !options.time_refit) {
    warn("--onnx has no effect: the engine has its weights. To replace them, use trivet refit");
  }
  if (options.names_new_weights() || options.time_refit) {
    refit_engine(engine, options, /*reads_onnx=*/!engine.has_weights() || !options.names_new_weights());
  }
  if (options.time_deserialize) return time_loading(loaded);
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

}  // namespace trivet::cli
