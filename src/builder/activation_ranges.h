#pragma once

#include <memory>

#include "network/network.h"
#include "plan/plan.h"
#include "runtime/device.h"
#include "trivet/builder.h"

namespace trivet::graph {
class Graph;
}

namespace trivet::builder {

class Calibrator;
struct RangedTensors;

inline bool takes_ranges(Precision precision) { return precision == Precision::INT8 || precision == Precision::FP8; }

// Settles the ranges of a build's activations. They come from the first of these that it has: a cache, samples, and
// placeholders. The options' own ranges win over the first two, and rule out the last.
class ActivationRanges {
 public:
  // Reads the cache, if there is one. The arguments must outlive this.
  ActivationRanges(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                   const Logger& logger);
  ~ActivationRanges();

  // Whether the options ask for anything that takes ranges.
  bool is_wanted() const { return is_wanted_; }
  // Only then does the method matter, and must observe() be given every batch before the ranges are asked for.
  bool calibrates() const { return calibrator_ != nullptr; }
  void observe(const Batch& batch);

  // The options' own; or else entropy, but min-max for FP8, whose levels are not evenly spaced.
  CalibrationMethod default_method() const;
  // Complete, as compile() wants them.
  TensorRanges by(CalibrationMethod method) const;
  // Unless nothing was calibrated, or the options have no place for a cache.
  void write_cache(CalibrationMethod method) const;

  plan::Scales scales() const { return scales_; }

 private:
  void check_given_ranges(const network::Network& network, const RangedTensors& tensors) const;
  void take_cache(std::string_view text, const RangedTensors& tensors, const graph::Graph& graph);
  void take_placeholders(const RangedTensors& tensors);

  const BuildOptions& options_;
  const Logger& logger_;
  bool is_wanted_ = false;
  TensorRanges known_;  // Those that need no samples
  std::unique_ptr<Calibrator> calibrator_;
  plan::Scales scales_ = plan::Scales::None;
};

}  // namespace trivet::builder
