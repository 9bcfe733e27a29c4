#include "cuda/tactics/loop_joints.h"

#include "cuda/tactics/channel_means.h"
#include "cuda/tactics/pointwise_joints.h"

namespace trivet::cuda {

std::optional<lower::Choice> LoopJoints::add_loop(const plan::LoopCall& call, const plan::Action& plain,
                                                  std::span<const plan::Buffer> buffers, bool is_conversion) {
  if (const std::optional<Prologue> prologue = as_prologue(call, buffers)) {
    remember(*prologue);
    return choice_for(call, plain, prologue->image.count * (4 * prologue->image.length));
  }
  const std::optional<Mean> mean = as_mean(call);
  if (!mean) {
    add_other_step();
    if (!is_conversion) return std::nullopt;
    return choice_for(call, plain, 4 * element_count(call.program.extents));
  }
  lower::Choice choice = choice_for(call, plain, bytes_read(*mean));
  std::ranges::move(candidates_of(mean_tactics(*mean, target_)), std::back_inserter(choice.candidates));
  if (const auto* product = std::get_if<ConvolutionOperands>(&last_)) {
    choice.with_previous = {.candidates = candidates_of(averaging_tactics(*product, *mean, target_, generation_)),
                            .between = product->stored.result.buffer,
                            .stores_between = false,
                            .has_small_filters = true};
  }
  remember(*mean);
  return choice;
}

void LoopJoints::add_product(const ConvolutionOperands& product, lower::Joint& joint) {
  lower::Joint own{.between = product.stored.terms.front().image.buffer, .has_small_filters = true};
  const auto* mean = std::get_if<Mean>(&before_last_);
  const auto* first = std::get_if<ConvolutionOperands>(&last_);
  if (const auto* prologue = std::get_if<Prologue>(&last_)) {
    own.candidates = candidates_of(prologue_tactics(*prologue, product, target_, generation_));
    own.stores_between = false;
  } else if (mean != nullptr && first != nullptr) {
    own.candidates = candidates_of(gate_tactics(*mean, *first, product, target_, generation_));
    own.first_of_three = mean->result.address.buffer;
  }
  if (!own.candidates.empty()) joint = std::move(own);
  remember(product);
}

std::vector<lower::Candidate> LoopJoints::candidates_of(std::vector<Tactic> tactics) {
  std::vector<lower::Candidate> candidates;
  add_candidates(candidates, std::move(tactics), kernels_);
  return candidates;
}

lower::Choice LoopJoints::choice_for(const plan::LoopCall& call, const plan::Action& plain, const Dim& bytes) const {
  constexpr double kTrip = 1000;  // In cycles
  const auto estimate = [bytes, rate = target_.multiprocessors * kMemoryRate](std::span<const int64_t> symbols) {
    return (kLaunch + kTrip + static_cast<double>(bytes.evaluate(symbols)) / rate) / kCyclesPerMicrosecond;
  };
  return {.candidates = {{std::string(lower::kLoopTactic), plain, estimate}}, .reference = call, .work = bytes};
}

}  // namespace trivet::cuda
