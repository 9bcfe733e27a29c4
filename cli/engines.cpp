#include "engines.h"

#include "check.h"
#include "console.h"
#include "inputs.h"
#include "precision.h"
#include "report.h"
#include "shapes.h"
#include "stopwatch.h"
#include "trivet/builder.h"

namespace trivet::cli {
namespace {

DeviceOptions device_options(const Options& options) {
  const auto logger = [verbose = options.verbose](Severity severity, std::string_view message) {
    if (verbose || severity != Severity::Verbose) log(severity, message);
  };
  return {.name = options.device.empty() ? "auto" : options.device,
          .cpu_threads = options.cpu_threads,
          .logger = logger,
          .target = options.target};
}

// Counting takes a pass over the weights, so the engine's file is asked first.
size_t engine_bytes(const Engine& engine, const std::filesystem::path& file) {
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(file, error);
  return error ? check(engine.serialized_bytes()) : bytes;
}

}  // namespace

LoadedEngine build_engine(const Options& options) {
  const std::string model = options.onnx.string();
  const Network network = check(Network::from_onnx_file(options.onnx));
  within(model, [&] { check_input_names(options, network.inputs()); });
  BuildOptions build_options{
      .profiles = profiles_to_build(options, network.inputs()),
      .optimization_level = options.optimization_level,
      .strip_weights = options.strip_weights,
      .portable = options.portable,
      .timing_cache_file = options.timing_cache_file,
      .strict_timing_cache = options.strict_timing_cache,
      .error_on_timing_cache_miss = options.error_on_timing_cache_miss,
      .dump_kernels = options.dump_kernels,
      .progress = show_progress,
  };
  within(model, [&] { set_precisions(build_options, options, network); });
  if (options.runs_engine()) {
    // Now, so that a slip in a flag neither wastes a build nor replaces a saved engine.
    within(model, [&] {
      const std::vector<TensorInfo> inputs = planned_run(options, network.inputs(), build_options.profiles);
      // Only the build knows the size of an input that is given a format.
      if (options.input_formats.empty()) check_input_files(inputs, options.load_inputs);
    });
  }
  const Device device = within("Cannot build " + model, [&] { return check(Device::open(device_options(options))); });

  const Stopwatch stopwatch;
  const Engine engine = check(build(network, device, build_options));
  info("Engine built in {:g} sec.", stopwatch.seconds());
  if (!options.save_engine.empty()) save_engine(engine, options.save_engine);
  info("Created engine with size: {}", spell_mebibytes(engine_bytes(engine, options.save_engine)));
  return {device, engine};
}

LoadedEngine load_engine(const Options& options) {
  const std::filesystem::path& file = options.load_engine;
  const Device device = check(Engine::open_device_for(file, device_options(options)));

  const Stopwatch stopwatch;
  const Engine engine = check(Engine::load(file, device));
  info("Engine loaded in {:g} sec.", stopwatch.seconds());
  info("Loaded engine with size: {}", spell_mebibytes(engine_bytes(engine, file)));
  within(file.string(), [&] { check_input_names(options, engine.inputs()); });
  return {device, engine};
}

void save_engine(const Engine& engine, const std::filesystem::path& file, const SaveOptions& options) {
  check(engine.save(file, options));
  info("Saved the engine to {}", file.string());
}

}  // namespace trivet::cli
