// Runs one engine for many threads. docs/serving.md says how requests are batched.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <vector>

#include "trivet/engine.h"
#include "trivet/status.h"

namespace trivet {

struct PoolOptions {
  // Batches that may be under way at once, each with a context, a stream and a thread. 0 is 3 on a GPU and 1 on a CPU.
  int contexts = 0;
  // The most rows that requests are joined into; 1 joins none. 0 is the profile's maximum, or 32 if it has none.
  int64_t max_batch = 0;
  // How long a request may wait for others to join it.
  std::chrono::microseconds max_delay{500};
  // The most requests that may wait for a context.
  size_t max_queue = 256;
  // Joins requests even though the build could not prove that each row of the outputs depends on that row of the inputs
  // alone. If that is untrue, answers are wrong.
  bool assume_independent_rows = false;
};

struct PoolStatistics {
  uint64_t answered = 0, failed = 0;  // Of the requests that were accepted
  uint64_t runs = 0;                  // Of the engine
  size_t waiting = 0;
};

// Any thread may call it. A refit of its engine waits for the runs in progress, so no request sees a part of one.
// Releasing the last handle closes it.
class Pool {
 public:
  // The outputs, in the engine's order.
  using Answer = Result<std::vector<Tensor>>;
  // Runs on one of the pool's threads, so it must be quick, and must not wait for the pool.
  using Callback = std::function<void(Answer)>;

  static Result<Pool> create(const Engine& engine, const PoolOptions& options = {});

  // Copies the inputs, after waiting for room in the queue.
  std::future<Answer> submit(std::span<const TensorView> inputs);
  // The same, but gives false if the queue is still full after `patience`, and fails for inputs that the engine does
  // not take. If it gives true, and only then, `done` is called once.
  Result<bool> try_submit(std::span<const TensorView> inputs, Callback done, std::chrono::microseconds patience = {});

  // Refuses further requests, and waits until those that were accepted have their answers.
  void close();

  // As they were settled: none is 0, and max_batch is 1 if this engine's requests cannot be joined.
  PoolOptions options() const;
  PoolStatistics statistics() const;

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace trivet
