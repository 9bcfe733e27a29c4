#include "cuda/tactics/cuda_backend.h"

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "base/log.h"
#include "cuda/jit/kernel_library.h"
#include "cuda/jit/source_files.h"
#include "cuda/tactics/attention_call.h"
#include "cuda/tactics/attention_source.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/convolution_estimate.h"
#include "cuda/tactics/cublas_candidates.h"
#include "cuda/tactics/cudnn_candidates.h"
#include "cuda/tactics/depthwise.h"
#include "cuda/tactics/few_rows.h"
#include "cuda/tactics/generation.h"
#include "cuda/tactics/irregular_calls.h"
#include "cuda/tactics/loop_joints.h"
#include "cuda/tactics/loop_kernel.h"
#include "cuda/tactics/mma_attention.h"
#include "cuda/tactics/mma_convolution.h"
#include "cuda/tactics/patch_convolution.h"
#include "cuda/tactics/pooled_stem.h"
#include "cuda/tactics/product_joints.h"
#include "cuda/tactics/stem_conversion.h"
#include "cuda/tactics/toeplitz_depthwise.h"
#include "shape/optimum.h"

namespace trivet::cuda {
namespace {

std::vector<Tactic> wgmma_tactics(const ConvolutionOperands& operands, const plan::Target& target, bool backwards) {
  const ConvolutionProblem& problem = operands.problem;
  std::vector<Tactic> tactics;
  for (const ConvolutionConfig& config : candidates(problem, target)) {
    tactics.push_back({convolution_source(problem, config, operands.stored.epilogue, operands.roles),
                       {config.name(), convolution_call(operands, config, target, backwards),
                        [=](std::span<const int64_t> symbols) { return estimate(problem, config, target, symbols); }}});
  }
  return tactics;
}

std::vector<Tactic> wgmma_tactics(const lower::StoredAttention& stored, const AttentionProblem& problem,
                                  const plan::Target& target) {
  std::vector<Tactic> tactics;
  for (const AttentionConfig& config : candidates(problem, target)) {
    tactics.push_back({attention_source(problem, config, stored),
                       {config.name(), attention_call(stored, problem, config),
                        [=](std::span<const int64_t> symbols) { return estimate(problem, config, target, symbols); }}});
  }
  return tactics;
}

class CudaBackend final : public lower::Backend {
 public:
  CudaBackend(BackendOptions options, ThreadPool& pool, const Logger& logger)
      : options_(std::move(options)),
        generation_(generation_of(options_.target)),
        kernels_(options_.target.architecture, pool, logger),
        optimum_(optimum_of(options_.symbols)),
        product_joints_(options_.target, generation_, kernels_),
        loop_joints_(options_.target, generation_, kernels_) {}

  int row_alignment() const override { return kRowAlignment; }
  int64_t longest_reduced_row() const override { return kLongestRow; }

  bool has_tactic_for(const lower::Product& product) const override { return kernel_for(product).has_value(); }

  void add_product(const lower::Product& product, const lower::View& result, lower::StepBuilder& builder) override {
    const ProductKernel kernel = kernel_for(product).value();
    const ConvolutionOperands operands = store_operands(product, kernel, result, builder);
    const ConvolutionProblem& problem = operands.problem;
    const plan::Target& target = options_.target;
    // The end of a large image that was written last is still in the cache, so layers take turns in direction.
    const bool backwards = !written_backwards_.contains(operands.stored.terms.front().image.buffer);
    if (backwards) written_backwards_.insert(result.buffer);

    lower::Choice choice{.reference = reference_loop(operands.stored), .work = problem.pixels};
    choice.describe = [=](std::span<const int64_t> symbols) { return describe(problem, symbols); };
    const auto offer = [&](std::vector<Tactic> tactics) {
      add_candidates(choice.candidates, std::move(tactics), kernels_);
    };
    const bool is_depthwise = kernel == ProductKernel::Depthwise, is_turing = generation_ == Generation::Turing;
    if (kernel == ProductKernel::Wgmma) offer(wgmma_tactics(operands, target, backwards));
    if (kernel == ProductKernel::Mma) offer(mma_tactics(operands, target, generation_, backwards));
    if (is_depthwise) offer(depthwise_tactics(operands, target, backwards));
    if (is_depthwise && !is_turing) offer(toeplitz_depthwise_tactics(operands, target, backwards));
    if (!is_depthwise && generation_ == Generation::Hopper)
      offer(patch_tactics(std::array{&operands}, target, backwards));
    if (!is_turing) offer(few_rows_tactics(operands, target));
    if (options_.cublas_lt) add_cublas_candidates(product, operands.stored, builder, choice);
    if (options_.cudnn) add_cudnn_candidates(product, operands.stored, builder, choice);
    choice.with_previous = product_joints_.add_product({operands, kernel, backwards});
    loop_joints_.add_product(operands, choice.with_previous);
    builder.add_step(std::move(choice));
  }

  bool has_tactic_for_pool(graph::Value pool) const override {
    return generation_ != Generation::Turing && may_follow_stem(pool);
  }

  void add_pool(graph::Value pool, const lower::View& result, lower::StepBuilder& builder) override {
    const StoredPool stored = store_pool(pool, result, builder);
    lower::Choice choice{.reference = pool_loop(stored), .work = element_count(result.shape)};
    choice.candidates = {
        {std::string(lower::kLoopTactic), loop_action(choice.reference), pool_estimate(stored, options_.target)}};
    product_joints_.add_pool(stored, choice);
    loop_joints_.add_other_step();
    builder.add_step(std::move(choice));
  }

  bool has_tactic_for_attention(const lower::Attention& attention) const override {
    if (!has_tensor_cores_for(attention.anchor, attention.queries->type)) return false;
    const AttentionProblem problem = problem_of(attention);
    return generation_ == Generation::Hopper ? !candidates(problem, options_.target).empty()
                                             : has_mma_tactic(problem, options_.target);
  }

  void add_attention(const lower::Attention& attention, const lower::View& result,
                     lower::StepBuilder& builder) override {
    const lower::StoredAttention stored = store_operands(attention, result, builder);
    const AttentionProblem problem = problem_of(attention);
    const plan::Target& target = options_.target;
    lower::Choice choice{.reference = attention_loop(stored), .work = problem.heads * problem.queries * problem.keys};
    choice.describe = [=](std::span<const int64_t> symbols) { return describe(problem, symbols); };
    add_candidates(choice.candidates,
                   generation_ == Generation::Hopper ? wgmma_tactics(stored, problem, target)
                                                     : mma_tactics(stored, problem, target, generation_),
                   kernels_);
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

  void add_loop(plan::LoopCall call, std::span<const plan::Buffer> buffers, lower::StepBuilder& builder) override {
    const auto conversion = generation_ == Generation::Hopper ? as_conversion(call, buffers) : std::nullopt;
    product_joints_.add_loop(conversion);
    plan::Action plain = loop_action(call);
    std::optional<lower::Choice> choice = loop_joints_.add_loop(call, plain, buffers, conversion.has_value());
    if (choice) return builder.add_step(std::move(*choice));
    builder.add_step(std::string(lower::kLoopTactic), std::move(plain));
  }

  void link(plan::Plan& plan, const Progress& progress) override { kernels_.link(plan, progress); }

  std::vector<lower::SourceFile> sources(const plan::Plan& plan) const override { return source_files(plan, kernels_); }

  std::string code_version(std::span<const lower::Candidate> candidates) const override {
    return kernels_.headers_digest() + join(candidates, "", [&](const lower::Candidate& candidate) {
             const auto* call = std::get_if<plan::CudaCall>(&candidate.action);
             return call != nullptr ? digest(kernels_.source(call->kernel)) : "";
           });
  }

 private:
  bool has_tensor_cores_for(graph::Value anchor, DType operands) const {
    return has_tensor_cores(generation_, operands) &&
           (operands != DType::Float32 || allows_tf32(anchor, options_.precisions));
  }

  // The first that can do it.
  std::optional<ProductKernel> kernel_for(const lower::Product& product) const {
    using enum ProductKernel;
    if (is_within_reach(product, Depthwise)) return Depthwise;
    if (!has_tensor_cores_for(product.anchor, product.terms.front().image->type)) return std::nullopt;
    if (generation_ == Generation::Hopper && is_within_reach(product, Wgmma)) return Wgmma;
    return is_within_reach(product, Mma) ? std::optional(Mma) : std::nullopt;
  }

  BackendOptions options_;
  Generation generation_;
  KernelLibrary kernels_;
  std::vector<int64_t> optimum_;
  ProductJoints product_joints_;
  LoopJoints loop_joints_;
  std::set<plan::BufferId> written_backwards_;
};

}  // namespace

passes::NarrowKernels narrow_kernels(const plan::Target& target) {
  return {.int8 = true, .grouped_int8 = true, .fp8 = has_fp8(target)};
}

std::unique_ptr<lower::Backend> make_backend(BackendOptions options, ThreadPool& pool, const Logger& logger) {
  const Precision products = options.precisions.products;
  if (generation_of(options.target) == Generation::Turing &&
      (products == Precision::TF32 || products == Precision::BF16)) {
    log(logger, Severity::Warning,
        "Turing's tensor cores take only FP16 and INT8, so products will be slow. Try --fp16.");
  }
  return std::make_unique<CudaBackend>(std::move(options), pool, logger);
}

}  // namespace trivet::cuda
