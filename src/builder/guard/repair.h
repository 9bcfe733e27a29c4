// Walks a network's layers up the ladder of precisions, in trial builds, until an error is met.
#pragma once

#include <map>
#include <vector>

#include "builder/guard/judge.h"
#include "builder/guard/layers.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

// The options of an engine that takes and gives what the judge holds: floats in rows.
BuildOptions with_plain_formats(BuildOptions options);
// Those that give the answers to compare with.
BuildOptions in_exact_fp32(const BuildOptions& options);

// A precision for each layer.
using Choice = std::vector<Precision>;

class Repair {
 public:
  // `as_asked` is the verdict on the options as they are, if that is known.
  Repair(const network::Network& network, runtime::Device& device, const Judge& judge, BuildOptions options,
         std::optional<Verdict> as_asked, Logger logger);

  const std::vector<Layer>& layers() const { return layers_; }
  const Choice& asked() const { return asked_; }
  bool may_raise(const Layer& layer) const;
  size_t trials() const { return trials_; }

  // A low one whose verdict's bound is within the limit or, if there is none, the highest.
  Choice meet(double limit);

  // On all the samples.
  const Verdict& verdict(const Choice& choice);
  BuildOptions options_for(const Choice& choice) const;
  plan::Plan trial(const Choice& choice);

 private:
  std::vector<Choice> ladder() const;
  Choice lower_from(const Choice& high, const Choice& low, double limit);
  std::vector<double> own_errors(const Choice& choice, const SampleIds& samples);
  void count_trial();

  const network::Network& network_;
  runtime::Device& device_;
  const Judge& judge_;
  BuildOptions options_;
  Logger logger_;
  std::vector<Layer> layers_;
  Choice asked_;
  std::map<Choice, Verdict> verdicts_;
  size_t trials_ = 0;
};

}  // namespace trivet::builder
