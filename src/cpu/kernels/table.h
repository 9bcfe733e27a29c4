#pragma once

#include "cpu/kernels/formula.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/tiles.h"
#include "cpu/kernels/windows.h"
#include "cpu/kernels/winograd.h"

namespace trivet::cpu {
namespace {

template <int kShape = 0>
constexpr void add_tiles(InstructionSet& set) {
  constexpr int kRow = kShape / kTileVectors;
  constexpr int kVector = kShape % kTileVectors;
  set.product[kVector][kRow] = product_tile<kRow + 1, kVector + 1>;
  set.depthwise[kVector][kRow] = depthwise_tile<kRow + 1, kVector + 1>;
  if constexpr (kShape + 1 < kTileRows * kTileVectors) add_tiles<kShape + 1>(set);
}

// Evaluate it at compile time: the processor may lack the instructions that this file is compiled for.
constexpr InstructionSet kernel_table(const char* name) {
  InstructionSet set{
      .name = name,
      .lanes = kLanes,
      .tile_vectors = kTileVectors,
      .shallow = {shallow_strip<kShallowRows, 1>, shallow_strip<kTileRows, 2>},
      .winograd2 = {transform_input<2>, transform_output<2>},
      .winograd4 = {transform_input<4>, transform_output<4>},
      .weigh_scores = weigh_scores,
      .depthwise_lines = {{depthwise_line<3, 1>, depthwise_line<3, 2>},
                          {depthwise_line<5, 1>, depthwise_line<5, 2>},
                          {depthwise_line<7, 1>, depthwise_line<7, 2>}},
      .max_pool = pool_line<Folding::Max>,
      .sum_pool = pool_line<Folding::Add>,
      .evaluate = evaluate,
      .fold_rows = {fold_rows<Folding::Add>, fold_rows<Folding::Min>, fold_rows<Folding::Max>},
      .fold_columns = {fold_columns<Folding::Add>, fold_columns<Folding::Min>, fold_columns<Folding::Max>}};
  add_tiles(set);
  return set;
}

}  // namespace
}  // namespace trivet::cpu
