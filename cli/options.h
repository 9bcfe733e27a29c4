#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trivet/calibration.h"
#include "trivet/precision.h"
#include "trivet/types.h"
#include "values.h"

namespace trivet::cli {

enum class Command : uint8_t { BuildAndRun, Refit, Strip };

struct ProfileShapes {
  ByName<Dims> min, opt, max;
};

// What the command line asks for. flags_*.cpp say what each member means.
struct Options {
  Command command = Command::BuildAndRun;

  std::filesystem::path onnx;
  std::filesystem::path load_engine;
  std::filesystem::path save_engine;
  std::vector<std::filesystem::path> weights, plugins;

  bool fp16 = false, bf16 = false, int8 = false, fp8 = false;
  bool no_tf32 = false;
  bool strongly_typed = false;
  ByName<Precision> layer_precisions;
  ByName<std::vector<DType>> layer_output_types;
  PrecisionConstraints precision_constraints = PrecisionConstraints::Prefer;
  std::vector<IoFormat> input_formats, output_formats;  // By position
  std::filesystem::path calibration_cache, calibration_data;
  std::optional<CalibrationMethod> calibration_method;
  std::optional<double> calibration_percentile;
  TensorRanges tensor_ranges;
  std::optional<double> max_error;

  bool safe = false;
  bool strip_weights = false;
  bool portable = false;
  std::filesystem::path timing_cache_file;
  bool strict_timing_cache = false;
  bool error_on_timing_cache_miss = false;
  std::filesystem::path dump_kernels;
  int optimization_level = 3;
  std::map<int, ProfileShapes> profiles;  // By number
  int described_profile = 0;              // The one that flags add to

  std::string device;
  std::string target;
  int cpu_threads = 0;

  bool skip_inference = false;
  int use_profile = 0;
  ByName<Dims> shapes;
  ByName<std::string> load_inputs;
  int iterations = 10;
  double duration_seconds = 3;  // Negative is endless.
  double warm_up_ms = 200;

  std::filesystem::path export_output;
  std::filesystem::path report;
  bool dump_refit = false;
  bool verbose = false;

  bool needs_profile() const { return !report.empty(); }
  bool targets_absent_gpu() const { return !target.empty() && target != "cpu"; }
  bool runs_engine() const { return command == Command::BuildAndRun && !skip_inference && !targets_absent_gpu(); }
};

// Refuses flags that contradict each other, and files that would only fail after a long build. Then loads the
// plugins.
void prepare(const Options& options);

}  // namespace trivet::cli
