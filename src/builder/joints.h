// Chooses where one kernel does two or three neighbouring steps.
#pragma once

#include "builder/build_timings.h"
#include "builder/tuning_points.h"

namespace trivet::builder {

struct Tuning {
  plan::Plan& plan;
  TuningPoints& points;
  lower::Backend& backend;
  runtime::Device& device;
  BuildTimings& cache;
  const Logger& logger;
  const Progress& progress;
};

// Times each lower::Joint against its steps' own variants, which are chosen by now. At the sizes where it wins, the
// steps get another variant in front of those.
void join_steps(const Tuning& tuning, const std::vector<lower::OpenStep>& open_steps);

}  // namespace trivet::builder
