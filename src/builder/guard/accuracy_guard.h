// Raises the precision of the layers that keep a build from meeting its max_error. See docs/precision.md.
#pragma once

#include <optional>

#include "builder/activation_ranges.h"
#include "builder/compile.h"
#include "builder/guard/judge.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

class AccuracyGuard {
 public:
  // The options have a max_error. Throws if it cannot be checked.
  AccuracyGuard(const network::Network& network, runtime::Device& device, const BuildOptions& options, Logger logger);

  void add_sample(const Batch& batch) { judge_.add(batch); }

  // Each of the rest needs all the samples to have been added, and takes options as compile() does.

  // The one whose ranges leave the least error.
  CalibrationMethod choose_method(const BuildOptions& options, const ActivationRanges& ranges);
  // In place of compile(). Throws if the error cannot be met.
  plan::Plan build(const BuildOptions& options, const CompileExtras& extras);

 private:
  const network::Network& network_;
  runtime::Device& device_;
  Logger logger_;
  Judge judge_;
  std::optional<Verdict> as_asked_;  // If choose_method has measured it
};

}  // namespace trivet::builder
