// Offers the kernels that do a product along with the one or two before it, or a pool along with its product.
#pragma once

#include <deque>

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/generation.h"
#include "cuda/tactics/pooled_stem.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

class ProductJoints {
 public:
  struct Product {
    ConvolutionOperands operands;
    ProductKernel kernel;
    bool backwards;
  };

  ProductJoints(plan::Target target, Generation generation, KernelLibrary& kernels)
      : target_(std::move(target)), generation_(generation), kernels_(kernels) {}

  // It is shown the steps in turn. A joint may have no candidates.
  lower::Joint add_product(Product product);
  void add_pool(const StoredPool& pool, lower::Choice& choice);
  void add_loop(std::optional<plan::LoopCall> conversion);
  void add_other_step();

 private:
  // Counting back from the latest
  const Product& earlier(size_t steps) const { return recent_[recent_.size() - 1 - steps]; }
  bool end_with_wgmma(size_t products) const;
  lower::Joint of_three();
  lower::Joint of_two();

  plan::Target target_;
  Generation generation_;
  KernelLibrary& kernels_;
  std::deque<Product> recent_;                // Up to three, with no other step between them
  std::optional<plan::LoopCall> conversion_;  // The loop just before those, if it may have made a stem's cells
};

}  // namespace trivet::cuda
