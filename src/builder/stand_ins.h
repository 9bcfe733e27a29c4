// Values for the constants that a portable engine does not have, so that it can be built again.
#pragma once

#include <map>
#include <string>

#include "network/network.h"
#include "plan/plan.h"

namespace trivet::builder {

class StandIns {
 public:
  // The plan must outlive it.
  explicit StandIns(const plan::Plan& original);

  // They meet what the original assumes, so that the same rewrites are open to the new plan.
  Bytes value_for(const network::Tensor& tensor) const;

  // Whether a plan may assume this of a constant whose values are unknown.
  bool may_assume(const plan::Assumption& assumption) const;
  // From now on the stand-in breaks it.
  void rule_out(const plan::Assumption& assumption) { ruled_out_[assumption.name] = assumption; }

 private:
  double number_for(const std::string& name, DType type) const;

  const plan::Plan& original_;
  bool original_has_fp16_;
  std::map<std::string, plan::Assumption> ruled_out_;
};

}  // namespace trivet::builder
