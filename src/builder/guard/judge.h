// Keeps a build's samples with FP32's outputs for them, and holds other plans against those.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "builder/guard/output_error.h"
#include "plan/plan.h"
#include "runtime/context.h"
#include "trivet/calibration.h"

namespace trivet::builder {

// Positions among the judge's samples.
using SampleIds = std::vector<size_t>;

struct Verdict {
  std::vector<std::vector<OutputError>> errors;  // By sample, then by output

  // Of the output that has the most.
  double error() const;
  double bound() const;
  double unnoticed() const;
  size_t worst_output() const;

  // A quarter or so of the samples, among them the worst, that can stand in for all.
  SampleIds telling_samples() const;
  Verdict on(const SampleIds& samples) const;
};

class Judge {
 public:
  Judge(runtime::Device& device, plan::Plan exact);

  // Copies the batch and runs it, unless the judge holds too many bytes already.
  void add(const Batch& batch);
  // Frees the exact plan.
  void close() { exact_.reset(); }

  size_t offered() const { return offered_; }
  SampleIds all_samples() const;
  const std::string& output_name(size_t output) const { return samples_.front().expected[output].name; }

  Verdict judge(plan::Plan plan, const SampleIds& samples) const;
  // For a plan with outputs of its own.
  void run(plan::Plan plan, const SampleIds& samples, const std::function<void(std::span<const Tensor>)>& visit) const;
  // The least that each takes for the first sample, without copies to or from the device.
  std::vector<double> milliseconds(std::vector<plan::Plan> plans) const;

 private:
  struct Sample {
    std::vector<Tensor> inputs, expected;
  };

  std::shared_ptr<const runtime::Engine> load(plan::Plan plan) const;

  runtime::Device& device_;
  std::unique_ptr<runtime::Context> exact_;
  std::vector<Sample> samples_;
  size_t offered_ = 0, bytes_ = 0;
};

}  // namespace trivet::builder
