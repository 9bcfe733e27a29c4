#include "options.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "check.h"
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

void check_writable(const fs::path& file, const Options& options) {
  if (file.empty()) return;
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) fail("{}: this is a folder; name a file in it", file.string());
  if (!fs::is_directory(folder, ignored)) fail("{}: the folder {} does not exist", file.string(), folder.string());
  if (is_same_file(file, options.onnx)) fail("{}: writing this would destroy the model", file.string());
  for (const fs::path& weights : options.weights) {
    if (is_same_file(file, weights)) fail("{}: writing this would destroy the weights", file.string());
  }
  if (!fs::exists(file, ignored) && access(folder.c_str(), W_OK) != 0) {
    fail("{}: cannot write in the folder {}: {}", file.string(), folder.string(), std::strerror(errno));
  }
}

void check_sources(const Options& options) {
  if (options.command == Command::Refit) {
    if (options.load_engine.empty() || (options.onnx.empty() && options.weights.empty()) ||
        options.save_engine.empty()) {
      fail("refit needs three files: trivet refit ENGINE --onnx=MODEL --saveEngine=OUT, or --weights=FILE for --onnx");
    }
  } else if (options.command == Command::Strip) {
    if (options.load_engine.empty() || options.save_engine.empty() || !options.onnx.empty() ||
        !options.weights.empty()) {
      fail("strip takes two files: trivet strip ENGINE --saveEngine=OUT");
    }
  } else if (options.load_engine.empty() && !options.weights.empty()) {
    fail("--weights is for an engine that is built already: give it to trivet refit, or with --loadEngine");
  } else if (options.onnx.empty() && options.load_engine.empty()) {
    fail("There is no model: give --onnx=FILE or --loadEngine=FILE");
  } else if (!options.load_engine.empty() && !options.save_engine.empty()) {
    fail("--loadEngine and --saveEngine cannot be used together. To give an engine new weights, use trivet refit");
  }
}

void check_precisions(const Options& options) {
  if (options.int8 && options.fp8) fail("--fp8 cannot be used with --int8, or with --best, which includes that");
  if (options.strongly_typed && (options.fp16 || options.bf16 || options.int8 || options.fp8)) {
    fail(
        "--stronglyTyped takes every type from the model: it cannot be used with --fp16, --bf16, --int8, --fp8 or "
        "--best");
  }
  for (const fs::path& written : {options.save_engine, options.export_output, options.timing_cache_file}) {
    if (is_same_file(written, options.calibration_cache) || is_same_file(written, options.calibration_data)) {
      fail("{}: writing this would destroy the calibration", written.string());
    }
  }
}

}  // namespace

void prepare(const Options& options) {
  check_sources(options);
  check_precisions(options);
  check_writable(options.save_engine, options);
  check_writable(options.export_output, options);
  check_writable(options.report, options);
  if (options.load_engine.empty()) check_writable(options.timing_cache_file, options);
  if (is_same_file(options.timing_cache_file, options.save_engine) ||
      is_same_file(options.timing_cache_file, options.export_output)) {
    fail("{}: writing this would destroy the timing cache", options.timing_cache_file.string());
  }
  if (is_same_file(options.export_output, options.load_engine) ||
      is_same_file(options.export_output, options.save_engine)) {
    fail("{}: writing this would destroy the engine", options.export_output.string());
  }
  if (options.runs_engine()) {
    for (const auto& [name, file] : options.load_inputs) {
      if (!is_pipe(file)) map_file(file);
    }
  }
  for (const fs::path& library : options.plugins) check(load_plugin_library(library));
}

}  // namespace trivet::cli
