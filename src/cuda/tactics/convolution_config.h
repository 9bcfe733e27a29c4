// The ways to run kernels/convolution.cuh.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace trivet::cuda {

// What all of one product's configs share.
struct ConvolutionProblem {
  DType element_type = DType::Float16;  // Of the images. Float32 multiplies as TF32.
  DType result_type = DType::Float16;
  int row_bytes = 128;  // Of depth in each step: 32, 64 or 128
  int vectors = 0;      // The epilogue's per-channel operands
  Dim steps, channels;  // They vary only in a batch.
  Dim pixels;
  Dim image_bytes;
  std::optional<DType> residual_type;
  bool plain_images = true;     // Each is a matrix of pixels, which no window slides over.
  std::optional<Dim> matrices;  // Of a batch. They share the pixels evenly, and no tile lies in two.
  Dim matrix_rows;
  int tail_columns = 0, tail_vectors = 0;  // Of a 1x1 convolution that the same kernel makes of the result

  int residual_size() const { return residual_type ? size_of(*residual_type) : 0; }
};

// What two blocks of a cluster load once for both.
enum class Pairing : uint8_t { Alone, SameImage, SameFilter };

struct ConvolutionConfig {
  int groups;      // Warpgroups that multiply
  int group_rows;  // Pixels for each of them
  int columns;     // Channels in a tile
  int slots;       // Tiles of results that can be on their way out
  int split;       // Blocks that share a tile's depth
  int blocks;      // That fit on one multiprocessor
  Pairing pairing = Pairing::Alone;
  bool takes_turns = false;  // Each warpgroup has tiles of its own.
  int stages = 0;

  int tile_groups() const { return takes_turns ? 1 : groups; }
  int rows() const { return tile_groups() * group_rows; }
  int cluster() const { return pairing == Pairing::Alone ? split : 2; }
  // For each thread that multiplies, if it needs more than an even share; else 0. The loader and the storer then have a
  // whole warpgroup, which keeps kHelperRegisters.
  int registers() const;
  int threads() const { return 128 * groups + (registers() != 0 ? 128 : 64); }
  std::string name() const;
};

inline constexpr int kWidestTile = 256;
inline constexpr int kHelperRegisters = 56;
inline constexpr size_t kMostVectors = 4;

std::vector<ConvolutionConfig> candidates(const ConvolutionProblem& problem, const plan::Target& target);

int shared_bytes(const ConvolutionProblem& problem, const ConvolutionConfig& config);
// In whole tiles: all the pixels, or those of one matrix of a batch.
Dim padded_rows(const ConvolutionProblem& problem, const ConvolutionConfig& config);
Dim tile_count(const ConvolutionProblem& problem, const ConvolutionConfig& config);
Dim block_count(const ConvolutionProblem& problem, const ConvolutionConfig& config, const plan::Target& target);

}  // namespace trivet::cuda
