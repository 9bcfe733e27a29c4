// What a pool is asked to run, and which of those may run as one.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "runtime/engine.h"
#include "runtime/pinned_arena.h"
#include "trivet/pool.h"

namespace trivet::runtime {

struct Request {
  struct Input {
    Dims shape;
    std::span<const std::byte> data;
  };

  std::vector<Input> inputs;  // In the engine's order
  // The size of each input's first axis, and the most that a batch of such requests may have. Both 0 if it runs alone.
  int64_t rows = 0, most_rows = 0;
  Memory memory;  // Holds the data, once that is no longer the caller's.
  trivet::Pool::Callback done;
  std::chrono::steady_clock::time_point arrival;
};

// Throws unless the engine takes these inputs. The request still refers to the caller's data.
Request checked_request(const Engine& engine, std::span<const TensorView> inputs, int64_t max_batch);
void copy_data(Request& request, PinnedArena& arena);

// Whether they differ only in their rows. Neither then runs alone.
bool are_alike(const Request& a, const Request& b);

// What PoolOptions::max_batch comes to for this engine.
int64_t settled_max_batch(const Engine& engine, const PoolOptions& options);

}  // namespace trivet::runtime
