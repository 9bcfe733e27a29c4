#include "cuda/tactics/product_joints.h"

#include <algorithm>

#include "cuda/tactics/chained_products.h"
#include "cuda/tactics/expanded_depthwise.h"
#include "cuda/tactics/feed_forward.h"
#include "cuda/tactics/patch_convolution.h"
#include "cuda/tactics/pooled_patches.h"

namespace trivet::cuda {

lower::Joint ProductJoints::add_product(Product product) {
  recent_.push_back(std::move(product));
  if (recent_.size() > 3) recent_.pop_front();
  if (generation_ == Generation::Turing || recent_.size() < 2) return {};
  lower::Joint joint = recent_.size() == 3 ? of_three() : lower::Joint();
  return joint.candidates.empty() ? of_two() : joint;
}

void ProductJoints::add_pool(const StoredPool& pool, lower::Choice& choice) {
  if (!recent_.empty() && earlier(0).kernel != ProductKernel::Depthwise) {
    const ConvolutionOperands& stem = earlier(0).operands;
    lower::Joint joint{.between = stem.stored.result.buffer, .stores_between = false, .has_small_filters = true};
    choice.with_previous = joint;
    std::vector<Tactic> in_strips = pooled_stem_tactics(stem, pool, target_);
    const bool has_patches = !in_strips.empty() && end_with_wgmma(1);
    if (has_patches)
      add_candidates(choice.with_previous.candidates, pooled_patch_tactics(stem, pool, target_), kernels_);
    add_candidates(choice.with_previous.candidates, std::move(in_strips), kernels_);
    if (has_patches && conversion_ && recent_.size() == 1) {
      joint.first_of_three = stem.stored.terms.front().image.buffer;
      joint.stores_second = false;
      add_candidates(joint.candidates, converting_stem_tactics(*conversion_, stem, pool, target_), kernels_);
      choice.extended = std::move(joint);
    }
  }
  add_other_step();
}

void ProductJoints::add_loop(std::optional<plan::LoopCall> conversion) {
  add_other_step();
  conversion_ = std::move(conversion);
}

void ProductJoints::add_other_step() {
  recent_.clear();
  conversion_.reset();
}

bool ProductJoints::end_with_wgmma(size_t products) const {
  return std::all_of(recent_.end() - static_cast<ptrdiff_t>(products), recent_.end(),
                     [](const Product& each) { return each.kernel == ProductKernel::Wgmma; });
}

lower::Joint ProductJoints::of_three() {
  const ConvolutionOperands &first = earlier(2).operands, &second = earlier(1).operands, &third = earlier(0).operands;
  const bool backwards = earlier(2).backwards;
  lower::Joint joint{
      .between = second.stored.result.buffer, .stores_between = false, .first_of_three = first.stored.result.buffer};
  if (end_with_wgmma(3)) {
    add_candidates(joint.candidates, patch_tactics(std::array{&first, &second, &third}, target_, backwards), kernels_);
    return joint;
  }
  joint.has_small_filters = true;
  joint.stores_second = false;
  add_candidates(joint.candidates, expanded_depthwise_tactics({first, second, &third}, target_, backwards), kernels_);
  return joint;
}

lower::Joint ProductJoints::of_two() {
  const ConvolutionOperands &first = earlier(1).operands, &second = earlier(0).operands;
  const bool backwards = earlier(1).backwards;
  lower::Joint joint{.between = first.stored.result.buffer, .stores_between = false};
  const auto offers = [&](std::vector<Tactic> tactics) {
    add_candidates(joint.candidates, std::move(tactics), kernels_);
    return !joint.candidates.empty();
  };
  if (!end_with_wgmma(2)) {
    joint.has_small_filters = offers(expanded_depthwise_tactics({first, second}, target_, backwards));
  } else if (!offers(feed_forward_tactics(first, second, target_, backwards))) {
    joint.stores_between = offers(chained_tactics(first, second, target_, backwards));
    if (!joint.stores_between) offers(patch_tactics(std::array{&first, &second}, target_, backwards));
  }
  return joint;
}

}  // namespace trivet::cuda
