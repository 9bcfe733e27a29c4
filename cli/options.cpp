#include "options.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "check.h"
#include "console.h"
#include "trivet/plugins.h"

namespace trivet::cli {
namespace {

namespace fs = std::filesystem;

// Neither need exist yet.
bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (a.empty() || b.empty()) return false;
  if (fs::exists(a, ignored)) return fs::equivalent(a, b, ignored);
  return fs::absolute(a, ignored).lexically_normal() == fs::absolute(b, ignored).lexically_normal();
}

void check_writable(const fs::path& file) {
  if (file.empty()) return;
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) fail("{}: this is a folder; name a file in it", file.string());
  if (!fs::is_directory(folder, ignored)) fail("{}: the folder {} does not exist", file.string(), folder.string());
  if (!fs::exists(file, ignored) && access(folder.c_str(), W_OK) != 0) {
    fail("{}: cannot write in the folder {}: {}", file.string(), folder.string(), std::strerror(errno));
  }
}

// Each file that is written is held against those that are read, and those that are written before it.
void check_files(const Options& options) {
  std::vector<std::pair<fs::path, std::string_view>> kept = {{options.onnx, "the model"},
                                                             {options.refit_onnx, "the model"},
                                                             {options.calibration_cache, "the calibration"},
                                                             {options.calibration_data, "the calibration"}};
  for (const fs::path& file : options.weights) kept.emplace_back(file, "the weights");
  for (const fs::path& file : options.plugins) kept.emplace_back(file, "a plugin library");
  for (const auto& [name, file] : options.load_inputs) kept.emplace_back(file, "an input");
  const auto write = [&](const fs::path& file, std::string_view content) {
    std::error_code ignored;
    if (fs::is_other(file, ignored)) return;  // Such as /dev/null
    check_writable(file);
    for (const auto& [other, what] : kept) {
      if (is_same_file(file, other)) fail("{}: writing this would destroy {}", file.string(), what);
    }
    kept.emplace_back(file, content);
  };
  if (options.load_engine.empty()) {
    write(options.timing_cache_file, "the timing cache");
  } else {
    kept.emplace_back(options.timing_cache_file, "the timing cache");
  }
  write(options.save_engine, "the engine");
  kept.emplace_back(options.load_engine, "the engine");  // Only now, since a refit may replace it.
  write(options.export_layer_info, "the layers of --exportLayerInfo");
  write(options.export_times, "the times of --exportTimes");
  write(options.export_output, "the outputs of --exportOutput");
  write(options.export_profile, "the profile of --exportProfile");
  write(options.report, "the report");
  write(options.save_subgraph, "the subgraph");
}

void check_dla(const Options& options) {
  if (!options.wants_dla) return;
  if (!options.allow_gpu_fallback) {
    fail(
        "Trivet cannot drive a DLA, which needs NVIDIA's closed compiler. To run its layers on the GPU, add "
        "--allowGPUFallback");
  }
  warn("Trivet cannot drive a DLA, so every layer falls back to the GPU, or to the CPU if that is the device");
}

void check_sources(const Options& options) {
  if (options.command == Command::Refit) {
    if (options.load_engine.empty() || (options.onnx.empty() && !options.names_new_weights()) ||
        options.save_engine.empty()) {
      fail("refit needs three files: trivet refit ENGINE --onnx=MODEL --saveEngine=OUT, or --weights=FILE for --onnx");
    }
  } else if (options.command == Command::Strip) {
    if (options.load_engine.empty() || options.save_engine.empty() || !options.onnx.empty() ||
        options.names_new_weights()) {
      fail("strip takes two files: trivet strip ENGINE --saveEngine=OUT");
    }
  } else if (options.load_engine.empty() && !options.weights.empty()) {
    fail("--weights is for an engine that is built already: give it to trivet refit, or with --loadEngine");
  } else if (options.onnx.empty() && options.load_engine.empty()) {
    fail("There is no model: give --onnx=FILE or --loadEngine=FILE");
  } else if (!options.load_engine.empty() && !options.save_engine.empty()) {
    fail("--loadEngine and --saveEngine cannot be used together. To give an engine new weights, use trivet refit");
  }
  if (options.version_only && options.load_engine.empty()) fail("--getPlanVersionOnly needs --loadEngine=FILE");
  if (options.time_refit && options.onnx.empty() && !options.names_new_weights()) {
    fail("--timeRefit needs weights to refit with: give --onnx=FILE or --weights=FILE");
  }
}

void check_precisions(const Options& options) {
  if (options.int8 && options.fp8) fail("--fp8 cannot be used with --int8, or with --best, which includes that");
  if (options.strongly_typed && (options.fp16 || options.bf16 || options.int8 || options.fp8)) {
    fail(
        "--stronglyTyped takes every type from the model: it cannot be used with --fp16, --bf16, --int8, --fp8 or "
        "--best");
  }
}

}  // namespace

void prepare(const Options& options) {
  check_sources(options);
  check_precisions(options);
  check_files(options);
  check_dla(options);
  if (options.runs_engine()) {
    for (const auto& [name, file] : options.load_inputs) {
      if (!is_pipe(file)) map_file(file);
    }
  }
  for (const fs::path& library : options.plugins) check(load_plugin_library(library));
}

}  // namespace trivet::cli
