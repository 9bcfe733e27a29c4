// Sample inputs, from which a build learns the ranges for INT8 and FP8, and on which it measures its error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trivet/engine.h"
#include "trivet/status.h"

namespace trivet {

// The largest magnitude that each tensor keeps when it is quantised, by its name.
using TensorRanges = std::map<std::string, float>;

// A value for each of the network's inputs, in host memory.
struct Batch {
  std::string source;  // What messages call it, such as its file's name.
  std::vector<TensorView> inputs;
};

// Gives the next batch, or none at the end. A build reads each batch once, and is done with its memory by the next
// call.
using BatchSource = std::function<Result<std::optional<Batch>>()>;

enum class CalibrationMethod : uint8_t { Entropy, MinMax, Percentile };

struct Calibration {
  // One of these two gives the samples. The path is that of a .npy, an .npz or a folder of them.
  BatchSource batches;
  std::filesystem::path data;

  // With none it is Entropy, unless the accuracy guard measures less error with another.
  std::optional<CalibrationMethod> method;
  double percentile = 99.99;

  // In TensorRT's format. If it exists its ranges are used and nothing is calibrated; otherwise it is written.
  std::filesystem::path cache_file;
  // The same in memory: the text of a cache, if there is one, and what is given the text after calibrating.
  std::string cache;
  std::function<void(std::string_view text)> write_cache;
};

}  // namespace trivet
