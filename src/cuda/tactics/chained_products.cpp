#include "cuda/tactics/chained_products.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/convolution_estimate.h"

namespace trivet::cuda {
namespace {

constexpr int64_t kWidestTail = 128;
// A deeper product is bound by the tensor cores, which narrow tiles would starve.
constexpr int64_t kMostSteps = 8;

bool can_be_tail(const ConvolutionOperands& first, const ConvolutionOperands& second) {
  const ConvolutionProblem& problem = second.problem;
  const int size = size_of(problem.element_type);
  return !first.problem.matrices && first.problem.steps.range().max <= kMostSteps && reads_rows_of(second, first) &&
         has_only_channel_constants(second) && size <= 2 && size_of(problem.result_type) <= size &&
         problem.channels.value() <= kWidestTail;
}

}  // namespace

std::vector<Tactic> chained_tactics(const ConvolutionOperands& first, const ConvolutionOperands& second,
                                    const plan::Target& target, bool backwards) {
  std::vector<Tactic> tactics;
  if (!can_be_tail(first, second)) return tactics;
  ConvolutionOperands both = first;
  ConvolutionProblem& problem = both.problem;
  problem.tail_columns = static_cast<int>(filter_rows(second.problem.channels).value());
  problem.tail_vectors = second.problem.vectors;
  const EpilogueSource of_tail = epilogue_source(second.problem, second.stored.epilogue, second.roles, "tail_");
  for (const ConvolutionConfig& config : candidates(problem, target)) {
    plan::CudaCall call = convolution_call(both, config, target, backwards);
    add_tail_arguments(call, second, config);
    // The tail adds its columns' share. With few rows, whole rows of tiles leave multiprocessors idle.
    const auto microseconds = [=](std::span<const int64_t> symbols) {
      const auto blocks = static_cast<double>(block_count(problem, config, target).evaluate(symbols));
      const double share = 1 + problem.tail_columns / static_cast<double>(problem.channels.value());
      return blocks < target.multiprocessors ? HUGE_VAL : share * estimate(problem, config, target, symbols);
    };
    tactics.push_back({convolution_source(problem, config, both.stored.epilogue, both.roles, &of_tail),
                       {config.name() + "_chained", std::move(call), microseconds}});
  }
  return tactics;
}

}  // namespace trivet::cuda
