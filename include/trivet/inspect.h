// What is in an engine. Looking into a saved one needs no device.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trivet/engine.h"

namespace trivet {

// What an engine was built for. All but the kind describe a GPU.
struct TargetInfo {
  DeviceKind kind = DeviceKind::Cpu;
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int cuda_version = 0;  // 12040 if CUDA 12.4 compiled its kernels; 0 if it has none.
};

// In bytes.
struct MemoryInfo {
  size_t weights = 0;         // On the device, packed for the kernels; of a stripped engine, once it is refitted.
  size_t kernels = 0;         // A GPU's code
  size_t source_weights = 0;  // Those that a portable engine keeps besides
  // Of each context, at each profile's optimum. It is unknown if data decides a size or a branch, or if there are
  // loops.
  std::vector<std::optional<size_t>> activations;
};

// Data that a step takes from an input or an earlier step, or gives to an output.
struct Link {
  struct End {
    enum class Kind : uint8_t { Input, Step, Output };
    Kind kind = Kind::Step;
    size_t index = 0;  // In EngineInfo's list of that kind
  };
  End from, to;
};

struct EngineInfo {
  TargetInfo target;
  bool portable = false;
  bool safe = false;
  bool has_weights = false;
  bool is_calibrated = false;  // Its activations' scales come from samples, a cache or given ranges.
  bool has_placeholder_scales = false;
  std::vector<TensorInfo> inputs, outputs;
  std::vector<Profile> profiles;
  MemoryInfo memory;
  std::vector<TensorInfo> weights;  // The model's, which a refit replaces
  std::vector<StepInfo> steps;
  std::vector<Link> links;
};

Result<EngineInfo> inspect(const Engine& engine);
Result<EngineInfo> inspect_file(const std::filesystem::path& file);
Result<EngineInfo> inspect_bytes(std::span<const std::byte> bytes);

enum class InfoFormat : uint8_t {
  Text,
  Json,
  Dot,  // The steps and their links, for Graphviz
};

// UTF-8: a byte of a name that is not becomes U+FFFD.
Result<std::string> spell(const EngineInfo& info, InfoFormat format);

}  // namespace trivet
