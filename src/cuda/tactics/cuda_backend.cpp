#include "cuda/tactics/cuda_backend.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "cuda/jit/kernel_library.h"
#include "cuda/jit/source_files.h"
#include "cuda/tactics/attention_call.h"
#include "cuda/tactics/attention_source.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/convolution_estimate.h"
#include "cuda/tactics/cublas_candidates.h"
#include "cuda/tactics/few_rows.h"
#include "cuda/tactics/irregular_calls.h"
#include "cuda/tactics/loop_kernel.h"

namespace trivet::cuda {
namespace {

constexpr int kOldestArchitecture = 75;
constexpr int kHopper = 90;

class CudaBackend final : public lower::Backend {
 public:
  CudaBackend(BackendOptions options, ThreadPool& pool, const Logger& logger)
      : options_(std::move(options)), kernels_(options_.target.architecture, pool, logger) {
    for (const Symbol& symbol : options_.symbols) optimum_.push_back(symbol.opt);
  }

  int row_alignment() const override { return kRowAlignment; }
  int64_t longest_reduced_row() const override { return kLongestRow; }

  bool has_tactic_for(const lower::Product& product) const override {
    return has_tensor_cores_for(product.anchor, product.terms.front().image->type) && is_within_reach(product);
  }

  void add_product(const lower::Product& product, const lower::View& result, lower::StepBuilder& builder) override {
    const ConvolutionOperands operands = store_operands(product, result, builder);
    const ConvolutionProblem& problem = operands.problem;
    const plan::Target& target = options_.target;
    // The end of a large image that was written last is still in the cache, so layers take turns in direction.
    const bool backwards = !written_backwards_.contains(operands.stored.terms.front().image.buffer);
    if (backwards) written_backwards_.insert(result.buffer);

    lower::Choice choice{.reference = reference_loop(operands.stored), .work = problem.pixels};
    choice.describe = [=](std::span<const int64_t> symbols) { return describe(problem, symbols); };
    for (const ConvolutionConfig& config : candidates(problem, target)) {
      plan::CudaCall call = convolution_call(operands, config, target, backwards);
      call.kernel = kernels_.add(convolution_source(problem, config, product.epilogue, operands.roles));
      choice.candidates.push_back({config.name(), std::move(call), [=](std::span<const int64_t> symbols) {
                                     return estimate(problem, config, target, symbols);
                                   }});
    }
    for (FewRowsTactic& tactic : few_rows_tactics(operands, target)) {
      std::get<plan::CudaCall>(tactic.candidate.action).kernel = kernels_.add(std::move(tactic.source));
      choice.candidates.push_back(std::move(tactic.candidate));
    }
    if (options_.cublas_lt) add_cublas_candidates(product, operands.stored, builder, choice);
    builder.add_step(std::move(choice));
  }

  bool has_tactic_for_attention(const lower::Attention& attention) const override {
    return has_tensor_cores_for(attention.anchor, attention.queries->type) &&
           !candidates(problem_of(attention), options_.target).empty();
  }

  void add_attention(const lower::Attention& attention, const lower::View& result,
                     lower::StepBuilder& builder) override {
    const lower::StoredAttention stored = store_operands(attention, result, builder);
    const AttentionProblem problem = problem_of(attention);
    const plan::Target& target = options_.target;
    lower::Choice choice{.reference = attention_loop(stored), .work = problem.heads * problem.queries * problem.keys};
    choice.describe = [=](std::span<const int64_t> symbols) { return describe(problem, symbols); };
    for (const AttentionConfig& config : candidates(problem, target)) {
      plan::CudaCall call = attention_call(stored, problem, config);
      call.kernel = kernels_.add(attention_source(problem, config, stored));
      choice.candidates.push_back({config.name(), std::move(call), [=](std::span<const int64_t> symbols) {
                                     return estimate(problem, config, target, symbols);
                                   }});
    }
    builder.add_step(std::move(choice));
  }

  void add_irregular(const graph::Irregular& op, std::span<const lower::View> inputs, const lower::View& result,
                     lower::StepBuilder& builder) override {
    const auto scratch = [&](DType type, const Dim& elements) { return builder.scratch(type, elements); };
    for (IrregularCall& launch : irregular_calls(op, inputs, result, scratch)) {
      if (launch.call.blocks == 0) continue;
      launch.call.kernel = kernels_.add(std::move(launch.source));
      builder.add_step(std::move(launch.tactic), std::move(launch.call));
    }
  }

  plan::Action loop_action(plan::LoopCall call) override {
    LoopKernel kernel = generate_loop_kernel(call, choose_schedule(call.program, optimum_, options_.target));
    kernel.call.kernel = kernels_.add(std::move(kernel.source));
    return std::move(kernel.call);
  }

  void link(plan::Plan& plan, const Progress& progress) override { kernels_.link(plan, progress); }

  std::vector<lower::SourceFile> sources(const plan::Plan& plan) const override { return source_files(plan, kernels_); }

  std::string code_version(const lower::Choice& choice) const override {
    return kernels_.headers_digest() + join(choice.candidates, "", [&](const lower::Candidate& candidate) {
             const auto* call = std::get_if<plan::CudaCall>(&candidate.action);
             return call != nullptr ? digest(kernels_.source(call->kernel)) : "";
           });
  }

 private:
  bool has_tensor_cores_for(graph::Value anchor, DType operands) const {
    return options_.target.architecture == kHopper &&
           (operands != DType::Float32 || allows_tf32(anchor, options_.precisions));
  }

  BackendOptions options_;
  KernelLibrary kernels_;
  std::vector<int64_t> optimum_;
  std::set<plan::BufferId> written_backwards_;
};

}  // namespace

passes::NarrowKernels narrow_kernels(const plan::Target& target) {
  return {.int8 = target.architecture == kHopper, .fp8 = target.architecture == kHopper};
}

std::unique_ptr<lower::Backend> make_backend(BackendOptions options, ThreadPool& pool, const Logger& logger) {
  const plan::Target& target = options.target;
  if (target.architecture < kOldestArchitecture) {
    fail("the {} (sm_{}) is older than Trivet supports (sm_{}); choose the CPU (--device=cpu)", target.name,
         target.architecture, kOldestArchitecture);
  }
  if (target.architecture != kHopper) {
    log(logger, Severity::Warning, "There are no tuned kernels for sm_{}: the engine will be right, but slow.",
        target.architecture);
  }
  return std::make_unique<CudaBackend>(std::move(options), pool, logger);
}

}  // namespace trivet::cuda
