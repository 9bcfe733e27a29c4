// Where an engine keeps the model's tensors. Finding out changes nothing in the engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/compile.h"

namespace trivet::builder {

// What a quantised element stands for: (level - zero_point) * scale.
struct Levels {
  double scale = 1, zero_point = 0;
};

// A tensor's elements, in row-major order of a view that may have another shape.
struct Probe {
  std::string tensor;
  lower::View view;
  int step = 0;         // After which they are there
  bool is_sum = false;  // Its terms may cancel, and leave nothing but their rounding errors.
  std::optional<Levels> levels;
};

struct Probes {
  std::vector<Probe> tensors;  // By step. Outputs are among them only if they are first made in other memory.
  BuildOptions settled;        // What compile() was given
  double default_tolerance = 0;
};

// Makes the extras fill `probes`, which must outlive the build. After several compilations they are of the last.
void find_probes(CompileExtras& extras, bool is_for_gpu, Probes& probes);

}  // namespace trivet::builder
