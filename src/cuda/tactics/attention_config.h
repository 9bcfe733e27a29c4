// The ways to run kernels/attention.cuh.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "lower/attention.h"

namespace trivet::cuda {

// What all of one attention's configs share.
struct AttentionProblem {
  DType element_type = DType::Float16;  // Float32 multiplies as TF32.
  DType result_type = DType::Float16;
  int64_t depth = 0;     // Features of a query or a key
  int64_t features = 0;  // Of a value
  Dim heads;             // Of the whole batch
  Dim queries, keys;
};

AttentionProblem problem_of(const lower::Attention& attention);
// Of any kernel, if shared memory has the room.
bool is_within_reach(const AttentionProblem& problem);

struct AttentionConfig {
  int groups = 1;            // Warpgroups, with 64 queries each
  int keys = 0;              // In a block of them
  int blocks = 1;            // That fit on one multiprocessor
  bool shares_keys = false;  // All warpgroups have the same queries, and each a share of the keys.
  int stages = 0;

  int shares() const { return shares_keys ? groups : 1; }
  int queries() const { return 64 * groups / shares(); }
  int threads() const { return 128 * groups; }
  std::string name() const;
};

// None if a head is too deep for shared memory.
std::vector<AttentionConfig> candidates(const AttentionProblem& problem, const plan::Target& target);

// A value's features are shared among this many blocks, and each has that many.
int chunk_count(const AttentionProblem& problem);
int chunk_features(const AttentionProblem& problem);
int depth_bytes(const AttentionProblem& problem);

int shared_bytes(const AttentionProblem& problem, const AttentionConfig& config);
Dim block_count(const AttentionProblem& problem, const AttentionConfig& config);

// In microseconds.
double estimate(const AttentionProblem& problem, const AttentionConfig& config, const plan::Target& target,
                std::span<const int64_t> symbols);
std::string describe(const AttentionProblem& problem, std::span<const int64_t> symbols);

}  // namespace trivet::cuda
