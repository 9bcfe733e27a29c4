// Offers the kernels that do a loop along with the products beside it. It is shown each loop and product in turn.
#pragma once

#include <variant>

#include "cuda/jit/kernel_library.h"
#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/generation.h"
#include "cuda/tactics/loop_forms.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

class LoopJoints {
 public:
  LoopJoints(plan::Target target, Generation generation, KernelLibrary& kernels)
      : target_(std::move(target)), generation_(generation), kernels_(kernels) {}

  // Nothing for a loop that no tuned kernel could do. `plain` runs it as it is.
  std::optional<lower::Choice> add_loop(const plan::LoopCall& call, const plan::Action& plain,
                                        std::span<const plan::Buffer> buffers, bool is_conversion);
  // It leaves the joint alone if it has nothing to offer.
  void add_product(const ConvolutionOperands& product, lower::Joint& joint);
  void add_other_step() { remember({}); }

 private:
  using Step = std::variant<std::monostate, Prologue, Mean, ConvolutionOperands>;

  void remember(Step step) { before_last_ = std::exchange(last_, std::move(step)); }
  std::vector<lower::Candidate> candidates_of(std::vector<Tactic> tactics);
  lower::Choice choice_for(const plan::LoopCall& call, const plan::Action& plain, const Dim& bytes) const;

  plan::Target target_;
  Generation generation_;
  KernelLibrary& kernels_;
  Step last_, before_last_;
};

}  // namespace trivet::cuda
