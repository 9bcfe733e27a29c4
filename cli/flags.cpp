#include "flags.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "console.h"
#include "precision.h"

namespace trivet::cli {
namespace {

enum class Group : uint8_t { Model, Build, Precisions, Device, Run, Report };
constexpr std::string_view kGroupTitles[] = {"Model", "Building", "Precision", "Device", "Running", "Reporting"};

struct Flag {
  Group group;
  std::string_view name;
  std::string_view value;  // As the help shows it. A switch has none, and ignores one that it is given.
  std::string_view help;
  void (*apply)(Options& options, std::string_view value);
};

template <bool Options::*member>
void turn_on(Options& options, std::string_view /*value*/) {
  options.*member = true;
}

template <auto member>
void set_text(Options& options, std::string_view value) {
  options.*member = value;
}

template <int Options::*member>
void set_count(Options& options, std::string_view value) {
  options.*member = parse_integer(value, 0);
}

template <auto member, auto parse>
void set_parsed(Options& options, std::string_view value) {
  options.*member = parse(value);
}

template <auto member, auto parse>
void add_by_name(Options& options, std::string_view value) {
  for (const auto& [name, text] : parse_list(value)) (options.*member)[name] = parse(text);
}

void turn_on_best(Options& options, std::string_view /*value*/) { options.fp16 = options.int8 = true; }

void add_shapes(ByName<Dims>& shapes, std::string_view value) {
  for (const auto& [name, shape] : parse_list(value)) shapes[name] = parse_shape(shape);
}

void add_run_shapes(Options& options, std::string_view value) { add_shapes(options.shapes, value); }

template <ByName<Dims> ProfileShapes::*member>
void add_to_profile(Options& options, std::string_view value) {
  add_shapes(options.profiles[options.described_profile].*member, value);
}

void start_profile(Options& options, std::string_view value) {
  options.described_profile = parse_integer(value, 0);
  options.profiles.try_emplace(options.described_profile);
}

void set_optimization_level(Options& options, std::string_view value) {
  options.optimization_level = parse_integer(value, 0);
  if (options.optimization_level > 5) fail("expected a level from 0 to 5, but got {}", value);
}

void add_input_files(Options& options, std::string_view value) {
  for (const auto& [name, file] : parse_list(value)) {
    if (file.empty()) fail("no file is given for \"{}\"", name);
    options.load_inputs[name] = file;
  }
}

void add_weights(Options& options, std::string_view value) { options.weights.emplace_back(value); }

void add_plugins(Options& options, std::string_view value) { options.plugins.emplace_back(value); }

void ignore(Options& /*options*/, std::string_view /*value*/) {}

void set_duration(Options& options, std::string_view value) {
  options.duration_seconds = parse_real(value);
  if (options.duration_seconds < 0 && options.duration_seconds != -1) fail("expected seconds, or -1 to run for ever");
}

void set_warm_up(Options& options, std::string_view value) {
  options.warm_up_ms = parse_real(value);
  if (options.warm_up_ms < 0) fail("expected milliseconds, but got {}", value);
}

using enum Group;

constexpr Flag kFlags[] = {
    {Model, "onnx", "FILE", "The ONNX model to build, or to refit a stripped engine from", set_text<&Options::onnx>},
    {Model, "weights", "FILE", "A .safetensors or .npz file to refit from; may be repeated", add_weights},
    {Model, "loadEngine", "FILE", "Load an engine instead of building one", set_text<&Options::load_engine>},
    {Model, "saveEngine", "FILE", "Save the engine", set_text<&Options::save_engine>},
    {Model, "plugins", "FILE", "A library of plugins to load first; may be repeated", add_plugins},
    {Model, "staticPlugins", "FILE", "The same", add_plugins},
    {Model, "dynamicPlugins", "FILE", "The same", add_plugins},
    {Model, "skipInference", "", "Stop once the engine is built or loaded", turn_on<&Options::skip_inference>},

    {Build, "minShapes", "SHAPES", "The smallest input shapes to accept", add_to_profile<&ProfileShapes::min>},
    {Build, "optShapes", "SHAPES", "The input shapes to tune for", add_to_profile<&ProfileShapes::opt>},
    {Build, "maxShapes", "SHAPES", "The largest input shapes to accept", add_to_profile<&ProfileShapes::max>},
    {Build, "profile", "N", "The three above describe profile N from here on (default: 0)", start_profile},
    {Build, "builderOptimizationLevel", "N", "At 0, nothing is rewritten, fused or tuned (default: 3)",
     set_optimization_level},
    {Build, "stripWeights", "", "Leave the weights out; trivet refit puts them back", turn_on<&Options::strip_weights>},
    {Build, "refit", "", "Changes nothing: every engine can be refitted", ignore},
    {Build, "portable", "", "Store the network too, so that the engine loads on any device",
     turn_on<&Options::portable>},
    {Build, "timingCacheFile", "FILE", "Read and update the timings that choose tactics",
     set_text<&Options::timing_cache_file>},
    {Build, "strictTimingCache", "", "A damaged or foreign timing cache is an error, not a warning",
     turn_on<&Options::strict_timing_cache>},
    {Build, "errorOnTimingCacheMiss", "", "A problem that the timing cache lacks is an error",
     turn_on<&Options::error_on_timing_cache_miss>},
    {Build, "dumpKernels", "DIR", "Write the generated CUDA to this folder", set_text<&Options::dump_kernels>},

    {Precisions, "noTF32", "", "Compute in exact FP32 (default: TF32 on a GPU)", turn_on<&Options::no_tf32>},
    {Precisions, "fp16", "", "Let a GPU compute in FP16", turn_on<&Options::fp16>},
    {Precisions, "bf16", "", "Let a GPU compute in BF16", turn_on<&Options::bf16>},
    {Precisions, "int8", "", "Quantise to INT8; other layers follow the flags above", turn_on<&Options::int8>},
    {Precisions, "fp8", "", "Likewise to FP8, on an H100", turn_on<&Options::fp8>},
    {Precisions, "best", "", "Short for --int8 --fp16", turn_on_best},
    {Precisions, "calibData", "PATH", "Sample inputs: a .npy, an .npz or a folder of them",
     set_text<&Options::calibration_data>},
    {Precisions, "calib", "FILE", "A calibration cache, which is read if it exists, and else written",
     set_text<&Options::calibration_cache>},
    {Precisions, "calibMethod", "METHOD", "entropy, minmax or percentile (default: entropy; minmax for FP8)",
     set_parsed<&Options::calibration_method, parse_calibration_method>},
    {Precisions, "calibPercentile", "P", "Calibrate by this percentile (default: 99.99)",
     set_parsed<&Options::calibration_percentile, parse_real>},
    {Precisions, "tensorRanges", "NAME:MAX,...", "The largest magnitudes of tensors; these win over calibration",
     add_by_name<&Options::tensor_ranges, parse_real>},
    {Precisions, "maxError", "E", "Raise layers until no output's relative error on the samples is over E",
     set_parsed<&Options::max_error, parse_real>},
    {Precisions, "stronglyTyped", "", "Every tensor has the type that the model gives it",
     turn_on<&Options::strongly_typed>},
    {Precisions, "layerPrecisions", "LAYERS", "NAME:fp32,... or tf32, fp16, bf16, int8, fp8",
     add_by_name<&Options::layer_precisions, parse_precision>},
    {Precisions, "layerOutputTypes", "LAYERS", "NAME:TYPE,... or TYPE+TYPE for several outputs",
     add_by_name<&Options::layer_output_types, parse_types>},
    {Precisions, "precisionConstraints", "RULE", "For those two: none, prefer or obey (default: prefer)",
     set_parsed<&Options::precision_constraints, parse_constraints>},
    {Precisions, "inputIOFormats", "FORMATS", "TYPE:FORMAT,... for each input, or one for all, such as fp16:chw",
     set_parsed<&Options::input_formats, parse_io_formats>},
    {Precisions, "outputIOFormats", "FORMATS", "Likewise for the outputs",
     set_parsed<&Options::output_formats, parse_io_formats>},

    {Device, "device", "cpu|cuda|N", "Default: the GPU if there is one, or what a loaded engine needs",
     set_text<&Options::device>},
    {Device, "target", "cpu|sm_NN", "Build for sm_75, 80, 86, 87, 89, 90, 100 or 120 with no GPU, and do not run",
     set_text<&Options::target>},
    {Device, "cpuThreads", "N", "Default: every core that the process may use", set_count<&Options::cpu_threads>},

    {Run, "useProfile", "N", "The profile to run in (default: 0)", set_count<&Options::use_profile>},
    {Run, "shapes", "SHAPES", "The input shapes to run (default: optShapes); alone, to build for too", add_run_shapes},
    {Run, "loadInputs", "NAME:FILE,...", "Read inputs from raw files (default: seeded random values)", add_input_files},
    {Run, "iterations", "N", "Time at least N runs (default: 10)", set_count<&Options::iterations>},
    {Run, "duration", "SECONDS", "Time for at least this long (default: 3; -1: for ever)", set_duration},
    {Run, "warmUp", "MS", "Run for this long before timing (default: 200)", set_warm_up},

    {Report, "exportOutput", "FILE", "Write the outputs as JSON", set_text<&Options::export_output>},
    {Report, "dumpRefit", "", "List the weights, and those that a refit lacks", turn_on<&Options::dump_refit>},
    {Report, "verbose", "", "Say more, and list the engine's steps", turn_on<&Options::verbose>},
};

const Flag* find_flag(std::string_view name) {
  const auto* flag = std::ranges::find(kFlags, name, &Flag::name);
  return flag == std::end(kFlags) ? nullptr : flag;
}

const Flag& apply_flag(Options& options, std::string_view argument) {
  const size_t equals = argument.find('=');
  const std::string_view spelling = argument.substr(0, equals);
  const std::string_view value = equals == std::string_view::npos ? "" : argument.substr(equals + 1);
  const Flag* flag = spelling.starts_with("--") ? find_flag(spelling.substr(2)) : nullptr;
  if (!flag) fail("Unknown option: {}. trivet --help lists the options.", spelling);
  if (!flag->value.empty() && value.empty()) fail("{0} needs a value, written as {0}={1}", spelling, flag->value);
  within(spelling, [&] { flag->apply(options, value); });
  return *flag;
}

void warn_if_idle(const Flag& flag, const Options& options) {
  const bool loads = !options.load_engine.empty();
  const bool runs = options.runs_engine();
  const bool is_for_building = flag.group == Build || flag.group == Precisions;
  if (is_for_building && loads) warn("--{} has no effect: the engine is already built", flag.name);
  if (flag.name == "device" && !options.target.empty() && options.device != options.target) {
    warn("--device has no effect: --target takes its place");
  }
  if (!runs && (flag.name == "exportOutput" || flag.name == "loadInputs")) {
    warn("--{} has no effect: the engine is not run", flag.name);
  }
}

}  // namespace

Options parse_arguments(std::span<const std::string_view> arguments) {
  Options options;
  if (!arguments.empty() && (arguments.front() == "refit" || arguments.front() == "strip")) {
    options.command = arguments.front() == "refit" ? Command::Refit : Command::Strip;
    arguments = arguments.subspan(1);
  }
  std::vector<const Flag*> given;
  for (const std::string_view argument : arguments) {
    if (options.command != Command::BuildAndRun && options.load_engine.empty() && !argument.starts_with('-')) {
      options.load_engine = argument;
    } else {
      given.push_back(&apply_flag(options, argument));
    }
  }
  for (const Flag* flag : given) warn_if_idle(*flag, options);
  return options;
}

std::string help_text() {
  std::string text = R"(Builds an ONNX model into a tuned engine, and times it. Flags and output follow trtexec's.

  trivet --onnx=model.onnx --fp16 --saveEngine=model.engine
  trivet --loadEngine=model.engine --loadInputs=image:cat.bin --exportOutput=out.json
  trivet strip model.engine --saveEngine=stripped.engine
  trivet refit stripped.engine --onnx=model.onnx --saveEngine=model.engine
  trivet inspect model.engine [--json | --dot]
  trivet shim DIR | --install | --uninstall
)";
  const auto add_line = [&](std::string_view usage, std::string_view help) {
    text += formatted("  {:<31}{}\n", usage, help);
  };
  const Flag* previous = nullptr;
  for (const Flag& flag : kFlags) {
    if (!previous || previous->group != flag.group) {
      text += formatted("\n{}\n", kGroupTitles[static_cast<size_t>(flag.group)]);
    }
    add_line(formatted("--{}{}{}", flag.name, flag.value.empty() ? "" : "=", flag.value), flag.help);
    previous = &flag;
  }
  add_line("--help, -h, --version", "Print this, or the version");
  return text +
         "\nSHAPES is NAME:1x3x224x224,... A NAME may be 'quoted', and may hold one * that matches any text.\n"
         "For a shape tensor, an input whose values decide sizes, it gives those values.";
}

}  // namespace trivet::cli
